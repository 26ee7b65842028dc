"""The state of the Intrinsic Recurrent SVM."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrk.engine import matmul, simd
from streamrk.engine.checks import Floats, require
from streamrk.engine.jit import inlined
from streamrk.engine.program import DONE, Compiled, Loop, slot_of
from streamrk.engine.state import State


@dataclass(frozen=True, eq=False)
class IntrinsicState(Compiled):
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

    def reach(self, largest: float) -> float:
        return max(largest, 1.0)

    def loop(self, inputs: int) -> Loop:
        panels = matmul.pack(np.hstack([self.input_map, self.transition]).T, "float64")
        return Loop(_with_states, panels, lambda: simd.aligned((1, matmul.columns(panels)), np.float64))


@inlined
def _with_states(
    frames: np.ndarray, out: np.ndarray, panels: np.ndarray, moved: np.ndarray, slots: np.ndarray, states: Any
) -> int:
    channels = frames.shape[1]
    for row in range(len(frames)):
        state, before = states[slot_of(slots, row)], out[row, channels:]
        for channel in range(channels):
            out[row, channel] = frames[row, channel]
        for unit in range(len(state)):
            before[unit] = state[unit]
        matmul.multiply(out[row:], 1, panels, moved, False)
        square = matmul.squared_length(moved, 0)
        scale = 1 / math.sqrt(square) if square > 0 else 0.0
        for unit in range(len(state)):
            state[unit] = moved[0, unit] * scale
    return DONE
