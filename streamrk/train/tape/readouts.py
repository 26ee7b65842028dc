"""The LS-SVM readout of a tape, with its ridge chosen on contiguous held-out blocks."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamrk.train import lapack
from streamrk.train.examples import BLOCK, Examples
from streamrk.train.memory import Needs
from streamrk.train.parallel import in_parallel
from streamrk.train.tape.batches import Batch, batches, block_rows, gram_blocks
from streamrk.train.tape.least_squares import ROUNDING, NormalEquations, factor_of
from streamrk.train.tape.selection import Layout, most_scored, thinned

_FOLDS = 10
_BATCHES, _LONGEST_BATCH = 8, 16 * BLOCK
_RIDGES = 10.0 ** np.arange(-9, 3, 1.5)  # of a budgeted fit, times the mean κ(cell, cell)
_EXACT_RIDGES = 10 * ROUNDING * 10.0 ** np.arange(15)  # times the sum of those
_NEAR = 1.1  # times the least mean square error
_LARGE_TAPE = 2048  # cells, beyond which a factor costs more than streaming the held-out frames


class Solution(NamedTuple):
    weights: np.ndarray
    bias: np.ndarray
    ridge: float
    held_rows: np.ndarray
    held_outputs: np.ndarray  # at those rows, from fits that did not see them
    held_error: float  # their mean square error, over the targets' variance


def least_squares_needs(examples: Examples, cells: int) -> Needs:
    outputs = examples.classes or examples.targets.shape[1]
    if len(examples) <= cells:
        return Needs(size=2.2 * cells**2, outputs=14 * cells * outputs)
    scored = min(len(examples) // 4, most_scored(outputs))
    return Needs(
        size=(2 * cells + 3 * block_rows(cells)) * cells + min(cells, _LARGE_TAPE) ** 2,
        outputs=max(20 * (cells + scored), 3 * block_rows(cells)) * outputs,
    )


def solve_exact(layout: Layout, ridge: float | None, judged: np.ndarray) -> Solution:
    """Hermans eq. 44, on a tape that holds every frame. Frames that are not fitted are lead-ins."""
    rows = np.flatnonzero(layout.examples.known)
    cells, wanted, scored = np.argsort(layout.rows)[rows], layout.examples.wanted(rows), judged[rows]
    gram, mean = layout.own_gram()[np.ix_(cells, cells)], wanted.mean(axis=0)
    ridges = _EXACT_RIDGES * max(gram.trace(), 1e-100)
    # The weights sum to zero, so a constant changes no solution. A kernel that lacks one would find its
    # bias as the difference of two terms as large as 1 / ridge.
    gram += gram.diagonal().mean() / 16

    def solution(ridge: float) -> Solution:
        alphas, bias, misses = _cross_validated(gram, wanted - mean, ridge)
        weights, outputs = np.zeros((len(layout.rows), len(mean))), (wanted - misses)[scored]
        weights[cells] = alphas
        return Solution(weights, bias + mean, ridge, rows[scored], outputs, _error(outputs, wanted[scored]))

    ridges = ridges if ridge is None else np.maximum(ridge, ridges[:1])
    return _best(ridges, functools.partial(map, solution), sparing=True)


def _cross_validated(gram: np.ndarray, wanted: np.ndarray, ridge: float) -> tuple[np.ndarray, ...]:
    """The weights and bias for all rows, and each row's residual from the fit without its block."""
    root = factor_of(gram.copy, ridge)
    both = lapack.solved(root, np.column_stack([np.ones(len(gram)), wanted]))
    # The bias makes the weights sum to zero, which takes one direction out of the system's inverse.
    constant, free = both[:, 0], both[:, 1:]
    bias = free.sum(axis=0) / constant.sum()
    weights = free - constant[:, None] * bias
    lapack.invert(root)
    misses = np.empty_like(weights)
    for first, end in itertools.pairwise(np.linspace(0, len(gram), min(_FOLDS, len(gram)) + 1).astype(int)):
        # A left-out block's residual is its weights over its block of that inverse.
        columns, own = root[first:, first:end], constant[first:end]
        inverse = columns.T @ columns - own[:, None] * (own / constant.sum())
        misses[first:end] = np.linalg.solve(inverse, weights[first:end])
    return weights, bias, misses


