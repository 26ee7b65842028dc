"""Online learning that can start from nothing, and take in new channels and classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamrk.engine.checks import require
from streamrk.model.model import Model
from streamrk.model.probabilities import Softmax
from streamrk.model.readout import Readout
from streamrk.train.online.history import LENGTH, History
from streamrk.train.online.learner import OnlineLearner, check_max_delay
from streamrk.train.online.refit import refit
from streamrk.train.online.tuning import Tuning
from streamrk.train.tape.search import Settings

_FIRST_FIT, _FIRST_SEARCH = 12, 240  # truths
_GROWTH = 1.42  # of the truths between fits, so that every other fit searches
_LOOK = 128  # truths between looks at whether the input has left what was fitted
_FAR = 5.0  # deviations
_WARM_UP = 1000  # rows that set the state of a new model


class GrowingLearner:
    """An `OnlineLearner` for one target, whose model is fitted again on recent history as the truths add up.

    A model that is given is only adapted. A truth is a number, or the index of a class in `labels`.
    """

    def __init__(self, model: Model | None, max_delay: int, seed: int) -> None:
        check_max_delay(max_delay)
        require(max_delay < LENGTH, f"max_delay must be below {LENGTH}, not {max_delay}")
        self._max_delay, self._seed, self._is_given = max_delay, seed, model is not None
        self._learner = None if model is None else OnlineLearner(model, max_delay)
        self._first_row = 0  # the learner's, in the history
        self._width = len(model.inputs) if model else 0
        self.labels = model.labels if model else ()
        self._history, self._since = History(self._width), 0  # and its first row that is fitted
        self._truths, self._total = 0, np.zeros(len(self.labels) or 1)
        self._age, self._next_fit, self._next_search = 0, _FIRST_FIT, _FIRST_SEARCH  # in truths
        self._settings: Settings | None = None
        self._tuning: Tuning | None = None  # a search under way, which each truth takes a step further
        self._fitted_truths, self._fitted_means, self._fitted_spreads = 0, np.zeros(0), np.zeros(0)

    @property
    def model(self) -> Model:
        if self._learner is None:
            raise ValueError(f"there is no model yet: it takes {_FIRST_FIT} truths, and two classes if any")
        return self._learner.model

    def step(self, frame: list[float]) -> np.ndarray:
        """New channels go last. Until the first fit, the output is the mean truth or the classes' shares."""
        if self._learner and self._is_given and not self.labels:  # only a new class would need its history
            return self._learner.step(frame)
        output = (
            self._learner.step(frame[: self._width]) if self._learner else self._total / max(self._truths, 1)
        )
        self._history.add(frame)
        return output

    def learn(self, truth: float, row: int, channels: Sequence[str]) -> None:
        # A truth that is too late for the readout still serves the next fit, if there is to be one.
        if self._learner and (self._is_given or self._history.rows - 1 - row <= self._max_delay):
            self._learner.learn(self.labels[int(truth)] if self.labels else truth, row - self._first_row)
        if self._is_given:
            return
        self._history.label(row, truth)
        self._truths += 1
        self._total[int(truth) if self.labels else 0] += 1 if self.labels else truth
        self._age += 1
        if self._age > 4 * _FIRST_SEARCH and self._age % _LOOK == 0:
            self._look()
        if self._tuning:
            if not self._tuning.advance():
                self._settings, self._tuning = self._tuning.best, None
                self._refit(channels)
        elif self._age >= self._next_fit:
            self._next_fit = min(round(self._age * _GROWTH), self._age + LENGTH // 2)
            self._refit(channels)

    def add_class(self, name: str) -> None:
        if self._learner:
            self._run(_with_class(self._learner.model, name))
        self.labels += (name,)
        self._total = np.append(self._total, 0.0)[: len(self.labels)]

    def _look(self) -> None:
        """When an input leaves the range that was fitted, or a new one appears, fit as often as at first."""
        frames = self._history.frames(_LOOK)
        known = frames[:, : self._width]
        reach = _FAR * self._fitted_spreads + 1e-9 * np.abs(self._fitted_means)
        has_left = np.mean(np.abs(known - self._fitted_means) > reach, axis=0) > 0.5
        if has_left.any() or frames.shape[1] > self._width:
            self._age, self._next_fit, self._next_search = _LOOK, _LOOK, _FIRST_SEARCH
            self._tuning = None
            motion = np.median(np.abs(known - np.median(known, axis=0)), axis=0)
            if self._width and np.all(motion >= reach):
                # The plant was idle until now, and those rows would crowd out the others.
                self._since, self._fitted_truths = self._history.rows - _LOOK, 0

    def _refit(self, channels: Sequence[str]) -> None:
        examples = self._history.examples(self._history.rows - self._since, len(self.labels))
        truths, spreads = int(examples.known.sum()), examples.frames.std(axis=0)
        # After a long unlabelled or steady stretch, the history knows less than the model does.
        is_steady = len(spreads) == len(self._fitted_spreads) and np.all(
            spreads <= 0.2 * self._fitted_spreads
        )
        if truths < max(self._fitted_truths // 2, _FIRST_FIT) or is_steady or len(self.labels) == 1:
            return
        if self._age >= self._next_search:
            self._tuning, self._next_search = (
                Tuning(examples, self._settings, self._seed + self._truths),
                2 * self._age,
            )
            return
        stages = refit(examples, self._settings)
        inputs = tuple(channels[: len(spreads)])
        self._run(Model(stages, inputs, ("y",), self.labels))
        self._fitted_truths, self._fitted_means, self._fitted_spreads = (
            truths,
            examples.frames.mean(0),
            spreads,
        )

    def _run(self, model: Model) -> None:
        """Hand over to `model`, which catches up on the rows whose truths may still come."""
        learner, width = OnlineLearner(model, self._max_delay), len(model.inputs)
        learner.push(self._history.frames(self._max_delay + _WARM_UP)[:, :width])
        self._learner, self._width, self._first_row = learner, width, self._history.rows - learner.rows


def _with_class(model: Model, name: str) -> Model:
    """The new class starts a little below the mean of the others."""
    readout = Readout(model)
    link = readout.link
    if not isinstance(link, Softmax):
        raise ValueError(f"this model votes between {', '.join(model.labels)}, so it cannot add {name!r}")
    weights = np.column_stack([readout.weights, readout.weights.mean(axis=1)])
    bias = np.append(readout.bias, readout.bias.mean() - 2 / link.sharpness)
    return replace(model, stages=readout.stages(weights, bias), labels=(*model.labels, name))
