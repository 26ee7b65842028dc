"""The six recursive kernels. Below, ρ is `spectral_radius`, and c = ρ² unless a kernel says otherwise."""

import math
from dataclasses import dataclass

from streamrk.engine.checks import require
from streamrk.engine.scan import Recursion
from streamrk.kernels import formulas
from streamrk.kernels.base import Kernel

__all__ = ["KERNELS", "Arcsine", "FadingGaussian", "Gaussian", "Kernel", "Linear", "Polynomial", "Rectifier"]


@dataclass(frozen=True, eq=False)
class Linear(Kernel):
    """f = xy: an infinite linear reservoir."""

    formula = formulas.polynomial
    growth = 1.0, 1

    @property
    def recursion(self) -> Recursion:
        return super().recursion._replace(shape=1.0)


@dataclass(frozen=True, eq=False)
class Polynomial(Kernel):
    """f = xy^degree."""

    degree: int = 2

    formula = formulas.polynomial

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.degree <= 16, f"degree must be from 1 to 16, not {self.degree}")

    @property
    def recursion(self) -> Recursion:
        return super().recursion._replace(shape=float(self.degree))

    @property
    def growth(self) -> tuple[float, int]:
        return 1.0, self.degree


@dataclass(frozen=True, eq=False)
class Gaussian(Kernel):
    """f = exp(xy - xx/2 - yy/2): an infinite radial basis network with recurrence."""

    formula = formulas.gaussian

    @property
    def recursion(self) -> Recursion:
        return super().recursion._replace(normalised=True)


@dataclass(frozen=True, eq=False)
class FadingGaussian(Kernel):
    """The Gaussian of the recursive linear kernel. It carries xy, not κ, so it can be sharp and remember."""

    formula = formulas.fading_gaussian
    growth = 1.0, 1


@dataclass(frozen=True, eq=False)
class Arcsine(Kernel):
    """f = (2/π) asin(2(xy + b²) / √((1 + 2(xx + b²))(1 + 2(yy + b²)))), c = πρ²/4: an erf reservoir."""

    bias: float = 0.0

    formula = formulas.arcsine

    def __post_init__(self) -> None:
        super().__post_init__()
        require(abs(self.bias) < 1e6, f"bias must be smaller than a million, not {self.bias}")

    @property
    def recursion(self) -> Recursion:
        return Recursion(self.input_scale**2, math.pi / 4 * self.spectral_radius**2, self.bias)


@dataclass(frozen=True, eq=False)
class Rectifier(Kernel):
    """f = (xx·yy)^(order/2) J(θ)/π, cos θ = xy/√(xx·yy): an infinite reservoir of max(0, x)^order units."""

    order: int = 1

    formula = formulas.rectifier

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.order in (1, 2), f"order must be 1 or 2, not {self.order}")

    @property
    def recursion(self) -> Recursion:
        return super().recursion._replace(shape=float(self.order))

    @property
    def growth(self) -> tuple[float, int]:
        return (1.0, 1) if self.order == 1 else (3.0, 2)


KERNELS: dict[str, type[Kernel]] = {
    "linear": Linear,
    "polynomial": Polynomial,
    "gaussian": Gaussian,
    "fading-gaussian": FadingGaussian,
    "arcsine": Arcsine,
    "rectifier": Rectifier,
}
