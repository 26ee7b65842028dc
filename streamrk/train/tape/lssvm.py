"""Least-squares SVMs on recursive kernels."""

import dataclasses

import numpy as np

from streamrk.engine.checks import require
from streamrk.engine.readout import TILE
from streamrk.engine.stage import MAX_FRAMES, Stage
from streamrk.frontend.scaling import Scale
from streamrk.kernels import Kernel
from streamrk.model.compose import Chain
from streamrk.model.probabilities import Softmax
from streamrk.train.calibration import calibrated
from streamrk.train.classifier import Classifier
from streamrk.train.estimator import Estimator, check_precision, check_ridge_and_effort
from streamrk.train.examples import Examples
from streamrk.train.memory import Needs, require_memory
from streamrk.train.precision import with_precision
from streamrk.train.regressor import Regressor
from streamrk.train.tape import search
from streamrk.train.tape.batches import block_rows
from streamrk.train.tape.pairs import Classified, Scheme, fit_on_tape, needs_on_tape
from streamrk.train.tape.past import with_past
from streamrk.train.tape.readouts import Solution, least_squares_needs, solve_budgeted, solve_exact
from streamrk.train.tape.search import Settings
from streamrk.train.tape.selection import Layout, all_runs, spread_runs, standardiser

MAX_BUDGET = 16_384  # its normal equations take 2 GiB, and solving them as much again
_TRIAL_CELLS, _TRIAL_FRAMES = 640, 9_000


