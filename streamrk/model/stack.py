"""Stacked recurrent-kernel layers, whose numbers are tuned by gradient."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrk.engine import matmul, readout, simd, stack, tape
from streamrk.engine.feedback import ONE_STREAM
from streamrk.engine.jit import entry_point, specialised
from streamrk.engine.stage import MAX_FRAMES, Floats, Integers, Stage, State, counter, require
from streamrk.engine.threads import PerThread
from streamrk.kernels import FadingGaussian
from streamrk.model.tapes import MAX_STATE

_ROWS = 48


@dataclass(frozen=True, eq=False)
class Stack(Stage):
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

    @functools.cached_property
    def _engine(self) -> tuple[Any, ...]:
        precision, dtype = self.precision, matmul.PRECISIONS[self.precision]
        starts = np.arange(0, self.frames.shape[1], self.run_length)
        cells = [
            tape.pack(self.kernel.recursion, frames, starts, -2 * offsets, precision)
            for frames, offsets in zip(self.frames, self.offsets, strict=True)
        ]
        readers = [readout.wide(weights, precision) for weights in self.readouts]
        projections = matmul.pack(self.projections, precision)
        parameters = (
            projections,
            self.projection_biases.astype(dtype),
            simd.stacked([layer.panels for layer in cells]),
            cells[0].carries,
            simd.stacked([layer.norms for layer in cells]),
            simd.stacked([reader.weights for reader in readers]),
            self.biases.astype(dtype),
            np.cumsum([0, *self.strides]),
        )
        scratch = PerThread(
            lambda: (
                simd.aligned((_ROWS, self.biases.shape[1]), dtype),
                np.zeros(_ROWS, np.int64),
                tape.new_scratch(_ROWS, matmul.columns(projections), readers[0].width, dtype),
            )
        )
        loop, block = (
            specialised(stack.advance, FadingGaussian.formula, readers[0].add_tile),
            np.zeros((2, 2)),
        )
        return (
            entry_point(loop, parameters, (*self._new_state(), ONE_STREAM), scratch.value, block, block),
            parameters,
            scratch,
        )

    def _new_state(self) -> State:
        cells = self.frames.shape[1]
        return simd.aligned(
            (int(self.strides.sum()), cells + -cells % readout.TILE), matmul.PRECISIONS[self.precision]
        ), counter()

    def start(self, inputs: int) -> State:
        self._engine  # noqa: B018 - compile now, and not on the first live frame
        return self._new_state()

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        return self._run((*state, ONE_STREAM), frames)

    def advance_each(self, states: State, slots: np.ndarray, frames: np.ndarray) -> np.ndarray:
        carried, counts = states
        return self._run((carried.reshape(-1, carried.shape[-1]), counts.reshape(-1), slots), frames)

    def _run(self, state: State, frames: np.ndarray) -> np.ndarray:
        advance, parameters, scratch = self._engine
        out = np.empty(frames.shape)
        advance(parameters, state, scratch.value, np.ascontiguousarray(frames, np.float64), out)
        return out
