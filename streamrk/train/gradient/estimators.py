"""Estimators for stacked recurrent-kernel layers, tuned by gradient."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from streamrk.engine.checks import require
from streamrk.engine.readout import TILE
from streamrk.engine.stage import MAX_FRAMES, Stage
from streamrk.frontend.affine import Affine
from streamrk.model.compose import Chain
from streamrk.model.probabilities import Softmax
from streamrk.model.tapes import MAX_STATE
from streamrk.train.calibration import calibrated
from streamrk.train.classifier import Classifier
from streamrk.train.estimator import Estimator
from streamrk.train.examples import BLOCK, Examples
from streamrk.train.gradient import require_jax
from streamrk.train.memory import Needs, require_memory
from streamrk.train.regressor import Regressor
from streamrk.train.tape.selection import most_scored, standardiser, thinned

_RUN_LENGTH = 4
_FRAMES_IN_A_STEP = 2048


class StackedEstimator(Estimator):
    """Layers of `cells` FadingGaussian cells each, in runs of four. Training needs JAX; running does not.

    strides: one for each layer. The model sees 3 · sum(strides) frames into the past.
    width: of the running sum that the layers add to. channels: of the projection that each tape reads.
    steps: the most gradient steps; training ends sooner if held-out loss stalls. None suits the data's size.
    checkpoint: a folder in which progress is saved, and from which the same fit resumes.
    """

    def __init__(
        self,
        strides: Sequence[int] = (1, 1, 2, 4, 8, 16),
        *,
        cells: int = 256,
        width: int = 48,
        channels: int = 24,
        spectral_radius: float = 0.95,
        steps: int | None = None,
        delay: int = 0,
        checkpoint: str | os.PathLike[str] | None = None,
        random_state: int = 0,
    ) -> None:
        self.strides = strides
        self.cells = cells
        self.width = width
        self.channels = channels
        self.spectral_radius = spectral_radius
        self.steps = steps
        self.delay = delay
        self.checkpoint = checkpoint
        self.random_state = random_state

    def fit_stages(self, examples: Examples) -> Sequence[Stage]:
        self._check()
        memory = (_RUN_LENGTH - 1) * sum(self.strides)
        crop = max(64, 4 * memory)
        require_memory(
            examples, self._needs(examples, crop), "cells, width, channels or the number of strides"
        )
        require_jax()
        from streamrk.train.gradient.descent import Plan, descend
        from streamrk.train.gradient.network import Network

        scale, held, truth = standardiser(examples), examples.held_out(), examples.targets
        mean, spread = (0, 1) if examples.classes else (np.nanmean(truth, axis=0), np.nanstd(truth, axis=0))
        frames = np.empty(examples.frames.shape, np.float32)
        for at in range(0, len(frames), BLOCK):
            frames[at : at + BLOCK] = scale.run(examples.frames[at : at + BLOCK])
        targets = ((truth - mean) / np.where(spread, spread, 1)).astype(np.float32)
        scaled = Examples(frames, targets, examples.starts, examples.classes)

        steps = self.steps or int(np.clip(len(examples) // 10, 500, 10_000))
        plan = Plan(steps, max(1, _FRAMES_IN_A_STEP // crop), crop, memory, seed=self.random_state)
        network = Network(
            tuple(self.strides), self.cells, self.width, self.channels, self.spectral_radius, half=False
        )
        parameters = descend(
            network,
            plan,
            scaled.without(held),
            scaled.without(~held),
            Path(self.checkpoint) if self.checkpoint else None,
        )
        entry, stack, out = network.stages(parameters, 1)
        stages = scale, entry, stack, Affine(out.weights * spread, out.bias * spread + mean)
        held = np.isin(np.arange(len(held)), thinned(held, most_scored(len(out.bias))))
        outputs = examples.outputs(Chain(stages), held)
        self._record(outputs, truth[held])
        if not examples.classes:
            return stages
        return *stages, calibrated(Softmax, outputs, truth[held, 0].astype(int))

    def _needs(self, examples: Examples, crop: int) -> Needs:
        """Most of it is float32, which counts half."""
        channels, outputs = examples.frames.shape[1], examples.classes or examples.targets.shape[1]
        layers, cells, width = len(self.strides), float(self.cells), float(self.width)
        rows = max(crop, _FRAMES_IN_A_STEP)
        # The gradient keeps each layer's values at each row, and the optimiser copies of the weights.
        values = 2 * layers * (cells + width + self.channels)
        weights = 8 * layers * (cells * (width + self.channels) + width * self.channels)
        cropped = 150 * rows  # of the steps in one call, and of the held-out check
        return Needs(
            size=weights + values * _FRAMES_IN_A_STEP,
            stride=values * (rows - _FRAMES_IN_A_STEP) + 4 * cropped,
            outputs=(8 * width + 3 * rows + 3 * min(len(examples), most_scored(outputs))) * outputs
            + (cropped + 2 * len(examples)) * examples.targets.shape[1],
            channels=(8 * width + cropped + len(examples) / 2) * channels,
        )

    def _check(self) -> None:
        sizes = *self.strides, self.cells, self.width, self.channels, 1 if self.steps is None else self.steps
        require(
            len(self.strides) and all(isinstance(size, int | np.integer) and size > 0 for size in sizes),
            "strides, cells, width, channels and steps must be positive whole numbers",
        )
        require(max(self.strides) <= MAX_FRAMES, f"strides must be at most {MAX_FRAMES}, not {self.strides}")
        require(
            sum(self.strides) * max(self.cells, TILE) <= MAX_STATE,
            f"a stream's state would be over the limit of {MAX_STATE:,} numbers: lower cells or strides",
        )
        require(self.cells % _RUN_LENGTH == 0, f"cells must be a multiple of {_RUN_LENGTH}, not {self.cells}")
        require(
            0 <= self.spectral_radius < 1,
            f"spectral_radius must be from 0 to below 1, not {self.spectral_radius}",
        )


class StackedRegressor(Regressor, StackedEstimator):
    """Minimises squared error. See `StackedEstimator` for the settings."""


class StackedClassifier(Classifier, StackedEstimator):
    """Minimises cross-entropy. See `StackedEstimator` for the settings."""
