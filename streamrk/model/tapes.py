"""Kernel machines as stages: a tape of stored frames, and a readout of its cells."""

import functools
from dataclasses import dataclass, field

import numpy as np

from streamrk.engine import matmul, readout, tape
from streamrk.engine.stage import LARGEST_INPUT, MAX_FRAMES, Floats, Integers, Stage, State, require
from streamrk.frontend.scaling import Scale
from streamrk.kernels import Kernel

MAX_STATE = 1 << 26  # cells times stride


@dataclass(frozen=True, eq=False)
class BaseTape(Stage):
    kernel: Kernel
    frames: Floats  # (cells, channels)
    starts: Integers  # the first cell of each run
    stride: int
    precision: str
    bias: Floats  # (outputs,)
    # A guess at what came before a sequence, oldest first, as factors on its first frame: (frames, channels).
    past: Floats = field(default_factory=lambda: np.zeros((0, 0)), kw_only=True)
    # The training row in each cell, if that is known.
    origins: Integers = field(default_factory=lambda: np.zeros(0, np.int64), kw_only=True)

    def outputs(self, inputs: int) -> int:
        require(self.precision in matmul.PRECISIONS, f"unknown precision {self.precision!r}")
        require(
            self.frames.ndim == 2 and self.frames.shape[1] == inputs, "the tape does not fit its channels"
        )
        require(
            self.starts.ndim == 1 and self.starts[:1].tolist() == [0], "the first run must start at cell 0"
        )
        require(
            np.all(np.diff(self.starts, append=self.cells) > 0) and self.starts.min() == 0,
            "the runs are out of order",
        )
        require(1 <= self.stride <= MAX_FRAMES, f"stride must be from 1 to {MAX_FRAMES}, not {self.stride}")
        require(self.stride * self.cells <= MAX_STATE, f"cells times stride is over the limit of {MAX_STATE}")
        require(self.bias.ndim == 1, "the bias must be a vector")
        require(
            self.past.shape in ((0, 0), (*self.past.shape[:1], inputs)), "the past does not fit its channels"
        )
        require(self.origins.shape in ((0,), (self.cells,)), "the origins do not fit the tape")
        return len(self.bias)

    @property
    def cells(self) -> int:
        return len(self.frames)

    @property
    def support_vectors(self) -> int:
        raise NotImplementedError

    def _readout(self) -> readout.Readout:
        raise NotImplementedError

    @functools.cached_property
    def _machine(self) -> tape.Machine:
        return self.kernel.machine(
            self.frames, self.starts, self.stride, self.precision, self._readout(), self.bias
        )

    def start(self, inputs: int) -> State:
        return self._machine.start()

    def may_refuse(self, largest: float) -> bool:
        largest *= np.abs(self.past).max(initial=1.0)
        if largest > LARGEST_INPUT:
            return True
        # It never does if the loudest frame keeps a norm below the ceiling there.
        (gain, carry, _), (factor, power) = self.kernel.recursion, self.kernel.growth
        ceiling = self._machine.ceiling
        return gain * self.frames.shape[1] * largest**2 + carry * factor * ceiling**power >= 0.999 * ceiling

    def after(self, scale: Scale) -> tape.Machine:
        """`scale` and then this stage, in one compiled call."""
        return self._machine.reading(scale.offset, scale.factor, self.past)

    @functools.cached_property
    def alone(self) -> tape.Machine:
        channels = self.frames.shape[1]
        return self.after(Scale(np.zeros(channels), np.ones(channels)))

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        return self.alone.advance(state, frames)

    def advance_each(self, states: State, slots: np.ndarray, frames: np.ndarray) -> np.ndarray:
        return self.alone.advance_each(states, slots, frames)


@dataclass(frozen=True, eq=False)
class Tape(BaseTape):
    """output = κ(stream, cells) · weights + bias."""

    weights: Floats  # (cells, outputs)

    def outputs(self, inputs: int) -> int:
        outputs = super().outputs(inputs)
        require(self.weights.shape == (self.cells, outputs), "the readout does not fit the tape")
        return outputs

    @property
    def support_vectors(self) -> int:
        return int(self.weights.any(axis=1).sum())

    def _readout(self) -> readout.Readout:
        return readout.dense(self.weights, self.precision)


@dataclass(frozen=True, eq=False)
class SparseTape(BaseTape):
    """A tape whose readout lists only its non-zero weights, each from a cell to an output."""

    sources: Integers
    sinks: Integers
    weights: Floats

    def outputs(self, inputs: int) -> int:
        outputs = super().outputs(inputs)
        require(
            self.sources.shape == self.sinks.shape == self.weights.shape == (self.weights.size,),
            "the readout is ragged",
        )
        for indices, limit in (self.sources, self.cells), (self.sinks, outputs):
            require(np.all((indices >= 0) & (indices < limit)), "the readout does not fit the tape")
        return outputs

    @property
    def support_vectors(self) -> int:
        return len(np.unique(self.sources))

    def _readout(self) -> readout.Readout:
        return readout.sparse(
            self.sources, self.sinks, self.weights, (self.cells, len(self.bias)), self.precision
        )


@dataclass(frozen=True, eq=False)
class TapeValues(BaseTape):
    """Gives the kernel values themselves, plus `bias`. No file holds one."""

    def _readout(self) -> readout.Readout:
        return readout.identity(self.cells)
