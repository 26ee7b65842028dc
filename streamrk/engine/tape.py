"""The tape: κ[t, j] from frame t, cell j and κ[t - stride, j - 1], one tile of cells at a time.

A formula is `(xy, xx, yy, shape) -> (κ, what is carried to the next frame)`, on vectors.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamrk.engine import matmul, program, simd
from streamrk.engine.jit import Function, entry_point, inlined
from streamrk.engine.program import DONE, slot_of
from streamrk.engine.readout import TILE, Readout
from streamrk.engine.simd import load, store
from streamrk.engine.stage import counter

_SIDE_BY_SIDE = simd.REGISTERS // 8  # a formula is one long chain, so several registers hide its latency


class Recursion(NamedTuple):
    gain: float  # a², on the inner product of two frames
    carry: float  # c, on what the frames before left
    shape: float  # the formula's own parameter
    normalised: bool = False  # a sequence carries 1 against itself, which saves a serial exp for each frame


class Cells(NamedTuple):
    panels: np.ndarray  # the frames, packed by tile
    carries: np.ndarray  # c, or 0 where a run starts
    norms: np.ndarray  # yy


class State(NamedTuple):
    carried: np.ndarray  # (stride, cells), the row for frame t at t % stride
    own: np.ndarray  # (stride,), the same for the stream against itself
    seen: np.ndarray  # (1,), frames so far, with those guessed


class Scratch(NamedTuple):
    norms: np.ndarray  # (rows,), xx
    values: np.ndarray  # (rows, TILE), inner products and then κ
    edges: np.ndarray  # (rows,), what the tile before carries into this one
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


def new_scratch(rows: int, dtype: Any) -> Scratch:
    norms, values, edges = (simd.aligned(shape, dtype) for shape in ((rows,), (rows, TILE), (rows,)))
    return Scratch(norms, values, edges, np.zeros(2 * rows, np.int64))


@dataclass(frozen=True)
class Machine:
    """A packed tape and its readout."""

    formula: Function
    recursion: Recursion
    ceiling: float  # the largest xx that is safe
    cells: Cells
    reader: Readout
    bias: np.ndarray
    stride: int
    divergence: str  # why a frame past the ceiling is refused
    past: np.ndarray | None = None  # a sequence begins with these factors times its first frame
    calm: float = 0.0  # frames up to this size are known to stay under the ceiling

    @property
    def _channels(self) -> int:
        return self.cells.panels.shape[2]

    @property
    def loop(self) -> program.Loop:
        channels, reader, dtype = self._channels, self.reader, self.cells.norms.dtype
        # A small tape stays in cache, so few rows keep its working set in the first level.
        rows = 12 if channels + reader.outputs < 16 else 24 if reader.spread > 1 else 48
        rows = min(rows, 6 * max(1, 2**16 // reader.width))

        def scratch() -> tuple[Any, ...]:
            inputs, sums = (simd.aligned((rows, width), dtype) for width in (channels, reader.width))
            return new_scratch(rows, dtype), inputs, sums, np.zeros(rows, np.int64)

        past = np.ascontiguousarray(np.zeros((0, 0)) if self.past is None else self.past, np.float64)
        readout = reader.weights, reader.spread, self.bias.astype(np.float64)
        parameters = self.recursion, (float(self.ceiling), float(self.calm)), past, self.cells, readout
        return program.Loop(_advance, parameters, scratch, (self.formula, reader.add_tile), self.divergence)

    @functools.cached_property
    def _program(self) -> program.Program:
        return program.lone(self.loop, self.start(), self._channels, self.reader.outputs)

    def start(self) -> State:
        norms = self.cells.norms
        return State(simd.aligned((self.stride, len(norms)), norms.dtype), np.zeros(self.stride), counter())

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        return self._program.advance(self._program.bind(state), frames)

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


@inlined
def _factor(past: np.ndarray, age: int, channel: int) -> float:
    return past[age, channel] if age < len(past) else 1.0


@inlined
def _follow(
    formula: Function, recursion: Recursion, past: np.ndarray, state: Any, slot: int, frame: np.ndarray
) -> tuple[int, float, float]:
    """Move a stream's own κ by a frame, or by a guess from it. Gives its phase, its xx and the old κ."""
    age, energy = state.seen[slot, 0], 0.0
    for channel in range(len(frame)):
        energy += (frame[channel] * _factor(past, age, channel)) ** 2
    phase = phase_of(age, state.own.shape[1])
    old = state.own[slot, phase]
    norm = recursion.gain * energy + recursion.carry * old
    own = 1.0 if recursion.normalised else _against_itself(formula, norm, recursion.shape, state.own)
    state.own[slot, phase] = own
    state.seen[slot, 0] = age + 1
    return phase, norm, old


