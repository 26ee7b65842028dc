"""Ridge regression with a bias, from sums over the frames."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streamrk.train import lapack

ROUNDING = float(np.finfo(float).eps)


def factor_of(build: Callable[[], np.ndarray], ridge: float = 0.0, size: float | None = None) -> np.ndarray:
    """The lower factor of the positive semi-definite matrix that `build` makes, plus ridge · I, in its place.

    Its entries are sums that total `size`, or its trace. Directions below their rounding error are noise, so
    the diagonal is raised until it factors.
    """
    for margin in range(16):
        system = build()
        floor = ROUNDING * (system.trace() if size is None else size) + 1e-200
        system.reshape(-1)[:: len(system) + 1] += ridge + floor * 10.0**margin
        if lapack.factorise(system):
            return system
        del system
    raise ValueError("the kernel's values overflow on this data: scale the inputs down")


def cholesky(system: np.ndarray) -> np.ndarray:
    return factor_of(system.copy)


@dataclass
class NormalEquations:
    """Sums over frames of [κ, 1]ᵀ[κ, 1] and [κ, 1]ᵀy. Their size does not depend on the data's."""

    gram: np.ndarray  # only its lower triangle
    sums: np.ndarray
    moments: np.ndarray
    target_sums: np.ndarray
    count: int = 0

    @classmethod
    def empty(cls, cells: int, outputs: int) -> NormalEquations:
        return cls(np.zeros((cells, cells)), np.zeros(cells), np.zeros((cells, outputs)), np.zeros(outputs))

    def add(self, values: np.ndarray, wanted: np.ndarray, sign: int = 1) -> None:
        """With a `sign` of -1, these frames are taken out again."""
        lapack.add_products(self.gram, values, sign)
        self.sums += np.full(len(values), float(sign)) @ values
        self.moments += ((sign * wanted).T @ values).T
        self.target_sums += sign * wanted.sum(axis=0)
        self.count += sign * len(values)

    def __iadd__(self, other: NormalEquations) -> NormalEquations:
        for name, theirs in vars(other).items():
            vars(self)[name] += theirs
        return self

    def __add__(self, other: NormalEquations) -> NormalEquations:
        return NormalEquations(*(mine + vars(other)[name] for name, mine in vars(self).items()))

    def solve(self, penalty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights and bias that minimise the squared error plus weightsᵀ · penalty · weights."""
        return self.solve_in(penalty.copy, 1.0)

    def solve_in(self, penalty: Callable[[], np.ndarray], ridge: float) -> tuple[np.ndarray, np.ndarray]:
        """`solve` for `ridge` times a penalty that is made afresh, and whose memory then holds the system."""

        def system() -> np.ndarray:
            matrix = penalty()
            matrix *= ridge
            matrix += self.gram
            lapack.add_products(matrix, self.sums[None], -1 / self.count)
            return matrix

        means, target_means = self.sums / self.count, self.target_sums / self.count
        sides = self.moments - self.sums[:, None] * target_means
        weights = lapack.solved(factor_of(system, size=self.gram.trace()), sides)
        return weights, target_means - means @ weights