class TapeEstimator(Estimator):
    """One tape of training frames, and a readout of it.

    kernel: sees the inputs as they are. With None, they are standardised and the kernel is searched for.
    stride: frames between a run's cells. washout: frames at each sequence's start that are not fitted.
        With None, each is searched for along with the kernel, or is 1 and 0 beside a given kernel.
    budget: the most cells. Up to it, the tape is the training set and the solution is exact.
        With None, every frame is a cell.
    ridge: λ of Hermans eq. 44. With None, it is chosen on held-out blocks.
    effort: "quick", "normal" or "high", for the length of the search.
    precision: "float32", "float64", or "auto" to choose by the error measured.
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        stride: int | None = None,
        budget: int | None = 2048,
        ridge: float | None = None,
        washout: int | None = None,
        delay: int = 0,
        effort: str = "normal",
        precision: str = "auto",
        random_state: int = 0,
    ) -> None:
        self.kernel = kernel
        self.stride = stride
        self.budget = budget
        self.ridge = ridge
        self.washout = washout
        self.delay = delay
        self.effort = effort
        self.precision = precision
        self.random_state = random_state

    def fit_stages(self, examples: Examples) -> tuple[Stage, ...]:
        self._check(len(examples))
        require_memory(examples, self._needs(examples))
        scale = None if self.kernel else standardiser(examples)
        settings = (
            Settings(self.kernel, self.stride or 1, self.washout or 0)
            if self.kernel
            else self._search(examples, scale)
        )
        self.kernel_, self.stride_, self.washout_ = settings.kernel, settings.stride, settings.washout
        examples = _washed_out(examples, settings.washout)
        stages = self._fit_tape(examples, scale, settings)
        if settings.kernel.growth[1] > 1:
            # A stream refuses a frame well before the state overflows, and must take its training data.
            examples.outputs(
                Chain(stages), np.isin(np.arange(1, len(examples) + 1), [end for _, end in examples.spans])
            )
        if scale and settings.transient:
            stages = with_past(stages, examples, scale, settings.transient)
        return with_precision(stages, examples, self.precision)

    def _cells(self, examples: Examples) -> int:
        return int(min(self.budget or len(examples), len(examples)))

    def _needs(self, examples: Examples) -> Needs:
        return self._with_tape(examples, least_squares_needs(examples, self._cells(examples)))

    def _with_tape(self, examples: Examples, readout: Needs) -> Needs:
        """A readout's needs, and those of the tape's frames, its states and a block of its input."""
        cells = self._cells(examples)
        frames = 5 * cells + min(block_rows(cells), len(examples))
        states = 2 * max(cells, TILE) * int(self.stride or 1)
        return readout._replace(stride=states, channels=frames * examples.frames.shape[1])

    def _fit_tape(self, examples: Examples, scale: Scale | None, settings: Settings) -> tuple[Stage, ...]:
        judged = examples.washed_out(settings.transient).known
        layout, solution = self._solve(examples, scale, settings, self._cells(examples), judged)
        self.ridge_ = solution.ridge
        stages = layout.stages(solution.weights, solution.bias)
        truth = examples.targets[solution.held_rows]
        self._record(solution.held_outputs, truth)
        if not examples.classes:
            return stages
        return *stages, calibrated(Softmax, solution.held_outputs, truth[:, 0].astype(int))

    def _layout(self, examples: Examples, scale: Scale | None, settings: Settings, budget: int) -> Layout:
        if len(examples) <= budget:
            runs = all_runs(examples, settings.stride)
        else:
            runs = spread_runs(examples, settings.stride, budget, settings.run_length, self.random_state)
        return Layout.of_runs(examples, settings.kernel, settings.stride, scale, runs)

    def _solve(
        self, examples: Examples, scale: Scale | None, settings: Settings, budget: int, judged: np.ndarray
    ) -> tuple[Layout, Solution]:
        layout = self._layout(examples, scale, settings, budget)
        return layout, (solve_exact if len(examples) <= budget else solve_budgeted)(
            layout, self.ridge, judged
        )

    def _search(self, examples: Examples, scale: Scale | None) -> Settings:
        length = int(np.median([end - first for first, end in examples.spans]))
        usual = 0 if examples.has_many else min(100, length // 10)
        longest_washout = usual if self.washout is None else self.washout
        sample = examples.excerpt(
            max(_TRIAL_FRAMES, 1000 * min(examples.classes, 40)), max(6, min(examples.classes, 40))
        )
        # Every trial is judged on the same frames, whatever its washout.
        judged = sample.washed_out(longest_washout).known
        if self.washout is None and 2 * judged.sum() < sample.known.sum():
            longest_washout, judged = 0, sample.known
        space = search.Space(
            examples.frames.shape[1], int(np.clip(length // 50, 1, 64)), longest_washout, self.stride
        )

        cells = min(self._cells(examples), _TRIAL_CELLS)

        def error(settings: Settings) -> float:
            trial = _washed_out(sample, settings.washout)
            return self._solve(trial, scale, settings, cells, judged)[1].held_error

        # A start-up transient would hide the good kernels, so the washout is only shortened afterwards.
        best = search.search(space, error, self.effort, self.random_state)
        washouts = (
            sorted({0, longest_washout // 4, longest_washout}) if self.washout is None else [self.washout]
        )
        shortened = (dataclasses.replace(best, washout=each, transient=longest_washout) for each in washouts)
        return min(shortened, key=error)

    def _check(self, frames: int) -> None:
        require(
            self.kernel is None or isinstance(self.kernel, Kernel),
            f"kernel must come from streamrk.kernels, not {self.kernel!r}",
        )
        if self.kernel:
            require(
                self.kernel.forgets,
                f"{self.kernel} diverges on a long stream: its spectral_radius must be below 1",
            )
        for name, least, most in ("stride", 1, MAX_FRAMES), ("washout", 0, np.inf), ("budget", 1, np.inf):
            value = getattr(self, name)
            require(
                value is None or (isinstance(value, int | np.integer) and least <= value <= most),
                f"{name} must be a whole number from {least} to {most}, not {value!r}",
            )
        require(
            min(self.budget or frames, frames) <= MAX_BUDGET,
            f"a tape of {min(self.budget or frames, frames):,} cells takes too much memory and time: "
            f"lower budget to {MAX_BUDGET:,} or less",
        )
        check_ridge_and_effort(self.ridge, self.effort)
        check_precision(self.precision)


def _washed_out(examples: Examples, washout: int) -> Examples:
    examples = examples.washed_out(washout)
    require(examples.known.sum() >= 2, f"a washout of {washout} frames leaves too few to fit")
    return examples


class LSSVMRegressor(Regressor, TapeEstimator):
    """Kernel ridge regression with a bias, for one target or several. `TapeEstimator` has the settings."""


class TapeClassifier(Classifier, TapeEstimator):
    """`TapeEstimator`'s settings, and one more. Probabilities are calibrated on held-out blocks.

    multiclass: "ovr" for each class against the rest, or "ovo" for a vote of all pairs. They share the tape.
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        stride: int | None = None,
        budget: int | None = 2048,
        ridge: float | None = None,
        washout: int | None = None,
        delay: int = 0,
        effort: str = "normal",
        precision: str = "auto",
        random_state: int = 0,
        multiclass: str = "ovr",
    ) -> None:
        super().__init__(
            kernel,
            stride=stride,
            budget=budget,
            ridge=ridge,
            washout=washout,
            delay=delay,
            effort=effort,
            precision=precision,
            random_state=random_state,
        )
        self.multiclass = multiclass

    def _contest_needs(self, examples: Examples, scheme: Scheme) -> Needs:
        return self._with_tape(examples, needs_on_tape(examples, scheme, self._cells(examples), self.effort))

    def _fit_contests(
        self, examples: Examples, scale: Scale | None, settings: Settings, scheme: Scheme, hinge: bool
    ) -> Classified:
        layout = self._layout(examples, scale, settings, self._cells(examples))
        return fit_on_tape(layout, scheme, hinge, self.ridge, self.effort, self.random_state)

    def _keep(self, classified: Classified) -> tuple[Stage, ...]:
        stages, self.ridge_, self.held_out_error_ = classified
        return stages

    def _check(self, frames: int) -> None:
        super()._check(frames)
        require(self.multiclass in ("ovr", "ovo"), f"multiclass must be ovr or ovo, not {self.multiclass!r}")


class LSSVMClassifier(TapeClassifier):
    """Least squares on ±1. See `TapeClassifier` for the settings."""

    def _needs(self, examples: Examples) -> Needs:
        if self.multiclass == "ovr":
            return super()._needs(examples)
        return self._contest_needs(examples, Scheme(examples.classes, pairwise=True))

    def _fit_tape(self, examples: Examples, scale: Scale | None, settings: Settings) -> tuple[Stage, ...]:
        if self.multiclass == "ovr":
            return super()._fit_tape(examples, scale, settings)
        scheme = Scheme(examples.classes, pairwise=True)
        return self._keep(self._fit_contests(examples, scale, settings, scheme, hinge=False))
