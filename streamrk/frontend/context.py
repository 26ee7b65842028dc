"""Stages that give a frame its neighbours: slopes, a window of the past, and a label delay."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrk.engine.checks import require
from streamrk.engine.jit import compiled, inlined
from streamrk.engine.program import DONE, Compiled, Loop, slot_of
from streamrk.engine.stage import MAX_FRAMES, Stage
from streamrk.engine.state import State, counter


@dataclass(frozen=True, eq=False)
class Delta(Stage):
    """Appends the slope of the last `channels` channels over two frames each way, repeating edge frames."""

    channels: int

    lookahead = 2

    def outputs(self, inputs: int) -> int:
        require(1 <= self.channels <= inputs, "a delta needs channels that exist")
        return inputs + self.channels

    def start(self, inputs: int) -> State:
        return np.zeros((4, inputs)), counter()

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        return _with_slopes(self.channels, *state, frames)

    def finish(self, state: State, frames: np.ndarray) -> np.ndarray:
        rows = self.advance(state, frames)
        recent, (seen,) = state
        return np.concatenate([rows, self.advance(state, recent[[-1, -1]])]) if seen else rows


@compiled
def _with_slopes(channels: int, recent: np.ndarray, count: np.ndarray, frames: np.ndarray) -> np.ndarray:
    width = frames.shape[1]
    waiting = min(max(2 - count[0], 0), len(frames))
    out = np.empty((len(frames) - waiting, width + channels))
    for row in range(len(frames)):
        for column in range(width):
            new = frames[row, column]
            if count[0] == 0:
                recent[:, column] = new
            if row >= waiting:
                out[row - waiting, column] = recent[2, column]
                if column >= width - channels:
                    slope = (2 * (new - recent[0, column]) + recent[3, column] - recent[1, column]) / 10
                    out[row - waiting, column + channels] = slope
            for age in range(3):
                recent[age, column] = recent[age + 1, column]
            recent[3, column] = new
        count[0] += 1
    return out


@dataclass(frozen=True, eq=False)
class _Span(Stage):
    frames: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.frames <= MAX_FRAMES, f"a window or delay must be from 1 to {MAX_FRAMES} frames")


@dataclass(frozen=True, eq=False)
class Window(_Span, Compiled):
    """The newest `frames` frames side by side, newest first, with zeros before the sequence."""

    def outputs(self, inputs: int) -> int:
        return inputs * self.frames

    def start(self, inputs: int) -> State:
        return np.zeros(inputs * self.frames)

    def loop(self, inputs: int) -> Loop:
        return Loop(_slide)


@inlined
def _slide(
    frames: np.ndarray, out: np.ndarray, _: Any, __: Any, slots: np.ndarray, states: np.ndarray
) -> int:
    width = frames.shape[1]
    for row in range(len(frames)):
        latest, older = states[slot_of(slots, row)], out[row, width:]
        for column in range(width):
            out[row, column] = frames[row, column]
        for column in range(len(older)):
            older[column] = latest[column]
        for column in range(len(latest)):
            latest[column] = out[row, column]
    return DONE


@dataclass(frozen=True, eq=False)
class Extend(_Span, Compiled):
    """Repeats a sequence's last frame. With a later `Skip` of as many frames, it delays the labels."""

    def start(self, inputs: int) -> State:
        return np.zeros(inputs), counter()

    def reach(self, largest: float) -> float:
        return largest

    def loop(self, inputs: int) -> Loop:
        return Loop(_keep_last)

    def finish(self, state: State, frames: np.ndarray) -> np.ndarray:
        self.advance(state, frames)
        return np.concatenate([frames, np.tile(state[0], (self.frames if state[1][0] else 0, 1))])


@inlined
def _keep_last(frames: np.ndarray, out: np.ndarray, _: Any, __: Any, slots: np.ndarray, states: Any) -> int:
    last, started = states
    for row in range(len(frames)):
        slot = slot_of(slots, row)
        started[slot, 0] = 1
        for column in range(frames.shape[1]):
            out[row, column] = last[slot, column] = frames[row, column]
    return DONE


@dataclass(frozen=True, eq=False)
class Skip(_Span):
    """Drops a sequence's first frames."""

    @property
    def lookahead(self) -> int:
        return self.frames

    def start(self, inputs: int) -> State:
        return counter()

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        left = self.frames - state.item()
        if left <= 0:
            return frames
        state += min(left, len(frames))
        return frames[left:]
