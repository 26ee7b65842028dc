"""The feedback loop: cells that read a small linear state, and write the next one."""

from typing import Any, NamedTuple

import numpy as np

from streamrk.engine import matmul, program, simd
from streamrk.engine.jit import Function, inlined
from streamrk.engine.program import DONE, slot_of
from streamrk.engine.simd import load, store

NEW, FREE, GUIDED = 0.0, 1.0, 2.0  # the number after a stream's state: how its last frame was taken

_LANES = matmul.lanes("float64")


class Trace(NamedTuple):
    """What each frame computed. Frames past its last row overwrite that row."""

    values: np.ndarray  # the state, the inputs, 1, and κ
    points: np.ndarray  # z, which the cells are compared with
    results: np.ndarray  # the next state and the outputs


class Loop:
    """Packed weights for the compiled loop. `Feedback` says what each one is."""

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
        self._size, self._channels, self._formula = guess.shape[1], len(offset), formula
        self._outputs, norms = weights.shape[1] - self._size, np.einsum("ij,ij->i", frames, frames)
        vectors = [_in_registers(each) for each in (projection, frames.T, norms, weights)]
        others = (np.array(each, np.float64, order="C") for each in (offset, guess, limits))
        self._parameters = float(shape), *others, *vectors
        self._widths = len(projection) + len(vectors[2]), vectors[0].shape[1], vectors[3].shape[1]

    def new_trace(self, rows: int) -> Trace:
        return Trace(*(np.zeros((max(rows, 1), width)) for width in self._widths))

    def loop(self, trace: Trace | None = None, values: bool = False) -> program.Loop:
        """With `values`, it gives the trace's values in place of the outputs."""
        parameters, pieces = (*self._parameters, values), (self._formula, _product)
        return program.Loop(_advance, parameters, lambda: trace or self.new_trace(1), pieces)

    def advance(self, states: np.ndarray, slots: np.ndarray, frames: np.ndarray, trace: Trace) -> np.ndarray:
        """Frame i moves the stream slots[i] of `states`, which lie end to end, and fills `trace`."""
        state = np.zeros(self._size + 1), np.zeros((self._size, self._size))
        traced = program.lone(self.loop(trace), state, self._channels, self._outputs)
        binding = traced.bind((states.reshape(-1, self._size + 1), state[1][None]), many=True)
        return traced.advance(binding, frames, slots)


def _in_registers(array: np.ndarray) -> np.ndarray:
    packed = simd.aligned((*array.shape[:-1], array.shape[-1] + -array.shape[-1] % _LANES), np.float64)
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
    frames: np.ndarray,
    out: np.ndarray,
    parameters: Any,
    trace: Any,
    slots: np.ndarray,
    states: Any,
) -> int:
    shape, offset, guess, limits, projection, cells, norms, weights, gives_values = parameters
    values, points, results = trace
    size, zero = guess.shape[1], simd.zeros(values, 1)
    for frame in range(len(frames)):
        row, state = min(frame, len(values) - 1), states[0][slot_of(slots, frame)]
        for channel in range(len(offset)):
            values[row, size + channel] = frames[frame, channel] - offset[channel]
        values[row, size + len(offset)] = 1.0
        for unit in range(size):
            value = state[unit]
            if state[size] == NEW:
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
            state[unit] = results[row, unit]
        state[size] = FREE
        given = values[row] if gives_values else results[row, size:]
        for output in range(out.shape[1]):
            out[frame, output] = given[output]
    return DONE
