"""What the estimators of numbers share."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from streamrk.engine.checks import require
from streamrk.engine.stage import LARGEST_INPUT
from streamrk.train.estimator import Estimator

_QUANTILES = 201


class Regressor(RegressorMixin, Estimator):
    def _error(self, outputs: np.ndarray, truth: np.ndarray) -> Any:
        return np.sqrt(np.mean((outputs - truth) ** 2, axis=0))

    def _record(self, outputs: np.ndarray, truth: np.ndarray) -> None:
        """The intervals come from these errors."""
        super()._record(outputs, truth)
        self._quantiles = np.quantile(np.abs(outputs - truth), np.linspace(0, 1, _QUANTILES), axis=0)

    def _encode(self, targets: list[Any]) -> tuple[list[np.ndarray], tuple[str, ...]]:
        require(not any(np.asarray(each).dtype.kind == "c" for each in targets), "Complex data not supported")
        arrays = [np.asarray(each, np.float64) for each in targets]
        self._is_flat = arrays[0].ndim == 1
        arrays = [each[:, None] if each.ndim == 1 else each for each in arrays]
        require(
            all(each.ndim == 2 and each.shape[1] == arrays[0].shape[1] for each in arrays),
            "targets must be (frames,) or (frames, outputs)",
        )
        require(
            not any(np.any(np.abs(each) > LARGEST_INPUT) for each in arrays),
            f"the target y holds infinity, or a value beyond ±{LARGEST_INPUT:g}",
        )
        return arrays, ()

    def predict(self, X: Any) -> Any:
        return self._each(
            X, lambda frames: self.model_.predict(frames)[:, 0 if self._is_flat else slice(None)]
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return r2_score(**self._scored(X, y, sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
