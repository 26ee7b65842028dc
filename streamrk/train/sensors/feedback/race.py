"""Many designs take a few steps on a little data. The best take more steps, on more of it."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from streamrk.train.parallel import in_parallel
from streamrk.train.sensors.excerpts import FOLDS
from streamrk.train.sensors.feedback import designs, linear
from streamrk.train.sensors.feedback.descent import descend, work
from streamrk.train.sensors.feedback.export import in_units, refitted
from streamrk.train.sensors.feedback.heat import Entry, Heat
from streamrk.train.sensors.ground import Candidate, Ground

_SIZES = 1, 2, 3, 4, 6, 8, 12
_STEPS = 16, 24, 32, 40  # in each heat
_LINEAR_STEPS = 20
_MOST_LINEAR_WEIGHTS = 300
_FEWEST_ROWS = 100
_IN_CONTENTION = 4.0  # times the winner's squared error


class Race:
    """`error` after the first heat says whether the rest is worth running."""

    def __init__(self, ground: Ground) -> None:
        self._ground, self._random = ground, np.random.default_rng(ground.seed)
        self._heat = heat = Heat(ground, ground.excerpt(ground.effort.first_rows))
        self._entries: list[Entry] = []
        if (
            len(heat.folds) >= _FEWEST_ROWS
            and set(range(FOLDS)) <= set(heat.folds)
            and (sizes := self._sizes())
        ):
            parents = list(in_parallel(self._linear_model, sizes, "fitting linear states"))
            self._entries = heat.run(self._designs(parents), _STEPS[0], 0.4 * ground.effort.seconds, 16)

    @property
    def error(self) -> float:
        return self._entries[0].error if self._entries else np.inf

    def finalists(self) -> list[Candidate]:
        ground, entries, heat = self._ground, self._entries, self._heat
        sizes = np.geomspace(ground.effort.first_rows, ground.effort.last_rows, len(_STEPS))[1:]
        for size, steps in zip(sizes.round().astype(int), _STEPS[1:], strict=True):
            earlier, heat = heat, Heat(ground, ground.excerpt(size))
            entries = [heat.adopt(entry, earlier) for entry in entries]
            entries = heat.run(self._with_variants(entries, heat), steps, 0.2 * ground.effort.seconds, 4)
        worst = min(_IN_CONTENTION * entries[0].error, 2.0) if entries else 0.0
        entries = [entry for entry in entries if entry.error <= worst][: 2 * ground.effort.terms]
        return list(in_parallel(functools.partial(_candidate, ground, heat), entries, "finishing feedback"))

    def _sizes(self) -> list[int]:
        examples = self._heat.course.examples
        channels, targets = examples.frames.shape[1], examples.targets.shape[1]
        most = min(_MOST_LINEAR_WEIGHTS, examples.known.sum() / 8, 40 * self._ground.effort.seconds)
        return [size for size in _SIZES if (size + targets) * (size + channels + 1) <= most]

    def _linear_model(self, size: int) -> Entry:
        heat, random = self._heat, np.random.default_rng([self._ground.seed, size])
        course, known = heat.course, heat.folds >= 0
        length = min(self._ground.length, max(end - first for first, end in course.examples.spans))
        starts = [linear.by_lags(course, size, slowest, random) for slowest in (4, max(length / 20, 1))]
        channels = course.examples.frames.shape[1]
        reaches = [reach for reach in (size + 3, 30) if 5 * reach < length and reach * channels < 200]
        starts += [linear.by_subspace(course, size, reach) for reach in reaches]
        fits = [descend(fit, course, known, _LINEAR_STEPS) for fit in starts]
        best = min(fits, key=lambda fit: course.error(fit.kernel, fit.weights, known))
        # It has seen every fold, so each fold's copy must now leave it.
        return heat.descend(
            Entry((linear.whitened(best, course),) * len(heat.held), -size), _LINEAR_STEPS // 2
        )

    def _designs(self, parents: list[Entry]) -> Iterator[Entry]:
        yield from sorted(parents, key=lambda parent: parent.rank)[:2]
        # Each size gets a share of the work by how well it did.
        ranks = np.array([parent.rank for parent in parents]) + 1e-12
        costs = np.array([work(parent.fits[0], self._heat.course) for parent in parents])
        chances = (0.15 + (ranks.min() / ranks) ** 2) / costs
        for family in itertools.count():
            parent = parents[self._random.choice(len(parents), p=chances / chances.sum())]
            yield self._changed(parent, designs.with_cells, self._heat, family)

    def _with_variants(self, entries: list[Entry], heat: Heat) -> Iterator[Entry]:
        for rank, entry in enumerate(entries):
            yield entry
            if rank % 2 == 0 and (parent := entries[rank // 4]).fits[0].weights.cells.size:
                yield self._changed(parent, designs.varied, heat, parent.family)

    def _changed(self, entry: Entry, change: designs.Change, heat: Heat, family: int) -> Entry:
        seed = self._random.integers(1 << 62)
        return Entry(
            tuple(change(fit, heat.course, np.random.default_rng(seed)) for fit in entry.fits), family
        )


def _candidate(ground: Ground, heat: Heat, entry: Entry) -> Candidate:
    stage = refitted(heat.course, entry.fits)
    outputs = heat.outputs(entry) / ground.target_scale.factor + ground.target_scale.offset
    return Candidate(
        outputs, entry.doubt, functools.partial(in_units, stage, ground), ground.freedom * bool(stage.cells)
    )
