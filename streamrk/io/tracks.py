"""The compiled passes that follow each group through a table's rows: its clock, held values and sequence."""

from typing import Any, NamedTuple

import numpy as np

from streamrk.engine.jit import compiled, inlined
from streamrk.io.tables.times import DAY

JUMP = 1.75  # periods: more than jitter, and less than one lost row
_BREAK = 3.75  # periods: up to two lost rows, a stale state is better than none
PERIOD_TOLERANCE = 0.2
_STEPS_TO_JUDGE = 8


class Tracks(NamedTuple):
    """What is remembered of each group."""

    last: np.ndarray  # its latest value in each column
    time: np.ndarray  # as in `Table.possible_seconds`
    counts: np.ndarray

    @classmethod
    def new(cls, groups: int, channels: int) -> Tracks:
        counts = np.zeros((groups, 5), np.int64)
        counts[:, _SEQUENCE] = -1
        return cls(np.full((groups, channels), np.nan), np.full((groups, 2), np.nan), counts)

    def runs_slow(self, group: int) -> bool:
        """Whether more of its steps in time were too long than too short."""
        return self.counts[group, _LONG] > self.counts[group, _SHORT]


# The counts: its sequence, its rows, its steps in time, and those of them that were too long or too short.
_SEQUENCE, _ROWS, _STEPS, _LONG, _SHORT = range(5)


@inlined
def are_jumps(steps: Any, period: float) -> Any:
    return (steps > JUMP * period) | (steps < -period)


@inlined
def are_breaks(steps: Any, period: float) -> Any:
    return (steps > _BREAK * period) | (steps < -period)


@compiled
def time_steps(
    groups: np.ndarray,
    times: np.ndarray,
    period: float,
    live: bool,
    latest: np.ndarray,
    counts: np.ndarray,
    steps: np.ndarray,
) -> tuple[int, int]:
    """Fill in the seconds since each row's group last spoke. Gives the jumps, and a refused group or -1."""
    jumps, refused = 0, -1
    for row in range(len(groups)):
        group, step = groups[row], np.nan
        # 01/02 and 01/03 are a day or a month apart. The model's period tells which.
        for order in range(2):
            time = times[row, order] if len(times) else np.nan
            own, latest[group, order] = time - latest[group, order], time
            if time < DAY and -DAY < own < -DAY / 2 and own + DAY <= JUMP * period:
                own += DAY  # a clock without dates passes midnight
            if step != step or abs(own - period) < abs(step - period):
                step = own
        steps[row] = step
        jumps += are_jumps(step, period)
        if step > 0 and not (live and _excess(counts, group) <= -_STEPS_TO_JUDGE):
            counts[group, _STEPS] += 1
            counts[group, _LONG] += step > (1 + PERIOD_TOLERANCE) * period
            counts[group, _SHORT] += step < (1 - PERIOD_TOLERANCE) * period
            if live and _excess(counts, group) >= _STEPS_TO_JUDGE:
                steps[row + 1 :] = np.nan
                return jumps, group
    for group in groups:
        if not live and counts[group, _STEPS] >= _STEPS_TO_JUDGE and _excess(counts, group) > 0:
            refused = group
    return jumps, refused


@inlined
def _excess(counts: np.ndarray, group: int) -> int:
    """By how many the steps that are wrong in one way outnumber the rest."""
    return 2 * max(counts[group, _LONG], counts[group, _SHORT]) - counts[group, _STEPS]


@compiled
def find_sequences(
    groups: np.ndarray,
    frames: np.ndarray,
    steps: np.ndarray,
    period: float,
    sizes: np.ndarray,
    last: np.ndarray,
    counts: np.ndarray,
    sequences: int,
    facts: np.ndarray,
    ends: np.ndarray,
) -> tuple[int, int, int]:
    """Fill in the holes in `frames`, and the rest of `Rows`. Gives the sequences, ends and usable rows."""
    ended = usable = 0
    for row in range(len(groups)):
        group, held, is_usable = groups[row], False, True
        for column in range(frames.shape[1]):
            if np.isnan(frames[row, column]):
                frames[row, column], held = last[group, column], True
            last[group, column] = frames[row, column]
            is_usable &= not np.isnan(frames[row, column])
        sequence = counts[group, _SEQUENCE]
        if is_usable and (sequence < 0 or are_breaks(steps[row], period)):
            if sequence >= 0:
                ends[ended, 0], ends[ended, 1], ended = row, sequence, ended + 1
            sequence, counts[group, _SEQUENCE], sequences = sequences, sequences, sequences + 1
        facts[0, row], facts[1, row], facts[2, row] = held and is_usable, sequence, counts[group, _ROWS]
        counts[group, _ROWS] += 1
        usable += is_usable
        if sequence >= 0 and group < len(sizes) and counts[group, _ROWS] == sizes[group]:
            ends[ended, 0], ends[ended, 1], ended = row, sequence, ended + 1
    return sequences, ended, usable
