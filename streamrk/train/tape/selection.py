"""Choosing which training frames go on the tape."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamrk.engine.stage import Stage
from streamrk.frontend.scaling import Scale
from streamrk.kernels import Kernel
from streamrk.model.compose import Chain
from streamrk.model.tapes import Tape
from streamrk.train.examples import BLOCK, Examples


class Batch(NamedTuple):
    """Consecutive training rows that can be streamed apart from the rest, with the same kernel values."""

    span: slice  # where they lie in the training data
    examples: Examples  # they may begin with rows of the batch before, which are not fitted again
    own: np.ndarray  # the stream's own κ(x, x), as the rows before these left it


@dataclass(frozen=True)
class Layout:
    """A tape before it has a readout: which frames it holds, and the kernel that compares with them."""

    examples: Examples
    kernel: Kernel
    stride: int
    scale: Scale | None  # applied to every frame before the kernel
    rows: np.ndarray  # the training frame in each cell
    starts: np.ndarray

    @classmethod
    def of_runs(
        cls, examples: Examples, kernel: Kernel, stride: int, scale: Scale | None, runs: Sequence[np.ndarray]
    ) -> "Layout":
        return cls(
            examples, kernel, stride, scale, np.concatenate(runs), np.cumsum([0, *map(len, runs)])[:-1]
        )

    @property
    def frames(self) -> np.ndarray:
        return scaled(self.examples.frames[self.rows], self.scale)

    def gram_blocks(
        self, keep: np.ndarray, examples: Examples | None = None, own: np.ndarray | float = 0.0
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Row indices and κ(row, cells), block by block, from the engine that will run the stream.

        `own` is that of a `Batch`, whose first sequence began before it.
        """
        machine = self.kernel.rows(self.frames, self.starts, self.stride)
        resumed = [machine.start()]
        resumed[0].own[:] = own
        return (examples or self.examples).through(
            lambda: resumed.pop() if resumed else machine.start(),
            lambda state, frames: machine.advance(state, scaled(frames, self.scale)),
            keep,
        )

    def batches(self, count: int) -> Iterator[Batch]:
        """The fitted frames in equal shares, which may cut a sequence.

        A cell remembers only as far back as its run is long, so a lead-in restores it exactly. Just the
        stream's own κ has no such limit, and a tape of one cell follows that at little cost.
        """
        examples, stride = self.examples, self.stride
        lead_in = stride * (np.diff(self.starts, append=len(self.rows)).max() - 1)
        follower, reached = self.kernel.rows(self.frames[:1], self.starts[:1], stride), -1
        for rows in np.array_split(np.flatnonzero(examples.known), count):
            position = examples.positions(rows[:1])[0]
            origin = rows[0] - position
            first, end = origin + max(position - lead_in, 0) // stride * stride, rows[-1] + 1
            if reached < origin:
                state, reached = follower.start(), origin
            for at in range(reached, first, BLOCK):
                follower.advance(state, scaled(examples.frames[at : min(at + BLOCK, first)], self.scale))
            reached, part = first, examples.between(first, end)
            yield Batch(slice(first, end), part.without(np.arange(first, end) < rows[0]), state.own.copy())

    def without_data(self) -> "Layout":
        """The same tape, with no training frames but its own: all that a worker needs beside its batch."""
        cells = Examples(self.examples.frames[self.rows], self.examples.targets[self.rows], self.starts)
        return replace(self, examples=cells, rows=np.arange(len(self.rows)))

    def own_gram(self) -> np.ndarray:
        """κ(cell, cell)."""
        frames = self.frames
        machine = self.kernel.rows(frames, self.starts, 1)
        return np.concatenate([machine(run) for run in np.split(frames, self.starts[1:])])

    def stages(self, weights: np.ndarray, bias: np.ndarray) -> tuple[Stage, ...]:
        tape = Tape(
            self.kernel, self.frames, self.starts, self.stride, "float64", bias, weights, origins=self.rows
        )
        return (self.scale, tape) if self.scale else (tape,)

    def outputs(self, weights: np.ndarray, bias: np.ndarray, keep: np.ndarray) -> np.ndarray:
        return self.examples.outputs(Chain(self.stages(weights, bias)), keep)


