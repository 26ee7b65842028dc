"""Several classes as binary classifiers, one against the rest or one against one, on one shared tape."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamrk.engine.checks import require
from streamrk.engine.stage import MAX_WIDTH, Stage
from streamrk.model.compose import Chain
from streamrk.model.probabilities import Softmax, Vote
from streamrk.train.calibration import calibrated
from streamrk.train.examples import Examples
from streamrk.train.memory import Needs
from streamrk.train.newton import (
    Features,
    Trial,
    cell_weights,
    choose_ridge,
    margin_bounds,
    newton,
    whitened,
)
from streamrk.train.parallel import in_parallel
from streamrk.train.tape.batches import batches, block_rows, gram_blocks
from streamrk.train.tape.least_squares import factor_of
from streamrk.train.tape.selection import STRETCH, Layout, thinned, with_history

_MOST_HELD, _HELD_HISTORY = 10_000, 2_000
_KERNEL_VALUES = {"quick": 2**24, "normal": 2**26, "high": 2**28}  # held in memory, at 8 bytes each
_FEW_CELLS = 512  # a smaller tape has no use for more frames than this one gets


class Contest(NamedTuple):
    """A binary classifier. It sees the frames of `classes`, and is positive for `first`."""

    first: int
    classes: tuple[int, ...]


@dataclass(frozen=True)
class Scheme:
    classes: int
    pairwise: bool

    def __post_init__(self) -> None:
        require(
            not self.pairwise or len(self) <= MAX_WIDTH,
            f"{self.classes:,} classes make {len(self):,} pairs, over the limit of {MAX_WIDTH:,}: "
            'use multiclass="ovr"',
        )

    def __len__(self) -> int:
        return self.classes * (self.classes - 1) // 2 if self.pairwise else self.classes

    def held_numbers(self, frames: int) -> int:
        """In the held-out margins and their calibration."""
        return min(frames // 4, _MOST_HELD + STRETCH) * (2 * len(self) + 3 * self.classes)

    @functools.cached_property
    def contests(self) -> list[Contest]:
        """In the order of the model's margins."""
        everyone = tuple(range(self.classes))
        if self.pairwise:
            return [Contest(pair[0], pair) for pair in itertools.combinations(everyone, 2)]
        return [Contest(label, everyone) for label in everyone]

    def sample(self, seed: int, count: int = 0) -> list[Contest]:
        """A few contests, on which to choose settings for all of them (Hermans 6.5.3)."""
        order = np.random.default_rng(seed).permutation(len(self.contests))
        return [self.contests[number] for number in order[: count or (24 if self.pairwise else 6)]]

    def calibrated(self, margins: np.ndarray, labels: np.ndarray) -> tuple[Stage, float]:
        """The stage that gives probabilities, and its error rate, from the margins of held-out frames."""
        stage = calibrated(
            functools.partial(Vote, self.classes) if self.pairwise else Softmax, margins, labels
        )
        return stage, float(np.mean(stage.run(margins).argmax(axis=1) != labels))


def labels_at(examples: Examples, rows: np.ndarray) -> np.ndarray:
    return examples.targets[rows, 0].astype(int)


