"""A tape's loop: from frames, through the recursion and a readout, to outputs."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamrk.engine import matmul, program, simd
from streamrk.engine.jit import Function, inlined
from streamrk.engine.program import DONE, slot_of
from streamrk.engine.readout import Readout
from streamrk.engine.scan import Cells, Recursion, against_itself, new_scratch, phase_of, scan
from streamrk.engine.simd import load
from streamrk.engine.state import counter


class State(NamedTuple):
    carried: np.ndarray  # (stride, cells), the row for frame t at t % stride
    own: np.ndarray  # (stride,), the same for the stream against itself
    seen: np.ndarray  # (1,), frames so far, with those guessed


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
    own = 1.0 if recursion.normalised else against_itself(formula, norm, recursion.shape, state.own)
    state.own[slot, phase] = own
    state.seen[slot, 0] = age + 1
    return phase, norm, old


@inlined
def _first_refused(
    formula: Function, frames: np.ndarray, spare: np.ndarray, slots: np.ndarray, state: Any, parameters: Any
) -> int:
    """A stream's own norm bounds all its kernel values, so rehearsing it says if the frames are safe.

    Each row of `spare` keeps the κ that its frame replaced, from which the state is then rewound.
    """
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
        if state.seen[slot, 0] == len(past) > 0:  # that was its first frame, so the guesses go too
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
            if len(slots):  # the streams that come next, to prefetch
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
