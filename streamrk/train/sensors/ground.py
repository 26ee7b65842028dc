"""What every candidate is tried on: stretches of the training data, and folds of contiguous blocks."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from streamrk.engine.stage import Stage
from streamrk.frontend.scaling import Scale
from streamrk.train.examples import Examples
from streamrk.train.tape.selection import standardiser

FOLDS = 4
MANY_SEQUENCES = 20
_BLOCKS = 8
_CLASS_SPREAD = 8
_DOUBT = 2.0  # the weight of the folds' disagreement, beside their error
_SHARPNESS = 3.0  # from scores near ±1 to probabilities
_FREEDOM_OF_A_CHANNEL = 40.0
_DRIFT = 2.5
_STRETCHES, _SHORTEST_STRETCH, _LONG_STRETCH = (4, 16), 1000, 40_000


class Effort(NamedTuple):
    seconds: float  # of counted work on one core, for each of the two searches
    first_rows: int  # that a search starts on
    last_rows: int  # that its finalists are judged on
    cells: int  # of a tape, at most
    searches: int  # that share the work on terms without feedback
    terms: int


EFFORTS = {
    "quick": Effort(3.0, 3_000, 12_000, 512, 1, 4),
    "normal": Effort(40.0, 4_000, 40_000, 2_048, 4, 10),
    "high": Effort(240.0, 6_000, 120_000, 4_096, 12, 20),
}


@dataclass(frozen=True)
class Excerpt:
    examples: Examples
    rows: np.ndarray  # where each of its rows is in the training data
    thinning: int  # rows with a target, for each that is fitted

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
    freedom: float = 0.0  # independent errors, at which its error on new data is taken to be double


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

    @property
    def freedom(self) -> float:
        """Of any non-linear term. The more channels, the surer that new input lies where training had none."""
        return _FREEDOM_OF_A_CHANNEL * max(int(np.count_nonzero(self.scale.factor)) - 1, 0)

    def washed(self, examples: Examples) -> Examples:
        washed = examples.washed_out(self.washout)
        return washed if 2 * washed.known.sum() > examples.known.sum() else examples

    @functools.cached_property
    def last(self) -> Excerpt:
        return self.excerpt(self.effort.last_rows)

    @functools.cached_property
    def widest(self) -> Excerpt:
        return self.excerpt(3 * self.effort.last_rows)

    def excerpt(self, size: int) -> Excerpt:
        """About `size` fitted rows. In few sequences, stretches keep their starts and grow till they join."""
        examples, spans = self.examples, self.examples.spans
        sparseness = min(len(examples) / examples.known.sum(), 10)
        # Classes come in turns and change slowly, so they get more stretches, and fit only some rows.
        wanted, spread = size, _CLASS_SPREAD if examples.classes else 1
        stretches = spread * int(np.clip(len(examples) // _LONG_STRETCH, *_STRETCHES))
        size = int(size * sparseness * spread)
        is_whole = 1.25 * size >= len(examples)
        if self.has_many:
            count = len(spans) if is_whole else max(size * len(spans) // len(examples), MANY_SEQUENCES)
            labelled = np.flatnonzero(np.add.reduceat(examples.known, examples.starts))
            usable = labelled if len(labelled) >= count else np.arange(len(spans))
            spans = [spans[at] for at in usable[np.linspace(0, len(usable) - 1, count).astype(int)]]
        elif not is_whole:
            spans = [part for span in spans for part in _cut(*span, len(examples) // stretches)]
        longest = max(size // len(spans), _SHORTEST_STRETCH) if not is_whole else len(examples)
        runs = [np.arange(first, min(end, first + longest)) for first, end in spans]
        rows, starts = np.concatenate(runs), np.cumsum([0, *map(len, runs)])[:-1]
        chosen = Examples(examples.frames[rows], examples.targets[rows], starts, examples.classes)
        thinning = max(int(chosen.known.sum()) // wanted, 1) if examples.classes else 1
        return Excerpt(chosen.without(np.cumsum(chosen.known) % thinning > 0), rows, thinning)

    def levelled(self, outputs: np.ndarray) -> np.ndarray:
        """In the units that errors count in: deviations of a target, or a class's rough probability."""
        if self.examples.classes:
            return softmax(_SHARPNESS * outputs, axis=-1) * np.sqrt(2 * self.examples.classes)
        return outputs * self.target_scale.factor

    def error(self, outputs: np.ndarray, wanted: np.ndarray) -> float:
        return min(1e30, float(np.mean((self.levelled(outputs) - self.levelled(wanted)) ** 2)))

    def doubt(self, guesses: np.ndarray) -> float:
        """From the folds' outputs on unseen input. A model that merely memorised disagrees with itself."""
        return min(1e30, _DOUBT * float(self.levelled(guesses).var(axis=0).mean()))

    def residuals(self, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """At these rows of the last excerpt."""
        return self.levelled(outputs[rows]) - self.levelled(self.last.examples.wanted(rows))


def independent(residuals: np.ndarray) -> float:
    """How many independent errors they are worth: their count, over their summed squared autocorrelations."""
    power = np.abs(np.fft.rfft(residuals, 2 * len(residuals), axis=0)) ** 2
    covariance = np.fft.irfft(power.sum(axis=1))[: len(residuals) // 8 + 1]
    return len(residuals) / (
        float(2 * np.sum((covariance / covariance[0]) ** 2) - 1) if covariance[0] else 1.0
    )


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
    return result


def _cut(first: int, end: int, length: int) -> list[tuple[int, int]]:
    edges = np.linspace(first, end, max(round((end - first) / length), 1) + 1).astype(int)
    return list(itertools.pairwise(edges.tolist()))
