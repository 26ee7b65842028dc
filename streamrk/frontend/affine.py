"""A linear map with a bias."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrk.engine import matmul, simd
from streamrk.engine.checks import Floats, require
from streamrk.engine.jit import inlined
from streamrk.engine.program import DONE, Compiled, Loop

_ROWS = 24


@dataclass(frozen=True, eq=False)
class Affine(Compiled):
    weights: Floats  # (inputs, outputs)
    bias: Floats
    precision: str = "float64"

    def outputs(self, inputs: int) -> int:
        require(self.precision in matmul.PRECISIONS, f"unknown precision {self.precision!r}")
        require(
            self.bias.ndim == 1 and self.weights.shape == (inputs, len(self.bias)),
            "a linear map does not fit its channels",
        )
        return len(self.bias)

    def reach(self, largest: float) -> float:
        return largest * float(np.abs(self.weights).sum(axis=0).max()) + float(np.abs(self.bias).max())

    def loop(self, inputs: int) -> Loop:
        panels, dtype = matmul.pack(self.weights, self.precision), matmul.PRECISIONS[self.precision]
        shapes = (_ROWS, inputs), (_ROWS, matmul.columns(panels))
        parameters = panels, self.bias.astype(np.float64)
        return Loop(_apply, parameters, lambda: tuple(simd.aligned(shape, dtype) for shape in shapes))


@inlined
def _apply(frames: np.ndarray, out: np.ndarray, parameters: Any, scratch: Any, *_: Any) -> int:
    (panels, bias), (left, sums) = parameters, scratch
    for first in range(0, len(frames), _ROWS):
        rows = min(_ROWS, len(frames) - first)
        for row in range(rows):
            for column in range(left.shape[1]):
                left[row, column] = frames[first + row, column]
        matmul.multiply(left, rows, panels, sums, False)
        for row in range(rows):
            for column in range(len(bias)):
                out[first + row, column] = sums[row, column] + bias[column]
    return DONE
