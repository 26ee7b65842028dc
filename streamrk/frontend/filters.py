"""Low-pass states: cheap memory for plants that are slow beside their sampling."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrk.engine.feedback import ONE_STREAM
from streamrk.engine.jit import compiled, entry_point
from streamrk.engine.stage import Floats, Stage, State, require

UNCLIPPED = 1e200  # a limit that nothing reaches
_NEGLIGIBLE = 1e-150  # a state that decays for ever would become denormal, and slow


@dataclass(frozen=True, eq=False)
class Filters(Stage):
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

    @functools.cached_property
    def _compiled(self) -> tuple[Any, tuple[Any, ...]]:
        arrays = self.offset, self.rates, self.guess, self.weights.T, self.bias, self.limits
        parameters = tuple(np.array(each, np.float64, order="C") for each in arrays)
        block = np.zeros((2, 2))
        return entry_point(_filter, *parameters, block[0], ONE_STREAM, block, block, sums=True), parameters

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        return self._run(state, ONE_STREAM, frames)

    def advance_each(self, states: State, slots: np.ndarray, frames: np.ndarray) -> np.ndarray:
        return self._run(states.reshape(-1), slots, frames)

    def _run(self, states: np.ndarray, slots: np.ndarray, frames: np.ndarray) -> np.ndarray:
        (run, parameters), out = self._compiled, np.empty((len(frames), len(self.bias)))
        run(*parameters, states, slots, np.ascontiguousarray(frames, np.float64), out)
        return out


def _filter(
    offset: np.ndarray,
    rates: np.ndarray,
    guess: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
    limits: np.ndarray,
    states: np.ndarray,
    slots: np.ndarray,
    frames: np.ndarray,
    out: np.ndarray,
) -> None:
    channels, size = len(offset), weights.shape[1]
    for row in range(len(frames)):
        first = slots[row] * (size + 1) if len(slots) else 0
        state = states[first : first + size + 1]
        for section in range(len(rates) - 1, -1, -1):
            before, own = state[section * channels :], state[(section + 1) * channels :]
            for channel in range(channels):
                moved = own[channel] + rates[section] * (before[channel] - own[channel])
                if not state[size]:
                    moved = guess[section, channel] * (frames[row, channel] - offset[channel])
                own[channel] = moved if abs(moved) > _NEGLIGIBLE else 0.0
        for channel in range(channels):
            state[channel] = frames[row, channel] - offset[channel]
        state[size] = 1.0
        for output in range(len(bias)):
            total = bias[output]
            for at in range(size):
                total += weights[output, at] * state[at]
            out[row, output] = min(max(total, -limits[output]), limits[output])


@dataclass(frozen=True, eq=False)
class Smooth(Stage):
    """The mean of the frames so far, where each frame takes at least the share `rate`."""

    rate: float

    def outputs(self, inputs: int) -> int:
        require(0 < self.rate <= 1, "a smoothing rate must be above 0 and at most 1")
        return inputs

    def start(self, inputs: int) -> State:
        return np.zeros(inputs + 1)  # the means, and the frames so far

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        return _smooth(self.rate, state, ONE_STREAM, frames)

    def advance_each(self, states: State, slots: np.ndarray, frames: np.ndarray) -> np.ndarray:
        return _smooth(self.rate, states.reshape(-1), slots, frames)


@compiled
def _smooth(rate: float, states: np.ndarray, slots: np.ndarray, frames: np.ndarray) -> np.ndarray:
    out, width = np.empty(frames.shape), frames.shape[1]
    for row in range(len(frames)):
        first = slots[row] * (width + 1) if len(slots) else 0
        means = states[first : first + width + 1]
        means[width] = abs(means[width]) + 1
        share = max(rate, 1 / means[width])
        for column in range(width):
            moved = means[column] + share * (frames[row, column] - means[column])
            out[row, column] = means[column] = moved if abs(moved) > _NEGLIGIBLE else 0.0
    return out
