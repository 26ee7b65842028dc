"""Training sequences laid end to end, in memory or mapped from disk."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

BLOCK = 4096  # frames handled at once
MANY_SEQUENCES = 20
FEWEST_FRAMES = 4  # with a target, that any training needs


@dataclass(frozen=True)
class Examples:
    frames: np.ndarray  # (frames, channels)
    targets: np.ndarray  # (frames, outputs), or (frames, 1) of class indices; a row with NaN is not fitted
    starts: np.ndarray  # the first frame of each sequence
    classes: int = 0  # 0 for regression

    @classmethod
    def join(cls, inputs: Sequence[np.ndarray], targets: Sequence[np.ndarray], classes: int = 0) -> Examples:
        starts = np.unique(np.cumsum([0, *map(len, inputs)]))[:-1]
        if len(inputs) == 1:  # a long log is not copied
            return cls(inputs[0], targets[0], starts, classes)
        return cls(np.concatenate(inputs), np.concatenate(targets), starts, classes)

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def spans(self) -> list[tuple[int, int]]:
        return list(itertools.pairwise([*self.starts.tolist(), len(self)]))

    @property
    def has_many(self) -> bool:
        """Many sequences show a model how one starts. With few, the starts are left out and guessed at."""
        return len(self.starts) >= MANY_SEQUENCES

    @property
    def known(self) -> np.ndarray:
        """Which frames are fitted."""
        return ~np.isnan(self.targets).any(axis=1)

    def positions(self, rows: np.ndarray) -> np.ndarray:
        """How far into its sequence each row is."""
        return rows - self.starts[np.searchsorted(self.starts, rows, "right") - 1]

    def wanted(self, rows: np.ndarray) -> np.ndarray:
        """What least squares aims at: the targets, or +1 for a frame's class and -1 for the others."""
        targets = self.targets[rows].astype(np.float64)
        return np.where(targets == np.arange(self.classes), 1.0, -1.0) if self.classes else targets

    def without(self, unfitted: np.ndarray) -> Examples:
        """These rows still advance the state."""
        return dataclasses.replace(self, targets=np.where(unfitted[:, None], np.nan, self.targets))

    def between(self, first: int, end: int) -> Examples:
        """These rows, without a copy. The first of them starts a sequence."""
        starts = self.starts[(first < self.starts) & (self.starts < end)] - first
        return Examples(self.frames[first:end], self.targets[first:end], np.append(0, starts), self.classes)

    def washed_out(self, frames: int) -> Examples:
        return self.without(self.positions(np.arange(len(self))) < frames) if frames else self

    def excerpt(self, size: int, pieces: int = 6) -> Examples:
        """About `size` frames, in stretches from all along the data. A stretch first warms the state up."""
        if len(self) <= size:
            return self
        length, known = size // pieces, np.flatnonzero(self.known)
        centres = known[((np.arange(pieces) + 0.5) / pieces * len(known)).astype(int)]
        rows = np.unique(np.clip(centres - length // 2, 0, len(self) - length)[:, None] + np.arange(length))
        positions = self.positions(rows)
        starts = np.flatnonzero((positions == 0) | (np.diff(rows, prepend=-2) > 1))
        excerpt = Examples(self.frames[rows], self.targets[rows], starts, self.classes)
        inside = excerpt.positions(np.arange(len(rows)))
        return excerpt.without((inside < length // 8) & (inside < positions))

    def held_out(self) -> np.ndarray:
        """A fifth of the fitted frames, as four contiguous blocks spread along the data."""
        known = self.known
        blocks = min(20, known.sum())
        return known & ((np.cumsum(known) - 1) * blocks // max(known.sum(), 1) % 5 == min(2, blocks - 1))

    def through(self, start: Any, advance: Any, keep: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Stream every sequence from `start()`, and give the indices and outputs of the rows in `keep`."""
        waiting: list[tuple[np.ndarray, np.ndarray]] = []
        count = 0
        for first, end in self.spans:
            wanted = np.flatnonzero(keep[first:end])
            state, end = start(), first + (wanted[-1] + 1 if len(wanted) else 0)
            for at in range(first, end, BLOCK):
                kept = keep[at : min(at + BLOCK, end)]
                outputs = advance(state, np.ascontiguousarray(self.frames[at : at + len(kept)], np.float64))
                waiting.append((at + np.flatnonzero(kept), outputs if kept.all() else outputs[kept]))
                count += int(kept.sum())
                if count >= 0.9 * BLOCK:
                    yield _joined(waiting)
                    waiting, count = [], 0
        if count:
            yield _joined(waiting)

    def outputs(self, stage: Any, keep: np.ndarray) -> np.ndarray:
        """A stage's outputs at the rows in `keep`."""
        blocks = self.through(lambda: stage.start(self.frames.shape[1]), stage.advance, keep)
        return np.concatenate([outputs for _, outputs in blocks])


def _joined(blocks: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    if len(blocks) == 1:
        return blocks[0]
    rows, outputs = zip(*blocks, strict=True)
    return np.concatenate(rows), np.concatenate(outputs)