def solve_budgeted(layout: Layout, ridge: float | None, judged: np.ndarray) -> Solution:
    """The same objective over all frames, with weights on the tape's cells alone.

    The held-out frames join the same sums once they have chosen the ridge.
    """
    examples, tape, cells = layout.examples, layout.without_data(), len(layout.rows)
    held = examples.held_out()
    held = held & judged if (held & judged).any() else held
    outputs = examples.classes or examples.targets.shape[1]
    rows = thinned(held, most_scored(outputs))
    kept_batches, held_batches, scored_batches = batches(
        layout, _shares(np.flatnonzero(examples.known & ~held)), _shares(np.flatnonzero(held)), _shares(rows)
    )
    sums, wanted = NormalEquations.empty(cells, outputs), examples.wanted(rows)
    add_batches(sums, tape, kept_batches)
    # A large penalty is made again for each solve, which saves a third of the memory.
    penalty = layout.own_gram if cells > _LARGE_TAPE else layout.own_gram().copy

    def solutions(ridges: list[float]) -> Iterator[Solution]:
        fits = [sums.solve_in(penalty, each) for each in ridges]
        job = functools.partial(_batch_products, tape, np.hstack([weights for weights, _ in fits]))
        products = np.concatenate(list(in_parallel(job, scored_batches, "choosing the ridge")))
        for (weights, bias), each, product in zip(fits, ridges, np.hsplit(products, len(fits)), strict=True):
            yield Solution(weights, bias, each, rows, product + bias, _error(product + bias, wanted))

    ridges = _RIDGES * penalty().diagonal().mean() if ridge is None else np.array([ridge])
    best = _best(ridges, solutions, sparing=cells > _LARGE_TAPE)
    add_batches(sums, tape, held_batches)
    weights, bias = sums.solve_in(penalty, best.ridge)
    return best._replace(weights=weights, bias=bias)


def _best(
    ridges: np.ndarray, solutions: Callable[[list[float]], Iterable[Solution]], sparing: bool
) -> Solution:
    """If `sparing`, every third ridge is tried, and then those beside any that comes near the best."""
    places, errors = range(len(ridges)), {}
    waiting, best = list(places[1::3] if sparing and len(ridges) > 1 else places), None
    while waiting:
        for place, trial in zip(waiting, solutions(ridges[waiting].tolist()), strict=True):
            errors[place] = trial.held_error
            best = min(best or trial, trial, key=lambda each: (each.held_error, -each.ridge))
        near = [place for place, error in errors.items() if error <= _NEAR * min(errors.values())]
        waiting = [
            place for place in places if place not in errors and (place - 1 in near or place + 1 in near)
        ]
    assert best
    return best


def _shares(rows: np.ndarray) -> list[np.ndarray]:
    """A batch must be worth the cells² numbers that it sends back. An even count suits two cores."""
    pairs = max(min(len(rows) // (2 * BLOCK), _BATCHES // 2), -(-len(rows) // (2 * _LONGEST_BATCH)))
    return np.array_split(rows, 1 if len(rows) < BLOCK // 2 else 2 * pairs)


def add_batches(sums: NormalEquations, layout: Layout, parts: list[Batch]) -> None:
    """A map and a sum. Its order depends on the data alone, so any number of workers gives the same."""
    job = functools.partial(_batch_sums, layout)
    for part in in_parallel(job, parts, "fitting", job_bytes=sums.gram.nbytes):
        sums += part
        del part  # before the next is made


def _batch_sums(layout: Layout, batch: Batch) -> NormalEquations:
    examples = batch.examples
    sums = NormalEquations.empty(len(layout.rows), examples.classes or examples.targets.shape[1])
    for rows, values in gram_blocks(layout, batch):
        sums.add(values, examples.wanted(rows))
    return sums


def _batch_products(layout: Layout, weights: np.ndarray, batch: Batch) -> np.ndarray:
    return np.concatenate([values @ weights for _, values in gram_blocks(layout, batch)])


def _error(outputs: np.ndarray, wanted: np.ndarray) -> float:
    variance = wanted.var(axis=0)
    variance = np.where((variance > 0) & np.any(np.abs(wanted) != 1), variance, 1)
    return float(np.mean((outputs - wanted) ** 2 / variance))
