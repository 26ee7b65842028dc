"""Stages that say how far a prediction can be trusted."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrk.engine.checks import Floats, require
from streamrk.engine.jit import inlined
from streamrk.engine.program import DONE, Compiled, Loop


@dataclass(frozen=True, eq=False)
class Surprise(Compiled):
    """From a mean of Gaussian kernel values, √(-2 log): about the distance to the cells, in kernel widths."""

    def loop(self, inputs: int) -> Loop:
        return Loop(_surprise)


@inlined
def _surprise(frames: np.ndarray, out: np.ndarray, *_: Any) -> int:
    for row in range(len(frames)):
        for column in range(frames.shape[1]):
            out[row, column] = math.sqrt(-2 * math.log(min(max(frames[row, column], 1e-300), 1.0)))
    return DONE


@dataclass(frozen=True, eq=False)
class Largest(Compiled):
    """The largest channel, or 0 if that is larger."""

    def outputs(self, inputs: int) -> int:
        return 1

    def loop(self, inputs: int) -> Loop:
        return Loop(_largest)


@inlined
def _largest(frames: np.ndarray, out: np.ndarray, *_: Any) -> int:
    for row in range(len(frames)):
        out[row, 0] = 0.0
        for column in range(frames.shape[1]):
            out[row, 0] = max(out[row, 0], frames[row, column])
    return DONE


@dataclass(frozen=True, eq=False)
class Interval(Compiled):
    """From predictions and their novelty: the predictions, each one's low and high end, and the novelty.

    The margins were measured on input like the training data. A novelty above 1 multiplies them.
    """

    margins: Floats
    keep_novelty: bool

    def outputs(self, inputs: int) -> int:
        require(self.margins.shape == (inputs - 1,), "an interval needs one margin for each prediction")
        require(np.all(self.margins >= 0), "a margin cannot be negative")
        return 3 * len(self.margins) + self.keep_novelty

    def loop(self, inputs: int) -> Loop:
        return Loop(_with_ends, self.margins.astype(np.float64))


@inlined
def _with_ends(frames: np.ndarray, out: np.ndarray, margins: np.ndarray, *_: Any) -> int:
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
    return DONE
