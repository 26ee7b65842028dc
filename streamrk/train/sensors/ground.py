"""What all candidates share: the training data, the effort, and how their errors are measured."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from streamrk.engine.stage import Stage
from streamrk.frontend.scaling import Scale
from streamrk.train.examples import Examples
from streamrk.train.sensors.excerpts import Excerpt
from streamrk.train.tape.past import autocovariance
from streamrk.train.tape.selection import standardiser

_DOUBT = 2.0  # the weight of the folds' disagreement, beside their error
_SHARPNESS = 3.0  # from scores near ±1 to probabilities
_FREEDOM_OF_A_CHANNEL = 40.0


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


class Candidate(NamedTuple):
    """A term that a blend may take."""

    outputs: np.ndarray  # on the last excerpt, from fits that did not see the row; NaN where there is none
    doubt: float
    finish: Callable[[float], Stage]  # fits it on all rows, and scales it by its share
    freedom: float = 0.0  # independent errors, at which its error on new data is taken to be double


@dataclass(frozen=True)
class Ground:
    examples: Examples
    effort: Effort
    seed: int
    can_warm_up: bool = True  # whether measured targets may set a loop's first state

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

    @functools.cached_property
    def length(self) -> int:
        """Of the sequence that a typical row is in."""
        lengths = np.diff(self.examples.starts, append=len(self.examples))
        return int(lengths @ lengths / lengths.sum())

    @property
    def washout(self) -> int:
        return 0 if self.examples.has_many else min(100, self.length // 25)

    @property
    def freedom(self) -> float:
        """Of any non-linear term. With more channels, new input more often lies off the training data."""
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

    def with_frames(self, frames: np.ndarray) -> Ground:
        """Its excerpts have the same rows."""
        return replace(self, examples=replace(self.examples, frames=frames))

    def excerpt(self, size: int) -> Excerpt:
        return Excerpt.of(self.examples, size)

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
    covariance = autocovariance(residuals, len(residuals) // 8).sum(axis=1)
    correlation = covariance / covariance[0] if covariance[0] else np.ones(1)
    return len(residuals) / float(2 * correlation @ correlation - 1)
