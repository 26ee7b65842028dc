"""Stages that say how far a prediction can be trusted."""

from dataclasses import dataclass

import numpy as np

from streamrk.engine.stage import Floats, Stage, State, require


@dataclass(frozen=True, eq=False)
class Surprise(Stage):
    """-log of the mean kernel value against the training frames: small among them, and large far away."""

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        return -np.log(np.maximum(frames, 1e-300))


@dataclass(frozen=True, eq=False)
class Largest(Stage):
    """The largest channel, or 0 if that is larger."""

    def outputs(self, inputs: int) -> int:
        return 1

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        return frames.max(axis=1, keepdims=True, initial=0.0)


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
        predicted, novelty, count = frames[:, :-1], frames[:, -1:], len(self.margins)
        margins = self.margins * np.maximum(novelty, 1)
        out = np.empty((len(frames), 3 * count + self.keep_novelty))
        out[:, :count], out[:, 3 * count :] = predicted, novelty
        out[:, count : 3 * count : 2] = predicted - margins
        out[:, count + 1 : 3 * count : 2] = predicted + margins
        return out
