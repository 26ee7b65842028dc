"""MFCC features for fast sensors, such as vibration."""

from dataclasses import dataclass

import numpy as np

from streamrk.engine.checks import require
from streamrk.engine.stage import Stage
from streamrk.frontend import recipes
from streamrk.frontend.affine import Affine
from streamrk.frontend.scaling import Scale
from streamrk.frontend.spectrum import Spectrum
from streamrk.model.compose import Chain
from streamrk.model.hopped import Hopped
from streamrk.model.rebuild import renumbered
from streamrk.train.examples import Examples
from streamrk.train.sensors.ground import Ground
from streamrk.train.sensors.terms import plain_linear
from streamrk.train.tape.selection import standardiser

_WINDOWS = 16, 32, 64, 128, 256, 512, 1024, 2048, 4096
_FEWEST_FRAMES = 24
_UNKNOWN_RATE = 1000.0  # Hz, at which mel bands are nearly even


@dataclass(frozen=True)
class Spectra:
    """Each channel's cepstra, and the training data as frames of them."""

    scale: Scale
    spectrum: Spectrum
    cepstra: Affine
    examples: Examples
    rows: np.ndarray  # the row at which each frame is complete

    @classmethod
    def of(cls, examples: Examples, rate: float | None, window: int, hop: int | None) -> Spectra:
        scale, channels, hop = standardiser(examples), examples.frames.shape[1], hop or max(window // 4, 1)
        bands = int(np.clip(window // 6, 3, 32))
        count = int(np.clip(64 // channels, 6, bands) if bands > 6 else bands)
        spectrum, one = recipes.cepstral(rate or _UNKNOWN_RATE, window, hop, bands, count, 1e-10)
        spectrum.outputs(1)
        cepstra = Affine(np.kron(np.eye(channels), one.weights), np.zeros(channels * len(one.bias)))
        inputs, targets, rows = [], [], []
        for first, end in examples.spans:
            signal = scale.run(examples.frames[first:end])
            energies = [spectrum.advance(spectrum.start(1), signal[:, [at]]) for at in range(channels)]
            inputs.append(cepstra.run(np.hstack(energies)))
            rows.append(first + window - 1 + hop * np.arange(len(inputs[-1])))
            # An output stands for a whole hop, so it aims at the middle of it.
            targets.append(examples.targets[np.minimum(rows[-1] + hop // 2, end - 1)])
        return cls(
            scale, spectrum, cepstra, Examples.join(inputs, targets, examples.classes), np.concatenate(rows)
        )

    def around(self, stages: tuple[Stage, ...], resting: np.ndarray) -> tuple[Stage, ...]:
        """Stages that were fitted on `examples`, as stages that take the sensor's own rows."""
        return self.scale, Hopped(
            self.spectrum, Chain((self.cepstra, *renumbered(stages, self.rows))), resting
        )


def best_spectra(ground: Ground, rate: float | None, window: int | None, hop: int | None) -> Spectra:
    """Unless it is given, the window is the one with which a linear model does best."""
    windows = [window] if window else [each for each in _WINDOWS if (hop or 1) <= each <= ground.length / 2]
    require(
        not (window and hop) or hop <= window, f"the hop, {hop}, cannot be longer than the window, {window}"
    )
    tried = (Spectra.of(ground.examples, rate, each, hop) for each in windows)
    usable = (each for each in tried if each.examples.known.sum() >= _FEWEST_FRAMES)
    best = min(
        usable, key=lambda each: plain_linear(Ground(each.examples, ground.effort, 0)).error, default=None
    )
    if best is None:
        raise ValueError(
            f"MFCC features need at least {_FEWEST_FRAMES} windows with a target: there are too few rows"
        )
    return best
