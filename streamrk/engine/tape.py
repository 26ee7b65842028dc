"""The tape: κ[t, j] from frame t, cell j and κ[t - stride, j - 1], one tile of cells at a time.

A formula is `(xy, xx, yy, shape) -> (κ, what is carried to the next frame)`, on vectors.
"""

import copy
import functools
from typing import Any, NamedTuple

import numpy as np

from streamrk.engine import matmul, simd
from streamrk.engine.feedback import ONE_STREAM
from streamrk.engine.jit import Function, compiled, entry_point, inlined, specialised
from streamrk.engine.readout import PARTIAL_SUMS, TILE, Readout
from streamrk.engine.simd import load, store
from streamrk.engine.stage import LARGEST_INPUT, RefusedFrame, counter
from streamrk.engine.threads import PerThread

_SIDE_BY_SIDE = simd.REGISTERS // 8  # a formula is one long chain, so several registers hide its latency


class Recursion(NamedTuple):
    gain: float  # a², on the inner product of two frames
    carry: float  # c, on what the frames before left
    shape: float  # the formula's own parameter


class Cells(NamedTuple):
    panels: np.ndarray  # the frames, packed by tile
    carries: np.ndarray  # c, or 0 where a run starts
    norms: np.ndarray  # yy


class State(NamedTuple):
    carried: np.ndarray  # (stride, cells), the row for frame t at t % stride
    own: np.ndarray  # (stride,), the same for the stream against itself
    seen: np.ndarray  # (1,), frames so far


class Scratch(NamedTuple):
    inputs: np.ndarray  # (rows, channels), times the gain
    norms: np.ndarray  # (rows,), xx
    values: np.ndarray  # (rows, TILE), inner products and then κ
    edges: np.ndarray  # (rows,), what the tile before carries into this one
    sums: np.ndarray  # (rows, readout width)
    lines: np.ndarray  # (2 · rows,), each frame's row of `carried`, and then those of the next frames


