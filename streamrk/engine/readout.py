"""The ways to turn kernel values into outputs. Each adds one tile's share to running sums."""

from typing import Any, NamedTuple

import numpy as np

from streamrk.engine import matmul, simd
from streamrk.engine.jit import Function, inlined
from streamrk.engine.simd import Lanes, load, store

TILE = 256  # cells whose kernel values stay in the first-level cache together
_MANY_OUTPUTS = 64  # from here, they fill the registers of a plain matrix product
_DENSE_IS_FASTER = 12  # weights multiplied in registers, in the time of one that is looked up


class Readout(NamedTuple):
    add_tile: Function
    weights: Any
    outputs: int
    spread: int  # partial sums for each output: 1, or a register of them
    width: int  # sums for each frame


def dense(weights: np.ndarray, precision: str) -> Readout:
    """For weights of shape (cells, outputs)."""
    outputs, lanes, tiles = weights.shape[1], matmul.lanes(precision), _tiles(weights)
    if outputs <= 2:
        return Readout(_dots, matmul.stored(tiles.swapaxes(1, 2), precision), outputs, lanes, outputs * lanes)
    if outputs >= _MANY_OUTPUTS:
        panels = matmul.pack(tiles, precision)
        return Readout(_product, panels, outputs, 1, matmul.columns(panels))
    # Each output has a register of cells, so that no lane is idle.
    by_output = tiles.reshape(len(tiles), -1, lanes, outputs).swapaxes(2, 3)
    panels = matmul.pack(by_output.reshape(len(tiles), -1, outputs * lanes), precision)
    return Readout(_many_dots, panels, outputs, lanes, matmul.columns(panels))


def _tiles(weights: np.ndarray) -> np.ndarray:
    return matmul.padded(weights, TILE, axis=0).reshape(-1, TILE, weights.shape[1])


def sparse(
    cells: np.ndarray, columns: np.ndarray, weights: np.ndarray, shape: tuple[int, int], precision: str
) -> Readout:
    """For weights[i] from cells[i] to output columns[i], in a matrix of this shape."""
    if shape[0] * shape[1] <= _DENSE_IS_FASTER * len(weights):
        full = np.zeros(shape)
        np.add.at(full, (cells, columns), weights)
        return dense(full, precision)
    tiles = cells // TILE
    order = np.lexsort((columns, tiles))
    # A group is the weights of one output in one tile, which are summed in a register.
    keys, starts = np.unique((tiles.astype(np.int64) * shape[1] + columns)[order], return_index=True)
    first_groups = np.searchsorted(keys // shape[1], np.arange(-(-shape[0] // TILE) + 1))
    entries = (cells[order] % TILE).astype(np.uint8), matmul.rounded(weights[order], precision)
    groups = (
        first_groups,
        (keys % shape[1]).astype(np.uint32),
        np.append(starts, len(order)).astype(np.uint64),
    )
    return Readout(_gather, (*groups, *entries), shape[1], 1, shape[1])


def identity(cells: int) -> Readout:
    """The kernel values themselves: a row of the Gram matrix."""
    return Readout(_copy, 0, cells, 1, cells + -cells % TILE)


@inlined
def _product(weights: np.ndarray, tile: int, values: np.ndarray, rows: int, sums: np.ndarray) -> None:
    matmul.multiply(values, rows, weights[tile], sums, True)


@inlined
def _dots(weights: np.ndarray, tile: int, values: np.ndarray, rows: int, sums: np.ndarray) -> None:
    zero, one = simd.zeros(sums, 4), simd.zeros(sums, 1)  # four sums, so that no addition waits
    for output in range(weights.shape[1]):
        for row in range(rows):
            partial, place = zero, (row, output * simd.width(one))
            for at in range(0, TILE, simd.width(zero)):
                partial += load(values, (row, at), zero) * load(weights, (tile, output, at), zero)
            store(sums, place, simd.folded(partial) + load(sums, place, one))


@inlined
def _many_dots(weights: np.ndarray, tile: int, values: np.ndarray, rows: int, sums: np.ndarray) -> None:
    matmul.tiled(_add_cells, matmul.unchanged, values, rows, weights[tile], weights.shape[2], sums, True)


@inlined
def _add_cells(sums: Lanes, weights: Lanes, values: np.ndarray, row: int, k: int) -> Lanes:
    one = simd.zeros(values, 1)
    return sums + weights * load(values, (row, k * simd.width(one)), one)


@inlined
def _gather(weights: Any, tile: int, values: np.ndarray, rows: int, sums: np.ndarray) -> None:
    first_groups, columns, starts, cells, entries = weights
    for row in range(rows):
        for group in range(first_groups[tile], first_groups[tile + 1]):
            partial = sums[row, columns[group]]
            for entry in range(starts[group], starts[group + 1]):
                partial += entries[entry] * values[row, cells[entry]]
            sums[row, columns[group]] = partial


@inlined
def _copy(weights: int, tile: int, values: np.ndarray, rows: int, sums: np.ndarray) -> None:
    zero = simd.zeros(sums, 1)
    for row in range(rows):
        for at in range(0, TILE, simd.width(zero)):
            store(sums, (row, tile * TILE + at), load(values, (row, at), zero))
