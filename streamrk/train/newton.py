"""Newton's method for one output that should lie in an interval at each frame (Hermans 6.5.2).

It minimises the squared distances to the intervals plus ridge · ‖w‖². The interval from 1 up, or from -1
down, gives the squared hinge; a point gives least squares; a tube gives the 2-norm support vector regression.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamrk.train import lapack
from streamrk.train.parallel import in_parallel
from streamrk.train.tape.batches import block_rows
from streamrk.train.tape.least_squares import NormalEquations, factor_of

_SMALLEST_SUBSET = 200
_MOST_STEPS, _MOST_HALVINGS = 50, 20
_RIDGES = 4.0 ** np.arange(3, -13, -1)  # times the variance in feature space


class Fit(NamedTuple):
    weights: np.ndarray
    bias: float


@dataclass(frozen=True)
class Gram:
    """The dual problem: one weight for each frame, and 0 for all but the support vectors."""

    values: np.ndarray

    def head(self, count: int) -> Gram:
        return Gram(self.values[:count, :count])

    @property
    def variance(self) -> float:
        return float(self.values.diagonal().mean() - self.values.mean())

    def norm(self, weights: np.ndarray, products: np.ndarray) -> float:
        return float(weights @ products)

    def solve(self, aims: np.ndarray, ridge: float) -> Fit:
        """Least squares on the frames whose aim is not NaN."""
        rows, weights = np.flatnonzero(~np.isnan(aims)), np.zeros(len(self.values))
        weights[rows], bias = _dual_least_squares(
            lambda: self.values.take(rows, axis=0).take(rows, axis=1), aims[rows], ridge
        )
        return Fit(weights, bias)


class Features:
    """The primal problem: one weight for each column. It keeps its last sums, so threads cannot share one."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        self._aims = np.full(len(values), np.nan)
        self._sums: NormalEquations | None = None

    def head(self, count: int) -> Features:
        return Features(self.values[:count])

    @property
    def variance(self) -> float:
        return float(self.values[:4096].var(axis=0).sum()) if len(self.values) else 0.0

    def norm(self, weights: np.ndarray, products: np.ndarray) -> float:
        return float(weights @ weights)

    def solve(self, aims: np.ndarray, ridge: float) -> Fit:
        """Least squares on the frames whose aim is not NaN."""
        aimed, columns = ~np.isnan(aims), self.values.shape[1]
        if np.count_nonzero(aimed) < columns:
            values = self.values[aimed]
            alphas, bias = _dual_least_squares(lambda: values @ values.T, aims[aimed], ridge)
            return Fit(alphas @ values, bias)
        # Few frames change from one step or ridge to the next, so only those are summed again.
        changed = aims != self._aims
        stale, fresh = changed & ~np.isnan(self._aims), changed & aimed
        if self._sums is None or np.count_nonzero(stale) >= np.count_nonzero(aimed & ~fresh):
            self._sums, stale, fresh = NormalEquations.empty(columns, 1), stale[:0], aimed
        size = block_rows(columns)
        for sign, part, wanted in (1, fresh, aims), (-1, stale, self._aims):
            rows = np.flatnonzero(part)
            for block in (rows[at : at + size] for at in range(0, len(rows), size)):
                self._sums.add(self.values.take(block, axis=0), wanted[block, None], sign)
        self._aims = aims
        weights, biases = self._sums.solve_in(lambda: np.eye(columns), ridge)
        return Fit(weights[:, 0], float(biases[0]))


def _dual_least_squares(gram: Callable[[], np.ndarray], targets: np.ndarray, ridge: float) -> Fit:
    """Hermans eq. 44."""
    sides = np.column_stack([targets, np.ones(len(targets))])
    free, constant = lapack.solved(factor_of(gram, ridge), sides).T
    bias = free.sum() / constant.sum()
    return Fit(free - bias * constant, bias)


def margin_bounds(positive: np.ndarray, hinge: bool = True) -> np.ndarray:
    """The intervals, (2, frames), of a classifier that is positive on these frames."""
    beyond = np.inf if hinge else 1.0
    return np.where(positive, [[1.0], [beyond]], [[-beyond], [-1.0]])


