"""The search for terms without feedback: time scales, kernels, each channel's relevance, and the budget."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import joblib
import numpy as np

from streamrk.frontend.filters import Filters
from streamrk.train.memory import Needs
from streamrk.train.sensors.excerpts import FOLDS
from streamrk.train.sensors.ground import Candidate, Ground, independent
from streamrk.train.sensors.terms import Score, TapeDesign, Term, low_passed, plain_linear
from streamrk.train.tape.search import IN_A_ROUND, between, evolve, kernel_at

_TRIAL_CELLS = 256
_LINEAR_SETTINGS, _TAPE_SETTINGS = 3, 9  # after them, a point has one relevance for each channel
_MOST_LINEAR_COLUMNS = 160
_DROPPED = 0.25  # a relevance below this leaves the channel out
_LUCKY_GAIN, _TOLLS = 5.0, (0.01, 0.15)  # what luck gives a channel, over the independent errors
_FREEDOM_OF_A_TAPE = 150.0  # for its many weights
_PRODUCTS_A_SECOND = 5e9  # of the search's work, that one tape's normal equations may take
_WORTH_DOUBLING = 0.97
_MATRICES_HELD = 2 * FOLDS + 4  # by a score: each fold's sums and the others', the penalty, and the system


def channel_toll(ground: Ground) -> float:
    """The share of the error that each channel must earn to be used."""
    outputs = plain_linear(ground).outputs
    count = independent(ground.residuals(outputs, np.flatnonzero(~np.isnan(outputs[:, 0]))))
    return float(np.clip(_LUCKY_GAIN / count, *_TOLLS)) * min(1, 8 / ground.examples.frames.shape[1])


def most_cells(ground: Ground) -> int:
    """That a tape may grow to, by the budget and by the work."""
    affordable = (_PRODUCTS_A_SECOND * ground.effort.seconds / int(ground.last.known.sum())) ** 0.5
    return min(ground.effort.cells, int(affordable))


def growing_needs(ground: Ground) -> Needs:
    """If every search's two finalists grow to the limit, each on a core."""
    cells = min(most_cells(ground), len(ground.last.rows))
    return Needs(size=min(joblib.cpu_count(), 2 * ground.effort.searches) * _MATRICES_HELD * cells**2)


