"""Table rows as the sequences that a model sees: by group, unbroken in time, with holes filled."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streamrk.io.tables import Table

log = logging.getLogger("streamrk")

_JUMP = 1.75  # periods: more than jitter, and less than one lost row
_PERIOD_TOLERANCE = 0.2
_STEPS_TO_JUDGE = 8
_MOST_WARNINGS = 20


class Piece(NamedTuple):
    """Rows of one table that follow each other in one sequence."""

    group: str | None
    rows: np.ndarray
    frames: np.ndarray  # with the last value held in each empty cell
    held: np.ndarray  # which rows had an empty cell
    fresh: bool  # whether a sequence starts here
    ages: np.ndarray  # the rows that the group had before each


@dataclass
class _Track:
    last: np.ndarray
    time: float = np.nan
    started: bool = False
    rows: int = 0
    steps: list[float] = field(default_factory=list)


def grouped(table: Table, group: str) -> dict[str | None, np.ndarray]:
    if not group:
        return {None: np.arange(len(table))}
    rows: dict[str | None, list[int]] = {}
    for row, key in enumerate(table.text(group)):
        rows.setdefault(key, []).append(row)
    return {key: np.array(members) for key, members in rows.items()}


def sampling_period(table: Table, group: str = "") -> float:
    """The usual seconds between rows, or 0 if the table has no clock that ticks with its rows."""
    try:
        times = table.seconds()
    except ValueError as error:
        raise ValueError(f"{error}; or use --ignore-time") from None
    if times is None or len(times) < 2:
        return 0.0
    steps = np.concatenate([np.diff(times[rows]) for rows in grouped(table, group).values()])
    steps = steps[~np.isnan(steps)]
    usual = float(np.median(steps)) if len(steps) else 0.0
    # A coarse or erratic clock says nothing about which rows follow each other.
    return usual if usual > 0 and np.mean((steps <= 0) | (steps > _JUMP * usual)) < 0.2 else 0.0


def check_period(source: str, period: float, trained: float) -> None:
    if period and trained and abs(period / trained - 1) > _PERIOD_TOLERANCE:
        raise ValueError(
            f"{source} has a row every {period:.4g} s, but training has one every {trained:.4g} s: "
            "resample it, or use --ignore-time"
        )


class Sequencer:
    """Cuts the tables of one file or pipe into pieces. Rows before a column's first value are in none."""

    def __init__(self, inputs: Sequence[str], group: str = "", period: float = 0.0) -> None:
        self._inputs, self._group, self._period = inputs, group, period
        self._tracks: dict[Any, _Track] = {}
        self._warnings = 0

    def pieces(self, table: Table) -> Iterator[Piece]:
        numbers = table.numbers(self._inputs)
        times = self._times(table)
        for key, rows in grouped(table, self._group).items():
            track = self._tracks.setdefault(key, _Track(np.full(len(self._inputs), np.nan)))
            frames = numbers[rows]
            held = np.isnan(frames).any(axis=1)
            if held.any():
                frames = _filled(np.vstack([track.last, frames]))[1:]
            if len(frames):
                track.last = frames[-1]
            jumps = np.zeros(0, int) if times is None else self._find_jumps(table.source, track, times[rows])
            for number, part in enumerate(
                np.split(np.arange(len(rows)), jumps) if len(jumps) else [np.arange(len(rows))]
            ):
                track.started &= number == 0
                part = part[~np.isnan(frames[part]).any(axis=1)] if held.any() else part
                if len(part):
                    yield Piece(
                        key, rows[part], frames[part], held[part], not track.started, track.rows + part
                    )
                    track.started = True
            track.rows += len(rows)

    def _times(self, table: Table) -> np.ndarray | None:
        """One garbled time must not end a live stream."""
        try:
            return table.seconds() if self._period and len(table) else None
        except ValueError as error:
            self._warn(f"{error}; so these rows are taken as one step each")
            for track in self._tracks.values():
                track.time = np.nan
            return None

    def _warn(self, message: str) -> None:
        self._warnings += 1
        if self._warnings <= _MOST_WARNINGS:
            log.warning(
                "%s%s", message, " (no more such warnings follow)" * (self._warnings == _MOST_WARNINGS)
            )

    def _find_jumps(self, source: str, track: _Track, times: np.ndarray) -> np.ndarray:
        steps = np.diff(times, prepend=track.time)
        track.time = times[-1]
        if len(track.steps) < _STEPS_TO_JUDGE:
            track.steps += steps[steps > 0].tolist()
            if len(track.steps) >= _STEPS_TO_JUDGE:
                check_period(source, float(np.median(track.steps)), self._period)
                del track.steps[_STEPS_TO_JUDGE:]
        jumps = np.flatnonzero((steps > _JUMP * self._period) | (steps < -self._period))
        if len(jumps):
            more = f" and {len(jumps) - 1} more times" if len(jumps) > 1 else ""
            self._warn(
                f"{source}: time jumps by {steps[jumps[0]]:.4g} s{more}, so the state starts afresh there"
            )
        return jumps


def _filled(frames: np.ndarray) -> np.ndarray:
    latest = np.maximum.accumulate(np.where(np.isnan(frames), 0, np.arange(len(frames))[:, None]))
    return np.take_along_axis(frames, latest, axis=0)
