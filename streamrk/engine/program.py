"""Stages' loops in a row, run by one compiled call: Python costs a step the same for one stage or twenty."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamrk.engine import denormals, native
from streamrk.engine.checks import require
from streamrk.engine.jit import Function, entry_point, inlined
from streamrk.engine.stage import Stage
from streamrk.engine.state import RefusedFrame, State, arrays, mapped
from streamrk.engine.threads import PerThread

_ONE_STREAM = np.zeros(0, np.int64)
DONE, TOO_LOUD = -1, -2
_ROWS = 96  # pass through all loops together, or a multiple of that, so that they stay in cache
_CACHED_VALUES = 1 << 14
_PLAIN = {np.ndarray, list, tuple, float, int, np.float64, np.float32}

# A program's words are these fields, the addresses of a state's arrays, its calls, its patches, and then each
# call's arguments. Before each chunk of rows, every patch copies a field or an address into an argument.
_CHUNK, _INPUTS, _OUTPUTS, _CALLS, _PATCHES, _SOURCE, _TARGET, _COUNT, _SLOTS, _SLOT_COUNT, _STATE = range(11)


class Loop(NamedTuple):
    """`function(*pieces, frames, out, parameters, scratch, slots, states)` writes a row for each frame.

    Each array in `states` has a leading axis of streams, and frame i moves the stream `slot_of(slots, i)`.
    It returns DONE, or changes no state and returns the frame that it refuses, for the cause `refusal`.
    """

    function: Function
    parameters: Any = ()
    scratch: Callable[[], Any] = tuple
    pieces: tuple[Function, ...] = ()
    refusal: str = ""


@inlined
def slot_of(slots: np.ndarray, row: int) -> int:
    return slots[row] if len(slots) else 0


@dataclass(eq=False)
class Buffer:
    """Stands for the rows that pass from one call to others. Each thread has its own memory for them."""

    width: int


class Call(NamedTuple):
    loop: Loop
    state: State  # of one stream, for its form
    source: Buffer
    target: Buffer


class Binding(NamedTuple):
    """Where a state is. It keeps the arrays alive, and nothing changes it, so threads can share it."""

    addresses: np.ndarray
    arrays: list[np.ndarray]


class Program:
    """Calls from `source` to `target`. If a later one refuses a frame, earlier ones have moved."""

    def __init__(self, calls: list[Call], source: Buffer, target: Buffer) -> None:
        self.inputs, self.outputs = source.width, target.width
        self._refusals = [call.loop.refusal for call in calls]
        self._forms = [(array.dtype, array.shape) for call in calls for array in arrays(call.state)]
        self.width = sum(each.width for each in {call.target for call in calls} - {target})  # of its buffers
        rows = _ROWS * max(1, _CACHED_VALUES // (_ROWS * self.width)) if self.width else 1 << 62
        self._memory = PerThread(functools.partial(_Memory, calls, source, target, rows))
        self._run = _runner()

    def bind(self, state: State, many: bool = False) -> Binding:
        """For one stream's state, or for those of many along a leading axis."""
        parts = arrays(state)
        forms = [(each.dtype, each.shape[many:]) for each in parts]
        require(forms == self._forms, "the state does not fit its stages")
        return Binding(np.array(list(map(native.address_of, parts)), np.int64), parts)

    def advance(self, binding: Binding, frames: np.ndarray, slots: np.ndarray | None = None) -> np.ndarray:
        """With the states of many streams, frame i moves the stream slots[i], which must exist."""
        (count, width), slots_at = frames.shape, 0
        if width != self.inputs:
            raise ValueError(f"these stages take {self.inputs} channels, not {width}")
        if slots is not None:
            require(slots.dtype == np.int64 and slots.shape == (count,), "each frame needs an int64 slot")
            slots_at = native.address_of(slots)
        flat, out = np.ascontiguousarray(frames, np.float64).ravel(), np.empty((count, self.outputs))
        result = self._run(self._memory.value.words, binding.addresses, flat, out.ravel(), slots_at, math.inf)
        if result != DONE:
            raise self._refusal(result)
        return out

    def stepper(self, state: State, limit: float) -> Callable[[Any], np.ndarray | None]:
        """From a frame to its output, or to None, with no change, unless it is plain numbers up to ±limit."""
        # Every look-up that can be done now is: together they would cost as much as a small model's frame.
        run, memory, inputs, outputs = self._run, self._memory, self.inputs, self.outputs
        contiguous, empty, float64 = np.ascontiguousarray, np.empty, np.dtype(np.float64)
        binding = self.bind(state)

        def step(frame: Any) -> np.ndarray | None:
            if type(frame) not in _PLAIN:
                return None
            frame = contiguous(frame)
            if frame.dtype is not float64:
                if frame.dtype.kind not in "fiu":
                    return None
                frame = frame.astype(float64)
            if frame.ndim != 1 or len(frame) != inputs:
                return None
            out = empty(outputs)
            result = run(memory.value.words, binding.addresses, frame, out, 0, limit)
            if result == DONE:
                return out
            if result == TOO_LOUD:
                return None
            raise self._refusal(result)

        return step

    def _refusal(self, result: int) -> RefusedFrame:
        frame, call = divmod(result, len(self._refusals))
        return RefusedFrame(frame, self._refusals[call])


