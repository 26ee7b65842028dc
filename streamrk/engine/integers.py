"""Matrix products in 16-bit integers: half the memory of float32, and twice its products in an instruction.

Each row on the left and each column of weights is scaled to the length `_LENGTH`, so no sum can overflow. The
error is about a quarter of what rounding the weights to bfloat16 makes.
"""

import math

import numpy as np

from streamrk.engine import matmul, simd
from streamrk.engine.jit import inlined
from streamrk.engine.simd import Lanes, load

_LENGTH = 32_760.0
_ROUNDER = 1.5 * 2.0**23  # added to a float32, it leaves the nearest integer in the low bits
_SMALLEST, _LARGEST = 1e-15, 1e17  # between these, sums of squares are neither denormal nor infinite


def pack(panels: np.ndarray) -> np.ndarray:
    """From the float32 panels of `matmul.pack`: two rows in each, and then a row of the columns' scales."""
    scales = np.sqrt(np.sum(np.square(panels, dtype=np.float64), axis=-2, keepdims=True)) / _LENGTH
    whole = matmul.padded(np.rint(panels / np.where(scales, scales, 1)).astype(np.int16), 2, axis=-2)
    pairs = np.stack([whole[..., ::2, :], whole[..., 1::2, :]], axis=-1).view(np.int32)[..., 0]
    packed = simd.aligned((*pairs.shape[:-2], pairs.shape[-2] + 1, pairs.shape[-1]), np.float32)
    packed.view(np.int32)[..., :-1, :], packed[..., -1:, :] = pairs, scales
    return packed


def new_pairs(rows: int, width: int) -> np.ndarray:
    return simd.aligned((rows, width // 2 + matmul.lanes("float32")), np.float32)


@inlined
def round_rows(left: np.ndarray, rows: int, pairs: np.ndarray) -> None:
    """Write each row, a whole number of registers wide, as pairs of integers, and its scale last."""
    zero, last = simd.zeros(left, 1), pairs.shape[1] - 1
    for row in range(rows):
        squares = zero
        for at in range(0, left.shape[1], simd.width(zero)):
            size = simd.minimum(simd.maximum(simd.absolute(load(left, (row, at), zero)), _SMALLEST), _LARGEST)
            squares += size * size
        pairs[row, last] = math.sqrt(simd.total(squares)) * (1 / _LENGTH)
    for row in range(rows):
        factor = 1 / pairs[row, last]
        for at in range(0, left.shape[1], simd.width(zero)):
            simd.store_halves(pairs, (row, at >> 1), load(left, (row, at), zero) * factor + _ROUNDER)


@inlined
def multiply(pairs: np.ndarray, rows: int, panels: np.ndarray, out: np.ndarray, add: bool) -> None:
    """`matmul.multiply`, for rows from `round_rows` and panels from `pack`."""
    matmul.tiled(_add_pairs, _scaled, pairs, rows, panels, panels.shape[1] - 1, out, add)


@inlined
def _add_pairs(sums: Lanes, weights: Lanes, pairs: np.ndarray, row: int, k: int) -> Lanes:
    return simd.add_pairs(sums, weights, pairs[row, k])


@inlined
def _scaled(sums: Lanes, pairs: np.ndarray, row: int, panels: np.ndarray, panel: int) -> Lanes:
    scales = load(panels, (panel, panels.shape[1] - 1, 0), sums)
    return simd.from_integers(sums) * scales * pairs[row, pairs.shape[1] - 1]
