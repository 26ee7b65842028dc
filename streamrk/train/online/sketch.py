"""A row's many kernel values as the few numbers that online learning needs of it."""

import functools
from typing import NamedTuple

import numpy as np

from streamrk.engine.jit import REORDERED, compiled, inlined
from streamrk.model.readout import NO_CELL
from streamrk.train.online.trackers import GAIN, OFFSET

DIRECTIONS = 64  # among the cells, again among the other values, and again among the scores


class Sketch(NamedTuple):
    """A row's record is its trained scores without their bias, its sums by direction, and 1.

    Each value adds to one direction, in proportion to its weight. So a record costs one pass, every direction
    is in the units of the output, and a lead-in cell keeps its weight of 0.
    """

    weights: np.ndarray  # (outputs + 1, values): the trained ones, and then the factors into the directions
    chunks: np.ndarray  # the first value, the count and the first place in the record, of values side by side

    @classmethod
    def of(cls, weights: np.ndarray, origins: np.ndarray) -> Sketch:
        factors, places = np.linalg.norm(weights, axis=1), np.zeros(len(weights), np.int64)
        first, random = weights.shape[1], np.random.default_rng(0)
        for members in map(np.flatnonzero, (origins == NO_CELL, origins != NO_CELL)):
            places[members] = first + np.arange(len(members)) % DIRECTIONS
            first += min(len(members), DIRECTIONS)
            if len(members) > DIRECTIONS:
                factors[members] *= random.normal(size=len(members))
        starts = np.flatnonzero(np.diff(places, prepend=-2) != 1)
        chunks = np.column_stack([starts, np.diff(starts, append=len(places)), places[starts]])
        return cls(np.array([*weights.T, factors], np.float64), chunks)

    @property
    def size(self) -> int:
        """Of a record."""
        return int(self.chunks[:, 1:].sum(axis=1).max()) + 1

    def expanded(self, change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A map from the end of a record to the outputs, as weights on the values and a bias."""
        whole = np.pad(change, ((self.size - len(change), 0), (0, 0)))
        places = np.concatenate([np.arange(place, place + count) for _, count, place in self.chunks])
        trained, factors = self.weights[:-1].T, self.weights[-1, :, None]
        return trained @ whole[: trained.shape[1]] + factors * whole[places], whole[-1]


@functools.partial(inlined, fastmath=REORDERED)
def _fill(weights: np.ndarray, chunks: np.ndarray, values: np.ndarray, record: np.ndarray) -> None:
    outputs = len(weights) - 1
    for output in range(outputs):
        own, total = weights[output], 0.0
        for at in range(len(values)):
            total += own[at] * values[at]
        record[output] = total
    for place in range(outputs, len(record)):
        record[place] = place == len(record) - 1
    for chunk in range(len(chunks)):
        first, sums = chunks[chunk, 0], record[chunks[chunk, 2] :]
        factors, own = weights[outputs, first:], values[first:]
        for at in range(chunks[chunk, 1]):
            sums[at] += factors[at] * own[at]


@functools.partial(inlined, fastmath=REORDERED)
def _score(
    record: np.ndarray, bias: np.ndarray, change: np.ndarray, lines: np.ndarray, out: np.ndarray
) -> None:
    """Each tracker's scores for a row's record, of which `change` reads the end."""
    point = record[len(record) - len(change) :]
    for output in range(len(bias)):
        trained = corrected = record[output] + bias[output]
        for at in range(len(point)):
            corrected += point[at] * change[at, output]
        for at in range(len(out)):
            source = trained if 2 * at < len(out) else corrected
            out[at, output] = lines[GAIN, at, output] * source + lines[OFFSET, at, output]


@functools.partial(compiled, _nrt=False, fastmath=REORDERED)
def say(
    values: np.ndarray,
    weights: np.ndarray,
    chunks: np.ndarray,
    bias: np.ndarray,
    change: np.ndarray,
    lines: np.ndarray,
    leader: int,
    first: int,
    records: np.ndarray,
    said: np.ndarray,
    out: np.ndarray,
) -> None:
    """Keep each row's record and all trackers' scores, and give the leader's."""
    for row in range(len(values)):
        slot = (first + row) % len(records)
        _fill(weights, chunks, values[row], records[slot])
        _score(records[slot], bias, change, lines, said[slot])
        for output in range(len(bias)):
            out[row, output] = said[slot, leader, output]


@functools.partial(compiled, _nrt=False, fastmath=REORDERED)
def rescore(
    records: np.ndarray,
    said: np.ndarray,
    slot: int,
    bias: np.ndarray,
    change: np.ndarray,
    lines: np.ndarray,
    out: np.ndarray,
) -> None:
    for at in range(said.shape[1]):
        for output in range(len(bias)):
            out[0, at, output] = said[slot, at, output]
    _score(records[slot], bias, change, lines, out[1])
