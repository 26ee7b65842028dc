"""The Intrinsic Recurrent SVM: a support vector machine that learns its own state (Schneegaß Algorithm 1)."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from streamrk.engine.checks import require
from streamrk.engine.stage import Stage
from streamrk.frontend.affine import Affine
from streamrk.kernels import Gaussian, Kernel, Linear
from streamrk.model.compose import Chain, Sum
from streamrk.model.tapes import Tape
from streamrk.train.classifier import Classifier
from streamrk.train.estimator import Estimator, check_ridge_and_effort
from streamrk.train.examples import Examples
from streamrk.train.irsvm.dynamics import Objective, SumKernel, intrinsic_state, trace
from streamrk.train.memory import Needs, require_memory
from streamrk.train.newton import Fit, Trial, choose_ridge, margin_bounds, newton, residuals
from streamrk.train.parallel import in_parallel
from streamrk.train.regressor import Regressor
from streamrk.train.tape.pairs import Pool, Scheme, labels_at, split
from streamrk.train.tape.selection import scaled, standardiser

PAPER_RIDGE = 1 / 15  # its C is 15
_MAX_STATE_SIZE = 1024


class Plan(NamedTuple):
    restarts: int
    steps: int  # solutions in each
    frames: int


_PLANS = {"quick": Plan(2, 40, 10_000), "normal": Plan(6, 80, 20_000), "high": Plan(16, 200, 60_000)}


class IRSVM(Estimator):
    """f = Σ αᵢ (K(xᵢ, x) + K'(sᵢ, s)) + b, where each frame x moves the state s to As + Bx, at length 1.

    input_kernel, state_kernel: K and K', each `Linear` or `Gaussian`. The memory is the state, so they are
        used at spectral radius 0. None is linear, and with no input kernel the inputs are standardised.
    ridge: 1/C of the 2-norm soft margin. With None, it is chosen on held-out blocks.
    budget: with a Gaussian kernel, the most frames fitted, and so the most support vectors.
    effort: "quick", "normal" or "high", for the number of restarts, their length, and the frames used.
    """

    def __init__(
        self,
        state_size: int = 8,
        *,
        input_kernel: Kernel | None = None,
        state_kernel: Kernel | None = None,
        ridge: float | None = None,
        budget: int = 1024,
        delay: int = 0,
        effort: str = "normal",
        random_state: int = 0,
    ) -> None:
        self.state_size = state_size
        self.input_kernel = input_kernel
        self.state_kernel = state_kernel
        self.ridge = ridge
        self.budget = budget
        self.delay = delay
        self.effort = effort
        self.random_state = random_state

    def _bounds(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        """(outputs, 2, rows): the interval in which each output has no loss."""
        raise NotImplementedError

    def _finish(self, examples: Examples, held: np.ndarray, outputs: np.ndarray) -> tuple[Stage, ...]:
        """The stages after the readout. It sets `held_out_error_` from the readout's `outputs` at `held`."""
        raise NotImplementedError

    def fit_stages(self, examples: Examples) -> tuple[Stage, ...]:
        self._check()
        needs = self._needs(examples)
        require_memory(examples, needs, "state_size" if self._is_linear else "budget or state_size")
        job_bytes = int(8 * sum(needs))
        scale = None if self.input_kernel else standardiser(examples)
        examples = examples.excerpt(_PLANS[self.effort].frames, max(6, min(examples.classes, 40)))
        examples = dataclasses.replace(examples, frames=scaled(examples.frames, scale))
        inputs, states = (
            dataclasses.replace(each or Linear(), spectral_radius=0.0)
            for each in (self.input_kernel, self.state_kernel)
        )
        kernel = SumKernel(inputs, states, examples.frames.shape[1])
        kept, held = split(examples)
        rows, judged = self._subset(examples, kept, kernel), self._subset(examples, held, kernel)
        objective = Objective(examples, kernel, rows, self._bounds(examples, rows), PAPER_RIDGE)
        state = intrinsic_state(self._learn_state(objective, judged, job_bytes))

        points = trace(state, examples)
        problem, held_values = kernel.problem(points[rows]), kernel.values(points[judged], points[rows])
        held_bounds = self._bounds(examples, judged)

        def trial(output: int) -> Trial:
            return Trial(
                type(problem)(problem.values), objective.bounds[output], held_values, held_bounds[output]
            )

        tried = range(min(len(held_bounds), 8))
        self.ridge_ = choose_ridge(trial, tried, job_bytes)[0] if self.ridge is None else self.ridge

        def readout(rows: np.ndarray) -> Stage:
            problem = kernel.problem(points[rows])
            fits = [newton(problem, bounds, self.ridge_) for bounds in self._bounds(examples, rows)]
            return _readout(kernel, points[rows], fits)

        last = self._finish(examples, held, readout(rows).run(points[held]))
        everything = self._subset(examples, np.flatnonzero(examples.known), kernel)
        return *([scale] if scale else []), state, readout(everything), *last

    @property
    def _is_linear(self) -> bool:
        return not any(isinstance(each, Gaussian) for each in (self.input_kernel, self.state_kernel))

    def _needs(self, examples: Examples) -> Needs:
        """Those of one restart."""
        frames, size = min(len(examples), _PLANS[self.effort].frames), int(self.state_size)
        channels, outputs = examples.frames.shape[1], examples.classes or examples.targets.shape[1]
        fitted = 0 if self._is_linear else min(frames, int(self.budget))
        # L-BFGS keeps some 30 copies of [A B].
        numbers = 6 * frames + 3 * (channels + size) + 40 * size
        return Needs(
            size=numbers * size + 6 * fitted**2 + 20 * frames,
            outputs=(8 * frames + 2 * outputs + 3 * (channels + size)) * outputs,
            channels=numbers * channels,
        )

    def _subset(self, examples: Examples, rows: np.ndarray, kernel: SumKernel) -> np.ndarray:
        size = len(rows) if kernel.linear else self.budget
        if examples.classes:
            return Pool(examples, rows, size, self.random_state).draw(range(examples.classes))
        return np.random.default_rng(self.random_state).permutation(rows)[:size]

    def _learn_state(self, objective: Objective, held: np.ndarray, job_bytes: int) -> np.ndarray:
        """The [A B] that does best on held-out frames, of all that the restarts pass through."""
        plan, held_bounds = _PLANS[self.effort], self._bounds(objective.examples, held)
        # Every output is solved at every step, so many outputs get fewer restarts.
        restarts = max(1, plan.restarts * 4 // max(len(held_bounds), 4))

        def restart(number: int) -> tuple[float, np.ndarray]:
            random = np.random.default_rng([self.random_state, number])
            start = _random_matrices(self.state_size, objective.examples.frames, random)
            ridge = PAPER_RIDGE / 100 ** (number % 2) if self.ridge is None else max(self.ridge, 1e-9)
            return _descend(dataclasses.replace(objective, ridge=ridge), start, plan.steps, held, held_bounds)

        found = in_parallel(restart, range(restarts), "restarts", job_bytes=job_bytes)
        return min(found, key=lambda best: best[0])[1]

    def _check(self) -> None:
        for name, most in ("state_size", _MAX_STATE_SIZE), ("budget", 16_384):
            value = getattr(self, name)
            require(
                isinstance(value, int | np.integer) and 1 <= value <= most,
                f"{name} must be a whole number from 1 to {most}, not {value!r}",
            )
        for name in "input_kernel", "state_kernel":
            require(
                isinstance(getattr(self, name), Linear | Gaussian | None),
                f"{name} must be Linear or Gaussian from streamrk.kernels, not {getattr(self, name)!r}",
            )
        check_ridge_and_effort(self.ridge, self.effort)


def _random_matrices(size: int, frames: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """[A B] for a state that stays near its first unit: a linear reservoir, whose gradients are tame."""
    matrices = np.zeros((size, size + frames.shape[1]))
    matrices[0, 0] = 1
    matrices[1:, 1:size] = (
        random.uniform(0.4, 0.9) * np.linalg.qr(random.standard_normal((size - 1, size - 1)))[0]
    )
    loudness = math.sqrt(size * np.mean(frames**2) * frames.shape[1]) or 1.0
    matrices[:, size:] = random.normal(0, random.uniform(0.1, 0.4) / loudness, (size, frames.shape[1]))
    return matrices


def _descend(
    objective: Objective, start: np.ndarray, steps: int, held: np.ndarray, held_bounds: np.ndarray
) -> tuple[float, np.ndarray]:
    """L-BFGS on [A B], solving the SVM anew at each point. Gives the least held-out loss, and its point."""
    best = math.inf, start
    fits = None
    # L-BFGS begins with a step of length 1, and B should move in the units of the input.
    units = np.full(start.shape[1], 0.1)
    units[len(start) :] /= math.sqrt(np.mean(objective.examples.frames**2)) or 1.0

    def evaluate(vector: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best, fits
        matrices = vector.reshape(start.shape) * units
        value, gradient, fits, points = objective(matrices, fits)
        values = objective.kernel.values(points[held], points[objective.rows])
        slacks = [
            residuals(values @ fit.weights + fit.bias, bounds)
            for fit, bounds in zip(fits, held_bounds, strict=True)
        ]
        best = min(best, (float(np.mean(np.square(slacks))), matrices), key=lambda visit: visit[0])
        # A chaotic state overflows the gradient, and a zero one ends this descent.
        usable = np.all(np.abs(gradient) < 1e100)
        return math.log(value + 1e-12), (gradient * units).ravel() / (value + 1e-12) if usable else 0 * vector

    minimize(evaluate, (start / units).ravel(), jac=True, method="L-BFGS-B", options={"maxfun": steps})
    return best


def _readout(kernel: SumKernel, points: np.ndarray, fits: list[Fit]) -> Stage:
    """A linear kernel folds into one weight vector. A Gaussian is a tape of its support vectors."""
    weights, bias = np.transpose([fit.weights for fit in fits]), np.array([fit.bias for fit in fits])
    identity = np.eye(points.shape[1])
    if kernel.linear:
        return Affine(kernel.values(identity, points) @ weights, bias)
    support = weights.any(axis=1) if weights.any() else [0]
    points, weights = points[support], weights[support]
    terms: list[Stage] = []
    for term, part in kernel.terms:
        if isinstance(term, Linear):
            terms.append(
                Affine(term.input_scale**2 * identity[:, part] @ points[:, part].T @ weights, bias / 2)
            )
        else:
            tape = Tape(term, points[:, part], np.arange(len(points)), 1, "float64", bias / 2, weights)
            terms.append(Chain((Affine(identity[:, part], np.zeros(tape.frames.shape[1])), tape)))
    return Sum(tuple(terms))


class IRSVMClassifier(Classifier, IRSVM):
    """Each class against the rest, on one shared state. See `IRSVM` for the settings."""

    def _bounds(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        labels = labels_at(examples, rows)
        return np.array([margin_bounds(labels == contest.first) for contest in _scheme(examples).contests])

    def _finish(self, examples: Examples, held: np.ndarray, outputs: np.ndarray) -> tuple[Stage, ...]:
        last, self.held_out_error_ = _scheme(examples).calibrated(outputs, labels_at(examples, held))
        return (last,)


def _scheme(examples: Examples) -> Scheme:
    return Scheme(examples.classes, pairwise=examples.classes == 2)


class IRSVMRegressor(Regressor, IRSVM):
    """One target or several, on one shared state. See `IRSVM` for the shared settings.

    epsilon: errors up to this many standard deviations of the target are free, and need no support vector.
    """

    def __init__(
        self,
        state_size: int = 8,
        *,
        input_kernel: Kernel | None = None,
        state_kernel: Kernel | None = None,
        ridge: float | None = None,
        budget: int = 1024,
        delay: int = 0,
        effort: str = "normal",
        random_state: int = 0,
        epsilon: float = 0.0,
    ) -> None:
        super().__init__(
            state_size,
            input_kernel=input_kernel,
            state_kernel=state_kernel,
            ridge=ridge,
            budget=budget,
            delay=delay,
            effort=effort,
            random_state=random_state,
        )
        self.epsilon = epsilon

    def _bounds(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        mean, spread = _moments(examples)
        return ((examples.targets[rows] - mean) / spread).T[:, None] + [[-self.epsilon], [self.epsilon]]

    def _finish(self, examples: Examples, held: np.ndarray, outputs: np.ndarray) -> tuple[Stage, ...]:
        mean, spread = _moments(examples)
        last = Affine(np.diag(spread), mean)
        self._record(last.run(outputs), examples.targets[held])
        return (last,)

    def _check(self) -> None:
        super()._check()
        require(0 <= self.epsilon < np.inf, f"epsilon must be 0 or more, not {self.epsilon!r}")


def _moments(examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    targets = examples.targets[examples.known].astype(np.float64)
    return targets.mean(axis=0), np.where(np.ptp(targets, axis=0) > 0, targets.std(axis=0), 1.0)
