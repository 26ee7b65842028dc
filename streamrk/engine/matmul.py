"""Matrix products against weights packed once, for one row or many.

BLAS would repack the weights on every call and start threads of its own.
"""

from typing import Any

import numpy as np

from streamrk.engine import simd
from streamrk.engine.jit import Function, inlined
from streamrk.engine.simd import Lanes, load, store

# Each precision is the type that arithmetic uses. With bfloat16, the weights are rounded to 16 bits.
PRECISIONS: dict[str, Any] = {"bfloat16": np.float32, "float32": np.float32, "float64": np.float64}

# Six rows of sums, this many registers wide, fill the register file.
_WIDE, _NARROW = (4, 3) if simd.REGISTERS == 32 else (2, 1)
_NARROW_COST = 1.4 if _NARROW == 1 else 1.0  # for each column: with one register, additions wait in line


def lanes(precision: str) -> int:
    return simd.REGISTER_BYTES // np.dtype(PRECISIONS[precision]).itemsize


def rounded(weights: np.ndarray, precision: str) -> np.ndarray:
    """The values that the engine multiplies by."""
    weights = weights.astype(PRECISIONS[precision])
    if precision == "bfloat16":
        return ((weights.view(np.uint32) + np.uint32(0x8000)) & np.uint32(0xFFFF0000)).view(np.float32)
    return weights


def stored(weights: np.ndarray, precision: str) -> np.ndarray:
    return simd.copy(rounded(weights, precision))


def padded(array: np.ndarray, multiple: int, axis: int = -1) -> np.ndarray:
    margins = [(0, 0)] * array.ndim
    margins[axis] = (0, -array.shape[axis] % multiple)
    return np.pad(array, margins)


def pack(weights: np.ndarray, precision: str) -> np.ndarray:
    """Cut (..., depth, columns) into (..., panels, depth, panel width), with zeros in spare columns."""
    costs = {_WIDE * lanes(precision): 1.0, _NARROW * lanes(precision): _NARROW_COST}
    width = min(costs, key=lambda width: costs[width] * (weights.shape[-1] + -weights.shape[-1] % width))
    panels = padded(weights, width).reshape(*weights.shape[:-1], -1, width)
    return stored(panels.swapaxes(-2, -3), precision)


def columns(panels: np.ndarray) -> int:
    return panels.shape[-3] * panels.shape[-1]


@inlined
def multiply(left: np.ndarray, rows: int, panels: np.ndarray, out: np.ndarray, add: bool) -> None:
    """Set out[:rows] to left[:rows] times the packed weights, or add that to it."""
    tiled(_add_product, unchanged, left, rows, panels, panels.shape[1], out, add)


@inlined
def _add_product(sums: Lanes, weights: Lanes, left: np.ndarray, row: int, k: int) -> Lanes:
    return sums + weights * left[row, k]


@inlined
def unchanged(sums: Lanes, left: np.ndarray, row: int, panels: np.ndarray, panel: int) -> Lanes:
    return sums


@inlined
def tiled(
    step: Function,
    result: Function,
    left: np.ndarray,
    rows: int,
    panels: np.ndarray,
    depth: int,
    out: np.ndarray,
    add: bool,
) -> None:
    """`multiply`, where `step` adds one row of a panel to the sums and `result` makes outputs of them."""
    wide = simd.zeros(out, _WIDE)
    if panels.shape[2] == simd.width(wide):
        _tiled(step, result, left, rows, panels, depth, out, add, wide)
    else:
        _tiled(step, result, left, rows, panels, depth, out, add, simd.zeros(out, _NARROW))


@inlined
def _tiled(
    step: Function,
    result: Function,
    left: np.ndarray,
    rows: int,
    panels: np.ndarray,
    depth: int,
    out: np.ndarray,
    add: bool,
    zero: Lanes,
) -> None:
    for panel in range(len(panels)):
        at = panel * simd.width(zero)
        for six in range(rows // 6):
            r = 6 * six
            s0 = s1 = s2 = s3 = s4 = s5 = zero
            for k in range(depth):
                weights = load(panels, (panel, k, 0), zero)
                s0 = step(s0, weights, left, r, k)
                s1 = step(s1, weights, left, r + 1, k)
                s2 = step(s2, weights, left, r + 2, k)
                s3 = step(s3, weights, left, r + 3, k)
                s4 = step(s4, weights, left, r + 4, k)
                s5 = step(s5, weights, left, r + 5, k)
            _put(out, r, at, result(s0, left, r, panels, panel), add)
            _put(out, r + 1, at, result(s1, left, r + 1, panels, panel), add)
            _put(out, r + 2, at, result(s2, left, r + 2, panels, panel), add)
            _put(out, r + 3, at, result(s3, left, r + 3, panels, panel), add)
            _put(out, r + 4, at, result(s4, left, r + 4, panels, panel), add)
            _put(out, r + 5, at, result(s5, left, r + 5, panels, panel), add)
        for r in range(rows - rows % 6, rows):
            sums = zero
            for k in range(depth):
                sums = step(sums, load(panels, (panel, k, 0), zero), left, r, k)
            _put(out, r, at, result(sums, left, r, panels, panel), add)


@inlined
def _put(out: np.ndarray, row: int, column: int, sums: Lanes, add: bool) -> None:
    store(out, (row, column), sums + load(out, (row, column), sums) if add else sums)


@inlined
def squared_length(products: np.ndarray, row: int) -> float:
    """Of a row that `multiply` wrote, whose spare columns are zero."""
    squares = simd.zeros(products, 1)
    for at in range(0, products.shape[1], simd.width(squares)):
        values = load(products, (row, at), squares)
        squares += values * values
    return simd.total(squares)
