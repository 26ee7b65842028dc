"""The estimators that need no settings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from streamrk.engine.checks import require
from streamrk.engine.stage import MAX_WIDTH, Stage
from streamrk.model.probabilities import Softmax
from streamrk.train.calibration import calibrated
from streamrk.train.classifier import Classifier
from streamrk.train.estimator import Estimator, check_precision, check_ridge_and_effort
from streamrk.train.examples import Examples
from streamrk.train.memory import Needs, require_memory
from streamrk.train.novelty import fit_watch
from streamrk.train.precision import with_precision
from streamrk.train.regressor import Regressor
from streamrk.train.sensors import cleaning
from streamrk.train.sensors.contest import Field, Outcome, search
from streamrk.train.sensors.ground import EFFORTS, Ground
from streamrk.train.sensors.recast import forecast, ordinal, ranks_of
from streamrk.train.sensors.screening import MANY_CHANNELS, screen
from streamrk.train.sensors.search import growing_needs
from streamrk.train.sensors.spectra import best_spectra
from streamrk.train.tape.lssvm import MAX_BUDGET

_POOR = 0.25  # of the classes wrong
# A log with this many independent targets has missed so much of the plant that new data doubles its error.
_LITTLE_VARIETY = 25.0


class SensorEstimator(Estimator):
    """Searches among feedback loops, tapes on low-pass states and linear terms, and blends the best.

    effort: "quick" takes seconds, "normal" a minute or two, and "high" five times that.
    budget: the most cells of one tape. With None, it follows from the effort.
    feedback: whether a regressor may have it. It has none with a `delay` or `features`.
    latest: for a forecast, the number of the input column that holds each target's latest value.
    clean: whether spikes, and the repeats of an occasional lab value, are kept out of the fit.
    features: "mfcc" reads each channel's cepstra, from windows of `window` rows every `hop` rows.
        With None, the window is searched for and the hop is a quarter of it.
    rate: of the rows, in Hz. It places the mel bands.
    precision: of the tapes: "float32", "float64", or "auto" to choose by the error measured.

    `fit` sets `held_out_error_`, and beside it `linear_error_` and `constant_error_` on the same rows,
    and `latest_error_` for a forecast. A regressor's `expected_error_` is a guess at the RMSE on new data.
    """

    def __init__(
        self,
        *,
        effort: str = "normal",
        budget: int | None = None,
        feedback: bool = True,
        latest: Sequence[int] = (),
        clean: bool = True,
        features: str | None = None,
        rate: float | None = None,
        window: int | None = None,
        hop: int | None = None,
        delay: int = 0,
        precision: str = "auto",
        random_state: int = 0,
    ) -> None:
        self.effort = effort
        self.budget = budget
        self.feedback = feedback
        self.latest = latest
        self.clean = clean
        self.features = features
        self.rate = rate
        self.window = window
        self.hop = hop
        self.delay = delay
        self.precision = precision
        self.random_state = random_state

    def fit_stages(self, examples: Examples) -> tuple[Stage, ...]:
        self._check(examples)
        effort = EFFORTS[self.effort]
        ground = Ground(examples, effort._replace(cells=self.budget or effort.cells), self.random_state)
        require_memory(examples, growing_needs(ground) if self.budget else Needs())
        # Threads in BLAS change its rounding, which a search would turn into another model.
        with threadpool_limits(1, "blas"):
            return self._fit_spectra(ground) if self.features else self._fit_rows(ground)

    def fit_watch(self, examples: Examples) -> tuple[Stage, ...]:
        return self._watch

    def _fit_rows(self, ground: Ground) -> tuple[Stage, ...]:
        guard = None
        if self.clean:
            ground, guard = cleaning.without_input_spikes(ground, self._input_names)
            if not ground.examples.classes:
                ground = cleaning.without_target_spikes(ground)
                ground = ground if self.latest else cleaning.without_repeats(ground)
        stages, ending = self._fit(ground)
        watch = fit_watch(ground.examples)
        self._watch = guard.watching(watch) if guard else watch
        return *(guard.stages if guard else ()), *stages, *ending

    def _fit_spectra(self, ground: Ground) -> tuple[Stage, ...]:
        spectra = best_spectra(ground, self.rate, self.window, self.hop)
        ground = replace(ground, examples=spectra.examples)
        stages, ending = self._fit(ground)
        self._watch = spectra.around(fit_watch(spectra.examples), np.zeros(1))
        return *spectra.around(stages, ground.target_scale.offset), *ending

    def _fit(self, ground: Ground) -> tuple[tuple[Stage, ...], tuple[Stage, ...]]:
        """Sets the held-out errors. Gives the stages up to the scores, and a classifier's last one."""
        if self.latest and not self.features:
            outcome = forecast(ground, self.latest, self._field)
        else:
            outcome = Outcome.of(ground, self._field(ground))
        if ground.examples.classes:
            outcome = self._or_ordinal(ground, outcome)
        truth = ground.examples.targets[outcome.rows]
        self._record(outcome.outputs, truth)
        self.linear_error_ = min((self._error(each, truth) for each in outcome.linear), key=np.sum)
        mean = np.broadcast_to(ground.target_scale.offset, outcome.outputs.shape)
        self.constant_error_ = self._error(mean, truth)
        stages = with_precision([outcome.stage], ground.examples, self.precision)
        if ground.examples.classes:
            return stages, (calibrated(Softmax, outcome.outputs, truth[:, 0].astype(int)),)
        if self.latest and not self.features:
            self.latest_error_ = self._error(ground.examples.frames[outcome.rows][:, self.latest], truth)
        # The search chose by these errors, so new ones will be larger, by about what is doubted.
        self._quantiles *= outcome.doubt
        self.expected_error_ = self.held_out_error_ * outcome.doubt * (1 + _LITTLE_VARIETY / outcome.variety)
        return stages, ()

    def _field(self, ground: Ground) -> Field:
        has_loops = self.feedback and not (isinstance(self, Classifier) or self.delay or self.features)
        if self.features or ground.examples.frames.shape[1] < MANY_CHANNELS:
            return search(ground, has_loops)
        front = screen(ground)
        few = search(ground.with_frames(front.run(ground.examples.frames)), has_loops).after(front)
        every = search(ground, False)
        return Field(few.others + every.others, few.linear + every.linear)

    def _or_ordinal(self, ground: Ground, outcome: Outcome) -> Outcome:
        """Classes that are numbers, and are told apart badly, may be steps along a scale."""

        def error(outcome: Outcome) -> float:
            return self._error(outcome.outputs, ground.examples.targets[outcome.rows])

        ranks = ranks_of(self.classes_)  # type: ignore[attr-defined]
        if ranks is None or error(outcome) < _POOR:
            return outcome
        return min(outcome, ordinal(ground, ranks, self._field), key=error)

    def _check(self, examples: Examples) -> None:
        check_ridge_and_effort(None, self.effort)
        check_precision(self.precision)
        require(self.features in (None, "mfcc"), f"features must be None or mfcc, not {self.features!r}")
        for name, least, most in ("budget", 1, MAX_BUDGET), ("window", 8, MAX_WIDTH), ("hop", 1, MAX_WIDTH):
            value = getattr(self, name)
            require(
                value is None or (isinstance(value, int | np.integer) and least <= value <= most),
                f"{name} must be a whole number from {least} to {most}, not {value!r}",
            )
        require(self.rate is None or 0 < self.rate < np.inf, f"rate must be positive, not {self.rate!r}")
        require(self.features or not (self.window or self.hop), "window and hop are for the features mfcc")
        require(
            not self.latest
            or not examples.classes
            and len(self.latest) == examples.targets.shape[1]
            and all(column in range(examples.frames.shape[1]) for column in self.latest),
            f"latest must give an input column's number for each target of a regressor, not {self.latest!r}",
        )


class SensorRegressor(Regressor, SensorEstimator):
    """For one target or several. `SensorEstimator` has the settings."""


class SensorClassifier(Classifier, SensorEstimator):
    """Least squares on ±1, with calibrated probabilities. `SensorEstimator` has the settings."""
