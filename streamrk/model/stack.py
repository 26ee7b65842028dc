"""Stacked recurrent-kernel layers, whose numbers are tuned by gradient."""

import functools
from dataclasses import dataclass

import numpy as np

from streamrk.engine import matmul, readout, scan, simd, stack
from streamrk.engine.checks import Floats, Integers, require
from streamrk.engine.program import Compiled, Loop
from streamrk.engine.stage import MAX_FRAMES
from streamrk.engine.state import State, counter
from streamrk.kernels import FadingGaussian
from streamrk.model.tapes import CELL_COST, MAX_STATE


@dataclass(frozen=True, eq=False)
class Stack(Compiled):
    """Layer by layer, h += readout(FadingGaussian tape(u)), where u is a projection of h with mean square 1.

    u has a fixed length, so its xx is a constant. That, yy and a gain that standardises the cell are
    all factors of κ, and their logarithms are stored summed: a cell's value is exp(xy + offset).
    """

    projections: Floats  # (layers, width, channels)
    projection_biases: Floats  # (layers, channels)
    frames: Floats  # (layers, cells, channels), times the input scale squared
    offsets: Floats  # (layers, cells)
    readouts: Floats  # (layers, cells, width)
    biases: Floats  # (layers, width)
    strides: Integers  # (layers,)
    run_length: int
    spectral_radius: float
    precision: str

    def outputs(self, inputs: int) -> int:
        require(self.precision in matmul.PRECISIONS, f"unknown precision {self.precision!r}")
        require(self.frames.ndim == 3 and self.frames.size, "a stack needs layers, cells and channels")
        layers, cells, channels = self.frames.shape
        parts = (
            self.projections,
            self.projection_biases,
            self.offsets,
            self.readouts,
            self.biases,
            self.strides,
        )
        shapes = (inputs, channels), (channels,), (cells,), (cells, inputs), (inputs,), ()
        require(
            all(part.shape == (layers, *shape) for part, shape in zip(parts, shapes, strict=True)),
            "the layers do not fit together",
        )
        require(np.all((self.strides >= 1) & (self.strides <= MAX_FRAMES)), "a stride is out of range")
        require(
            self.strides.sum() * max(cells, readout.TILE) <= MAX_STATE,
            f"cells times stride is over the limit of {MAX_STATE}",
        )
        require(
            1 <= self.run_length <= cells and 0 <= self.spectral_radius < 1,
            "the stack's recursion is out of range",
        )
        return inputs

    @property
    def kernel(self) -> FadingGaussian:
        return FadingGaussian(1.0, self.spectral_radius)

    @property
    def cells(self) -> int:
        return self.offsets.size

    support_vectors = cells

    @property
    def cost(self) -> float:
        return self.projections.size + self.frames.size + self.readouts.size + CELL_COST * self.cells

    @property
    def memory(self) -> float:
        return int(self.strides.sum()) * self.run_length

    def start(self, inputs: int) -> State:
        cells = self.frames.shape[1]
        shape = int(self.strides.sum()), cells + -cells % readout.TILE
        return simd.aligned(shape, matmul.PRECISIONS[self.precision]), counter()

    def loop(self, inputs: int) -> Loop:
        return self._loop

    @functools.cached_property
    def _loop(self) -> Loop:
        starts = np.arange(0, self.frames.shape[1], self.run_length)
        cells = [
            scan.pack(self.kernel.recursion, frames, starts, -2 * offsets, self.precision)
            for frames, offsets in zip(self.frames, self.offsets, strict=True)
        ]
        entries, exits = (self.projections, self.projection_biases), (self.readouts, self.biases)
        return stack.loop(FadingGaussian.formula, *entries, cells, *exits, self.strides, self.precision)
