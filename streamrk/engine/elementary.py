"""exp and asin on vectors, to the last few bits. Numba's own are scalar calls."""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from streamrk.engine import simd
from streamrk.engine.jit import inlined
from streamrk.engine.simd import Lanes


def _fit(
    function: Callable[[np.ndarray], np.ndarray], degree: int, low: float, high: float
) -> tuple[float, ...]:
    """Coefficients, highest power first, of the polynomial through `function` at the Chebyshev points."""
    series = Chebyshev.interpolate(function, degree, (low, high))
    return tuple(series.convert(kind=Polynomial).coef[::-1].tolist())


def _exp_tail(x: np.ndarray) -> np.ndarray:
    """(exp(x) - 1) / x. Fitting the tail alone keeps exp(0) at exactly 1."""
    return np.polyval([1 / math.factorial(n) for n in range(20, 0, -1)], x)


def _asin_tail(square: np.ndarray) -> np.ndarray:
    """(asin(x) - x) / x³, as a function of x²."""
    return np.polyval([math.comb(2 * n, n) / 4**n / (2 * n + 1) for n in range(30, 0, -1)], square)


_LOG_2 = math.log(2)
_LOG_2_HIGH = 0.693359375  # so few bits that its product with any exponent is exact
_LOG_2_LOW = -2.1219444005469058e-4
_EXP_SINGLE, _EXP_DOUBLE = (_fit(_exp_tail, degree, -_LOG_2 / 2, _LOG_2 / 2) for degree in (4, 10))
_ASIN_SINGLE, _ASIN_DOUBLE = (_fit(_asin_tail, degree, 0.0, 0.25) for degree in (4, 11))


@inlined
def _polynomial(x: Lanes, coefficients: tuple[float, ...]) -> Lanes:
    value = simd.filled(x, coefficients[0])
    for coefficient in coefficients[1:]:
        value = value * x + coefficient
    return value


@inlined
def exp(x: Lanes) -> Lanes:
    """Saturates at e^±60 in float32 and e^±600 in float64, well inside the range of each."""
    single = simd.is_single(x)
    limit, rounder = (60.0, 1.5 * 2.0**23) if single else (600.0, 1.5 * 2.0**52)
    x = simd.minimum(simd.maximum(x, -limit), limit)
    rounded = x * (1 / _LOG_2) + rounder
    doublings = rounded - rounder
    rest = x - doublings * _LOG_2_HIGH - doublings * _LOG_2_LOW
    tail = _polynomial(rest, _EXP_SINGLE) if single else _polynomial(rest, _EXP_DOUBLE)
    return simd.times_two_to(tail * rest + 1.0, rounded)


@inlined
def asin(x: Lanes) -> Lanes:
    """An argument that rounding has pushed past ±1 counts as ±1."""
    size = simd.minimum(simd.absolute(x), 1.0)
    # Above one half, asin(x) = π/2 - 2 asin(√((1 - x) / 2)).
    square = simd.minimum(size * size, 0.5 - 0.5 * size)
    small = simd.if_less(size, 0.5, size, simd.sqrt(square))
    tail = _polynomial(square, _ASIN_SINGLE) if simd.is_single(x) else _polynomial(square, _ASIN_DOUBLE)
    angle = small * square * tail + small
    return simd.copysign(simd.if_less(size, 0.5, angle, math.pi / 2 - 2.0 * angle), x)
