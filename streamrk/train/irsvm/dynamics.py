"""The IRSVM's objective as a function of the matrices A and B, and its gradient (Schneegaß section 3)."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamrk.engine.jit import compiled
from streamrk.engine.state import mapped
from streamrk.kernels import Kernel, Linear
from streamrk.model.intrinsic import IntrinsicState
from streamrk.train.examples import Examples
from streamrk.train.newton import Features, Fit, Gram, newton, residuals


@dataclass(frozen=True)
class SumKernel:
    """K(x, x') + K'(s, s'), on points that hold a frame and then its state. Both kernels are static."""

    inputs: Kernel
    states: Kernel
    channels: int

    @property
    def linear(self) -> bool:
        return isinstance(self.inputs, Linear) and isinstance(self.states, Linear)

    @property
    def terms(self) -> list[tuple[Kernel, slice]]:
        return [(self.inputs, slice(self.channels)), (self.states, slice(self.channels, None))]

    def values(self, points: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """What multiplies the weights of a solution on the `fitted` points."""
        if self.linear:
            return np.hstack([kernel.input_scale * points[:, part] for kernel, part in self.terms])
        first, second = (kernel.gram(points[:, part], fitted[:, part]) for kernel, part in self.terms)
        return first + second

    def problem(self, points: np.ndarray) -> Gram | Features:
        return (Features if self.linear else Gram)(self.values(points, points))

    def state_slopes(self, points: np.ndarray, alphas: np.ndarray) -> np.ndarray:
        """The derivative of ‖ŵ‖² = Σ αᵢ·αⱼ K'(sᵢ, sⱼ) by each state."""
        states, gain = points[:, self.channels :], 2 * self.states.input_scale**2
        if isinstance(self.states, Linear):
            return gain * alphas @ (alphas.T @ states)
        pulls = alphas @ alphas.T * self.states.gram(states, states)
        return gain * (pulls @ states - pulls.sum(axis=1, keepdims=True) * states)


class Evaluation(NamedTuple):
    objective: float
    gradient: np.ndarray  # by [A B]
    fits: list[Fit]  # one for each output
    points: np.ndarray  # every frame and its state


@dataclass(frozen=True)
class Objective:
    """Squared slack plus ridge · (‖w‖² + ‖ŵ‖²), at the support vector solution for the given [A B]."""

    examples: Examples
    kernel: SumKernel
    rows: np.ndarray  # those that are fitted
    bounds: np.ndarray  # (outputs, 2, rows): where each output should lie
    ridge: float

    def __call__(self, matrices: np.ndarray, starts: list[Fit] | None = None) -> Evaluation:
        state = intrinsic_state(matrices)
        points = trace(state, self.examples)
        problem = self.kernel.problem(points[self.rows])
        fits, slacks, objective = [], [], 0.0
        for number, bounds in enumerate(self.bounds):
            fit = newton(problem, bounds, self.ridge, starts[number] if starts else None)
            products = problem.values @ fit.weights
            slack = residuals(products + fit.bias, bounds)
            objective += slack @ slack + self.ridge * problem.norm(fit.weights, products)
            fits.append(fit)
            slacks.append(slack)
        # The solution is optimal, so its own change adds nothing: only the dual objective's kernel moves.
        alphas = np.transpose(slacks) / self.ridge
        support = self.rows[alphas.any(axis=1)]
        slopes = np.zeros((len(points), len(matrices)))
        if len(support):
            slopes[support] = -self.ridge * self.kernel.state_slopes(
                points[support], alphas[alphas.any(axis=1)]
            )
        opens = np.zeros(len(points), bool)
        opens[self.examples.starts] = True
        return Evaluation(objective, _backward(matrices, points, slopes, opens), fits, points)


def intrinsic_state(matrices: np.ndarray) -> IntrinsicState:
    return IntrinsicState(*np.hsplit(matrices, [len(matrices)]))


def trace(state: IntrinsicState, examples: Examples) -> np.ndarray:
    """Every frame and its state. Each sequence is a stream, and they all run in one call."""
    lengths = np.diff(examples.starts, append=len(examples))
    states = mapped(
        lambda array: np.repeat(array[None], len(lengths), 0), state.start(examples.frames.shape[1])
    )
    return state.advance_each(states, np.repeat(np.arange(len(lengths)), lengths), examples.frames)


@compiled
def _backward(matrices: np.ndarray, points: np.ndarray, slopes: np.ndarray, opens: np.ndarray) -> np.ndarray:
    """Carry the slopes by each state back through time, to [A B]. It overwrites them."""
    size, width = matrices.shape
    gradient, before = np.zeros((size, width)), np.empty(width)
    for row in range(len(points) - 1, 0, -1):
        if opens[row]:
            continue
        for column in range(width):
            before[column] = points[row - 1, (column + width - size) % width]
        square, along = 0.0, 0.0
        for unit in range(size):
            moved = 0.0
            for column in range(width):
                moved += matrices[unit, column] * before[column]
            square += moved * moved
            along += slopes[row, unit] * points[row, width - size + unit]
        if square == 0:
            continue
        for unit in range(size):
            # Normalising removes the part of the slope that lies along the state.
            slope = (slopes[row, unit] - along * points[row, width - size + unit]) / math.sqrt(square)
            for column in range(width):
                gradient[unit, column] += slope * before[column]
            for other in range(size):
                slopes[row - 1, other] += slope * matrices[unit, other]
    return gradient
