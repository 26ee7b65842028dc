"""Stacked tapes: each layer projects, normalises, runs a tape and adds its readout to a running sum."""

import math
from typing import Any

import numpy as np

from streamrk.engine import matmul, simd, tape
from streamrk.engine.jit import Function, inlined

EPSILON = 1e-6
_LARGEST = 1e15  # so that squares stay finite in float32


@inlined
def advance(
    formula: Function,
    add_tile: Function,
    parameters: Any,
    state: Any,
    scratch: Any,
    frames: np.ndarray,
    out: np.ndarray,
) -> int:
    projections, projection_biases, panels, carries, norms, readouts, biases, phases = parameters
    carried, counts, slots = state
    summed, ages, layer_scratch = scratch
    projected, sums = layer_scratch.inputs, layer_scratch.sums
    width, channels = frames.shape[1], projection_biases.shape[1]
    for first in range(0, len(frames), len(summed)):
        rows = min(len(summed), len(frames) - first)
        for row in range(rows):
            slot = slots[first + row] if len(slots) else 0
            ages[row] = counts[slot]
            counts[slot] += 1
            for column in range(width):
                summed[row, column] = min(max(frames[first + row, column], -_LARGEST), _LARGEST)
        for layer in range(len(projections)):
            matmul.multiply(summed, rows, projections[layer], projected, False)
            for row in range(rows):
                _normalise(projected, row, projection_biases, layer, channels)
                line = phases[layer] + ages[row] % (phases[layer + 1] - phases[layer])
                layer_scratch.lines[row] = line + (slots[first + row] * phases[-1] if len(slots) else 0)
            cells = tape.Cells(panels[layer], carries, norms[layer])
            tape.sweep(formula, add_tile, 0.0, cells, readouts[layer], carried, layer_scratch, rows, False)
            for row in range(rows):
                for column in range(width):
                    summed[row, column] += sums[row, column] + biases[layer, column]
        for row in range(rows):
            for column in range(width):
                out[first + row, column] = summed[row, column]
    return -1


@inlined
def _normalise(projected: np.ndarray, row: int, biases: np.ndarray, layer: int, channels: int) -> None:
    """Add the bias, and scale to a mean square of 1. Spare columns are zero and stay so."""
    for channel in range(channels):
        projected[row, channel] += biases[layer, channel]
    squares = zero = simd.zeros(projected, 1)
    for at in range(0, channels, simd.width(zero)):
        values = simd.load(projected, (row, at), zero)
        squares += values * values
    scale = 1 / math.sqrt(simd.total(squares) / channels + EPSILON)
    for at in range(0, channels, simd.width(zero)):
        simd.store(projected, (row, at), simd.load(projected, (row, at), zero) * scale)
