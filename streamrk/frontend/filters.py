"""Low-pass states: cheap memory for plants that are slow beside their sampling."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrk.engine.checks import Floats, require
from streamrk.engine.jit import REORDERED, inlined
from streamrk.engine.program import DONE, Compiled, Loop, slot_of
from streamrk.engine.state import State

UNCLIPPED = 1e200  # a limit that nothing reaches


@dataclass(frozen=True, eq=False)
class Filters(Compiled):
    """Each channel, less `offset`, runs down a row of sections. The output is linear in it and in them.

    A section moves by its rate towards what the one before it held, so at the rate 1 it is a delay.
    """

    offset: Floats  # (channels,)
    rates: Floats  # (sections,)
    guess: Floats  # (sections, channels): how the sections start, as factors on the first frame
    weights: Floats  # ((1 + sections) · channels, outputs)
    bias: Floats
    limits: Floats  # each output is clipped to plus or minus its own

    def outputs(self, inputs: int) -> int:
        require(
            self.offset.shape == (inputs,)
            and self.rates.ndim == self.bias.ndim == 1
            and self.limits.shape == self.bias.shape
            and self.guess.shape == (len(self.rates), inputs)
            and self.weights.shape == (inputs + self.guess.size, len(self.bias)),
            "the filters do not fit their channels",
        )
        require(np.all((self.rates > 0) & (self.rates <= 1)), "a filter's rate must be above 0 and at most 1")
        require(np.all(self.limits > 0), "the filters' limits must be positive")
        return len(self.bias)

    def start(self, inputs: int) -> State:
        return np.zeros(len(self.weights) + 1)  # the last frame, the sections, and whether there was a frame

    def reach(self, largest: float) -> float:
        return float(self.limits.max())

    @property
    def cost(self) -> float:
        return 16.0 * self.weights.size

    def loop(self, inputs: int) -> Loop:
        arrays = self.offset, self.rates, self.guess, self.weights.T, self.bias, self.limits
        return Loop(_filter, tuple(np.array(each, np.float64, order="C") for each in arrays))


@functools.partial(inlined, fastmath=REORDERED)
def _filter(
    frames: np.ndarray, out: np.ndarray, parameters: Any, _: Any, slots: np.ndarray, states: np.ndarray
) -> int:
    offset, rates, guess, weights, bias, limits = parameters
    channels, size = len(offset), weights.shape[1]
    for row in range(len(frames)):
        state = states[slot_of(slots, row)]
        for section in range(len(rates) - 1, -1, -1):
            before, own = state[section * channels :], state[(section + 1) * channels :]
            for channel in range(channels):
                moved = own[channel] + rates[section] * (before[channel] - own[channel])
                if not state[size]:
                    moved = guess[section, channel] * (frames[row, channel] - offset[channel])
                own[channel] = moved
        for channel in range(channels):
            state[channel] = frames[row, channel] - offset[channel]
        state[size] = 1.0
        for output in range(len(bias)):
            total = bias[output]
            for at in range(size):
                total += weights[output, at] * state[at]
            out[row, output] = min(max(total, -limits[output]), limits[output])
    return DONE


@dataclass(frozen=True, eq=False)
class Smooth(Compiled):
    """The mean of the frames so far, where each frame takes at least the share `rate`."""

    rate: float

    def outputs(self, inputs: int) -> int:
        require(0 < self.rate <= 1, "a smoothing rate must be above 0 and at most 1")
        return inputs

    def start(self, inputs: int) -> State:
        return np.zeros(inputs + 1)  # the means, and the frames so far

    def loop(self, inputs: int) -> Loop:
        return Loop(_smooth, self.rate)


@inlined
def _smooth(
    frames: np.ndarray, out: np.ndarray, rate: float, _: Any, slots: np.ndarray, states: np.ndarray
) -> int:
    width = frames.shape[1]
    for row in range(len(frames)):
        means = states[slot_of(slots, row)]
        means[width] = abs(means[width]) + 1
        share = max(rate, 1 / means[width])
        for column in range(width):
            means[column] += share * (frames[row, column] - means[column])
            out[row, column] = means[column]
    return DONE
