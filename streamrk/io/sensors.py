"""Table rows as the sequences that a model sees: by group, unbroken in time, with holes filled."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamrk.engine.state import members
from streamrk.io.states import input_frames
from streamrk.io.tables import Table
from streamrk.io.tracks import (
    JUMP,
    PERIOD_TOLERANCE,
    Tracks,
    are_breaks,
    are_jumps,
    find_sequences,
    time_steps,
)
from streamrk.model.streams import MAX_STREAMS

log = logging.getLogger("streamrk")

_MOST_WARNINGS = 20
_NO_TIMES = np.empty((0, 2))


class Rows(NamedTuple):
    """What each row of a table is to a model."""

    frames: np.ndarray  # with the last value held in each empty cell
    held: np.ndarray  # 1 if it had an empty cell
    sequences: np.ndarray  # one number for each unbroken run of rows; -1 before a column's first value
    ages: np.ndarray  # the rows that its group had before it
    ends: np.ndarray  # (n, 2): a row, and a sequence that is known from there on to have no more
    are_usable: bool  # whether every row is in a sequence


class Piece(NamedTuple):
    """Rows of one table that follow each other in one sequence."""

    rows: np.ndarray | slice
    frames: np.ndarray


def _group_numbers(table: Table, group: str, known: dict[str | None, int]) -> np.ndarray:
    if not group:
        return np.zeros(len(table), np.int64)
    keys = table.text(group)
    for key in dict.fromkeys(keys):
        known.setdefault(key, len(known))
    if len(known) > MAX_STREAMS:
        raise ValueError(f"{table.source} has over {MAX_STREAMS:,} values of {group!r}")
    return np.fromiter(map(known.__getitem__, keys), np.int64, len(keys))


def _stretches(numbers: np.ndarray) -> Iterator[slice]:
    changes = (np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist()
    return map(slice, [0, *changes], [*changes, len(numbers)], strict=True)


def group_sizes(tables: Iterable[Table], group: str) -> np.ndarray:
    """The rows of each group of an input, in the order in which the groups appear."""
    known: dict[str | None, int] = {}
    sizes = np.zeros(MAX_STREAMS, np.int64)
    for table in tables:
        np.add.at(sizes, _group_numbers(table, group, known), 1)
    return sizes[: len(known)].copy()


def sampling_period(table: Table, group: str = "") -> float:
    """The usual seconds between rows, or 0 if the table has no clock that ticks with its rows."""
    try:
        times = table.seconds()
    except ValueError as error:
        raise ValueError(f"{error}; or use --ignore-time") from None
    if times is None or len(times) < 2:
        return 0.0
    parts = members(_group_numbers(table, group, {})) if group else [slice(None)]
    steps = np.concatenate([np.diff(times[rows]) for rows in parts])
    steps = steps[~np.isnan(steps)]
    usual = float(np.median(steps)) if len(steps) else 0.0
    # A coarse or erratic clock says nothing about which rows follow each other.
    return usual if usual > 0 and np.mean((steps <= 0) | (steps > JUMP * usual)) < 0.2 else 0.0


def periods_differ(period: float, trained: float) -> bool:
    return bool(period and trained and abs(period / trained - 1) > PERIOD_TOLERANCE)


def check_period(source: str, period: float, trained: float) -> None:
    if periods_differ(period, trained):
        raise ValueError(
            f"{source} has a row every {period:.4g} s, but training has one every {trained:.4g} s: "
            "resample it, or use --ignore-time"
        )


class Sequencer:
    """Finds the sequences in one file or pipe. Rows before a column's first value are in none.

    A sequence ends where its group's next one starts, or at the group's last row if its `sizes` are known.
    A group whose steps in time mostly show another period is refused: in a file, once all the rows at hand
    are counted, and on a `live` pipe at the row that puts it beyond doubt.
    """

    def __init__(
        self,
        inputs: Sequence[str],
        group: str = "",
        period: float = 0.0,
        sizes: np.ndarray | None = None,
        live: bool = False,
    ) -> None:
        self._inputs, self._group, self._period, self._live = inputs, group, float(period), live
        self._sizes = np.empty(0, np.int64) if sizes is None else sizes
        self._numbers: dict[str | None, int] = {}
        self._tracks = Tracks.new(1, len(inputs))
        self._sequences = self._warnings = 0
        # Compile before a row waits.
        self._follow(np.empty(0, np.int64), np.empty((0, len(inputs))), _NO_TIMES)

    def pieces(self, table: Table) -> Iterator[Piece]:
        frames, _, sequences, *_ = self.read(table)
        # Without groups, each sequence is a stretch of the table, and need not be copied.
        parts: Iterable[Any] = members(sequences) if self._group else _stretches(sequences)
        return (Piece(own, frames[own]) for own in parts if sequences[own].max(initial=-1) >= 0)

    def read(self, table: Table) -> Rows:
        frames, groups = input_frames(table, self._inputs), _group_numbers(table, self._group, self._numbers)
        if len(self._numbers) > len(self._tracks.time):
            both = zip(self._tracks, Tracks.new(len(self._numbers), len(self._inputs)), strict=True)
            self._tracks = Tracks(*map(np.concatenate, both))
        times = self._times(table)
        rows, steps, jumps, refused = self._follow(groups, frames, _NO_TIMES if times is None else times)
        if refused >= 0:
            own = steps[(groups == refused) & (steps > 0)]
            wrong = own[np.abs(own / self._period - 1) > PERIOD_TOLERANCE]
            longer = self._tracks.runs_slow(refused)
            check_period(
                table.source, float(np.median(wrong[(wrong > self._period) == longer])), self._period
            )
        if jumps:
            breaks = are_breaks(steps, self._period)
            for found, effect in (
                (steps[breaks], "the state starts afresh there"),
                (
                    steps[are_jumps(steps, self._period) & ~breaks],
                    "a row or two is lost, and the state carries on",
                ),
            ):
                if len(found):
                    more = f" and {len(found) - 1} more times" * (len(found) > 1)
                    self._warn(f"{table.source}: time jumps by {found[0]:.4g} s{more}, so {effect}")
        return rows

    def snapshot(self) -> Any:
        used = max(len(self._numbers), 1)
        return [list(self._numbers), [each[:used] for each in self._tracks], self._sequences]

    def restore(self, saved: Any) -> None:
        keys, tracks, self._sequences = saved
        self._numbers = {key: number for number, key in enumerate(keys)}
        self._tracks = Tracks(*map(np.array, tracks))

    def _follow(
        self, groups: np.ndarray, frames: np.ndarray, times: np.ndarray
    ) -> tuple[Rows, np.ndarray, int, int]:
        facts, steps = np.empty((3, len(frames)), np.int64), np.empty(len(frames))
        ends, tracks = np.empty((2 * len(frames), 2), np.int64), self._tracks
        jumps, refused = time_steps(
            groups, times, self._period, self._live, tracks.time, tracks.counts, steps
        )
        self._sequences, ended, usable = find_sequences(
            groups,
            frames,
            steps,
            self._period,
            self._sizes,
            tracks.last,
            tracks.counts,
            self._sequences,
            facts,
            ends,
        )
        return (
            Rows(frames, facts[0], facts[1], facts[2], ends[:ended], usable == len(frames)),
            steps,
            jumps,
            refused,
        )

    def _times(self, table: Table) -> np.ndarray | None:
        """One garbled time must not end a live stream."""
        if not (self._period and len(table)):
            return None
        return table.possible_seconds(self._garbled)

    def _garbled(self, message: str) -> None:
        self._warn(f"{message}; so that row is taken as one step")

    def _warn(self, message: str) -> None:
        self._warnings += 1
        if self._warnings <= _MOST_WARNINGS:
            log.warning(
                "%s%s", message, " (no more such warnings follow)" * (self._warnings == _MOST_WARNINGS)
            )
