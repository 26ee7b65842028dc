"""What every candidate is tried on: stretches of the training data, and folds of contiguous blocks."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamrk.engine.stage import Stage
from streamrk.frontend.scaling import Scale
from streamrk.train.examples import Examples
from streamrk.train.tape.selection import standardiser

FOLDS = 4
MANY_SEQUENCES = 20
_BLOCKS = 8
_DOUBT = 2.0  # the weight of the folds' disagreement, beside their error
_DRIFT = 1.5
_STRETCHES, _SHORTEST_STRETCH = 4, 1000


class Effort(NamedTuple):
    seconds: float  # of counted work on one core, for each of the two searches
    first_rows: int  # that a search starts on
    last_rows: int  # that its finalists are judged on
    cells: int  # of a tape, at most
    searches: int  # that share the work on terms without feedback
    terms: int


EFFORTS = {
    "quick": Effort(2.5, 3_000, 12_000, 512, 1, 3),
    "normal": Effort(40.0, 4_000, 40_000, 2_048, 4, 6),
    "high": Effort(400.0, 6_000, 120_000, 4_096, 12, 12),
}


@dataclass(frozen=True)
class Excerpt:
    examples: Examples
    rows: np.ndarray  # where each of its rows is in the training data

    @functools.cached_property
    def known(self) -> np.ndarray:
        return self.examples.known

    @functools.cached_property
    def unseen(self) -> np.ndarray:
        """Input such as the future may bring: the same backwards, with a slow drift.

        Each principal component drifts on its own, about as far as it does between the data's quarters.
        """
        frames, random = self.examples.frames, np.random.default_rng(0)
        deviation = frames.std(axis=0)
        scaled = (frames - frames.mean(axis=0)) / np.where(deviation > 0, deviation, 1)
        components = np.linalg.eigh(scaled.T @ scaled)[1]
        means = np.array(
            [part.mean(axis=0) for part in np.array_split(scaled @ components, min(4, len(frames)))]
        )
        levels = random.normal(0, _DRIFT * means.std(axis=0), (9, len(deviation))) @ components.T * deviation
        drift = np.column_stack(
            [np.interp(np.linspace(0, 8, len(frames)), range(9), each) for each in levels.T]
        )
        return np.concatenate([frames[first:end][::-1] for first, end in self.examples.spans]) + drift


class Candidate(NamedTuple):
    """A term that a blend may take."""

    outputs: (
        np.ndarray
    )  # on the last excerpt, each from a fit that did not see that row; NaN if there is none
    doubt: float
    finish: Callable[[float], Stage]  # fits it on all rows, and scales it by its share


@dataclass(frozen=True)
class Ground:
    examples: Examples
    effort: Effort
    seed: int

    @functools.cached_property
    def scale(self) -> Scale:
        return standardiser(self.examples)

    @functools.cached_property
    def target_scale(self) -> Scale:
        wanted = self.examples.wanted(np.flatnonzero(self.examples.known)[:1_000_000])
        deviation = np.where(wanted.std(axis=0) > 1e-12 * np.abs(wanted).max(axis=0), wanted.std(axis=0), 1)
        return Scale(
            wanted.mean(axis=0), 1 / (np.ones(len(deviation)) if self.examples.classes else deviation)
        )

    @property
    def has_many(self) -> bool:
        """Many sequences show a model how one starts. With few, the starts are left out and guessed at."""
        return len(self.examples.starts) >= MANY_SEQUENCES

    @functools.cached_property
    def length(self) -> int:
        """Of the sequence that a typical row is in."""
        lengths = np.diff(self.examples.starts, append=len(self.examples))
        return int(lengths @ lengths / lengths.sum())

    @property
    def washout(self) -> int:
        return 0 if self.has_many else min(100, self.length // 25)

    def washed(self, examples: Examples) -> Examples:
        washed = examples.washed_out(self.washout)
        return washed if 2 * washed.known.sum() > examples.known.sum() else examples

    @functools.cached_property
    def last(self) -> Excerpt:
        return self.excerpt(self.effort.last_rows)

    def excerpt(self, size: int) -> Excerpt:
        """About `size` fitted rows. With few sequences, stretches keep their starts and grow until they join."""
        examples, spans = self.examples, self.examples.spans
        sparseness = min(len(examples) / examples.known.sum(), 10)
        size = int(size * sparseness)
        is_whole = 1.25 * size >= len(examples)
        if self.has_many:
            count = len(spans) if is_whole else max(size * len(spans) // len(examples), MANY_SEQUENCES)
            labelled = np.flatnonzero(np.add.reduceat(examples.known, examples.starts))
            chosen = labelled if len(labelled) >= count else np.arange(len(spans))
            spans = [spans[at] for at in chosen[np.linspace(0, len(chosen) - 1, count).astype(int)]]
        elif not is_whole:
            spans = [part for span in spans for part in _cut(*span, len(examples) // _STRETCHES)]
        longest = max(size // len(spans), _SHORTEST_STRETCH) if not is_whole else len(examples)
        runs = [np.arange(first, min(end, first + longest)) for first, end in spans]
        rows, starts = np.concatenate(runs), np.cumsum([0, *map(len, runs)])[:-1]
        return Excerpt(
            Examples(examples.frames[rows], examples.targets[rows], starts, examples.classes), rows
        )

    def error(self, outputs: np.ndarray, wanted: np.ndarray) -> float:
        """The mean square, over the targets' variance. A class's score may overshoot at no cost."""
        outputs = np.clip(outputs, -1, 1) if self.examples.classes else outputs
        error = float(np.mean(((outputs - wanted) * self.target_scale.factor) ** 2))
        return error if error < 1e30 else 1e30

    def doubt(self, guesses: np.ndarray) -> float:
        """From what the folds' models give on unseen input. One that merely memorised disagrees with itself."""
        guesses = np.clip(guesses, -1, 1) if self.examples.classes else guesses
        return _DOUBT * self.error(guesses, guesses.mean(axis=0))


def folds(known: np.ndarray, longest: float = np.inf) -> np.ndarray:
    """Each row's fold, or -1 if it is not fitted. Blocks of at most `longest` fitted rows take turns."""
    block = max(min(known.sum() / _BLOCKS, longest), 1)
    return np.where(known, (np.cumsum(known) - 1) // block % FOLDS, -1).astype(int)


def _cut(first: int, end: int, length: int) -> list[tuple[int, int]]:
    edges = np.linspace(first, end, max(round((end - first) / length), 1) + 1).astype(int)
    return list(itertools.pairwise(edges.tolist()))
