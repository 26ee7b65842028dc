"""The LS-SVM readout of a tape, with its ridge chosen on contiguous held-out blocks."""

import functools
import itertools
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
_DECADES = 15  # of an exact fit's ridges, up from the rounding error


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
        size=3 * cells * (cells + block_rows(cells)),
        outputs=(2 * len(_RIDGES) + 4) * (cells + scored) * outputs + 3 * block_rows(cells) * outputs,
    )


def solve_exact(layout: Layout, ridge: float | None, judged: np.ndarray) -> Solution:
    """Hermans eq. 44, on a tape that holds every frame. Frames that are not fitted are lead-ins."""
    rows = np.flatnonzero(layout.examples.known)
    cells, wanted, scored = np.argsort(layout.rows)[rows], layout.examples.wanted(rows), judged[rows]
    gram, mean = layout.own_gram()[np.ix_(cells, cells)], wanted.mean(axis=0)
    least = 10 * ROUNDING * max(gram.trace(), 1e-100)

    def solution(ridge: float) -> Solution:
        alphas, bias, misses = _cross_validated(gram, wanted - mean, ridge)
        weights, outputs = np.zeros((len(layout.rows), len(mean))), (wanted - misses)[scored]
        weights[cells] = alphas
        return Solution(weights, bias + mean, ridge, rows[scored], outputs, _error(outputs, wanted[scored]))

    if ridge is not None:
        return solution(max(ridge, least))
    # Each ridge costs a factorisation, so every third decade is tried, and then those beside the best.
    errors: dict[int, float] = {}
    waiting, best = set(range(1, _DECADES, 3)), None
    while waiting:
        decade = waiting.pop()
        trial = solution(least * 10.0**decade)
        errors[decade], best = trial.held_error, min(best or trial, trial, key=_rank)
        if not waiting:
            leader = min(errors, key=lambda each: (errors[each], -each))
            waiting = {leader - 1, leader + 1}.intersection(range(_DECADES)) - errors.keys()
    assert best
    return best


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

    The held-out frames come last, so that one pass both scores each ridge and adds them to the same sums.
    """
    examples, cells = layout.examples, len(layout.rows)
    held = examples.held_out()
    held = held & judged if (held & judged).any() else held
    outputs = examples.classes or examples.targets.shape[1]
    scored = thinned(held, most_scored(outputs))
    kept_shares, held_shares = _shares(examples.known & ~held), _shares(held)
    parts, count = batches(layout, kept_shares + held_shares), len(kept_shares)
    del kept_shares, held_shares

    sums = NormalEquations.empty(cells, outputs)
    add_batches(sums, layout, parts[:count], scored, np.zeros((cells, 0)))
    penalty = layout.own_gram()
    ridges = (penalty.diagonal().mean() * _RIDGES).tolist() if ridge is None else [ridge]
    weights, biases = zip(*(sums.solve(penalty, each) for each in ridges), strict=True)
    products = add_batches(sums, layout, parts[count:], scored, np.hstack(weights))

    rows = np.flatnonzero(scored)
    wanted, guesses = examples.wanted(rows), map(np.add, np.hsplit(products, len(ridges)), biases)
    trials = (
        Solution(*fit, each, rows, guess, _error(guess, wanted))
        for *fit, each, guess in zip(weights, biases, ridges, guesses, strict=True)
    )
    best = min(trials, key=_rank)
    return Solution(*sums.solve(penalty, best.ridge), *best[2:])


def _shares(chosen: np.ndarray) -> list[np.ndarray]:
    """A batch must be worth the cells² numbers that it sends back. An even count suits two cores."""
    rows = np.flatnonzero(chosen)
    pairs = max(min(len(rows) // (2 * BLOCK), _BATCHES // 2), -(-len(rows) // (2 * _LONGEST_BATCH)))
    return np.array_split(rows, 1 if len(rows) < BLOCK // 2 else 2 * pairs)


def add_batches(
    sums: NormalEquations, layout: Layout, parts: list[Batch], scored: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Add these batches to `sums`, as a map and a sum. Gives κ · weights at their `scored` rows.

    The batches and the order of the sum depend on the data alone, so any number of workers gives the same.
    """
    items = [(batch, scored[batch.first :][: len(batch.chosen)]) for batch in parts]
    job, products = functools.partial(_batch_sums, layout.without_data(), weights), []
    for part, outputs in in_parallel(job, items, "fitting", job_bytes=sums.gram.nbytes):
        sums += part
        products.append(outputs)
        del part  # before the next is made
    return np.concatenate(products)


def _batch_sums(
    layout: Layout, weights: np.ndarray, item: tuple[Batch, np.ndarray]
) -> tuple[NormalEquations, np.ndarray]:
    batch, scored = item
    examples, products = batch.examples, []
    sums = NormalEquations.empty(len(layout.rows), examples.classes or examples.targets.shape[1])
    for rows, values in gram_blocks(layout, batch):
        sums.add(values, examples.wanted(rows))
        products.append((values if scored[rows].all() else values[scored[rows]]) @ weights)
    return sums, np.concatenate(products)


def _error(outputs: np.ndarray, wanted: np.ndarray) -> float:
    variance = wanted.var(axis=0)
    variance = np.where(variance > 0, variance, 1) if np.any(np.abs(wanted) != 1) else 1
    return float(np.mean((outputs - wanted) ** 2 / variance))


def _rank(solution: Solution) -> tuple[float, float]:
    return solution.held_error, -solution.ridge
