"""What the estimators of classes share."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets

from streamrk.engine.checks import require
from streamrk.model.compose import Chain
from streamrk.model.probabilities import Softmax, Vote
from streamrk.train.estimator import Estimator, are_missing


class Classifier(ClassifierMixin, Estimator):
    def _error(self, outputs: np.ndarray, truth: np.ndarray) -> Any:
        return np.mean(outputs.argmax(axis=1) != truth[:, 0])

    def _encode(self, targets: list[Any]) -> tuple[list[np.ndarray], tuple[str, ...]]:
        # Objects keep a NaN among strings from turning into the label "nan".
        arrays = [np.asarray(each, object if isinstance(each, list) else None) for each in targets]
        require(
            all(each.ndim and each.size == len(each) for each in arrays),
            "y should be a 1d array: one label for each frame",
        )
        values = np.concatenate([each.ravel() for each in arrays])
        known = ~are_missing(values)
        present = np.array(values[known].tolist()) if values.dtype == object else values[known]
        check_classification_targets(present)
        self.classes_, indices = np.unique(present, return_inverse=True)
        require(
            len(self.classes_) > 1,
            f"a classifier needs two classes, and y has only one class or none: {self.classes_.tolist()}",
        )
        encoded = np.full((len(values), 1), np.nan)
        encoded[known, 0] = indices
        labels = tuple(
            str(int(label) if isinstance(label, float) else label) for label in self.classes_.tolist()
        )
        return np.split(encoded, np.cumsum([len(each) for each in arrays])[:-1]), labels

    def predict_proba(self, X: Any) -> Any:
        return self._each(X, lambda frames: self.model_.predict(frames))

    def predict(self, X: Any) -> Any:
        return self._each(X, lambda frames: self.classes_[self.model_.predict(frames).argmax(axis=1)])

    def margins(self, X: Any) -> Any:
        """Each binary classifier's output: one for each class, or for the pairs (0, 1), (0, 2) … (1, 2) …."""
        return self._each(X, self._margins)

    def _margins(self, frames: np.ndarray) -> np.ndarray:
        return Chain(tuple(each for each in self.model_.stages if not isinstance(each, Softmax | Vote))).run(
            frames
        )

    def decision_function(self, X: Any) -> Any:
        """A score for each class: its margin, or its votes plus half its probability.

        With two classes it is one margin, positive for the second.
        """
        return self._each(X, self._decisions)

    def _decisions(self, frames: np.ndarray) -> np.ndarray:
        margins, classes = self._margins(frames), len(self.classes_)
        vote = next((stage for stage in self.model_.stages if isinstance(stage, Vote)), None)
        if classes == 2:
            return -margins[:, 0] if vote else (margins[:, 1] - margins[:, 0]) / 2
        if not vote:
            return margins
        first, second = np.eye(classes)[np.array(np.triu_indices(classes, 1))]
        return (margins >= 0) @ first + (margins < 0) @ second + vote.run(margins) / 2

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return accuracy_score(**self._scored(X, y, sample_weight))
