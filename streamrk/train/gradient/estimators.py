"""Estimators for stacked recurrent-kernel layers, tuned by gradient."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from streamrk.engine.stage import Stage, require
from streamrk.frontend.affine import Affine
from streamrk.model.compose import Chain
from streamrk.model.probabilities import Softmax
from streamrk.train.calibration import calibrated
from streamrk.train.estimator import Classifier, Estimator, Regressor
from streamrk.train.examples import Examples
from streamrk.train.gradient import require_jax
from streamrk.train.tape.selection import standardiser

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
        require_jax()
        from streamrk.train.gradient.descent import Plan, descend
        from streamrk.train.gradient.network import Network

        sizes = *self.strides, self.cells, self.width, self.channels, 1 if self.steps is None else self.steps
        require(
            len(self.strides) and all(isinstance(size, int | np.integer) and size > 0 for size in sizes),
            "strides, cells, width, channels and steps must be positive whole numbers",
        )
        require(self.cells % _RUN_LENGTH == 0, f"cells must be a multiple of {_RUN_LENGTH}, not {self.cells}")
        require(
            0 <= self.spectral_radius < 1,
            f"spectral_radius must be from 0 to below 1, not {self.spectral_radius}",
        )
        scale, held, truth = standardiser(examples), examples.held_out(), examples.targets
        mean, spread = (0, 1) if examples.classes else (np.nanmean(truth, axis=0), np.nanstd(truth, axis=0))
        scaled = Examples(
            scale.run(examples.frames).astype(np.float32),
            (truth - mean) / np.where(spread, spread, 1),
            examples.starts,
            examples.classes,
        )

        memory = (_RUN_LENGTH - 1) * sum(self.strides)
        crop = max(64, 4 * memory)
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
        outputs = examples.outputs(Chain(stages), held)
        self._record(outputs, truth[held])
        if not examples.classes:
            return stages
        return *stages, calibrated(Softmax, outputs, truth[held, 0].astype(int))


class StackedRegressor(Regressor, StackedEstimator):
    """Minimises squared error. See `StackedEstimator` for the settings."""


class StackedClassifier(Classifier, StackedEstimator):
    """Minimises cross-entropy. See `StackedEstimator` for the settings."""
