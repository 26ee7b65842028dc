"""Stretches of the training data that stand for all of it, and folds of contiguous blocks."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from streamrk.train.examples import MANY_SEQUENCES, Examples

FOLDS = 4
_BLOCKS = 8
_STRETCHES, _SHORTEST_STRETCH, _LONG_STRETCH = (4, 16), 1000, 40_000
_CLASS_SPREAD = 8
_LONGEST_GAP, _LEAD_IN = 5000, 2000  # rows without a target
_DRIFT = 2.5


@dataclass(frozen=True)
class Excerpt:
    examples: Examples
    rows: np.ndarray  # where each of its rows is in the training data
    thinning: int  # rows with a target, for each that is fitted

    @classmethod
    def of(cls, examples: Examples, wanted: int) -> Excerpt:
        """About `wanted` fitted rows. As it grows, stretches of few sequences keep their starts, and join."""
        spans = _labelled_spans(examples)
        total = sum(end - first for first, end in spans)
        # Classes come in turns and change slowly, so they get more stretches, and fit only some rows.
        spread = _CLASS_SPREAD if examples.classes else 1
        size = int(wanted * min(total / examples.known.sum(), 10) * spread)
        if 1.25 * size < total:
            if examples.has_many:
                count = min(max(size * len(spans) // total, MANY_SEQUENCES), len(spans))
                spans = [spans[at] for at in np.linspace(0, len(spans) - 1, count).astype(int)]
            else:
                stretches = spread * int(np.clip(total // _LONG_STRETCH, *_STRETCHES))
                spans = [part for span in spans for part in _cut(*span, total // stretches)]
            spans = [_opening(examples, *span, max(size // len(spans), _SHORTEST_STRETCH)) for span in spans]
        runs = [np.arange(*span) for span in spans]
        rows, starts = np.concatenate(runs), np.cumsum([0, *map(len, runs)])[:-1]
        chosen = Examples(examples.frames[rows], examples.targets[rows], starts, examples.classes)
        thinning = max(int(chosen.known.sum()) // wanted, 1) if examples.classes else 1
        return cls(chosen.without(np.cumsum(chosen.known) % thinning > 0), rows, thinning)

    @functools.cached_property
    def known(self) -> np.ndarray:
        return self.examples.known

    @functools.cached_property
    def unseen(self) -> np.ndarray:
        """Input such as the future may bring: the same backwards, with a slow drift.

        Each principal component drifts on its own, a few times as far as it does between the data's quarters.
        """
        frames, random = self.examples.frames, np.random.default_rng(0)
        deviation = frames.std(axis=0)
        scaled = (frames - frames.mean(axis=0)) / np.where(deviation > 0, deviation, 1)
        components = np.linalg.eigh(scaled.T @ scaled)[1]
        quarters = np.array_split(scaled @ components, min(4, len(frames)))
        spread = np.std([quarter.mean(axis=0) for quarter in quarters], axis=0)
        levels = random.normal(0, _DRIFT * spread, (9, len(deviation))) @ components.T * deviation
        places = np.linspace(0, 8, len(frames))
        drift = np.column_stack([np.interp(places, range(9), each) for each in levels.T])
        return np.concatenate([frames[first:end][::-1] for first, end in self.examples.spans]) + drift


def folds(examples: Examples, longest: float = np.inf) -> np.ndarray:
    """Each row's fold, or -1 if it is not fitted. Blocks of at most `longest` fitted rows take turns.

    Each class is cut on its own, as it may have been recorded in one piece.
    """
    result = np.full(len(examples), -1)
    kinds = [examples.targets[:, 0] == each for each in range(examples.classes)] or [examples.known]
    for rows in map(np.flatnonzero, kinds):
        length = max(min(len(rows) / (FOLDS if examples.classes else _BLOCKS), longest), 1)
        blocks = np.arange(len(rows)) // length
        # The order shifts, so that a repeated test does not put the same phase in one fold each time.
        result[rows] = (blocks + 2 * (blocks // FOLDS)) % FOLDS
    if len(set(result) - {-1}) < FOLDS:  # every class has only a row or two
        result[examples.known] = np.arange(examples.known.sum()) % FOLDS
    return result


def _labelled_spans(examples: Examples) -> list[tuple[int, int]]:
    """The sequences that have targets, without their long stretches that have none."""
    known, spans = examples.known, []
    for first, end in examples.spans:
        rows = first + np.flatnonzero(known[first:end])
        for run in np.split(rows, np.flatnonzero(np.diff(rows) > _LONGEST_GAP) + 1) if len(rows) else []:
            start = first if run[0] - first <= _LONGEST_GAP else run[0] - _LEAD_IN
            spans.append((int(start), int(end if end - run[-1] <= _LONGEST_GAP else run[-1] + 1)))
    return spans


def _opening(examples: Examples, first: int, end: int, length: int) -> tuple[int, int]:
    """The span's first `length` rows, or as many more as it takes to reach some targets."""
    known = np.flatnonzero(examples.between(first, end).known)[:_BLOCKS]
    return first, min(end, first + max(length, int(known.max(initial=0)) + 1))


def _cut(first: int, end: int, length: int) -> list[tuple[int, int]]:
    edges = np.linspace(first, end, max(round((end - first) / length), 1) + 1).astype(int)
    return list(itertools.pairwise(edges.tolist()))
