"""The watch: a small tape whose mean kernel value falls as the input leaves the training data."""

import numpy as np

from streamrk.engine.stage import Stage
from streamrk.frontend.filters import UNCLIPPED, Filters
from streamrk.kernels import FadingGaussian
from streamrk.model.compose import Chain
from streamrk.model.trust import Largest, Surprise
from streamrk.train.examples import Examples
from streamrk.train.tape.selection import Layout, spread_runs, standardiser

_CELLS, _RUN_LENGTH, _ROWS = 256, 4, 200_000
_RADIUS = 0.8
_SHARPNESS = 2.0  # two unrelated moments are about twice this apart, in kernel widths
_SUSTAINED = 100  # rows, over which a slight departure adds up
_USUAL, _MARGIN = 0.998, 1.05  # a novelty of 1 is this quantile of the training rows', times this
_SHORT = 600  # rows, at which the recent mean's margin is double: a short log shows little of what is usual


def fit_watch(examples: Examples) -> tuple[Stage, ...]:
    """Every row counts, with or without a target."""
    examples = Examples(examples.frames, np.zeros((len(examples), 1)), examples.starts).excerpt(_ROWS, 24)
    scale = standardiser(examples)
    channels = max(int(np.count_nonzero(scale.factor)), 1)
    kernel = FadingGaussian(_SHARPNESS * np.sqrt((1 - _RADIUS**2) / channels), _RADIUS)
    runs = spread_runs(examples, 1, int(np.clip(len(examples) // 3, 1, _CELLS)), _RUN_LENGTH, 0)
    layout = Layout.of_runs(examples, kernel, 1, scale, runs)
    distance = *layout.stages(np.full((len(layout.rows), 1), 1 / len(layout.rows)), np.zeros(1)), Surprise()
    # A row on the tape is near itself, which says nothing about new rows.
    others = ~np.isin(np.arange(len(examples)), layout.rows)
    mean = examples.outputs(Chain(distance), others).mean(axis=0)

    def levels(offsets: np.ndarray, factors: np.ndarray) -> Filters:
        """The distance now, and its recent mean."""
        rates = np.array([1 / _SUSTAINED])
        return Filters(
            mean, rates, np.zeros((1, 1)), np.diag(factors), -offsets * factors, np.full(2, UNCLIPPED)
        )

    seen = examples.outputs(Chain((*distance, levels(np.zeros(2), np.ones(2)))), others)
    lowest, highest = np.quantile(seen, [0, _USUAL], axis=0)
    margins = np.maximum(_MARGIN, 1 + _SHORT / len(examples) * np.array([0.25, 1]))
    return *distance, levels(lowest, 1 / (margins * (highest - lowest) + 1e-3)), Largest()
