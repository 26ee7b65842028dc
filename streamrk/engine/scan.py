"""The recursion: κ[t, j] from frame t, cell j and κ[t - stride, j - 1], one tile of cells at a time.

A formula is `(xy, xx, yy, shape) -> (κ, what is carried to the next frame)`, on vectors.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from streamrk.engine import matmul, simd
from streamrk.engine.jit import Function, entry_point, inlined
from streamrk.engine.readout import TILE
from streamrk.engine.simd import load, store

_SIDE_BY_SIDE = 4  # a formula is one long chain, so several registers hide its latency


class Recursion(NamedTuple):
    gain: float  # a², on the inner product of two frames
    carry: float  # c, on what the frames before left
    shape: float  # the formula's own parameter
    normalised: bool = False  # a sequence carries 1 against itself, which saves a serial exp for each frame


class Cells(NamedTuple):
    panels: np.ndarray  # the frames, packed by tile
    carries: np.ndarray  # c, or 0 where a run starts
    norms: np.ndarray  # yy


class Scratch(NamedTuple):
    norms: np.ndarray  # (rows,), xx
    values: np.ndarray  # (rows, TILE), inner products and then κ
    edges: np.ndarray  # (rows,), what the tile before carries into this one
    lines: np.ndarray  # (2 · rows,), each frame's row of `carried`, and then those of the next frames


def tape_norms(formula: Function, recursion: Recursion, frames: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """yy at each of `frames`, laid out in runs that begin at the indices `starts`."""
    norms = recursion.gain * np.einsum("ij,ij->i", frames, frames, dtype=np.float64)
    arguments = recursion.shape, _carries(recursion, len(frames), starts), norms
    entry_point(_norm_loop(formula), *arguments)(*arguments)
    return norms


def pack(
    recursion: Recursion, frames: np.ndarray, starts: np.ndarray, norms: np.ndarray, precision: str
) -> Cells:
    tiles = matmul.padded(frames, TILE, axis=0).reshape(-1, TILE, frames.shape[1])
    carries, norms = (
        matmul.stored(matmul.padded(values, TILE), np.dtype(matmul.PRECISIONS[precision]).name)
        for values in (_carries(recursion, len(frames), starts), norms)
    )
    return Cells(matmul.pack(tiles.swapaxes(1, 2), precision), carries, norms)


def new_scratch(rows: int, dtype: Any) -> Scratch:
    norms, values, edges = (simd.aligned(shape, dtype) for shape in ((rows,), (rows, TILE), (rows,)))
    return Scratch(norms, values, edges, np.zeros(2 * rows, np.int64))


def _carries(recursion: Recursion, cells: int, starts: np.ndarray) -> np.ndarray:
    carries = np.full(cells, recursion.carry)
    carries[starts] = 0.0
    return carries


@functools.cache
def _norm_loop(formula: Function) -> Function:
    def accumulate(shape: float, carries: np.ndarray, norms: np.ndarray) -> None:
        carried = 0.0
        for cell in range(len(norms)):
            norms[cell] += carries[cell] * carried if carries[cell] else 0.0
            carried = against_itself(formula, norms[cell], shape, norms)

    accumulate.__qualname__ = f"norms_{formula.__name__}"
    return accumulate


@inlined
def against_itself(formula: Function, norm: float, shape: float, precision: np.ndarray) -> float:
    xx = simd.filled(simd.zeros(precision, 1), norm)
    return simd.last(formula(xx, xx, xx, shape)[1])


@inlined
def phase_of(age: int, stride: int) -> Any:
    """Unsigned, as Python's rule for negative remainders would cost more than the division."""
    return np.int64(np.uint64(age) % np.uint64(stride)) if stride > 1 else 0


@inlined
def scan(
    formula: Function,
    shape: float,
    cells: Cells,
    tile: int,
    carried: np.ndarray,
    scratch: Scratch,
    rows: int,
    cold: bool,
) -> None:
    """Turn one tile's inner products, in scratch.values, into κ. The tiles must come in order.

    The states of many streams are `cold`, far out of the cache, so they are fetched one tile ahead.
    """
    values, edges = scratch.values, scratch.edges
    zero = simd.zeros(values, _SIDE_BY_SIDE)
    for row in range(rows):
        line, xx = scratch.lines[row], simd.filled(zero, scratch.norms[row])
        before = simd.filled(zero, edges[row]) if tile else zero
        ahead, start = (
            (line, (tile + 1) * TILE) if tile + 1 < len(cells.panels) else (scratch.lines[rows + row], 0)
        )
        for at in range(0, TILE, simd.width(zero)):
            if cold:
                simd.prefetch(carried, (ahead, start + at), zero)
            cell = tile * TILE + at
            old = load(carried, (line, cell), zero)
            xy = load(values, (row, at), zero) + load(cells.carries, (cell,), zero) * simd.shifted(
                before, old
            )
            value, carry = formula(xy, xx, load(cells.norms, (cell,), zero), shape)
            store(carried, (line, cell), carry)
            store(values, (row, at), value)
            before = old
        edges[row] = simd.last(before)
