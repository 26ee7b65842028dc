"""A guess at what came before a stream's first frame.

A model that was not fitted on its washout gives nonsense there. So its stream first runs through as many
frames of the likeliest past: a slow channel stays at its first value, and a fast one falls to its mean.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from streamrk.engine.stage import Stage
from streamrk.frontend.scaling import Scale
from streamrk.model.tapes import BaseTape
from streamrk.train.examples import Examples


def autocovariance(signal: np.ndarray, lags: int) -> np.ndarray:
    """Each channel's sum of products with itself, 0 to `lags` frames apart."""
    size = 2 * len(signal) + lags
    return np.fft.irfft(np.abs(np.fft.rfft(signal, size, axis=0)) ** 2, size, axis=0)[: lags + 1]


def likely_past(signal: np.ndarray, frames: int) -> np.ndarray:
    """`Tape.past` for a signal of mean 0: its autocorrelation."""
    covariance = autocovariance(signal, frames)
    return covariance[:0:-1] / np.maximum(covariance[0], 1e-300)


def with_past(stages: Sequence[Stage], examples: Examples, scale: Scale, frames: int) -> tuple[Stage, ...]:
    past = likely_past(scale.run(examples.excerpt(100_000).frames), frames)
    return tuple(
        dataclasses.replace(stage, past=past) if isinstance(stage, BaseTape) else stage for stage in stages
    )
