"""Table rows as the sequences that a model sees: by group, unbroken in time, with holes filled."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamrk.engine.stage import members, require
from streamrk.io.tables import Table
from streamrk.io.tables.times import DAY
from streamrk.model.streams import MAX_STREAMS

log = logging.getLogger("streamrk")

_JUMP = 1.75  # periods: more than jitter, and less than one lost row
_PERIOD_TOLERANCE = 0.2
_STEPS_TO_JUDGE = 8
_MOST_WARNINGS = 20


class Rows(NamedTuple):
    """What each row of a table is to a model."""

    frames: np.ndarray  # with the last value held in each empty cell
    held: np.ndarray  # whether it had an empty cell
    sequences: (
        np.ndarray
    )  # one number for rows that follow each other unbroken; -1 before a column's first value
    ends: np.ndarray  # a sequence that is now known to have no more rows, or -1
    ages: np.ndarray  # the rows that its group had before it


class Piece(NamedTuple):
    """Rows of one table that follow each other in one sequence."""

    rows: np.ndarray
    frames: np.ndarray


def _group_numbers(table: Table, group: str, known: dict[str | None, int]) -> np.ndarray:
    keys = table.text(group) if group else [None]
    for key in dict.fromkeys(keys):
        known.setdefault(key, len(known))
    require(len(known) <= MAX_STREAMS, f"{table.source} has over {MAX_STREAMS:,} values of {group!r}")
    return np.broadcast_to(np.fromiter(map(known.__getitem__, keys), np.int64), len(table))


def sampling_period(table: Table, group: str = "") -> float:
    """The usual seconds between rows, or 0 if the table has no clock that ticks with its rows."""
    try:
        times = table.seconds()
    except ValueError as error:
        raise ValueError(f"{error}; or use --ignore-time") from None
    if times is None or len(times) < 2:
        return 0.0
    steps = np.concatenate([np.diff(times[rows]) for rows in members(_group_numbers(table, group, {}))])
    steps = steps[~np.isnan(steps)]
    usual = float(np.median(steps)) if len(steps) else 0.0
    # A coarse or erratic clock says nothing about which rows follow each other.
    return usual if usual > 0 and np.mean((steps <= 0) | (steps > _JUMP * usual)) < 0.2 else 0.0


def periods_differ(period: float, trained: float) -> bool:
    return bool(period and trained and abs(period / trained - 1) > _PERIOD_TOLERANCE)


def are_jumps(steps: np.ndarray, period: float) -> np.ndarray:
    return (steps > _JUMP * period) | (steps < -period)


def check_period(source: str, period: float, trained: float) -> None:
    if periods_differ(period, trained):
        raise ValueError(
            f"{source} has a row every {period:.4g} s, but training has one every {trained:.4g} s: "
            "resample it, or use --ignore-time"
        )


class _Tracks(NamedTuple):
    """What is remembered of each group."""

    last: np.ndarray  # its latest value in each column
    time: np.ndarray
    sequence: np.ndarray
    rows: np.ndarray
    steps: np.ndarray  # of its first steps in time: how many there were, were too long, and were too short

    @classmethod
    def new(cls, groups: int, channels: int) -> "_Tracks":
        counts = np.full(groups, -1), np.zeros(groups, np.int64), np.zeros((groups, 3), np.int64)
        return cls(np.full((groups, channels), np.nan), np.full(groups, np.nan), *counts)


class _Runs:
    """A table's rows sorted by group, so that all groups are worked on at once."""

    def __init__(self, groups: np.ndarray) -> None:
        self.order, self.places = np.argsort(groups, kind="stable"), np.arange(len(groups))
        self.groups = groups[self.order]
        edges = np.ones(len(groups) + 1, bool)
        edges[1:-1] = self.groups[1:] != self.groups[:-1]
        self.first, self.last = edges[:-1], edges[1:]
        self.starts = np.maximum.accumulate(self.places * self.first)

    def before(self, values: np.ndarray, remembered: np.ndarray) -> np.ndarray:
        """For each row, the value in its group's row before."""
        return np.where(self.first, remembered[self.groups], values[self.places - 1])

    def latest(self, values: np.ndarray, given: np.ndarray, remembered: np.ndarray) -> np.ndarray:
        """For each row, the value in its group's latest row that is `given`."""
        places = np.maximum.accumulate(np.where(given, self.places, -1))
        return np.where(places >= self.starts, values[places], remembered[self.groups])

    def remember(self, values: np.ndarray, remembered: np.ndarray) -> None:
        remembered[self.groups[self.last]] = values[self.last]

    def unsorted(self, values: np.ndarray) -> np.ndarray:
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored


class Sequencer:
    """Finds the sequences in one file or pipe. Rows before a column's first value are in none."""

    def __init__(self, inputs: Sequence[str], group: str = "", period: float = 0.0) -> None:
        self._inputs, self._group, self._period = inputs, group, period
        self._numbers: dict[str | None, int] = {}
        self._tracks = _Tracks.new(0, len(inputs))
        self._sequences = self._warnings = 0

    def pieces(self, table: Table) -> Iterator[Piece]:
        rows = self.read(table)
        return (
            Piece(own, rows.frames[own]) for own in members(rows.sequences) if rows.sequences[own[0]] >= 0
        )

    def read(self, table: Table, whole: bool = False) -> Rows:
        """A sequence ends where its group's next one starts, or at its last row in a `whole` input."""
        numbers, runs = table.numbers(self._inputs), _Runs(_group_numbers(table, self._group, self._numbers))
        if joined := len(self._numbers) - len(self._tracks.time):
            both = zip(self._tracks, _Tracks.new(joined, len(self._inputs)), strict=True)
            self._tracks = _Tracks(*map(np.concatenate, both))
        tracks, frames = self._tracks, numbers[runs.order]
        empty = np.isnan(frames)
        for column in np.flatnonzero(empty.any(axis=0)):
            frames[:, column] = runs.latest(frames[:, column], ~empty[:, column], tracks.last[:, column])
        usable = ~np.isnan(frames).any(axis=1)
        unstarted = np.where(runs.first, tracks.sequence[runs.groups] < 0, ~usable[runs.places - 1])
        fresh = usable & (unstarted | self._jumps(table, runs))
        sequences = runs.latest(self._sequences + np.cumsum(fresh) - 1, fresh, tracks.sequence)
        if whole:
            ends = np.where(runs.last | np.roll(fresh, -1), sequences, -1)
        else:
            ends = np.where(fresh, runs.before(sequences, tracks.sequence), -1)
        ages = tracks.rows[runs.groups] + runs.places - runs.starts
        self._sequences += int(fresh.sum())
        for values, remembered in (
            (frames, tracks.last),
            (sequences, tracks.sequence),
            (ages + 1, tracks.rows),
        ):
            runs.remember(values, remembered)
        return Rows(*map(runs.unsorted, (frames, empty.any(axis=1) & usable, sequences, ends, ages)))

    def snapshot(self) -> Any:
        return [list(self._numbers), self._tracks, self._sequences]

    def restore(self, saved: Any) -> None:
        keys, tracks, self._sequences = saved
        self._numbers = {key: number for number, key in enumerate(keys)}
        self._tracks = _Tracks(*map(np.array, tracks))

    def _jumps(self, table: Table, runs: _Runs) -> np.ndarray | bool:
        if (times := self._times(table)) is None:
            self._tracks.time[runs.groups] = np.nan
            return False
        times = times[runs.order]
        steps = times - runs.before(times, self._tracks.time)
        runs.remember(times, self._tracks.time)
        # A clock without dates passes midnight. A table sees that only within itself.
        midnight = (times < DAY) & (steps < -DAY / 2) & (steps > -DAY) & (steps + DAY <= _JUMP * self._period)
        steps[midnight] += DAY
        self._judge(table.source, runs.groups, steps)
        jumps = are_jumps(steps, self._period)
        if count := int(jumps.sum()):
            more = f" and {count - 1} more times" if count > 1 else ""
            jump = f"time jumps by {steps[jumps][0]:.4g} s{more}"
            self._warn(f"{table.source}: {jump}, so the state starts afresh there")
        return jumps

    def _judge(self, source: str, groups: np.ndarray, steps: np.ndarray) -> None:
        """Refuse a group if most of its first steps show another period."""
        counts = self._tracks.steps
        usual = counts[groups, 0] >= np.maximum(_STEPS_TO_JUDGE, 2 * counts[groups, 1:].max(axis=1))
        if not (doubted := ~usual & (steps > 0)).any():
            return
        groups, steps = groups[doubted], steps[doubted]
        long, short = (
            steps > (1 + _PERIOD_TOLERANCE) * self._period,
            steps < (1 - _PERIOD_TOLERANCE) * self._period,
        )
        for column, counted in enumerate((groups, groups[long], groups[short])):
            np.add.at(counts[:, column], counted, 1)
        total, longs, shorts = counts[groups].T
        wrong = (total >= _STEPS_TO_JUDGE) & (long & (2 * longs > total) | short & (2 * shorts > total))
        if wrong.any():
            check_period(source, float(np.median(steps[wrong & (groups == groups[wrong][0])])), self._period)

    def _times(self, table: Table) -> np.ndarray | None:
        """One garbled time must not end a live stream."""
        if not (self._period and len(table)):
            return None
        try:
            return table.seconds(lambda message: self._warn(f"{message}; so that row is taken as one step"))
        except ValueError as error:
            self._warn(f"{error}; so these rows are taken as one step each")
            return None

    def _warn(self, message: str) -> None:
        self._warnings += 1
        if self._warnings <= _MOST_WARNINGS:
            log.warning(
                "%s%s", message, " (no more such warnings follow)" * (self._warnings == _MOST_WARNINGS)
            )
