"""The peer for classes: a random forest on statistics of causal windows."""

import functools
import itertools
from collections.abc import Sequence
from typing import Self

import numpy as np
import optuna
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import KFold, cross_val_predict

from tools.sensors.search import Found, Settings, search

Recordings = Sequence[tuple[np.ndarray, np.ndarray]]

_TRIAL_ROWS, _TRIAL_TREES = 6_000, 40
_TREE_ROWS, _TREES = 12_000, 300  # of the final forest: each tree draws its own rows
_STARTS = [
    {"window": window, "scales": scales, "leaf": leaf, "feature_share": 0.15}
    for window, scales, leaf in [(128, 1, 1), (1, 1, 20), (128, 3, 1), (16, 2, 5)]
]


class Forest:
    def __init__(self, found: Found, recordings: Recordings) -> None:
        self.found, self.settings = found, found.settings
        rows, labels = _labelled(recordings, self.settings)
        thinning = len(rows) // _TREE_ROWS + 1
        self.trees = _trees(self.settings, _TREES, thinning)
        self.trees.set_params(n_jobs=-1, max_samples=len(rows) // thinning).fit(rows, labels)
        self.trees.set_params(n_jobs=1)

    @classmethod
    def searched(cls, recordings: Recordings, seconds: float) -> Self:
        """Search for `seconds`, and then fit all the labelled rows."""
        return cls(search(_suggest, functools.partial(_judge, recordings), _STARTS, seconds), recordings)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return self.trees.predict(features(inputs, self.settings))


def features(inputs: np.ndarray, settings: Settings) -> np.ndarray:
    """The row itself, and statistics of the window up to it, then of a third of that, and so on."""
    channels = pd.DataFrame(inputs)
    signals = channels.assign(magnitude=np.linalg.norm(inputs, axis=1))
    changes, columns = signals.diff().abs(), [signals]
    for length in sorted({settings["window"] // 3**scale for scale in range(settings["scales"])} - {0, 1}):
        window = signals.rolling(length, min_periods=1)
        mean = window.mean()
        columns += [mean, window.std(), window.min(), window.max(), window.median(), window.skew()]
        columns += [changes.rolling(length, min_periods=1).mean(), mean.diff(length)]
        for first, second in itertools.combinations(channels, 2):
            columns.append(channels[first].rolling(length, min_periods=1).corr(channels[second]))
    return np.nan_to_num(np.column_stack(columns), posinf=0, neginf=0)


def _suggest(trial: optuna.Trial) -> Settings:
    return {
        "window": trial.suggest_int("window", 1, 1024, log=True),
        "scales": trial.suggest_int("scales", 1, 4),
        "leaf": trial.suggest_int("leaf", 1, 200, log=True),
        "feature_share": trial.suggest_float("feature_share", 0.03, 1, log=True),
    }


def _labelled(recordings: Recordings, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    rows = np.concatenate([features(inputs, settings) for inputs, _ in recordings])
    labels = np.concatenate([labels for _, labels in recordings])
    return rows[~np.isnan(labels)], labels[~np.isnan(labels)]


def _trees(settings: Settings, count: int, thinning: int) -> RandomForestClassifier:
    leaf = max(1, settings["leaf"] // thinning)
    return RandomForestClassifier(
        count, min_samples_leaf=leaf, max_features=settings["feature_share"], random_state=0
    )


def _judge(recordings: Recordings, settings: Settings) -> tuple[float, Settings]:
    """The error on four contiguous blocks in turn. Neighbouring rows are alike, so a trial skips some."""
    rows, labels = _labelled(recordings, settings)
    thinning = len(rows) // _TRIAL_ROWS + 1
    rows, labels = rows[::thinning], labels[::thinning]
    given = cross_val_predict(_trees(settings, _TRIAL_TREES, thinning), rows, labels, cv=KFold(4))
    return float(np.mean(given != labels)), {}