class _Memory:
    """One thread's buffers and scratch, and the words that point to them."""

    def __init__(self, calls: list[Call], source: Buffer, target: Buffer, rows: int) -> None:
        ends = {source: _SOURCE, target: _TARGET}
        buffers = {
            buffer: np.empty((0 if buffer in ends else rows, buffer.width))
            for buffer in {*ends, *(call.target for call in calls)}
        }
        self._kept: list[Any] = [calls, buffers]  # all that the words point to
        words: list[int] = []
        table, patches, state_at = [], [], _STATE
        for call in calls:
            first, scratch = len(words), call.loop.scratch()
            states = mapped(lambda array: array[None], call.state)
            arguments = (
                buffers[call.source],
                buffers[call.target],
                call.loop.parameters,
                scratch,
                _ONE_STREAM,
                states,
            )
            form = native.lay_out(arguments, words)
            table.append((native.function_at(call.loop.function, call.loop.pieces, form).address, first))
            self._kept.append(scratch)
            # An array's words are its address and its shape.
            for at, buffer in (first, call.source), (first + 3, call.target):
                patches += [(at + 1, _COUNT), *([(at, ends[buffer])] if buffer in ends else [])]
            at = len(words) - sum(1 + array.ndim for array in arrays(states))
            patches += (at - 2, _SLOTS), (at - 1, _SLOT_COUNT)
            for array in arrays(states):
                patches.append((at, state_at))
                at, state_at = at + 1 + array.ndim, state_at + 1
        fields = np.zeros(state_at, np.int64)
        fields[:_SOURCE] = rows, source.width, target.width, len(table), len(patches)
        self.words = np.array([*fields, *np.ravel(table), *np.ravel(patches), *words], np.int64)


@functools.cache
def _runner() -> Function:
    return entry_point(_run, _ONE_STREAM, _ONE_STREAM, np.zeros(2), np.zeros(2), 0, 0.0)


def _run(
    words: np.ndarray, state: np.ndarray, frames: np.ndarray, out: np.ndarray, slots: int, limit: float
) -> int:
    """DONE, TOO_LOUD if a value is past a finite limit, or a refused frame times the calls, plus its call."""
    if limit < math.inf and _first_beyond(frames, limit) >= 0:
        return TOO_LOUD
    for array in range(len(state)):
        words[_STATE + array] = state[array]
    mode = denormals.flush()
    result = _in_chunks(words, words[_STATE + len(state) :], frames, out, slots)
    denormals.restore(mode)
    return result


@inlined
def _in_chunks(words: np.ndarray, calls: np.ndarray, frames: np.ndarray, out: np.ndarray, slots: int) -> int:
    count, patches = len(frames) // words[_INPUTS], calls[2 * words[_CALLS] :]
    arguments = patches[2 * words[_PATCHES] :]
    for first in range(0, count, words[_CHUNK]):
        words[_COUNT] = min(words[_CHUNK], count - first)
        words[_SOURCE] = _at(frames, first * words[_INPUTS])
        words[_TARGET] = _at(out, first * words[_OUTPUTS])
        words[_SLOTS], words[_SLOT_COUNT] = slots + 8 * first, words[_COUNT] if slots else 0
        for patch in range(words[_PATCHES]):
            arguments[patches[2 * patch]] = words[patches[2 * patch + 1]]
        for call in range(words[_CALLS]):
            refused = native.invoke(calls[2 * call], _at(arguments, calls[2 * call + 1]))
            if refused != DONE:
                return (first + refused) * words[_CALLS] + call
    return DONE


@inlined
def _at(array: np.ndarray, index: int) -> Any:
    return np.int64(array.ctypes.data) + 8 * index


def first_beyond(values: np.ndarray, limit: float) -> int:
    """The flat index of the first float64 value that is NaN or beyond ±limit, or -1."""
    return _finder()(values.ravel(), limit)


@functools.cache
def _finder() -> Function:
    return entry_point(_first_beyond, np.zeros(2), 0.0)


@inlined
def _first_beyond(values: np.ndarray, limit: float) -> int:
    beyond = False
    for at in range(len(values)):  # with no exit, this pass vectorises
        beyond |= not abs(values[at]) <= limit
    for at in range(len(values) if beyond else 0):
        if not abs(values[at]) <= limit:
            return at
    return -1


def lone(loop: Loop, state: State, inputs: int, outputs: int) -> Program:
    source, target = Buffer(inputs), Buffer(outputs)
    return Program([Call(loop, state, source, target)], source, target)


@dataclass(frozen=True, eq=False)
class Compiled(Stage):
    """A stage that gives one row for each frame, from a loop that can join others in a program."""

    @property
    def compiles(self) -> bool:
        return True

    def loop(self, inputs: int) -> Loop:
        raise NotImplementedError

    def calls(self, source: Buffer, target: Buffer) -> list[Call]:
        return [Call(self.loop(source.width), self.start(source.width), source, target)]

    def program(self, inputs: int) -> Program:
        """Kept with the stage, and freed with it."""
        programs = vars(self).setdefault("_programs", {})
        if inputs not in programs:
            ends = Buffer(inputs), Buffer(self.outputs(inputs))
            programs[inputs] = Program(self.calls(*ends), *ends)
        return programs[inputs]

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        program = self.program(frames.shape[1])
        return program.advance(program.bind(state), frames)

    def advance_each(self, states: State, slots: np.ndarray, frames: np.ndarray) -> np.ndarray:
        program = self.program(frames.shape[1])
        return program.advance(program.bind(states, many=True), frames, slots)
