"""River's calls, on a learner for which rows are time steps."""

import math
import os
import re
from collections.abc import Hashable
from typing import Any

import numpy as np
from river import base

from streamrk.engine.checks import require
from streamrk.engine.stage import LARGEST_INPUT
from streamrk.model.model import Model, load
from streamrk.river.box import Box
from streamrk.river.columns import Columns, Row
from streamrk.river.timeline import Timeline
from streamrk.train.online.echo import Echo
from streamrk.train.online.growing import GrowingLearner
from streamrk.train.online.learner import class_name, is_unknown

Features = dict[Hashable, Any]
Source = Model | str | os.PathLike[str] | None


class _Estimator(base.Estimator):
    def __init__(self, model: Source = None, max_delay: int = 1000, seed: int = 0) -> None:
        self.max_delay, self.seed = max_delay, seed
        require(
            seed is None or (isinstance(seed, int) and seed >= 0), f"seed must be 0 or more, not {seed!r}"
        )
        start = model if model is None or isinstance(model, Model) else load(model)
        self._source, self._box = Box(model), Box(GrowingLearner(start, max_delay, seed or 0))
        if start:
            kind = "Classifier" if start.labels else "Regressor"
            require(
                bool(start.labels) == isinstance(self, base.Classifier),
                f"this model is a {kind.lower()}: use streamrk.river.{kind}",
            )
            require(len(start.targets) == 1, f"River takes one target, and this model has {start.targets}")
            require(not start.lookahead, "River wants each prediction at once, and this model looks ahead")
        self._columns, self._timeline = Columns(start), Timeline()
        self._echo = None if start or isinstance(self, base.Classifier) else Echo()

    @property
    def model(self) -> Source:
        return self._source.content

    @property
    def _learner(self) -> GrowingLearner:
        return self._box.content

    def to_model(self) -> Model:
        """What has been learned so far."""
        return self._learner.model

    def save(self, path: str | os.PathLike[str]) -> None:
        self.to_model().save(path)

    def _step(self, row: Row) -> np.ndarray:
        frame = self._columns.frame(row)
        output = self._learner.step(frame)
        self._columns.hold(frame)
        self._timeline.add(row)
        if self._echo:
            output[0] = self._echo.step(float(output[0]))
        return output

    def _learn(self, row: Row, truth: float) -> None:
        number = self._timeline.find(row)
        if number is None:
            number = self._timeline.rows
            self._step(row)
        if not math.isnan(truth):
            self._learner.learn(truth, number, self._columns.names)
            if self._echo:
                self._echo.learn(truth, number)
        self._timeline.answer(number)


class Regressor(_Estimator, base.Regressor):
    """A recurrent kernel machine that learns online. Rows are time steps, so it needs no lag features.

    Each prediction is one step. `learn_one` finds the predicted row that `x` belongs to, however late it
    comes. If that row was never predicted, `learn_one` takes the step.

    model: a model or its file, whose readout is adapted. With None, all is learned from the stream.
    max_delay: the most rows that may come between a row and its truth.
    seed: for the search of a kernel.
    """

    def predict_one(self, x: Features) -> float:
        return float(self._step(self._columns.read(x))[0])

    def learn_one(self, x: Features, y: Any) -> None:
        try:
            truth = math.nan if y is None or self._columns.is_marker(y) else float(y)
        except TypeError, ValueError:
            raise ValueError(f"y must be a number, not {y!r}: use a Classifier for classes") from None
        if abs(truth) > LARGEST_INPUT:
            raise ValueError(f"y must lie within ±{LARGEST_INPUT:g}, not {y!r}")
        self._learn(self._columns.read(x), truth)


class Classifier(_Estimator, base.Classifier):
    """`Regressor`'s counterpart, with the same settings, for any number of classes. New ones may appear.

    `predict_one` and `predict_proba_one` for the same `x`, one after the other, are one step.
    """

    def __init__(self, model: Source = None, max_delay: int = 1000, seed: int = 0) -> None:
        super().__init__(model, max_delay, seed)
        self._classes: list[Any] = list(map(_spelled, self._learner.labels))
        self._asked: tuple[str, Row] | None = None
        self._chances = np.zeros(0)

    @property
    def _multiclass(self) -> bool:
        return True

    def predict_proba_one(self, x: Features, **kwargs: Any) -> dict[Any, float]:
        return dict(zip(self._classes, self._ask("chances", x).tolist(), strict=False))

    def predict_one(self, x: Features, **kwargs: Any) -> Any:
        chances = self._ask("class", x)
        return self._classes[chances.argmax()] if self._classes else None

    def _ask(self, question: str, x: Features) -> np.ndarray:
        row = self._columns.read(x)
        if self._asked and self._asked[0] != question and self._asked[1] == row:
            self._asked = None
        else:
            self._chances, self._asked = self._step(row), (question, row)
        return self._chances

    def learn_one(self, x: Features, y: Any) -> None:
        row, self._asked = self._columns.read(x), None
        self._learn(row, math.nan if is_unknown(y) else self._index(y))

    def _index(self, y: Any) -> int:
        if y in self._classes:
            return self._classes.index(y)
        name = class_name(y)
        if name not in self._learner.labels:
            self._learner.add_class(name)
            self._classes.append(y)
        index = self._learner.labels.index(name)
        self._classes[index] = y
        return index


def _spelled(name: str) -> Any:
    """A model's file has its classes as text. River's metrics compare them with the stream's own."""
    return (
        int(name) if re.fullmatch("0|-?[1-9][0-9]*", name) else {"True": True, "False": False}.get(name, name)
    )
