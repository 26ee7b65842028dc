"""What a kernel does without input (Hermans 5)."""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamrk.engine.checks import require
from streamrk.kernels import Arcsine, Gaussian


class FixedPoint(NamedTuple):
    value: float
    slope: float  # of the map there: the point attracts if it is below 1


def resting_map(kernel: Gaussian | Arcsine, values: ArrayLike) -> np.ndarray:
    """κ one silent frame later: κ(x, y) for the Gaussian (Hermans 5.1), and κ(x, x) for the arcsine (5.2)."""
    require(
        isinstance(kernel, Gaussian | Arcsine), f"the resting map is for Gaussian and Arcsine, not {kernel}"
    )
    # The static kernel gives f, on any two vectors that have the inner products carried over.
    static, carry = dataclasses.replace(kernel, input_scale=1.0, spectral_radius=0.0), kernel.recursion.carry
    values = np.atleast_1d(np.asarray(values, np.float64))
    if isinstance(kernel, Gaussian):
        return static.gram(np.sqrt(2 * carry * (1 - values)), [0.0])[:, 0]
    return static.gram(np.sqrt(carry * values), np.sqrt(carry * values)).diagonal()


def fixed_points(kernel: Gaussian | Arcsine) -> list[FixedPoint]:
    """The fixed points of `resting_map`, from 0 to 1."""
    from scipy.optimize import brentq  # slow to import, and `describe` has no use for it

    def excess(value: float) -> float:
        return float(resting_map(kernel, value)[0] - value)

    def slope(value: float) -> float:
        low, high = max(value - 1e-7, 0), min(value + 1e-7, 1)
        return 1 + (excess(high) - excess(low)) / (high - low)

    grid = np.linspace(1e-6, 1 - 1e-6, 200)
    crossings = np.flatnonzero(np.diff(resting_map(kernel, grid) > grid))
    roots = [brentq(excess, grid[at], grid[at + 1]) for at in crossings]
    roots += [end for end in (0.0, 1.0) if abs(excess(end)) < 1e-12]
    return [FixedPoint(root, slope(root)) for root in sorted(roots)]
