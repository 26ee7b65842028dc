"""Stages that say how far a prediction can be trusted."""

import math
from dataclasses import dataclass

import numpy as np

from streamrk.engine.jit import compiled_in_place
from streamrk.engine.stage import Floats, Stage, State, require


@dataclass(frozen=True, eq=False)
class Surprise(Stage):
    """From a mean of Gaussian kernel values, √(-2 log): about the distance to the cells, in kernel widths."""

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        out = np.empty(frames.shape)
        _surprise(frames, out)
        return out


@compiled_in_place
def _surprise(frames: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(frames)):
        for column in range(frames.shape[1]):
            out[row, column] = math.sqrt(-2 * math.log(min(max(frames[row, column], 1e-300), 1.0)))


@dataclass(frozen=True, eq=False)
class Largest(Stage):
    """The largest channel, or 0 if that is larger."""

    def outputs(self, inputs: int) -> int:
        return 1

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        out = np.zeros((len(frames), 1))
        _largest(frames, out)
        return out


@compiled_in_place
def _largest(frames: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(frames)):
        for column in range(frames.shape[1]):
            out[row, 0] = max(out[row, 0], frames[row, column])


@dataclass(frozen=True, eq=False)
class Interval(Stage):
    """From predictions and their novelty: the predictions, each one's low and high end, and the novelty.

    The margins were measured on input like the training data. A novelty above 1 multiplies them.
    """

    margins: Floats
    keep_novelty: bool

    def outputs(self, inputs: int) -> int:
        require(self.margins.shape == (inputs - 1,), "an interval needs one margin for each prediction")
        return 3 * len(self.margins) + self.keep_novelty

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        out = np.empty((len(frames), 3 * len(self.margins) + self.keep_novelty))
        _with_ends(self.margins, frames, out)
        return out


@compiled_in_place
def _with_ends(margins: np.ndarray, frames: np.ndarray, out: np.ndarray) -> None:
    count = len(margins)
    for row in range(len(frames)):
        novelty = frames[row, count]
        for target in range(count):
            predicted, margin = frames[row, target], margins[target] * max(novelty, 1.0)
            out[row, target] = predicted
            out[row, count + 2 * target] = predicted - margin
            out[row, count + 2 * target + 1] = predicted + margin
        if out.shape[1] > 3 * count:
            out[row, 3 * count] = novelty
