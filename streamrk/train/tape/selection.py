"""Choosing which training frames go on the tape."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamrk.engine.stage import Stage
from streamrk.frontend.scaling import Scale
from streamrk.kernels import Kernel
from streamrk.model.tapes import Tape
from streamrk.train.examples import BLOCK, Examples

STRETCH = 500  # held-out rows that are streamed together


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
    ) -> Layout:
        return cls(
            examples, kernel, stride, scale, np.concatenate(runs), np.cumsum([0, *map(len, runs)])[:-1]
        )

    @property
    def frames(self) -> np.ndarray:
        return scaled(self.examples.frames[self.rows], self.scale)

    def without_data(self) -> Layout:
        """The same tape, with no training frames but its own: all that a worker needs beside its batch."""
        cells = Examples(self.examples.frames[self.rows], self.examples.targets[self.rows], self.starts)
        return replace(self, examples=cells, rows=np.arange(len(self.rows)))

    def own_gram(self) -> np.ndarray:
        """κ(cell, cell)."""
        frames = self.frames
        machine = self.kernel.rows(frames, self.starts, 1)
        gram = np.empty((len(frames), len(frames)))
        for first, run in zip(self.starts, np.split(frames, self.starts[1:]), strict=True):
            gram[first : first + len(run)] = machine(run)
        return gram

    def stages(self, weights: np.ndarray, bias: np.ndarray) -> tuple[Stage, ...]:
        tape = Tape(
            self.kernel, self.frames, self.starts, self.stride, "float64", bias, weights, origins=self.rows
        )
        return (self.scale, tape) if self.scale else (tape,)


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
    sizes = np.array([len(known)])
    if examples.classes:
        labels = examples.targets[known, 0].astype(np.int32)
        known, sizes = known[np.argsort(labels, kind="stable")], np.bincount(labels)
    # By the square root of its frequency, a rare class gets cells without starving a common one.
    shares = np.cumsum([0, *np.sqrt(sizes)]) / np.sqrt(sizes).sum()
    taken, runs = np.zeros(len(examples), bool), []
    # Runs are cut short by a sequence's start or by each other, so further rounds fill the budget.
    for _ in range(4 * length):
        marks = (random.permutation(count) + random.random(count)) / count
        places = np.interp(marks, shares, np.cumsum([0, *sizes])).astype(int)
        ends = known[np.minimum(places, len(known) - 1)]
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


def most_scored(outputs: int) -> int:
    """The held-out rows whose outputs are kept: enough to compare fits and to calibrate one."""
    return min(max(2**21 // outputs, 2_000), 50_000)


def thinned(chosen: np.ndarray, most: int) -> np.ndarray:
    """About `most` of the chosen rows at most, in stretches from all along them."""
    rows = np.flatnonzero(chosen)
    return rows[np.arange(len(rows)) // STRETCH % (len(rows) // most + 1) == 0]


def scaled(frames: np.ndarray, scale: Scale | None) -> np.ndarray:
    frames = np.ascontiguousarray(frames, np.float64)
    return scale.advance((), frames) if scale else frames


def standardiser(examples: Examples) -> Scale:
    """A constant channel tells the model nothing, so it is ignored, whatever it does later."""
    sample = examples.frames[:: len(examples) // 1_000_000 + 1]
    mean, varies = sample.mean(axis=0, dtype=np.float64), sample.max(axis=0) > sample.min(axis=0)
    squares = sum(
        np.sum((sample[at : at + BLOCK] - mean) ** 2, axis=0) for at in range(0, len(sample), BLOCK)
    )
    return Scale(mean, varies / np.where(varies, np.sqrt(squares / len(sample)), 1))
