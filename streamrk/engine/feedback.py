"""The feedback loop: cells that read a small linear state, and write the next one."""

from typing import Any, NamedTuple

import numpy as np

from streamrk.engine import matmul, simd
from streamrk.engine.jit import Function, entry_point, inlined, specialised
from streamrk.engine.simd import load, store
from streamrk.engine.threads import PerThread

NEW, FREE, GUIDED = 0.0, 1.0, 2.0  # the number after a stream's state: how its last frame was taken
ONE_STREAM = np.zeros(0, np.int64)

_LANES = matmul.lanes("float64")


class Trace(NamedTuple):
    """What each frame computed. Frames past its last row overwrite that row."""

    values: np.ndarray  # the state, the inputs, 1, and κ
    points: np.ndarray  # z, which the cells are compared with
    results: np.ndarray  # the next state and the outputs


class Loop:
    """Packed weights, bound to their compiled loop. `Feedback` says what each one is."""

    def __init__(
        self,
        formula: Function,
        shape: float,
        offset: np.ndarray,
        guess: np.ndarray,
        projection: np.ndarray,
        frames: np.ndarray,
        weights: np.ndarray,
        limits: np.ndarray,
    ) -> None:
        self._outputs = weights.shape[1] - guess.shape[1]
        norms = np.einsum("ij,ij->i", frames, frames)
        vectors = tuple(_in_registers(each) for each in (projection, frames.T, norms, weights))
        self._parameters = shape, *(np.array(each, np.float64, order="C") for each in (offset, guess, limits))
        self._parameters += vectors
        self._widths = len(projection) + len(vectors[2]), vectors[0].shape[1], vectors[3].shape[1]
        self._scratch = PerThread(lambda: self.new_trace(1))
        if formula not in _LOOPS:
            block, state = np.zeros((2, 2)), (np.zeros(2), ONE_STREAM)
            run = specialised(_advance, formula, _product)
            _LOOPS[formula] = entry_point(run, self._parameters, state, self._scratch.value, block, block)
        self._advance = _LOOPS[formula]

    def new_trace(self, rows: int) -> Trace:
        return Trace(*(np.zeros((max(rows, 1), width)) for width in self._widths))

    def advance(
        self, states: np.ndarray, slots: np.ndarray, frames: np.ndarray, trace: Trace | None = None
    ) -> np.ndarray:
        """Frame i moves the stream slots[i] of `states`, which lie end to end."""
        out = np.empty((len(frames), self._outputs))
        frames = np.ascontiguousarray(frames, np.float64)
        self._advance(self._parameters, (states, slots), trace or self._scratch.value, frames, out)
        return out


_LOOPS: dict[Function, Function] = {}


def _in_registers(array: np.ndarray) -> np.ndarray:
    packed = np.zeros((*array.shape[:-1], array.shape[-1] + -array.shape[-1] % _LANES))
    packed[..., : array.shape[-1]] = array
    return packed


@inlined
def _product(left: np.ndarray, row: int, matrix: np.ndarray, at: int) -> simd.Lanes:
    """One register of left[row] times the matrix. Two sums halve the wait, and the loop is all waiting."""
    even = odd = simd.zeros(matrix, 1)
    for pair in range(len(matrix) // 2):
        even += load(matrix, (2 * pair, at), even) * left[row, 2 * pair]
        odd += load(matrix, (2 * pair + 1, at), odd) * left[row, 2 * pair + 1]
    if len(matrix) % 2:
        even += load(matrix, (len(matrix) - 1, at), even) * left[row, len(matrix) - 1]
    return even + odd


@inlined
def _clipped(value: float, limit: float) -> float:
    return limit if value > limit else value if value >= -limit else -limit


@inlined
def _advance(
    formula: Function,
    product: Function,
    parameters: Any,
    state: Any,
    trace: Any,
    frames: np.ndarray,
    out: np.ndarray,
) -> int:
    shape, offset, guess, limits, projection, cells, norms, weights = parameters
    (states, slots), (values, points, results) = state, trace
    size, zero = guess.shape[1], simd.zeros(values, 1)
    for frame in range(len(frames)):
        row, first = min(frame, len(values) - 1), slots[frame] * (size + 1) if len(slots) else 0
        for channel in range(len(offset)):
            values[row, size + channel] = frames[frame, channel] - offset[channel]
        values[row, size + len(offset)] = 1.0
        for unit in range(size):
            value = states[first + unit]
            if states[first + size] == NEW:
                for channel in range(len(guess)):
                    value += guess[channel, unit] * values[row, size + channel]
            values[row, unit] = _clipped(value, limits[unit])
        for at in range(0, points.shape[1], simd.width(zero)):
            store(points, (row, at), product(values, row, projection, at))
        norm = 0.0
        for axis in range(len(cells)):
            points[row, axis] = _clipped(points[row, axis], limits[size + axis])
            norm += points[row, axis] ** 2
        for at in range(0, len(norms), simd.width(zero)):
            xy, yy = product(points, row, cells, at), load(norms, (at,), zero)
            store(values, (row, len(projection) + at), formula(xy, simd.filled(zero, norm), yy, shape)[0])
        for at in range(0, results.shape[1], simd.width(zero)):
            store(results, (row, at), product(values, row, weights, at))
        for unit in range(size):
            states[first + unit] = results[row, unit]
        states[first + size] = FREE
        for output in range(out.shape[1]):
            out[frame, output] = results[row, size + output]
    return -1
