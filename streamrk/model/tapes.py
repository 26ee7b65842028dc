"""Kernel machines as stages: a tape of stored frames, and a readout of its cells."""

import functools
from dataclasses import dataclass, field, replace

import numpy as np

from streamrk.engine import matmul, readout, tape
from streamrk.engine.checks import Floats, Integers, require
from streamrk.engine.program import Compiled, Loop
from streamrk.engine.stage import MAX_FRAMES
from streamrk.engine.state import State
from streamrk.kernels import Kernel

MAX_STATE = 1 << 24  # cells times stride
CELL_COST = 24  # multiply-adds that take as long as a kernel value


@dataclass(frozen=True, eq=False)
class BaseTape(Compiled):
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
        machine = self.kernel.machine(
            self.frames, self.starts, self.stride, self.precision, self._readout(), self.bias
        )
        return replace(machine, past=self.past, calm=machine.calm / np.abs(self.past).max(initial=1.0))

    def start(self, inputs: int) -> State:
        return self._machine.start()

    def may_refuse(self, largest: float) -> bool:
        return not largest < self._machine.calm

    def loop(self, inputs: int) -> Loop:
        return self._machine.loop

    @property
    def cost(self) -> float:
        return self.frames.size + self.cells * (CELL_COST + min(len(self.bias), 64))

    @functools.cached_property
    def memory(self) -> float:
        return self.stride * int(np.diff(self.starts, append=self.cells).max())

    def leap(self, state: State, frames: np.ndarray) -> None:
        self._without_cells.advance(state, frames)

    @functools.cached_property
    def _without_cells(self) -> tape.Machine:
        """It moves only a stream's own κ, which remembers further back than any run."""
        cells = self._machine.cells
        return replace(self._machine, cells=cells._replace(panels=cells.panels[:0]))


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
