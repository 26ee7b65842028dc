"""What all recursive kernels share: the recursion, the Gram matrix, and the edge of divergence."""

import dataclasses
import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from streamrk.engine import readout, scan, tape
from streamrk.engine.checks import Checked, require
from streamrk.engine.jit import Function

LARGEST_VALUE = 1e18  # of a norm or a kernel value: its square is finite in float32


@dataclasses.dataclass(frozen=True, eq=False)
class Kernel(Checked):
    """κ[n](x, y) = f(xy, xx, yy), where xy = a² x(n)·y(n) + c κ[n-1](x, y), and xx and yy likewise.

    a is `input_scale`, and c follows from `spectral_radius`. Before a sequence starts, κ is 0.
    """

    input_scale: float = 1.0
    spectral_radius: float = 0.9

    formula: ClassVar[Function]

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.input_scale < 1e100, f"input_scale must be positive, not {self.input_scale}")
        require(
            0 <= self.spectral_radius < 1e3,
            f"spectral_radius must be from 0 to 1000, not {self.spectral_radius}",
        )

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and dataclasses.astuple(other) == dataclasses.astuple(self)

    def __hash__(self) -> int:
        return hash(dataclasses.astuple(self))

    @property
    def recursion(self) -> scan.Recursion:
        return scan.Recursion(self.input_scale**2, self.spectral_radius**2, 0.0)

    @property
    def growth(self) -> tuple[float, int]:
        """(g, q), where a sequence carries at most g·xx^q against itself. q is 0 if that is bounded."""
        return 1.0, 0

    @property
    def forgets(self) -> bool:
        """False if the state grows for ever on any steady input."""
        factor, power = self.growth
        return power != 1 or factor * self.recursion.carry < 1

    @property
    def time_constant(self) -> float:
        """Steps in which a small change of κ falls by e: -1 / (2 ln ρ). Infinite from ρ = 1."""
        radius = self.spectral_radius
        return 0.0 if radius == 0 else math.inf if radius >= 1 else -0.5 / math.log(radius)

    @property
    def largest_norm(self) -> float:
        """The xx at which a kernel value is about to overflow."""
        factor, power = self.growth
        return (LARGEST_VALUE / factor) ** (1 / max(power, 1))

    def ceiling(self, ordinary: float) -> float:
        """The largest xx from which the state recovers, on frames with a²|x|² up to `ordinary`."""
        factor, power = self.growth
        feedback, overflow = factor * self.recursion.carry, self.largest_norm
        if power < 2 or feedback == 0:
            return overflow
        # Bisect for the unstable fixed point of xx = ordinary + feedback·xx^power, where its slope is over 1.
        low, high = (min(overflow, (slope * feedback) ** (-1 / (power - 1))) for slope in (power, 1))
        for _ in range(50):
            middle = (low + high) / 2
            low, high = (middle, high) if ordinary + feedback * middle**power < middle else (low, middle)
        return low

    def norms(self, frames: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """yy along a tape. Raises if the recursion diverges on it."""
        norms = scan.tape_norms(type(self).formula, self.recursion, frames, starts)
        require(np.all(norms <= self.largest_norm), self.divergence)
        return norms

    @property
    def divergence(self) -> str:
        return f"{self} diverges on this data: scale the inputs down, or lower input_scale or spectral_radius"

    def gram(self, x: ArrayLike, y: ArrayLike) -> np.ndarray:
        """K[t, j] = κ(x up to t, y up to j), in float64, for sequences of shape (frames, channels)."""
        x, y = (np.asarray(z, np.float64) for z in (x, y))
        x, y = (z[:, None] if z.ndim == 1 else z for z in (x, y))
        require(
            x.ndim == y.ndim == 2 and x.shape[1] == y.shape[1] > 0,
            "x and y must be (frames, channels), with the same channels",
        )
        require(np.isfinite(x).all() and np.isfinite(y).all(), "x and y must be finite")
        if len(y) == 0:
            return np.zeros((len(x), 0))
        return self.rows(y, np.zeros(1, np.int64), 1)(x)

    def rows(
        self, frames: np.ndarray, starts: np.ndarray, stride: int, precision: str = "float64"
    ) -> tape.Machine:
        """The stream's engine with no readout: it gives rows of the Gram matrix against a tape."""
        limit = self.largest_norm
        return self.machine(
            frames, starts, stride, precision, readout.identity(len(frames)), np.zeros(len(frames)), limit
        )

    def machine(
        self,
        frames: np.ndarray,
        starts: np.ndarray,
        stride: int,
        precision: str,
        reader: readout.Readout,
        bias: np.ndarray,
        ceiling: float | None = None,
    ) -> tape.Machine:
        norms = self.norms(frames, starts)
        if ceiling is None:
            loudest = self.recursion.gain * np.einsum("ij,ij->i", frames, frames).max()
            ceiling = max(self.ceiling(loudest), norms.max() * (1 + 1e-9))
        cells = scan.pack(self.recursion, frames, starts, norms, precision)
        # No frame is refused if the loudest keeps a norm below the ceiling there.
        factor, power = self.growth
        room = max(0.999 * ceiling - self.recursion.carry * factor * ceiling**power, 0.0)
        calm = math.sqrt(room / frames.shape[1]) / self.input_scale
        return tape.Machine(
            type(self).formula,
            self.recursion,
            float(ceiling),
            cells,
            reader,
            bias,
            stride,
            self.divergence,
            calm=calm,
        )
