"""The estimators that need no settings."""

import numpy as np
from threadpoolctl import threadpool_limits

from streamrk.engine.stage import MAX_WIDTH, Stage, require
from streamrk.model.probabilities import Softmax
from streamrk.train.calibration import calibrated
from streamrk.train.estimator import Classifier, Estimator, Regressor, check_precision, check_ridge_and_effort
from streamrk.train.examples import Examples
from streamrk.train.novelty import fit_watch
from streamrk.train.parallel import in_parallel
from streamrk.train.precision import with_precision
from streamrk.train.sensors import blend
from streamrk.train.sensors.feedback.race import Race
from streamrk.train.sensors.ground import EFFORTS, Candidate, Ground
from streamrk.train.sensors.search import TermSearch, candidates
from streamrk.train.sensors.spectra import best_spectra
from streamrk.train.tape.lssvm import MAX_BUDGET

_FAR_BEHIND = 6.0  # times the other search's squared error: no use going on


class SensorEstimator(Estimator):
    """Searches among feedback loops, tapes on low-pass states and linear terms, and blends the best.

    effort: "quick" takes seconds, "normal" about a minute, and "high" about five.
    budget: the most cells of one tape. With None, it follows from the effort.
    feedback: whether a regressor may have it. It has none with a `delay` or `features`.
    features: "mfcc" reads each channel's cepstra, from windows of `window` rows every `hop` rows.
        With None, the window is searched for and the hop is a quarter of it.
    rate: of the rows, in Hz. It places the mel bands.
    precision: of the tapes: "float32", "float64", or "auto" to choose by the error measured.

    `fit` sets `held_out_error_`, and beside it `linear_error_` and `constant_error_` on the same rows.
    """

    def __init__(
        self,
        *,
        effort: str = "normal",
        budget: int | None = None,
        feedback: bool = True,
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
        self.features = features
        self.rate = rate
        self.window = window
        self.hop = hop
        self.delay = delay
        self.precision = precision
        self.random_state = random_state

    def fit_stages(self, examples: Examples) -> tuple[Stage, ...]:
        self._check()
        # Threads in BLAS change its rounding, which a search would turn into another model.
        with threadpool_limits(1, "blas"):
            return self._search(examples)

    def _search(self, examples: Examples) -> tuple[Stage, ...]:
        effort = EFFORTS[self.effort]
        ground = Ground(examples, effort._replace(cells=self.budget or effort.cells), self.random_state)
        self._spectra = best_spectra(ground, self.rate, self.window, self.hop) if self.features else None
        if self._spectra:
            ground = Ground(self._spectra.examples, ground.effort, ground.seed)
        found, linear = self._candidates(ground)
        shares = blend.shares(ground, found)
        chosen = [(candidate, share) for candidate, share in zip(found, shares, strict=True) if share]
        terms = list(in_parallel(lambda each: each[0].finish(float(each[1])), chosen, "fitting"))
        stages = with_precision([blend.summed(terms)], ground.examples, self.precision)
        if self._spectra:
            stages = self._spectra.around(stages, ground.target_scale.offset)
        return *stages, *self._judge(ground, chosen, linear)

    def fit_watch(self, examples: Examples) -> tuple[Stage, ...]:
        spectra, self._spectra = self._spectra, None  # they hold the training data
        return spectra.around(fit_watch(spectra.examples), np.zeros(1)) if spectra else fit_watch(examples)

    def _candidates(self, ground: Ground) -> tuple[list[Candidate], list[Candidate]]:
        """All of them, and those that are linear. Separate searches err apart, which a blend evens out."""
        has_loops = self.feedback and not (ground.examples.classes or self.delay or self.features)
        race = Race(ground) if has_loops else None
        loop_error, searches = race.error if race else np.inf, [TermSearch(ground, 0)]
        term_error = searches[0].error
        found = race.finalists() if race and loop_error < _FAR_BEHIND * term_error else []
        if not found or term_error < _FAR_BEHIND * loop_error:
            searches += [TermSearch(ground, number) for number in range(1, ground.effort.searches)]
            growing = [job for search in searches for job in search.finalists()]
            found += candidates(list(in_parallel(lambda grow: grow(), growing, "growing tapes")))
        linear = candidates([search.linear() for search in searches])
        return found + linear, linear

    def _judge(
        self, ground: Ground, chosen: list[tuple[Candidate, float]], linear: list[Candidate]
    ) -> tuple[Stage, ...]:
        """Sets the held-out errors, and gives a classifier its last stage."""
        rows, examples = blend.judged_rows([*(each for each, _ in chosen), *linear]), ground.last.examples
        outputs = np.sum([share * each.outputs[rows] for each, share in chosen], axis=0)
        truth = examples.targets[rows]
        rivals = [each.outputs[rows] for each in linear]
        constant = np.broadcast_to(ground.target_scale.offset, rivals[0].shape)
        self.linear_error_ = min((self._error(each, truth) for each in rivals), key=np.sum)
        self.constant_error_ = self._error(constant, truth)
        self._record(outputs, truth)
        if not examples.classes:
            # The search chose by these errors, so new ones will be larger, by about what is doubted.
            doubt = sum(share * each.doubt for each, share in chosen)
            self._quantiles *= np.sqrt(1 + doubt / (ground.error(outputs, truth) + 1e-300))
        return (calibrated(Softmax, outputs, truth[:, 0].astype(int)),) if examples.classes else ()

    def _check(self) -> None:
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


class SensorRegressor(Regressor, SensorEstimator):
    """For one target or several. `SensorEstimator` has the settings."""


class SensorClassifier(Classifier, SensorEstimator):
    """Least squares on ±1, with calibrated probabilities. `SensorEstimator` has the settings."""