def tape_norms(formula: Function, recursion: Recursion, frames: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """yy at each of `frames`, laid out in runs that begin at the indices `starts`."""
    norms = recursion.gain * np.einsum("ij,ij->i", frames, frames, dtype=np.float64)
    arguments = recursion.shape, _carries(recursion, len(frames), starts), norms
    entry_point(_norm_loop(formula), *arguments)(*arguments)
    return norms


def pack(
    recursion: Recursion, frames: np.ndarray, starts: np.ndarray, norms: np.ndarray, precision: str
) -> Cells:
    tiles = matmul.padded(frames, TILE, axis=0).reshape(-1, TILE, frames.shape[1])
    carries, norms = (
        matmul.stored(matmul.padded(values, TILE), np.dtype(matmul.PRECISIONS[precision]).name)
        for values in (_carries(recursion, len(frames), starts), norms)
    )
    return Cells(matmul.pack(tiles.swapaxes(1, 2), precision), carries, norms)


def new_scratch(rows: int, channels: int, sums: int, dtype: Any) -> Scratch:
    shapes = (rows, channels), (rows,), (rows, TILE), (rows,), (rows, sums)
    inputs, norms, values, edges, totals = (simd.aligned(shape, dtype) for shape in shapes)
    return Scratch(inputs, norms, values, edges, totals, np.zeros(2 * rows, np.int64))


_LOOPS: dict[tuple[Function, np.dtype], Function] = {}


class Machine:
    """A packed tape bound to its compiled loop."""

    def __init__(
        self,
        formula: Function,
        recursion: Recursion,
        ceiling: float,
        cells: Cells,
        reader: Readout,
        bias: np.ndarray,
        stride: int,
        divergence: str,
    ) -> None:
        self._carried_shape, self._dtype = (stride, len(cells.norms)), cells.norms.dtype
        self._channels, self._outputs, self._divergence = cells.panels.shape[2], reader.outputs, divergence
        self.ceiling = ceiling
        self._scaling = np.array([np.zeros(self._channels), np.ones(self._channels)])
        self._past, self._guesses = np.zeros((0, self._channels)), False
        self._parameters = (
            self._scaling,
            recursion,
            ceiling,
            cells,
            reader.weights,
            reader.spread,
            bias.astype(np.float64),
        )
        # A small tape stays in cache, so few rows keep its working set in the first level.
        rows = 12 if self._channels + reader.outputs < 16 else 6 * max(1, min(16, 2**16 // reader.width))
        make_scratch = functools.partial(new_scratch, rows, self._channels, reader.width, self._dtype)
        self._scratch, block = PerThread(make_scratch), np.zeros((2, 2))
        # Typing the arguments takes longer than packing a small tape, and the precision decides every type.
        key = specialised(advance, formula, reader.add_tile), cells.panels.dtype
        if key not in _LOOPS:
            state = self.start(), ONE_STREAM
            _LOOPS[key] = entry_point(key[0], self._parameters, state, self._scratch.value, block, block)
        self._advance = _LOOPS[key]

    def start(self) -> State:
        return State(
            simd.aligned(self._carried_shape, self._dtype), np.zeros(self._carried_shape[0]), counter()
        )

    def reading(self, offset: np.ndarray, factor: np.ndarray, past: np.ndarray) -> "Machine":
        """The same tape on (frame - offset) · factor. A sequence begins with `past` times its first frame."""
        machine = copy.copy(self)
        machine._scaling, machine._past = np.array([offset, factor], np.float64), past
        machine._guesses = len(past) > 0
        machine._parameters = machine._scaling, *self._parameters[1:]
        return machine

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        if self._guesses and not state.seen.item() and len(frames):
            return self.advance_each(state, np.zeros(len(frames), np.int64), frames)
        out = np.empty((len(frames), self._outputs))
        refused = self._advance(
            self._parameters,
            (state, ONE_STREAM),
            self._scratch.value,
            np.ascontiguousarray(frames, float),
            out,
        )
        if refused >= 0:
            raise RefusedFrame(refused, self._divergence)
        return out

    def advance_each(self, states: State, slots: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Frame i moves the stream slots[i]. The states lie along a leading axis."""
        stride, cells = self._carried_shape
        state = State(states.carried.reshape(-1, cells), states.own.reshape(-1), states.seen.reshape(-1))
        origins = ONE_STREAM  # for each guessed frame, the first frame of its stream
        if self._guesses and len(new := np.flatnonzero(state.seen[slots] == 0)):
            firsts, offset = new[np.unique(slots[new], return_index=True)[1]], self._scaling[0]
            guessed = offset + self._past * (frames[firsts, None] - offset)
            origins = np.repeat(firsts, len(self._past))
            slots, frames = np.append(slots[origins], slots), np.concatenate([*guessed, frames])
        out, lines = np.empty((len(frames), self._outputs)), _take_lines(state.seen, slots, stride)
        refused = self._advance(
            self._parameters, (state, lines), self._scratch.value, np.ascontiguousarray(frames, float), out
        )
        if refused >= 0:
            np.subtract.at(state.seen, slots, 1)
            frame = origins[refused] if refused < len(origins) else refused - len(origins)
            raise RefusedFrame(int(frame), self._divergence)
        return out[len(origins) :]

    def __call__(self, sequence: np.ndarray) -> np.ndarray:
        return self.advance(self.start(), sequence)


def _carries(recursion: Recursion, cells: int, starts: np.ndarray) -> np.ndarray:
    carries = np.full(cells, recursion.carry)
    carries[starts] = 0.0
    return carries


@functools.cache
def _norm_loop(formula: Function) -> Function:
    def accumulate(shape: float, carries: np.ndarray, norms: np.ndarray) -> None:
        carried = 0.0
        for cell in range(len(norms)):
            norms[cell] += carries[cell] * carried if carries[cell] else 0.0
            carried = _against_itself(formula, norms[cell], shape, norms)

    accumulate.__qualname__ = f"norms_{formula.__name__}"
    return accumulate


@inlined
def _against_itself(formula: Function, norm: float, shape: float, precision: np.ndarray) -> float:
    xx = simd.filled(simd.zeros(precision, 1), norm)
    return simd.last(formula(xx, xx, xx, shape)[1])


@compiled
def _take_lines(seen: np.ndarray, slots: np.ndarray, stride: int) -> np.ndarray:
    """Count each frame to its stream, and give its row among the streams' states laid end to end."""
    lines = np.empty_like(slots)
    for row, slot in enumerate(slots):
        lines[row] = slot * stride + seen[slot] % stride
        seen[slot] += 1
    return lines


@inlined
def _line(state: Any, lines: np.ndarray, row: int, before: int) -> int:
    """A frame's row in the state. One stream goes round its rows, from that of the frame before."""
    if len(lines):
        return lines[row]
    return before + 1 if before + 1 < len(state.own) else 0


@inlined
def _scaled(frames: np.ndarray, row: int, channel: int, scaling: np.ndarray) -> float:
    return (frames[row, channel] - scaling[0, channel]) * scaling[1, channel]


@inlined
def _norm(recursion: Recursion, frames: np.ndarray, row: int, scaling: np.ndarray, carried: float) -> float:
    energy = 0.0
    for channel in range(frames.shape[1]):
        energy += _scaled(frames, row, channel, scaling) ** 2
    return recursion.gain * energy + recursion.carry * carried


@inlined
def advance(
    formula: Function,
    add_tile: Function,
    parameters: Any,
    streams: Any,
    scratch: Any,
    frames: np.ndarray,
    out: np.ndarray,
) -> int:
    """Write one output row for each frame and return -1, or change no state and return the frame refused.

    `streams` is a state and each frame's line in it, or one stream's state and no lines.
    """
    scaling, recursion, ceiling, cells, weights, spread, bias = parameters
    state, lines = streams
    line = opening = state.seen[0] % len(state.own) - 1 if len(frames) else 0
    # The stream's own norm bounds all its kernel values, so it alone decides whether a frame is safe.
    for row in range(len(frames)):
        line = _line(state, lines, row, line)
        out[row, 0] = state.own[line]  # kept to undo this, and for the second pass
        norm = _norm(recursion, frames, row, scaling, state.own[line])
        safe = norm <= ceiling
        for channel in range(frames.shape[1]):
            safe &= abs(frames[row, channel]) <= LARGEST_INPUT  # a factor of 0 hides it from the norm
        if not safe:
            for earlier in range(row - 1, -1, -1):
                state.own[_line(state, lines, earlier, (opening + earlier) % len(state.own))] = out[
                    earlier, 0
                ]
            return row
        state.own[line] = _against_itself(formula, norm, recursion.shape, state.own)

    line = opening
    for first in range(0, len(frames), len(scratch.norms)):
        rows = min(len(scratch.norms), len(frames) - first)
        for row in range(rows):
            scratch.lines[row] = line = _line(state, lines, first + row, line)
            if len(lines):
                scratch.lines[rows + row] = lines[min(first + rows + row, len(lines) - 1)]
            scratch.norms[row] = _norm(recursion, frames, first + row, scaling, out[first + row, 0])
            for channel in range(frames.shape[1]):
                scratch.inputs[row, channel] = recursion.gain * _scaled(frames, first + row, channel, scaling)
        sweep(
            formula, add_tile, recursion.shape, cells, weights, state.carried, scratch, rows, len(lines) > 0
        )
        zero = simd.zeros(scratch.sums, PARTIAL_SUMS)
        for row in range(rows):
            if spread == 1:
                for output in range(out.shape[1]):
                    out[first + row, output] = bias[output] + scratch.sums[row, output]
            else:
                for output in range(out.shape[1]):
                    out[first + row, output] = bias[output] + simd.total(
                        load(scratch.sums, (row, output * spread), zero)
                    )
    if not len(lines):
        state.seen[0] += len(frames)
    return -1


@inlined
def sweep(
    formula: Function,
    add_tile: Function,
    shape: float,
    cells: Cells,
    weights: Any,
    carried: np.ndarray,
    scratch: Scratch,
    rows: int,
    cold: bool,
) -> None:
    """Pass `rows` of scratch.inputs and scratch.norms along the whole tape, into scratch.sums.

    The states of many streams are `cold`, far out of the cache, so they are fetched one tile ahead.
    """
    values, edges = scratch.values, scratch.edges
    zero = simd.zeros(values, _SIDE_BY_SIDE)
    for row in range(rows):
        edges[row] = 0.0
        for column in range(scratch.sums.shape[1]):
            scratch.sums[row, column] = 0.0
    for tile in range(len(cells.panels)):
        matmul.multiply(scratch.inputs, rows, cells.panels[tile], values, False)
        for row in range(rows):
            line, xx = scratch.lines[row], simd.filled(zero, scratch.norms[row])
            before = simd.filled(zero, edges[row])
            ahead, start = (
                (line, (tile + 1) * TILE) if tile + 1 < len(cells.panels) else (scratch.lines[rows + row], 0)
            )
            for at in range(0, TILE, simd.width(zero)):
                if cold:
                    simd.prefetch(carried, (ahead, start + at), zero)
                cell = tile * TILE + at
                old = load(carried, (line, cell), zero)
                xy = load(values, (row, at), zero) + load(cells.carries, (cell,), zero) * simd.shifted(
                    before, old
                )
                value, carry = formula(xy, xx, load(cells.norms, (cell,), zero), shape)
                store(carried, (line, cell), carry)
                store(values, (row, at), value)
                before = old
            edges[row] = simd.last(before)
        add_tile(weights, tile, values, rows, scratch.sums)
