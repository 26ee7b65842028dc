"""Finding the few channels that matter among many, where a search over all their relevances would not."""

import functools

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from streamrk.frontend.filters import Filters
from streamrk.train.sensors.ground import Ground
from streamrk.train.sensors.terms import instant, low_passed

MANY_CHANNELS, _FINALISTS, _MOST_KEPT = 13, 12, 8
_RATES = np.array([1, 0.3, 0.05])
_TREES, _MOST_VALUES = 24, 1_500_000
_ABOVE_CHANCE = 2.0  # times the importance of a channel of noise


def screen(ground: Ground) -> Filters:
    """A stage that passes the channels on whose recent values randomised trees split most."""
    examples = ground.excerpt(2 * ground.effort.first_rows).examples
    taps, channels = 1 + len(_RATES), examples.frames.shape[1]
    states = low_passed(ground, examples, _RATES, np.eye(taps), np.ones((taps, channels)))
    known = examples.known
    kept = known & (np.cumsum(known) % (known.sum() * taps * channels // _MOST_VALUES + 1) == 0)
    wanted = ground.levelled(examples.wanted(np.flatnonzero(kept)))
    values = examples.outputs(states, kept).reshape(-1, taps, channels)
    left = np.arange(channels)
    while len(left) > _FINALISTS:
        order = np.argsort(-_importance(values[..., left], wanted, ground.seed), kind="stable")
        left = left[order[: max(len(left) // 3, _FINALISTS)]]
    # Trees overlook a channel that acts only by multiplying another.
    left = np.union1d(left, np.argsort(-_synergy(values, left, wanted), kind="stable")[:_MOST_KEPT])
    importance = _importance(values[..., left], wanted, ground.seed)
    count = np.clip(np.sum(importance > _ABOVE_CHANCE * np.quantile(importance, 0.25)), 2, _MOST_KEPT)
    chosen = np.sort(left[np.argsort(-importance, kind="stable")[:count]])
    return instant(ground.scale.offset, np.eye(channels)[:, chosen])


def _importance(values: np.ndarray, wanted: np.ndarray, seed: int) -> np.ndarray:
    """Of each channel in `values`, which is (rows, taps, channels)."""
    trees = ExtraTreesRegressor(_TREES, min_samples_leaf=10, max_features=0.5, random_state=seed % 2**32)
    trees.fit(values.reshape(len(values), -1), wanted[:, 0] if wanted.shape[1] == 1 else wanted)
    return trees.feature_importances_.reshape(values.shape[1:]).sum(axis=0)


def _synergy(values: np.ndarray, partners: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each channel, the most that its product with a partner covaries with a target."""
    every, few = (each.reshape(len(values), -1) for each in (values, values[..., partners]))
    products = (np.abs((few.T * target) @ every).max(axis=0) for target in (wanted - wanted.mean(axis=0)).T)
    return functools.reduce(np.maximum, products).reshape(values.shape[1:]).max(axis=0)