@inlined
def phase_of(age: int, stride: int) -> Any:
    """Unsigned, as Python's rule for negative remainders would cost more than the division."""
    return np.int64(np.uint64(age) % np.uint64(stride)) if stride > 1 else 0


@inlined
def _first_refused(
    formula: Function, frames: np.ndarray, spare: np.ndarray, slots: np.ndarray, state: Any, parameters: Any
) -> int:
    """A stream's own norm bounds all its kernel values, so rehearsing it says if the frames are safe."""
    recursion, (ceiling, calm), past, _, _ = parameters
    loud = False
    for row in range(len(frames)):
        for channel in range(frames.shape[1]):
            loud |= not abs(frames[row, channel]) < calm
    if not loud:
        return DONE
    tried, safe = 0, True
    while safe and tried < len(frames):
        slot, guessing = slot_of(slots, tried), True
        while guessing:
            guessing = state.seen[slot, 0] < len(past)
            _, norm, spare[tried, 0] = _follow(formula, recursion, past, state, slot, frames[tried])
            safe &= norm <= ceiling
        tried += 1
    for row in range(tried - 1, -1, -1):
        slot = slot_of(slots, row)
        state.seen[slot, 0] -= 1
        state.own[slot, phase_of(state.seen[slot, 0], state.own.shape[1])] = spare[row, 0]
        if state.seen[slot, 0] == len(past) > 0:
            state.seen[slot, 0] = 0
            for phase in range(state.own.shape[1]):
                state.own[slot, phase] = 0.0
    return DONE if safe else tried - 1


@inlined
def _advance(
    formula: Function,
    add_tile: Function,
    frames: np.ndarray,
    out: np.ndarray,
    parameters: Any,
    memory: Any,
    slots: np.ndarray,
    state: Any,
) -> int:
    recursion, _, past, cells, (weights, spread, bias) = parameters
    scratch, inputs, sums, places = memory
    refused = _first_refused(formula, frames, out, slots, state, parameters)
    if refused != DONE:
        return refused
    frame, stride, carried = 0, state.own.shape[1], state.carried[0]  # the other streams' rows follow on
    while frame < len(frames):
        rows = 0
        while rows < len(places) and frame < len(frames):
            slot = slot_of(slots, frame)
            age = state.seen[slot, 0]
            phase, scratch.norms[rows], _ = _follow(formula, recursion, past, state, slot, frames[frame])
            for channel in range(frames.shape[1]):
                inputs[rows, channel] = recursion.gain * (
                    frames[frame, channel] * _factor(past, age, channel)
                )
            # A guess writes its frame's output too, before the frame itself does.
            scratch.lines[rows], places[rows] = slot * stride + phase, frame
            rows, frame = rows + 1, frame + (age >= len(past))
        for row in range(rows):
            if len(slots):
                scratch.lines[rows + row] = slots[min(frame + row, len(slots) - 1)] * stride + phase
            for column in range(sums.shape[1]):
                sums[row, column] = 0.0
        for tile in range(len(cells.panels)):
            matmul.multiply(inputs, rows, cells.panels[tile], scratch.values, False)
            scan(formula, recursion.shape, cells, tile, carried, scratch, rows, len(slots) > 0)
            add_tile(weights, tile, scratch.values, rows, sums)
        zero = simd.zeros(sums, 1)
        for row in range(rows):
            place = out[places[row]]
            if spread == 1:
                for output in range(len(place)):
                    place[output] = bias[output] + sums[row, output]
            else:
                for output in range(len(place)):
                    place[output] = bias[output] + simd.total(load(sums, (row, output * spread), zero))
    return DONE


@inlined
def scan(
    formula: Function,
    shape: float,
    cells: Cells,
    tile: int,
    carried: np.ndarray,
    scratch: Scratch,
    rows: int,
    cold: bool,
) -> None:
    """Turn one tile's inner products, in scratch.values, into κ. The tiles must come in order.

    The states of many streams are `cold`, far out of the cache, so they are fetched one tile ahead.
    """
    values, edges = scratch.values, scratch.edges
    zero = simd.zeros(values, _SIDE_BY_SIDE)
    for row in range(rows):
        line, xx = scratch.lines[row], simd.filled(zero, scratch.norms[row])
        before = simd.filled(zero, edges[row]) if tile else zero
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
