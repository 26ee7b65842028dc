"""Kernel values of chosen training rows against a tape, from the engine that will run the stream.

A cell remembers only as far back as its run is long, so a lead-in restores it exactly, and streaming can
begin anywhere. Just the stream's own κ(x, x) has no such limit, and `leap` follows that cheaply.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamrk.engine.stage import Stage
from streamrk.train.examples import BLOCK, Examples
from streamrk.train.tape.selection import Layout, scaled

_RESTART = 2**16  # kernel values that cost as much as starting a stream


class Batch(NamedTuple):
    """Training rows that can be streamed apart from the rest, with the same kernel values."""

    first: int  # where `examples` begin in the training data
    examples: Examples  # they start afresh after each long gap between the chosen rows
    chosen: np.ndarray
    owns: dict[int, np.ndarray]  # the stream's own κ at those fresh starts


def batches(layout: Layout, *passes: Sequence[np.ndarray]) -> list[list[Batch]]:
    """For each pass, a batch for each of its shares of rows, which are in order. They copy no frames."""
    examples, stride = layout.examples, layout.stride
    tape = layout.stages(np.zeros((len(layout.rows), 1)), np.zeros(1))[-1]
    lead_in = int(tape.memory) - stride
    long_gap = lead_in + stride + _RESTART // len(layout.rows)

    def restarts(rows: np.ndarray) -> np.ndarray:
        rows = rows[np.append(True, np.diff(rows) > long_gap)]
        positions = examples.positions(rows)
        return rows - positions + np.maximum(positions - lead_in, 0) // stride * stride

    def batch(rows: np.ndarray) -> Batch:
        starts = restarts(rows)
        first = int(starts[0])
        part = examples.between(first, rows[-1] + 1)
        chosen = np.zeros(len(part), bool)
        chosen[rows - first] = True
        part = replace(part, starts=np.union1d(part.starts, starts - first))
        return Batch(first, part, chosen, {row - first: owns[row] for row in starts.tolist()})

    every_start = np.unique(np.concatenate([restarts(rows) for shares in passes for rows in shares]))
    owns = dict(_owns(layout, tape, every_start))
    return [list(map(batch, shares)) for shares in passes]


def _owns(layout: Layout, tape: Stage, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The stream's own κ as it comes to each of these rows."""
    frames, reached = layout.examples.frames, -1
    for row, origin in zip(rows.tolist(), rows - layout.examples.positions(rows), strict=True):
        if reached < origin:
            state, reached = tape.start(frames.shape[1]), origin
        for at in range(reached, row, BLOCK):
            tape.leap(state, scaled(frames[at : min(at + BLOCK, row)], layout.scale))
        reached = row
        yield row, state.own.copy()


def block_rows(cells: int) -> int:
    """Enough for BLAS to reach its full speed, and no more, as a row has `cells` numbers."""
    return min(max(512, 2**18 // cells), BLOCK)


def gram_blocks(layout: Layout, batch: Batch) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The chosen rows' places in the batch and their κ(row, cells), block by block."""
    machine = layout.kernel.rows(layout.frames, layout.starts, layout.stride)
    size, rows = block_rows(len(layout.rows)), np.flatnonzero(batch.chosen)
    origins, reached = rows - batch.examples.positions(rows), -1
    for block, starts in zip(
        *(np.split(each, range(size, len(rows), size)) for each in (rows, origins)), strict=True
    ):
        pieces = []
        for last in np.flatnonzero(np.diff(starts, append=-1)):  # of each sequence in this block
            origin, end = starts[last], block[last] + 1
            if reached <= origin:
                state, reached = machine.start(), origin
                state.own[:] = batch.owns.get(origin, 0.0)
            for at in range(reached, end, size):
                chosen = batch.chosen[at : min(at + size, end)]
                frames = scaled(batch.examples.frames[at : at + len(chosen)], layout.scale)
                values = machine.advance(state, frames)
                pieces.append(values if chosen.all() else values[chosen])
            reached = end
        yield block, pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
