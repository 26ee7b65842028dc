"""A kernel machine with feedback, and the setting of its state from measured targets."""

import functools
from dataclasses import dataclass

import numpy as np

from streamrk.engine import feedback
from streamrk.engine.checks import Floats, Integers, require
from streamrk.engine.program import Compiled, Loop
from streamrk.engine.state import State
from streamrk.kernels import Kernel

MAX_SIZE = 64


@dataclass(frozen=True, eq=False)
class Feedback(Compiled):
    """(next s, output) = (v, κ(z, frames))·weights, where v = (s, x - offset, 1) and z = v·projection.

    The state s holds what the output was, so that feeds back. s and z are clipped, so nothing runs away.
    """

    kernel: Kernel  # its recursion is not used: the state remembers
    offset: Floats  # (channels,)
    guess: Floats  # (channels + 1, size): a sequence's first s, from its first (x - offset, 1)
    projection: Floats  # (size + channels + 1, axes)
    frames: Floats  # (cells, axes)
    weights: Floats  # (size + channels + 1 + cells, size + outputs)
    limits: Floats  # (size + axes,)
    # For the Kalman filter that follows measured targets:
    doubt: Floats  # (size, size), the covariance of s before the first of them
    drift: Floats  # (size, size), what each frame adds to it
    noise: Floats  # the variance of each measured target, which are the first outputs
    origins: Integers  # the training row at which z came nearest to each cell
    share: float = 1.0  # in a blend, the first outputs are this share of the targets

    def outputs(self, inputs: int) -> int:
        require(self.guess.ndim == self.frames.ndim == self.weights.ndim == 2, "the feedback needs matrices")
        size, (cells, axes), outputs = self.size, self.frames.shape, self.weights.shape[1] - self.size
        known = size + inputs + 1
        require(
            1 <= size <= MAX_SIZE
            and self.offset.shape == (inputs,)
            and len(self.guess) == inputs + 1
            and self.projection.shape == (known, axes)
            and len(self.weights) == known + cells
            and self.limits.shape == (size + axes,)
            and self.doubt.shape == self.drift.shape == (size, size)
            and self.noise.ndim == 1
            and 1 <= len(self.noise) <= outputs
            and self.origins.shape in ((0,), (cells,)),
            "the feedback's matrices do not fit together",
        )
        require(np.all(self.limits > 0) and np.all(self.noise > 0), "limits and noise must be positive")
        return outputs

    @property
    def size(self) -> int:
        return self.guess.shape[1]

    @property
    def cells(self) -> int:
        return len(self.frames)

    @property
    def support_vectors(self) -> int:
        return self.cells

    @functools.cached_property
    def _loop(self) -> feedback.Loop:
        scale = self.kernel.input_scale
        return feedback.Loop(
            type(self.kernel).formula,
            self.kernel.recursion.shape,
            self.offset,
            self.guess,
            scale * self.projection,
            scale * self.frames,
            self.weights,
            np.append(self.limits[: self.size], scale * self.limits[self.size :]),
        )

    def start(self, inputs: int) -> State:
        return np.append(np.zeros(self.size), feedback.NEW), np.zeros((self.size, self.size))

    @property
    def cost(self) -> float:
        return 20.0 * (self.weights.size + self.projection.size)

    def loop(self, inputs: int) -> Loop:
        return self._loop.loop()

    def advance_each(self, states: State, slots: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Only `guide` reads the covariances, so `states` may leave them out."""
        return super().advance_each((*states, np.zeros((1, self.size, self.size)))[:2], slots, frames)

    def guide(self, state: State, frames: np.ndarray, measured: np.ndarray) -> np.ndarray:
        require(measured.shape == (len(frames), len(self.noise)), "the targets do not fit the feedback")
        out, done = np.empty((len(frames), self.program(frames.shape[1]).outputs)), 0
        for row in np.flatnonzero(~np.isnan(measured).all(axis=1)).tolist():
            out[done:row] = self.advance(state, frames[done:row])
            out[row], done = self._follow(state, frames[row], self.share * measured[row]), row + 1
        out[done:] = self.advance(state, frames[done:])
        return out

    def _predicted(self, rows: np.ndarray) -> np.ndarray:
        """From the rows that this stage gives, those that start with the targets."""
        return rows

    def _follow(self, state: State, frame: np.ndarray, measured: np.ndarray) -> np.ndarray:
        """One Kalman step, with slopes taken across a deviation each way. What they miss counts as noise."""
        (mean, covariance), size = state, self.size
        spectrum, basis = np.linalg.eigh(covariance if mean[size] == feedback.GUIDED else self.doubt)
        spread = (basis * np.sqrt(np.maximum(spectrum, 0))).T
        points = np.tile(mean, (2 * size + 1, 1))
        points[1:, :size] += np.vstack([spread, -spread])
        outputs = self.advance_each((points,), np.arange(len(points)), np.tile(frame, (len(points), 1)))
        known = np.flatnonzero(~np.isnan(measured))
        results = np.hstack([points[:, :size], self._predicted(outputs)[:, known]])
        up, down = results[1 : size + 1] - results[0], results[size + 1 :] - results[0]
        slopes, bends = (up - down) / 2, up + down
        joint = slopes.T @ slopes + bends.T @ bends
        require(np.isfinite(joint).all(), "the warm-up overflows, so the model or its state is unusable")
        surprise = joint[size:, size:] + np.diag(self.noise[known])
        gain = np.linalg.lstsq(surprise, joint[size:, :size])[0]
        mean[:size] = results[0, :size] + (measured[known] - results[0, size:]) @ gain
        mean[size] = feedback.GUIDED
        covariance[:] = joint[:size, :size] - joint[:size, size:] @ gain + self.drift
        return outputs[0]
