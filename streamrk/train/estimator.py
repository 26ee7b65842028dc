"""What all estimators share: scikit-learn's conventions, for rows that are time steps."""

import copy
import dataclasses
import numbers
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from streamrk.engine.checks import require
from streamrk.engine.stage import LARGEST_INPUT, Stage
from streamrk.frontend.context import Extend, Skip
from streamrk.model.inputs import by_name, default_names
from streamrk.model.model import Model
from streamrk.train import data_frames
from streamrk.train.examples import FEWEST_FRAMES, Examples
from streamrk.train.novelty import fit_watch


def _is_many(X: Any) -> bool:
    """Whether X is a list of sequences. Vectors count if they are longer than the list, or ragged."""
    if not isinstance(X, list | tuple) or not X or np.ndim(X[0]) == 0:
        return False
    lengths = set(map(len, X))
    return np.ndim(X[0]) == 2 or len(lengths) > 1 or (hasattr(X[0], "shape") and lengths.pop() > len(X))


class Estimator(BaseEstimator):
    """X is one sequence, (frames, channels), or a list of them. Each starts from a fresh state.

    A row whose target is NaN or None advances the state and is not fitted. `fit` leaves a `Model` in
    `model_`. With `delay`, each output waits for that many later frames.
    """

    delay: int = 0

    def fit_stages(self, examples: Examples) -> Sequence[Stage]:
        """The trained stages. A classifier's last stage turns scores into probabilities."""
        raise NotImplementedError

    def fit_watch(self, examples: Examples) -> tuple[Stage, ...]:
        return fit_watch(examples)

    def _error(self, outputs: np.ndarray, truth: np.ndarray) -> Any:
        """Each target's RMSE, or the share of wrong classes."""
        raise NotImplementedError

    def _record(self, outputs: np.ndarray, truth: np.ndarray) -> None:
        """Keep the errors on held-out rows."""
        self.held_out_error_ = self._error(outputs, truth)

    def _encode(self, targets: list[Any]) -> tuple[list[np.ndarray], tuple[str, ...]]:
        """Each sequence's targets as `Examples` holds them, and the class names."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, *, inputs: Sequence[str] = ()) -> Self:
        """`inputs` names the columns of arrays. A data frame has its own names."""
        require(y is not None, f"{type(self).__name__} requires y to be passed, but the target y is None")
        require(
            isinstance(self.delay, int | np.integer) and self.delay >= 0,
            f"delay must be 0 or more frames, not {self.delay!r}",
        )
        sequences, given = (list(X), list(y)) if _is_many(X) else ([X], [y])
        require(
            len(sequences) == len(given),
            f"there are {len(sequences)} input sequences and {len(given)} of targets",
        )
        sequences = [self._frames(sequence, reset=not number) for number, sequence in enumerate(sequences)]
        names = getattr(self, "feature_names_in_", inputs or default_names(self.n_features_in_))
        require(
            len(names) == self.n_features_in_, f"{len(names)} names cannot name {self.n_features_in_} inputs"
        )
        self._input_names = tuple(map(str, names))
        targets, labels = self._encode(given)
        for frames, wanted in zip(sequences, targets, strict=True):
            require(
                len(frames) == len(wanted),
                f"a sequence has {len(frames)} input rows and {len(wanted)} target rows",
            )
        if self.delay:
            sequences = [Extend(self.delay).run(frames) for frames in sequences]
            targets = [
                np.pad(each, ((self.delay * bool(len(each)), 0), (0, 0)), constant_values=np.nan)
                for each in targets
            ]
        examples = Examples.join(sequences, targets, len(labels))
        fitted = examples.known.sum()
        require(
            fitted >= FEWEST_FRAMES,
            f"training needs at least {FEWEST_FRAMES} rows with a target, not n_samples={fitted}",
        )
        self._quantiles = np.zeros((0, 0))
        stages = tuple(self.fit_stages(examples))
        if self.delay:
            stages = Extend(self.delay), *stages, Skip(self.delay)
        self.model_ = Model(
            stages,
            self._input_names,
            _target_names(given[0], targets[0].shape[1]),
            labels,
            period=self._period,
            watch=self.fit_watch(examples),
            errors=self._quantiles,
        )
        return self

    def _frames(self, sequence: Any, reset: bool) -> np.ndarray:
        if reset:
            self._period = 0.0
        if data_frames.has_names(sequence) and (reset or hasattr(self, "feature_names_in_")):
            inputs = tuple(data_frames.inputs_of(sequence) if reset else self.feature_names_in_)
            period = data_frames.period_of(sequence, inputs, self._period)
            self._period, sequence = period if reset else self._period, copy.copy(by_name(inputs, sequence))
            sequence.columns = list(inputs)  # they may have differed in case
        if (isinstance(sequence, list) or hasattr(sequence, "__array__")) and np.asarray(sequence).ndim == 1:
            sequence = np.asarray(sequence)[:, None]
        frames = validate_data(self, sequence, reset=reset, dtype=np.float64, order="C", ensure_min_samples=0)
        largest = max(frames.max(initial=0), -frames.min(initial=0))
        require(largest <= LARGEST_INPUT, f"inputs must lie within ±{LARGEST_INPUT:g}")
        return frames

    def _each(self, X: Any, run: Any) -> Any:
        check_is_fitted(self, "model_")
        return (
            [run(self._frames(sequence, False)) for sequence in X]
            if _is_many(X)
            else run(self._frames(X, False))
        )

    def _scored(self, X: Any, y: Any, sample_weight: Any) -> dict[str, Any]:
        joined: Any = np.concatenate if _is_many(X) else np.asarray
        truth, predicted = joined(y), joined(self.predict(X))  # type: ignore[attr-defined]
        known = ~are_missing(truth).reshape(len(truth), -1).any(axis=1)
        return {
            "y_true": truth[known].astype(predicted.dtype if predicted.dtype.kind != "U" else str),
            "y_pred": predicted[known],
            "sample_weight": None if sample_weight is None else joined(sample_weight)[known],
        }

    def set_params(self, **params: Any) -> Self:
        """Kernels are immutable, so `kernel__input_scale` and the like replace the kernel."""
        super().set_params(**{name: value for name, value in params.items() if "__" not in name})
        for name, value in params.items():
            owner, nested, field = name.partition("__")
            if nested:
                require(hasattr(getattr(self, owner, None), field), f"{name} is no parameter of {self}")
                setattr(self, owner, dataclasses.replace(getattr(self, owner), **{field: value}))
        return self


def check_ridge_and_effort(ridge: float | None, effort: str) -> None:
    require(
        ridge is None or (isinstance(ridge, numbers.Real) and 0 <= ridge < np.inf),
        f"ridge must be 0 or more, not {ridge!r}",
    )
    require(
        effort in ("quick", "normal", "high"), f"effort must be one of quick, normal, high, not {effort!r}"
    )


def check_precision(precision: str) -> None:
    require(
        precision in ("auto", "float32", "float64"),
        f"precision must be auto, float32 or float64, not {precision!r}",
    )


def are_missing(values: np.ndarray) -> np.ndarray:
    return (values != values) | (values == None)  # noqa: E711 - elementwise


def _target_names(target: Any, count: int) -> tuple[str, ...]:
    names = getattr(target, "columns", [getattr(target, "name", None)])
    if len(names) == count and all(name and isinstance(name, str) for name in names):
        return tuple(names)
    return ("y",) if count == 1 else tuple(f"y{number + 1}" for number in range(count))
