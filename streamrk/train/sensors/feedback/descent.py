"""Levenberg-Marquardt on a loop's free-run error, with a prior that holds each weight near its start."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from streamrk.kernels import Kernel
from streamrk.train.sensors.feedback.slopes import gauss_newton
from streamrk.train.sensors.feedback.weights import Course, Weights

_TRIES = 10
_EXACT = 1e-14  # a mean square that rounding alone may leave


@dataclass(frozen=True)
class Fit:
    kernel: Kernel
    weights: Weights
    centre: Weights
    leeway: Weights  # the prior's deviations
    strength: float  # of the prior: about the rows that count as one, their errors being alike
    persistence: float = 0.0  # of an error from row to row. Only what is new in it is fitted.
    damping: float = 1e-2


def work(fit: Fit, course: Course) -> float:
    """About the seconds that a step takes on one fast core. Budgets count this, so results repeat."""
    count, size = sum(part.size for part in fit.weights), fit.weights.size
    rows, targets = course.examples.targets.shape
    for_a_row = 1e-9 * (300 + count * (0.02 * count * targets + 0.035 * (size + 2) ** 2))
    for_a_sequence = 4e-5 + 4e-9 * count**2
    return 2.6e-4 + 1.6e-8 * count**2 + rows * for_a_row + len(course.design) * for_a_sequence


def _weighing(course: Course, fitted: np.ndarray, persistence: float) -> np.ndarray:
    """Generalised least squares, for errors that fade by `persistence` in each row."""
    follows = fitted & np.append(False, fitted[:-1])
    follows[course.examples.starts] = False
    return np.column_stack(
        [np.where(follows, 1, fitted * np.sqrt(1 - persistence**2)), -persistence * follows]
    )


def descend(fit: Fit, course: Course, fitted: np.ndarray, steps: int) -> Fit:
    count, weighing = int(fitted.sum()), _weighing(course, fitted, fit.persistence)
    targets = np.nan_to_num(course.examples.targets)
    centre, stiffness = fit.centre.flat(), fit.strength / fit.leeway.flat() ** 2

    def measure(flat: np.ndarray) -> tuple[float, float]:
        errors = course.run(fit.kernel, fit.weights.filled(flat))[0] - targets
        news = weighing[:, :1] * errors
        news[1:] += weighing[1:, 1:] * errors[:-1]
        square = float(np.vdot(news, news)) / count + _EXACT
        return count * np.log(square) + stiffness @ (flat - centre) ** 2, square

    flat, damping, idle = fit.weights.flat(), min(fit.damping, 1.0), 0
    with np.errstate(all="ignore"):
        cost, square = measure(flat)
        for _ in range(steps):
            normal, pull = gauss_newton(course, fit.kernel, fit.weights.filled(flat), weighing)
            pull = pull - square * stiffness * (flat - centre)
            diagonal = np.diag(normal) + square * stiffness
            # Damping by the prior's scales finds better minima than Marquardt's, by the diagonal alone.
            metric = 0.01 * diagonal + np.median(diagonal / stiffness) * stiffness
            before = cost
            for _ in range(_TRIES):
                np.fill_diagonal(normal, diagonal + damping * metric)
                _, step, failed = lapack.dposv(normal, pull)
                if not failed and (trial := measure(flat + step))[0] < cost:
                    flat, (cost, square), damping = flat + step, trial, max(damping / 4, 1e-13)
                    break
                damping *= 3
            idle = idle + 1 if before - cost < 2e-5 * count else 0
            if idle == 4:
                break
    return replace(fit, weights=fit.weights.filled(flat), damping=damping)