def residuals(outputs: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(outputs, bounds[0]), bounds[1]) - outputs


def newton(problem: Gram | Features, bounds: np.ndarray, ridge: float, start: Fit | None = None) -> Fit:
    """Fit least squares to the frames outside their intervals, until those frames no longer change.

    With no `start`, it starts from the solution for the first half of the frames, and so on down.
    """

    def targets(outputs: np.ndarray) -> np.ndarray:
        missed = (outputs < bounds[0]) | (bounds[0] == bounds[1])
        return np.where(missed, bounds[0], np.where(outputs > bounds[1], bounds[1], np.nan))

    def objective(fit: Fit, outputs: np.ndarray) -> float:
        errors = residuals(outputs, bounds)
        return errors @ errors + ridge * problem.norm(fit.weights, outputs - fit.bias)

    fit = start or _warm_start(problem, bounds, ridge)
    outputs = problem.values @ fit.weights + fit.bias
    for _ in range(_MOST_STEPS):
        aims = targets(outputs)
        trial = Fit(0 * fit.weights, 0.0) if np.isnan(aims).all() else problem.solve(aims, ridge)
        moved = problem.values @ trial.weights + trial.bias
        if np.array_equal(targets(moved), aims, equal_nan=True):
            return trial
        # Full steps can cycle between support sets, so a step must lower the objective.
        before = objective(fit, outputs)
        for _ in range(_MOST_HALVINGS):
            if objective(trial, moved) < before:
                break
            trial = Fit((fit.weights + trial.weights) / 2, (fit.bias + trial.bias) / 2)
            moved = (outputs + moved) / 2
        else:
            break
        fit, outputs = trial, moved
    return fit


def _warm_start(problem: Gram | Features, bounds: np.ndarray, ridge: float) -> Fit:
    half, weights = len(problem.values) // 2, np.zeros(problem.values.shape[1])
    if half < _SMALLEST_SUBSET or np.array_equal(*bounds):
        return Fit(weights, 0.0)
    smaller = newton(problem.head(half), bounds[:, :half], ridge)
    weights[: len(smaller.weights)] = smaller.weights
    return Fit(weights, smaller.bias)


class Trial(NamedTuple):
    problem: Gram | Features
    bounds: np.ndarray
    held_values: np.ndarray  # what multiplies the weights at held-out frames
    held_bounds: np.ndarray


def choose_ridge[Item](
    pose: Callable[[Item], Trial], items: Sequence[Item], job_bytes: int
) -> tuple[float, float]:
    """The one ridge that suits all these problems best on their held-out frames, and its mean loss there."""
    variance = pose(items[0]).problem.variance
    ridges = _RIDGES * (variance if variance > 1e-14 else 1.0)

    def losses_of(item: Item) -> tuple[np.ndarray, int]:
        problem, bounds, held_values, held_bounds = pose(item)
        fit, path = None, []
        for ridge in ridges:
            fit = newton(problem, bounds, ridge, fit)
            path.append(np.sum(residuals(held_values @ fit.weights + fit.bias, held_bounds) ** 2))
            if len(path) > 3 and min(path[-2:]) > 1.05 * min(path):
                break
        return np.pad(path, (0, len(ridges) - len(path)), "edge"), len(held_values)

    paths, counts = zip(
        *in_parallel(losses_of, items, "choosing the ridge", job_bytes=job_bytes), strict=True
    )
    losses = np.sum(paths, axis=0)
    best = np.argmax(losses <= 1.002 * losses.min())
    return float(ridges[best]), float(losses[best] / max(sum(counts), 1))


def whitened(values: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """κ(frames, cells) as features whose ‖w‖ is the kernel's norm, from the factor of κ(cells, cells)."""
    return lapack.divided(factor, values.T).T


def cell_weights(weights: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """The weights of whitened features, as weights of the cells."""
    return lapack.divided(factor, weights, transposed=True)
