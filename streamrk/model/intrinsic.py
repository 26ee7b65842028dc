"""The state of the Intrinsic Recurrent SVM."""

import math
from dataclasses import dataclass

import numpy as np

from streamrk.engine.feedback import ONE_STREAM
from streamrk.engine.jit import compiled
from streamrk.engine.stage import Floats, Stage, State, require


@dataclass(frozen=True, eq=False)
class IntrinsicState(Stage):
    """Gives each frame x with the state s before it, then moves s to As + Bx, scaled to length 1.

    s starts as the first unit vector, and zero stays zero.
    """

    transition: Floats  # A, (size, size)
    input_map: Floats  # B, (size, channels)

    def outputs(self, inputs: int) -> int:
        size = len(np.atleast_1d(self.transition))
        require(
            size and self.transition.shape == (size, size) and self.input_map.shape == (size, inputs),
            "the state's matrices do not fit together",
        )
        return inputs + size

    def start(self, inputs: int) -> State:
        return np.eye(1, len(self.transition))[0]

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        return _with_states(self.transition, self.input_map, state, ONE_STREAM, frames)

    def advance_each(self, states: State, slots: np.ndarray, frames: np.ndarray) -> np.ndarray:
        return _with_states(self.transition, self.input_map, states.reshape(-1), slots, frames)


@compiled
def _with_states(
    transition: np.ndarray, input_map: np.ndarray, states: np.ndarray, slots: np.ndarray, frames: np.ndarray
) -> np.ndarray:
    size, channels = input_map.shape
    out = np.empty((len(frames), channels + size))
    for row in range(len(frames)):
        state = states[slots[row] * size if len(slots) else 0 :]
        for channel in range(channels):
            out[row, channel] = frames[row, channel]
        for unit in range(size):
            out[row, channels + unit] = state[unit]
        square = 0.0
        for unit in range(size):
            moved = 0.0
            for other in range(size):
                moved += transition[unit, other] * out[row, channels + other]
            for channel in range(channels):
                moved += input_map[unit, channel] * frames[row, channel]
            state[unit] = moved
            square += moved * moved
        scale = 1 / math.sqrt(square) if square > 0 else 0.0
        for unit in range(size):
            state[unit] *= scale
    return out