def split(examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """The rows to fit, which have every class, and a bounded number of held-out rows, in stretches."""
    known, held = examples.known, examples.held_out()
    if examples.classes:
        rows = np.flatnonzero(held)
        held[rows] = np.isin(examples.targets[rows, 0], np.unique(examples.targets[known & ~held, 0]))
    kept_rows, held_rows = np.flatnonzero(known & ~held), thinned(held, _MOST_HELD)
    return kept_rows, held_rows if len(held_rows) else kept_rows


def held_outputs(stages: Sequence[Stage], examples: Examples, rows: np.ndarray, reach: int) -> np.ndarray:
    """What the stages give when they stream these rows, which are in order."""
    excerpt, places = with_history(examples, rows, max(reach, _HELD_HISTORY))
    return excerpt.outputs(Chain(tuple(stages)), np.isin(np.arange(len(excerpt)), places))


class Pool:
    """Random subsets of at most `size` rows. They overlap as far as they can, so contests share cells."""

    def __init__(self, examples: Examples, rows: np.ndarray, size: int, seed: int) -> None:
        random, labels = np.random.default_rng(seed), labels_at(examples, rows)
        self._size, self._counts = size, np.bincount(labels, minlength=examples.classes)
        self._rows = [
            random.choice(rows[labels == label], min(count, size), replace=False)
            for label, count in enumerate(self._counts.tolist())
        ]

    def draw(self, classes: Sequence[int]) -> np.ndarray:
        """Each class has its share of the subset and of any leading part, and a rare one a few rows."""
        counts, fewest = self._counts[list(classes)], -(-self._size // (10 * len(classes)))
        if counts.sum() > self._size:
            counts = fewest + counts * max(self._size - fewest * len(classes), 0) // counts.sum()
        parts = [self._rows[label][:count] for label, count in zip(classes, counts, strict=True)]
        places = np.concatenate([np.linspace(0, 1, len(part), endpoint=False) for part in parts])
        return np.concatenate(parts)[np.argsort(places, kind="stable")]


class Classified(NamedTuple):
    stages: tuple[Stage, ...]
    ridge: float
    held_error: float


def fit_on_tape(
    layout: Layout, scheme: Scheme, hinge: bool, ridge: float | None, effort: str, seed: int
) -> Classified:
    """Every contest as a readout of all the tape's cells, by the squared hinge or by least squares."""
    examples, cells = layout.examples, len(layout.rows)
    size = _most_fitted(cells, effort)
    kept_rows, held_rows = split(examples)
    held_rows = held_rows[:: len(held_rows) // size + 1]
    drawn = Pool(examples, kept_rows, size, seed).draw(range(scheme.classes))
    rows = np.concatenate([drawn, held_rows])
    factor = factor_of(layout.own_gram)
    features, labels = _features(layout, rows, factor), labels_at(examples, rows)
    kept, held = np.split(np.arange(len(rows)), [len(drawn)])

    def posed(contest: Contest, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        seen = among[np.isin(labels[among], contest.classes)]
        values = features[seen] if len(seen) < len(among) else features[among[0] : among[-1] + 1]
        return values, margin_bounds(labels[seen] == contest.first, hinge)

    def trial(contest: Contest) -> Trial:
        values, bounds = posed(contest, kept)
        return Trial(Features(values), bounds, *posed(contest, held))

    job_bytes = 8 * _contest_numbers(scheme, cells, len(rows))
    chosen = choose_ridge(trial, scheme.sample(seed), job_bytes)[0] if ridge is None else ridge

    def readout(among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def fit(contest: Contest) -> tuple[np.ndarray, float]:
            values, bounds = posed(contest, among)
            return newton(Features(values), bounds, chosen)

        weights, biases = zip(*in_parallel(fit, scheme.contests, "fitting", job_bytes=job_bytes), strict=True)
        return np.transpose(weights), np.array(biases)

    weights, biases = readout(kept)
    last, error = scheme.calibrated(features[held] @ weights + biases, labels[held])
    if len(drawn) == len(kept_rows) and held_rows[0] not in kept_rows:
        # Where frames are scarce, the held-out ones are fitted too.
        weights, biases = readout(np.arange(len(rows)))
    return Classified((*layout.stages(cell_weights(weights, factor), biases), last), chosen, error)


def needs_on_tape(examples: Examples, scheme: Scheme, cells: int, effort: str) -> Needs:
    rows = min(len(examples), _most_fitted(cells, effort) + _MOST_HELD + STRETCH)
    return Needs(
        size=(rows + cells) * cells + _contest_numbers(scheme, cells, rows),
        outputs=6 * cells * len(scheme) + scheme.held_numbers(len(examples)),
    )


def _most_fitted(cells: int, effort: str) -> int:
    return max(_KERNEL_VALUES[effort] // max(cells, _FEW_CELLS), 2 * cells)


def _contest_numbers(scheme: Scheme, cells: int, rows: int) -> int:
    """One pair of several copies its rows, which may be nearly all of them."""
    copied = rows if scheme.pairwise and scheme.classes > 2 else 0
    return (3 * cells + 3 * min(block_rows(cells), rows) + copied) * cells + 16 * rows


def _features(layout: Layout, rows: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Whitened κ(rows, cells). Rows may repeat, in any order."""
    order, features = np.argsort(rows), np.empty((len(rows), len(layout.rows)))
    batch = batches(layout, [rows[order]])[0][0]
    places = rows[order] - batch.first
    for found, values in gram_blocks(layout, batch):
        part = slice(*np.searchsorted(places, [found[0], found[-1] + 1]))
        features[order[part]] = whitened(values, factor)[np.searchsorted(found, places[part])]
    return features
