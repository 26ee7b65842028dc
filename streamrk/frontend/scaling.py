"""Stages that bring channels to a common level and scale."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrk.engine.checks import Floats, require
from streamrk.engine.jit import inlined
from streamrk.engine.program import DONE, Compiled, Loop, slot_of
from streamrk.engine.state import State


@dataclass(frozen=True, eq=False)
class Scale(Compiled):
    """(x - offset) · factor, channel by channel."""

    offset: Floats
    factor: Floats

    def outputs(self, inputs: int) -> int:
        require(self.offset.shape == self.factor.shape == (inputs,), "the scaling does not fit its channels")
        return inputs

    def reach(self, largest: float) -> float:
        return (largest + float(np.abs(self.offset).max())) * float(np.abs(self.factor).max())

    def loop(self, inputs: int) -> Loop:
        return Loop(_scale, np.array([self.offset, self.factor], np.float64))


@inlined
def _scale(frames: np.ndarray, out: np.ndarray, parameters: np.ndarray, *_: Any) -> int:
    offset, factor = parameters[0], parameters[1]
    for row in range(len(frames)):
        for column in range(len(offset)):
            out[row, column] = (frames[row, column] - offset[column]) * factor[column]
    return DONE


@dataclass(frozen=True, eq=False)
class RunningMean(Compiled):
    """Takes a fading mean off as many channels as `floor` has. Channel 0 is log energy.

    Frames count by their amplitude. So the gain does not matter, and silence does not drag the mean.
    """

    decay: float
    floor: Floats  # how far below the mean a value may fall: digital silence would go off any scale
    keep_shape: bool  # append the mean's other channels less its first: the voice's and the room's colour

    @property
    def channels(self) -> int:
        return len(self.floor)

    def outputs(self, inputs: int) -> int:
        require(self.floor.ndim == 1, "the running mean's floor must be a vector")
        require(
            1 <= self.channels <= inputs and 0 < self.decay < 1, "the running mean does not fit its channels"
        )
        return inputs + self.keep_shape * (self.channels - 1)

    def start(self, inputs: int) -> State:
        return np.zeros(self.channels), np.zeros(1)

    def loop(self, inputs: int) -> Loop:
        return Loop(_centre, (self.decay, self.floor.astype(np.float64)))


@inlined
def _centre(
    frames: np.ndarray, out: np.ndarray, parameters: Any, _: Any, slots: np.ndarray, states: Any
) -> int:
    (decay, floor), width = parameters, frames.shape[1]
    for row in range(len(frames)):
        mean, mass = states[0][slot_of(slots, row)], states[1][slot_of(slots, row)]
        weight = math.exp(0.5 * min(max(frames[row, 0], -200.0), 200.0))
        mass[0] = decay * abs(mass[0]) + weight
        share = weight / mass[0]
        for column in range(len(mean)):
            mean[column] += share * (frames[row, column] - mean[column])
            out[row, column] = max(frames[row, column] - mean[column], floor[column])
        for column in range(len(mean), width):
            out[row, column] = frames[row, column]
        shape = out[row, width:]
        for column in range(len(shape)):
            shape[column] = mean[column + 1] - mean[0]
    return DONE
