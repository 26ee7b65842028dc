"""Stacked tapes: each layer projects, normalises, runs a tape and adds its readout to a running sum."""

import functools
import math
from typing import Any

import numpy as np

from streamrk.engine import integers, matmul, scan, simd
from streamrk.engine.jit import Function, inlined
from streamrk.engine.program import DONE, Loop, slot_of
from streamrk.engine.readout import TILE

EPSILON = 1e-6
_LARGEST = 1e15  # so that squares stay finite in float32
_ROWS = 48
_LARGE = 1 << 15  # readout weights; with fewer, rounding to integers costs more than it saves


def loop(
    formula: Function,
    projections: np.ndarray,
    projection_biases: np.ndarray,
    cells: list[scan.Cells],
    readouts: np.ndarray,
    biases: np.ndarray,
    strides: np.ndarray,
    precision: str,
) -> Loop:
    """Each argument has an entry for each layer. A large stack at bfloat16 multiplies in integers."""
    dtype = matmul.PRECISIONS[precision]
    halved = precision == "bfloat16" and readouts.size >= _LARGE and simd.X86  # ARM cannot add pairs at once
    tiles = matmul.padded(readouts, TILE, axis=1).reshape(len(readouts), -1, TILE, readouts.shape[2])
    matrices = [
        matmul.pack(projections, precision),
        simd.stacked([layer.panels for layer in cells]),
        matmul.pack(tiles, precision),
    ]
    parameters = (
        *(map(integers.pack, matrices) if halved else matrices),
        projection_biases.astype(dtype),
        cells[0].carries,
        simd.stacked([layer.norms for layer in cells]),
        biases.astype(dtype),
        np.cumsum([0, *strides]),
    )
    scratch = functools.partial(_new_scratch, matmul.columns(matrices[2]), matmul.columns(matrices[0]), dtype)
    return Loop(_advance, parameters, scratch, (formula, _integer_product if halved else _float_product))


def _new_scratch(width: int, channels: int, dtype: Any) -> tuple[Any, ...]:
    summed, projected = (simd.aligned((_ROWS, each), dtype) for each in (width, channels))
    pairs = integers.new_pairs(_ROWS, max(width, channels, TILE))
    return summed, projected, pairs, np.zeros(_ROWS, np.int64), scan.new_scratch(_ROWS, dtype)


@inlined
def _float_product(
    left: np.ndarray, rows: int, panels: np.ndarray, out: np.ndarray, add: bool, pairs: np.ndarray
) -> None:
    matmul.multiply(left, rows, panels, out, add)


@inlined
def _integer_product(
    left: np.ndarray, rows: int, panels: np.ndarray, out: np.ndarray, add: bool, pairs: np.ndarray
) -> None:
    integers.round_rows(left, rows, pairs)
    integers.multiply(pairs, rows, panels, out, add)


@inlined
def _advance(
    formula: Function,
    product: Function,
    frames: np.ndarray,
    out: np.ndarray,
    parameters: Any,
    memory: Any,
    slots: np.ndarray,
    state: Any,
) -> int:
    projections, panels, readouts, projection_biases, carries, norms, biases, phases = parameters
    (carried, counts), (summed, projected, pairs, ages, scratch) = state, memory
    width, channels = frames.shape[1], projection_biases.shape[1]
    for first in range(0, len(frames), _ROWS):
        rows = min(_ROWS, len(frames) - first)
        for row in range(rows):
            slot = slot_of(slots, first + row)
            ages[row] = counts[slot, 0]
            counts[slot, 0] += 1
            for column in range(width):
                summed[row, column] = min(max(frames[first + row, column], -_LARGEST), _LARGEST)
        for layer in range(len(projections)):
            product(summed, rows, projections[layer], projected, False, pairs)
            for row in range(rows):
                _normalise(projected, row, projection_biases, layer, channels)
                line = phases[layer] + scan.phase_of(ages[row], phases[layer + 1] - phases[layer])
                scratch.lines[row] = line + slot_of(slots, first + row) * phases[-1]
                for column in range(width):
                    summed[row, column] += biases[layer, column]
            cells = scan.Cells(panels[layer], carries, norms[layer])
            for tile in range(len(cells.panels)):
                product(projected, rows, cells.panels[tile], scratch.values, False, pairs)
                scan.scan(formula, 0.0, cells, tile, carried[0], scratch, rows, False)
                product(scratch.values, rows, readouts[layer, tile], summed, True, pairs)
        for row in range(rows):
            for column in range(width):
                out[first + row, column] = summed[row, column]
    return DONE


@inlined
def _normalise(projected: np.ndarray, row: int, biases: np.ndarray, layer: int, channels: int) -> None:
    """Add the bias, and scale to a mean square of 1. Spare columns are zero and stay so."""
    for channel in range(channels):
        projected[row, channel] += biases[layer, channel]
    zero, scale = (
        simd.zeros(projected, 1),
        1 / math.sqrt(matmul.squared_length(projected, row) / channels + EPSILON),
    )
    for at in range(0, channels, simd.width(zero)):
        simd.store(projected, (row, at), simd.load(projected, (row, at), zero) * scale)
