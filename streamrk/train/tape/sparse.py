"""The paper's sparse classifiers (Hermans 6.5.2): scattered support vectors, compiled to one tape."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamrk.engine import readout, scan, tape
from streamrk.frontend.scaling import Scale
from streamrk.kernels import Kernel
from streamrk.model.tapes import SparseTape
from streamrk.train.analysis.depth import fading_depth
from streamrk.train.examples import Examples
from streamrk.train.memory import Needs
from streamrk.train.newton import (
    Features,
    Fit,
    Gram,
    Trial,
    cell_weights,
    choose_ridge,
    margin_bounds,
    newton,
    whitened,
)
from streamrk.train.parallel import in_parallel
from streamrk.train.tape.least_squares import cholesky
from streamrk.train.tape.pairs import Classified, Contest, Pool, Scheme, held_outputs, labels_at
from streamrk.train.tape.selection import Layout, lead_in_runs, scaled

_SIDE_BY_SIDE = 192  # windows streamed at once; their state stays in cache
_VALIDATION = 2_000  # frames for each contest, as in the paper
_LONGEST_MEMORY = 1_000  # steps


class Windows(NamedTuple):
    """The kernel between scattered frames, each with a limited history (Hermans eq. 47)."""

    examples: Examples
    kernel: Kernel
    stride: int
    scale: Scale | None

    def gram(
        self, rows: np.ndarray, depths: np.ndarray | int, columns: np.ndarray, lengths: np.ndarray | int
    ) -> np.ndarray:
        """κ(rows with up to `depths` steps each, columns with up to `lengths`).

        Streaming every window past every other would cost the square of the depth. Instead the rows are the
        phases of one stride, and each step has its own tape, one cell further along than the step before.
        """
        depths, lengths = self._held(rows, depths), self._held(columns, lengths)
        steps = max(depths.max(initial=1), lengths.max())
        machines = self._machines(columns, lengths, steps)
        gram = np.empty((len(rows), len(columns)))
        for first in range(0, len(rows), _SIDE_BY_SIDE):
            part, state = slice(first, first + _SIDE_BY_SIDE), machines[0].start()
            for age, machine in zip(range(steps - 1, -1, -1), machines, strict=True):
                fresh = np.flatnonzero(depths[part] <= age + 1)
                state.carried[fresh], state.own[fresh], state.seen[0] = 0, 0, 0
                values = machine.advance(state, self._frames(rows[part], depths[part], age))
            gram[part] = values[:, steps - 1 :]
        return gram

    def _held(self, rows: np.ndarray, depths: np.ndarray | int) -> np.ndarray:
        return np.minimum(depths, self.examples.positions(rows) // self.stride + 1)

    def _frames(self, rows: np.ndarray, depths: np.ndarray, age: np.ndarray | int) -> np.ndarray:
        """A window's first frame stands in for those before it."""
        return scaled(self.examples.frames[rows - self.stride * np.minimum(age, depths - 1)], self.scale)

    def _machines(self, columns: np.ndarray, lengths: np.ndarray, steps: int) -> list[tape.Machine]:
        kernel, cells, ages = self.kernel, len(columns) + steps - 1, np.arange(steps)[::-1]
        windows = np.stack([self._frames(columns, lengths, age) for age in ages], axis=1)
        fresh = lengths[:, None] <= ages + 1
        norms = kernel.norms(windows.reshape(-1, windows.shape[2]), np.flatnonzero(fresh)).reshape(
            fresh.shape
        )
        unread, machines = readout.dense(np.zeros((cells, 1)), "float64"), []
        for step, age in enumerate(ages):
            frames, step_norms = np.zeros((cells, windows.shape[2])), np.zeros(cells)
            frames[step : cells - age], step_norms[step : cells - age] = windows[:, step], norms[:, step]
            packed = scan.pack(
                kernel.recursion, frames, step + np.flatnonzero(fresh[:, step]), step_norms, "float64"
            )
            reader = unread if age else readout.identity(cells)
            machines.append(
                tape.Machine(
                    type(kernel).formula,
                    kernel.recursion,
                    kernel.largest_norm,
                    packed,
                    reader,
                    np.zeros(reader.outputs),
                    _SIDE_BY_SIDE,
                    kernel.divergence,
                )
            )
        return machines


def full_depth(kernel: Kernel, depth: int) -> int:
    """Steps that stand for a whole history, beside lead-ins of `depth`.

    A kernel that carries its inner products can meet the 1% rule long before it has forgotten them.
    """
    remembered = min(fading_depth(kernel), _LONGEST_MEMORY) if kernel.growth[1] == 1 else 1
    return 2 * max(depth, remembered) - 1


def sparse_needs(
    examples: Examples, scheme: Scheme, subset: int, stride: int, depth: int, deep: int
) -> Needs:
    """At worst, when every fitted frame is a support vector."""
    channels = examples.frames.shape[1]
    cells = min(len(examples), scheme.classes * subset * depth)
    # A frame is in the contests of its own class, or in all of them.
    weights = min(len(scheme) * subset, scheme.classes * len(examples))
    return _contest_needs(subset, deep, channels)._replace(
        stride=2 * cells * stride,
        outputs=16 * weights + scheme.held_numbers(len(examples)),
        channels=4 * cells * channels,
    )


def _contest_needs(subset: int, steps: int, channels: int) -> Needs:
    """`Windows.gram` has a tape, with its working memory, for each of its steps."""
    tapes = steps * ((subset + steps + readout.TILE) * (2 * channels + 4) + 96 * (readout.TILE + channels))
    return Needs(size=(7 * subset + 4 * _SIDE_BY_SIDE) * subset, depth=tapes)