class TermSearch:
    """First for a linear term, and then for a small tape beside it."""

    def __init__(self, ground: Ground, number: int, toll: float) -> None:
        self._ground, effort, seed = ground, ground.effort, ground.seed * ground.effort.searches + number
        self._excerpt = ground.excerpt(max(2 * effort.first_rows, 500 * min(ground.examples.classes, 16)))
        # Scores leave one fold out, which then shows how much of the winner's lead was luck.
        self._blind = number % FOLDS if effort.searches >= FOLDS else -1
        self._channels = channels = ground.examples.frames.shape[1]
        self._toll = toll
        self._slowest = float(np.clip(ground.length / 12, 2, 1000))
        prepare = functools.partial(self._with_relevance, np.ones(channels))
        rounds = int(np.clip(effort.seconds, 3, 6 if channels == 1 else 12))
        (self._linear_score, self._linear_point), *_ = evolve(
            self._try_linear, _LINEAR_SETTINGS + channels, rounds, seed, prepare
        )
        trial_seconds = 0.02 + self._excerpt.known.sum() * 4e-6 + len(self._excerpt.rows) * 1e-6
        trial_seconds += len(self._excerpt.examples.starts) * 2e-4
        rounds = int(np.clip(effort.seconds / effort.searches / trial_seconds / IN_A_ROUND, 4, 80))
        prepare = functools.partial(self._with_relevance, self._linear_point[_LINEAR_SETTINGS:])
        self._trials = evolve(self._try_tape, _TAPE_SETTINGS + channels, rounds, seed, prepare)

    @property
    def error(self) -> float:
        return self._trials[0][0][0]

    def linear(self) -> tuple[Term, Score]:
        term = Term(self._ground, self._ground.last, self._basis(self._linear_point))
        return term, term.score(self._linear_score[1], self._blind)

    def finalists(self) -> list[Callable[[], tuple[Term, Score]]]:
        """Jobs that give the best tape, and the best that is unlike it, the budget that each deserves."""
        best, *others = self._trials
        unlike = [each for each in others if np.abs(each[1] - best[1])[:_TAPE_SETTINGS].max() > 0.3]
        return [functools.partial(self._grown, ridge, point) for (_, ridge), point in [best, *unlike[:1]]]

    def _grown(self, ridge: float, point: np.ndarray) -> tuple[Term, Score]:
        term = dataclasses.replace(self._term(point), excerpt=self._ground.last)
        score, most = term.score(ridge, self._blind), most_cells(self._ground)
        while term.design and term.design.cells < min(most, len(term.excerpt.rows)):
            design = dataclasses.replace(term.design, cells=min(2 * term.design.cells, most))
            larger = dataclasses.replace(term, design=design)
            if (trial := larger.score(score.ridge, self._blind)).error > _WORTH_DOUBLING * score.error:
                break
            term, score = larger, trial
        return term, score

    def _with_relevance(self, known: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Some random points count all channels alike, and some as `known` does."""
        points[0::3, -self._channels :], points[1::3, -self._channels :] = known, 0.8
        return points

    def _relevance(self, point: np.ndarray) -> np.ndarray:
        shares = point[-self._channels :]
        kept = (shares >= _DROPPED) | (shares == shares.max())
        return kept * 30 ** (shares - shares.max())

    def _tolled(self, score: Score, point: np.ndarray) -> tuple[float, float]:
        used = np.count_nonzero(self._relevance(point))
        return score.error * (1 + self._toll * used), score.ridge

    def _try_linear(self, point: np.ndarray) -> tuple[float, float]:
        term = Term(self._ground, self._excerpt, self._basis(point))
        return self._tolled(term.score(1.0, self._blind), point)

    def _try_tape(self, point: np.ndarray) -> tuple[float, float]:
        return self._tolled(self._term(point).score(1e-3, self._blind), point)

    def _basis(self, point: np.ndarray, strength: float = 1.0) -> Filters:
        """Sections from fast to slow, whose delays add up to the reach."""
        reach, count, fading = point[:_LINEAR_SETTINGS]
        reach = between(1, self._slowest, reach)
        count = min(round(between(1, 40, count)), round(reach), _MOST_LINEAR_COLUMNS // self._channels)
        growth = np.arange(1, count + 1) ** 1.5
        rates = 1 / (1 + (reach - count) * growth / growth.sum()).clip(1) if count else np.zeros(0)
        sizes = np.geomspace(1, between(3, 0.03, fading), count + 1)[:, None] * self._relevance(point)
        return low_passed(
            self._ground,
            self._excerpt.examples,
            rates,
            np.eye(count + 1),
            strength * sizes / np.linalg.norm(sizes),
        )

    def _term(self, point: np.ndarray) -> Term:
        family, scale, memory, stride, run_length, slowness, balance, smoothing, linear, *_ = point
        if slowness < 0.35:
            rates, mixing, sizes = np.zeros(0), np.ones((1, 1)), np.ones(1)
        else:
            # The slow part of each channel, and what is left of it.
            rates = np.array([1 / between(1.5, self._slowest, (slowness - 0.35) / 0.65)])
            mixing = np.array([[0, 1], [1, -1]])
            sizes = np.array([1, between(0.01, 4, balance) * (balance > 0.3)])
        sizes = sizes[:, None] * self._relevance(point)
        design = TapeDesign(
            low_passed(self._ground, self._excerpt.examples, rates, mixing, sizes / np.linalg.norm(sizes)),
            kernel_at(family, scale, memory, 1),
            round(between(1, min(self._slowest / 4 + 1, 64), max(0.0, 1.5 * stride - 0.5))),
            round(between(4, 128, run_length)),
            1 / between(1, self._slowest, max(0.0, 2 * smoothing - 1)),
            min(_TRIAL_CELLS, self._ground.effort.cells),
        )
        basis = self._basis(self._linear_point, between(1e-3, 10, linear)) if linear > 0.2 else None
        return Term(self._ground, self._excerpt, basis, design)


def candidates(finalists: Sequence[tuple[Term, Score]]) -> list[Candidate]:
    """Of one kind, from all the searches. Each is doubted by as much as they all fall off on blind folds."""
    seen = sum(score.error - score.doubt for _, score in finalists)
    blind = sum(score.blind_error for _, score in finalists)
    luck = max(blind / (seen + 1e-300) - 1, 0) * (FOLDS - 1) / FOLDS
    return [
        Candidate(
            score.outputs,
            score.doubt + luck * (score.error - score.doubt),
            functools.partial(term.finished, score.ridge),
            term.ground.freedom + _FREEDOM_OF_A_TAPE if term.design else 0.0,
        )
        for term, score in finalists
    ]