def all_runs(examples: Examples, stride: int) -> list[np.ndarray]:
    """Every frame: one run for each phase of each sequence."""
    return [
        np.arange(first + phase, end, stride)
        for first, end in examples.spans
        for phase in range(min(stride, end - first))
    ]


def spread_runs(examples: Examples, stride: int, budget: int, length: int, seed: int) -> list[np.ndarray]:
    """`budget` cells, in runs that end on fitted frames from all along the data, or of each class."""
    random, known = np.random.default_rng(seed), np.flatnonzero(examples.known)
    count = -(-budget // length)
    if examples.classes:
        # By the square root of its frequency, a rare class gets cells without starving a common one.
        labels = examples.targets[known, 0].astype(int)
        known, weights = (
            known[np.argsort(labels, kind="stable")],
            np.bincount(labels)[np.sort(labels)] ** -0.5,
        )
    else:
        weights = np.ones(len(known))
    shares = np.cumsum(weights) / weights.sum()
    taken, runs = np.zeros(len(examples), bool), []
    # Runs are cut short by a sequence's start or by each other, so further rounds fill the budget.
    for _ in range(4 * length):
        marks = (random.permutation(count) + random.random(count)) / count
        ends = known[np.minimum(np.searchsorted(shares, marks), len(known) - 1)]
        for end, position in zip(ends, examples.positions(ends), strict=True):
            run = end - stride * np.arange(min(length, position // stride + 1, budget))
            run = run[np.cumsum(taken[run]) == 0][::-1]
            if len(run):
                taken[run] = True
                runs.append(run)
                budget -= len(run)
        if budget == 0:
            break
    return runs


def lead_in_runs(examples: Examples, rows: np.ndarray, stride: int, depth: int) -> list[np.ndarray]:
    """Runs that give each of `rows` `depth` cells up to it, or its whole sequence. Runs that meet merge."""
    rows = np.unique(rows)
    positions = examples.positions(rows)
    order = np.lexsort((rows, positions % stride, rows - positions))
    rows, positions = rows[order], positions[order]
    firsts = rows - stride * np.minimum(depth - 1, positions // stride)
    same_line = (np.diff(rows - positions) == 0) & (np.diff(positions % stride) == 0)
    opens = np.append(True, ~same_line | (firsts[1:] > rows[:-1] + stride))
    return [
        np.arange(first, last + 1, stride)
        for first, last in zip(firsts[opens], rows[np.roll(opens, -1)], strict=True)
    ]


def with_history(examples: Examples, rows: np.ndarray, reach: int) -> tuple[Examples, np.ndarray]:
    """Only `rows` and the `reach` frames up to each, and where the rows are among those."""
    runs = lead_in_runs(examples, rows, 1, reach)
    taken, starts = np.concatenate(runs), np.cumsum([0, *map(len, runs)])[:-1]
    excerpt = Examples(examples.frames[taken], examples.targets[taken], starts, examples.classes)
    return excerpt, np.searchsorted(taken, rows)


def scaled(frames: np.ndarray, scale: Scale | None) -> np.ndarray:
    frames = np.ascontiguousarray(frames, np.float64)
    return scale.advance((), frames) if scale else frames


def standardiser(examples: Examples) -> Scale:
    """A constant channel tells the model nothing, so it is ignored, whatever it does later."""
    sample = examples.frames[:: len(examples) // 1_000_000 + 1].astype(np.float64)
    varies = sample.max(axis=0) > sample.min(axis=0)
    return Scale(sample.mean(axis=0), varies / np.where(varies, sample.std(axis=0), 1))
