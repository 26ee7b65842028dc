"""A feedback stage in the form that is tuned, and its free run over standardised examples."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamrk.engine import feedback
from streamrk.kernels import Kernel
from streamrk.train.examples import Examples

FARTHEST = 1e3  # the limit on s and z while tuning


class Weights(NamedTuple):
    """With v = (s, x, 1): z = projection·v, and (next s, y) = linear·v + mixing·readout·κ(z, cells)."""

    linear: np.ndarray  # (size + outputs, len(v))
    projection: np.ndarray  # (axes, len(v))
    cells: np.ndarray  # (axes, cells)
    readout: np.ndarray  # (signals, cells). Few signals, as most plants have few non-linear parts.
    mixing: np.ndarray  # (size + outputs, signals)
    starts: np.ndarray  # (columns of `Course.design`, size)

    @property
    def size(self) -> int:
        return self.starts.shape[1]

    def flat(self) -> np.ndarray:
        return np.concatenate([part.ravel() for part in self])

    def filled(self, flat: np.ndarray) -> Weights:
        parts, at = [], 0
        for part in self:
            parts.append(flat[at : at + part.size].reshape(part.shape))
            at += part.size
        return Weights(*parts)

    def joined(self) -> np.ndarray:
        """As `Feedback.weights`."""
        return np.hstack([self.linear, self.mixing @ self.readout]).T


@dataclass(frozen=True)
class Course:
    """The sequences that a loop runs over."""

    examples: Examples
    learns_guess: bool  # whether a first state follows from the first frame, or each sequence has its own

    @functools.cached_property
    def slots(self) -> np.ndarray:
        return np.searchsorted(self.examples.starts, np.arange(len(self.examples)), "right") - 1

    @functools.cached_property
    def design(self) -> np.ndarray:
        """Times `Weights.starts`, it gives each sequence's first state."""
        firsts = self.examples.frames[self.examples.starts]
        return np.column_stack([firsts, np.ones(len(firsts))]) if self.learns_guess else np.eye(len(firsts))

    def run(
        self, kernel: Kernel, weights: Weights, traced: bool = False
    ) -> tuple[np.ndarray, feedback.Trace]:
        channels, size = self.examples.frames.shape[1], weights.size
        loop = feedback.Loop(
            type(kernel).formula,
            kernel.recursion.shape,
            np.zeros(channels),
            np.zeros((channels + 1, size)),
            weights.projection.T,
            weights.cells.T,
            weights.joined(),
            np.full(size + len(weights.cells), FARTHEST),
        )
        states = np.full((len(self.design), size + 1), feedback.FREE)
        states[:, :size] = self.design @ weights.starts
        trace = loop.new_trace(len(self.examples) if traced else 1)
        return loop.advance(states.ravel(), self.slots, self.examples.frames, trace), trace

    def error(self, kernel: Kernel, weights: Weights, rows: np.ndarray) -> float:
        """The mean square over the rows in a mask."""
        errors = (self.run(kernel, weights)[0] - self.examples.targets)[rows]
        return float(np.vdot(errors, errors)) / errors.size

    def with_frames(self, frames: np.ndarray) -> Course:
        return Course(
            dataclasses.replace(self.examples, frames=np.ascontiguousarray(frames)), self.learns_guess
        )
