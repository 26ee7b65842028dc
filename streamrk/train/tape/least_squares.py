"""The LS-SVM readout of a tape, with its ridge chosen on contiguous held-out blocks."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from streamrk.train.examples import BLOCK, Examples
from streamrk.train.parallel import in_parallel
from streamrk.train.tape.selection import Batch, Layout

_FOLDS = 10
_BATCHES, _LONGEST_BATCH = 16, 16 * BLOCK
_ROUNDING = float(np.finfo(float).eps)


class Solution(NamedTuple):
    weights: np.ndarray
    bias: np.ndarray
    ridge: float
    held_rows: np.ndarray
    held_outputs: np.ndarray  # at those rows, from fits that did not see them
    held_error: float  # their mean square error, over the targets' variance


def solve_exact(layout: Layout, ridge: float | None, judged: np.ndarray) -> Solution:
    """Hermans eq. 44, on a tape that holds every frame. Frames that are not fitted are lead-ins."""
    examples = layout.examples
    known = examples.known
    rows = np.flatnonzero(known)
    cells = np.argsort(layout.rows)[rows]
    gram = np.concatenate([values[:, cells] for _, values in layout.gram_blocks(known)])
    wanted = examples.wanted(rows)
    # The bias makes the weights sum to zero, which is the same as centring both sides.
    means = gram.mean(axis=0)
    spectrum, basis = np.linalg.eigh(gram - means - means[:, None] + means.mean())
    spectrum, basis = np.maximum(spectrum, 0), basis - basis.mean(axis=0)
    coordinates = basis.T @ (wanted - wanted.mean(axis=0))
    folds = np.array_split(np.arange(len(rows)), min(_FOLDS, len(rows)))

    def weights(ridge: float) -> np.ndarray:
        return basis @ (coordinates / (spectrum + ridge)[:, None])

    def cross_validated(ridge: float) -> np.ndarray:
        # A left-out block's residual is its weights over its block of the system's inverse.
        full, root = weights(ridge), basis / np.sqrt(spectrum + ridge)
        return wanted - np.concatenate(
            [np.linalg.solve(root[fold] @ root[fold].T, full[fold]) for fold in folds]
        )

    least = 10 * _ROUNDING * max(np.trace(gram), 1e-200)
    ridges = least * 10.0 ** np.arange(15) if ridge is None else np.array([max(ridge, least)])
    scored = judged[rows]
    ridge, outputs, error = _best(ridges, (cross_validated(each)[scored] for each in ridges), wanted[scored])
    alphas = np.zeros((len(layout.rows), wanted.shape[1]))
    alphas[cells] = weights(ridge)
    return Solution(alphas, wanted.mean(axis=0) - means @ alphas[cells], ridge, rows[scored], outputs, error)


def cholesky(system: np.ndarray, size: float | None = None) -> np.ndarray:
    """The lower factor of a positive semi-definite matrix, made from sums that total `size`, or its trace.

    Directions below their rounding error are noise, so the diagonal is raised, in place, until it factors.
    """
    floor = _ROUNDING * (np.trace(system) if size is None else size) + 1e-200
    while True:
        system.flat[:: len(system) + 1] += floor
        try:
            return np.linalg.cholesky(system)
        except np.linalg.LinAlgError:
            floor *= 10


@dataclass
class NormalEquations:
    """Sums over frames of [κ, 1]ᵀ[κ, 1] and [κ, 1]ᵀy. Their size does not depend on the data's."""

    gram: np.ndarray
    sums: np.ndarray
    moments: np.ndarray
    target_sums: np.ndarray
    count: int = 0

    @classmethod
    def empty(cls, cells: int, outputs: int) -> "NormalEquations":
        return cls(np.zeros((cells, cells)), np.zeros(cells), np.zeros((cells, outputs)), np.zeros(outputs))

    def add(self, values: np.ndarray, wanted: np.ndarray) -> None:
        self.gram += values.T @ values
        self.sums += values.sum(axis=0)
        self.moments += values.T @ wanted
        self.target_sums += wanted.sum(axis=0)
        self.count += len(values)

    def __add__(self, other: "NormalEquations") -> "NormalEquations":
        return NormalEquations(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def solve(self, penalty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights and bias that minimise the squared error plus weightsᵀ · penalty · weights."""
        means, target_means = self.sums / self.count, self.target_sums / self.count
        system = self.gram - np.outer(self.sums, means) + penalty
        factor = cholesky(system, np.trace(self.gram))
        weights = linalg.cho_solve((factor.T, False), self.moments - np.outer(self.sums, target_means))
        return weights, target_means - means @ weights


def summed(layout: Layout, held: np.ndarray) -> list[NormalEquations]:
    """The normal equations of the fitted frames that are kept, and of those in `held`: a map and a sum.

    The batches and the order of the sum depend on the data alone, so any number of workers gives the same.
    """
    cells, frames = len(layout.rows), int(layout.examples.known.sum())
    # A batch must be worth the cells² numbers that it sends back. An even count suits two cores.
    length = min(max(frames // _BATCHES, BLOCK), _LONGEST_BATCH)
    count = 1 if frames < BLOCK // 2 else 2 * -(-frames // (2 * length))
    batches = [(batch, held[batch.span]) for batch in layout.batches(count)]
    job = functools.partial(_batch_sums, layout.without_data())
    totals = _empty_sums(layout, layout.examples)
    for parts in in_parallel(job, batches, "fitting", result_bytes=2 * 8 * cells**2):
        while parts:  # each is let go once it is added
            side = min(parts)
            totals[side] += parts.pop(side)
    return totals


def _empty_sums(layout: Layout, examples: Examples) -> list[NormalEquations]:
    outputs = examples.classes or examples.targets.shape[1]
    return [NormalEquations.empty(len(layout.rows), outputs) for _ in range(2)]


def _batch_sums(layout: Layout, item: tuple[Batch, np.ndarray]) -> dict[int, NormalEquations]:
    """The kept sums at 0 and the held-out ones at 1, where the batch has such frames."""
    (_, examples, own), held = item
    sides = _empty_sums(layout, examples)
    for rows, values in layout.gram_blocks(examples.known, examples, own):
        for sums, part in zip(sides, (~held[rows], held[rows]), strict=True):
            if part.any():
                sums.add(values if part.all() else values[part], examples.wanted(rows[part]))
    return {side: sums for side, sums in enumerate(sides) if sums.count}


def solve_budgeted(layout: Layout, ridge: float | None, judged: np.ndarray) -> Solution:
    """The same objective over all frames, with weights on the tape's cells alone."""
    examples = layout.examples
    held = examples.held_out() & judged
    held = held if held.any() else examples.held_out()
    held_rows = np.flatnonzero(held)
    kept_sums, held_sums = summed(layout, held)
    penalty = layout.own_gram()
    ridges = np.mean(np.diag(penalty)) * 10.0 ** np.arange(-9, 3, 1.5) if ridge is None else np.array([ridge])
    # The ridges are compared on a bounded share of the held-out frames, streamed as the model will be.
    held[held_rows[np.arange(len(held_rows)) % (len(held_rows) // 50_000 + 1) > 0]] = False
    weights, biases = zip(*(kept_sums.solve(each * penalty) for each in ridges), strict=True)
    outputs = np.split(layout.outputs(np.hstack(weights), np.hstack(biases), held), len(ridges), axis=1)
    ridge, held_outputs, error = _best(ridges, outputs, examples.wanted(np.flatnonzero(held)))
    return Solution(
        *(kept_sums + held_sums).solve(ridge * penalty), ridge, np.flatnonzero(held), held_outputs, error
    )


def _best(
    ridges: np.ndarray, outputs: Iterable[np.ndarray], wanted: np.ndarray
) -> tuple[float, np.ndarray, float]:
    variance = wanted.var(axis=0)
    variance = np.where(variance > 0, variance, 1) if np.any(np.abs(wanted) != 1) else 1
    trials = (
        (float(ridge), each, float(np.mean((each - wanted) ** 2 / variance)))
        for ridge, each in zip(ridges, outputs, strict=True)
    )
    return min(trials, key=lambda trial: (trial[2], -trial[0]))