@dataclass(frozen=True)
class SparseTraining:
    windows: Windows
    depth: int  # steps in a support vector and its lead-in
    kept: np.ndarray  # the rows that may be fitted
    held: np.ndarray
    subset: int  # rows fitted by each contest
    seed: int

    @functools.cached_property
    def _pool(self) -> Pool:
        return Pool(self.windows.examples, self.kept, self.subset, self.seed)

    @property
    def _job_bytes(self) -> int:
        steps, channels = full_depth(self.windows.kernel, self.depth), self.windows.examples.frames.shape[1]
        return int(8 * sum(_contest_needs(min(self.subset, len(self.kept)), steps, channels)))

    def _rows(self, classes: tuple[int, ...]) -> np.ndarray:
        """Two classes that both lack frames still need a margin, so any row stands in."""
        rows = self._pool.draw(classes)
        return rows if len(rows) else self.kept[:1]

    def _bounds(self, rows: np.ndarray, contest: Contest) -> np.ndarray:
        return margin_bounds(labels_at(self.windows.examples, rows) == contest.first)

    def _gram(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.windows.gram(rows, self.depth, columns, self.depth)

    def choose_ridge(self, contests: Sequence[Contest]) -> tuple[float, float]:
        """The best ridge for these contests, and their mean squared hinge on the held-out rows."""
        validation = Pool(self.windows.examples, self.held, min(self.subset, _VALIDATION), self.seed)

        def posed(classes: tuple[int, ...]) -> tuple[np.ndarray, ...]:
            rows, held = self._rows(classes), validation.draw(classes)
            return rows, held, *np.split(self._gram(np.concatenate([rows, held]), rows), [len(rows)])

        first = posed(contests[0].classes)  # against the rest, all contests share it

        def trial(contest: Contest) -> Trial:
            shared = contest.classes == contests[0].classes
            rows, held, gram, held_gram = first if shared else posed(contest.classes)
            return Trial(Gram(gram), self._bounds(rows, contest), held_gram, self._bounds(held, contest))

        return choose_ridge(trial, contests, self._job_bytes)

    def fit(self, scheme: Scheme, ridge: float | None) -> Classified:
        """The held-out rows are never fitted, and are judged by streaming them through the finished tape."""
        examples, kernel, stride, scale = self.windows
        chosen = self.choose_ridge(scheme.sample(self.seed))[0] if ridge is None else ridge
        groups = [list(group) for _, group in itertools.groupby(scheme.contests, lambda each: each.classes)]
        each_of = functools.partial(in_parallel, job_bytes=self._job_bytes)
        solved = each_of(lambda group: self._solve(group, chosen), groups, "finding support vectors")
        supports, fits = zip(*itertools.chain(*solved), strict=True)

        runs = lead_in_runs(examples, np.concatenate(supports), stride, self.depth)
        layout = Layout.of_runs(examples, kernel, stride, scale, runs)
        order = np.argsort(layout.rows)
        cells = [order[np.searchsorted(layout.rows, support, sorter=order)] for support in supports]
        lengths = np.concatenate([np.arange(len(run)) + 1 for run in runs])
        jobs = list(zip(scheme.contests, supports, (lengths[each] for each in cells), fits, strict=True))
        weights, biases = zip(*each_of(lambda job: self._refit(chosen, *job), jobs, "fitting"), strict=True)

        sinks = np.repeat(np.arange(len(cells)), [len(each) for each in cells])
        entries = np.array(biases), np.concatenate(cells), sinks, np.concatenate(weights)
        stage = SparseTape(
            kernel, layout.frames, layout.starts, stride, "float64", *entries, origins=layout.rows
        )
        stages = (scale, stage) if scale else (stage,)
        margins = held_outputs(stages, examples, self.held, 4 * full_depth(kernel, self.depth) * stride)
        last, error = scheme.calibrated(margins, labels_at(examples, self.held))
        return Classified((*stages, last), chosen, error)

    def _solve(self, contests: Sequence[Contest], ridge: float) -> list[tuple[np.ndarray, Fit]]:
        """The support rows of contests that see the same classes, and their weights."""
        rows, solutions = self._rows(contests[0].classes), []
        gram = Gram(self._gram(rows, rows))
        for contest in contests:
            weights, bias = newton(gram, self._bounds(rows, contest), ridge)
            support = np.flatnonzero(weights) if weights.any() else [0]
            solutions.append((rows[support], Fit(weights[support], bias)))
        return solutions

    def _refit(
        self, ridge: float, contest: Contest, support: np.ndarray, lengths: np.ndarray, fit: Fit
    ) -> Fit:
        """Weights for the cells as they lie on the tape, against a stream whose history is not cut short.

        That moves each κ by under 1%, but large weights that cancel would magnify it.
        """
        rows, deep = self._rows(contest.classes), full_depth(self.windows.kernel, self.depth)
        lengths = np.minimum(lengths, deep)
        depths = np.concatenate([np.full(len(rows), deep), lengths])
        gram = self.windows.gram(np.concatenate([rows, support]), depths, support, lengths)
        factor = cholesky(gram[len(rows) :])
        features, start = Features(whitened(gram[: len(rows)], factor)), Fit(fit.weights @ factor, fit.bias)
        weights, bias = newton(features, self._bounds(rows, contest), ridge, start)
        return Fit(cell_weights(weights, factor), bias)
