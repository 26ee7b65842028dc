"""The slow part of online learning: least squares for a correction of the whole readout."""

import numpy as np
from scipy import linalg

from streamrk.model.readout import NO_CELL
from streamrk.train.tape.least_squares import cholesky

_DIRECTIONS = 64  # among the cells, and again among the other values
_RIDGES = 10.0 ** np.arange(2, -7, -2)
_SHORTEST_BLOCK, _LONGEST_BLOCK = 8, 128


class Correction:
    """Recursive least squares with forgetting, in a reduced basis, solved once a block of truths.

    It keeps sums and not their inverse, and its ridge never fades. So what the input no longer excites goes
    back to the trained model, and nothing winds up.
    """

    def __init__(self, weights: np.ndarray, origins: np.ndarray, memory: int) -> None:
        self._basis, self._memory = _basis(weights, origins == NO_CELL), memory
        size, outputs = self._basis.shape[1] + 1, weights.shape[1]
        self._gram, self._moments = np.zeros((size, size)), np.zeros((size, outputs))
        self._powers = np.zeros(size)  # the largest mean square that each direction has had
        self._solutions, self._losses = np.zeros((len(_RIDGES), size, outputs)), np.zeros(len(_RIDGES))
        self._values = np.zeros((_LONGEST_BLOCK, len(weights)))
        self._misses = np.zeros((_LONGEST_BLOCK, outputs))
        self._waiting, self._block, self._seen = 0, _SHORTEST_BLOCK, 0
        self._best = self._solutions[0]

    @property
    def change(self) -> tuple[np.ndarray, np.ndarray]:
        """What to add to the weights, and to the bias."""
        return self._basis @ self._best[:-1], self._best[-1]

    def add(self, values: np.ndarray, miss: np.ndarray) -> bool:
        """Take one frame, with what the corrected scores lacked there. True if `change` is now another."""
        self._values[self._waiting], self._misses[self._waiting] = values, miss
        self._waiting += 1
        if self._waiting < self._block:
            return False
        self._solve(self._values[: self._block], self._misses[: self._block])
        self._waiting, self._seen = 0, self._seen + self._block
        self._block = min(max(self._seen // 4, _SHORTEST_BLOCK), _LONGEST_BLOCK)
        return True

    def _solve(self, values: np.ndarray, misses: np.ndarray) -> None:
        count, misses = len(values), np.nan_to_num(misses)
        limit = 8 * np.sort(np.abs(misses), axis=0)[count * 3 // 4]
        misses = np.clip(misses, -limit, limit)
        points = np.column_stack([values @ self._basis, np.ones(count)])
        wanted = points @ self._best + misses
        # Each ridge is judged on this block before it has seen it.
        errors = np.mean((wanted - points @ self._solutions) ** 2, axis=1) + 1e-200
        self._losses = 0.7 * self._losses + np.log(errors).mean(axis=1)

        kept = np.exp(-count / self._memory)
        self._gram = kept * self._gram + points.T @ points
        self._moments = kept * self._moments + points.T @ wanted
        # A direction that has hardly moved yet must not get a huge weight, so the misses are its floor.
        self._powers = np.maximum(self._powers, np.mean(points**2, axis=0) + np.mean(misses**2) + 1e-200)
        self._powers[-1] = 1e-3
        scale = self._powers**-0.5
        gram, moments = self._gram * np.outer(scale, scale), self._moments * scale[:, None]
        factors = (cholesky(gram + ridge * np.eye(len(gram))) for ridge in _RIDGES)
        solutions = [linalg.cho_solve((each.T, False), moments, check_finite=False) for each in factors]
        self._solutions = np.array(solutions) * scale[:, None]
        # A weaker ridge has to earn its place.
        self._best = self._solutions[np.argmin(self._losses + 0.05 * np.arange(len(_RIDGES)))]


def _basis(weights: np.ndarray, is_linear: np.ndarray) -> np.ndarray:
    """Directions in which the weights may move: along themselves, and each in proportion to its size.

    So every direction is in the units of the output, and a lead-in cell keeps its weight of 0.
    """
    sizes, random = np.linalg.norm(weights, axis=1), np.random.default_rng(0)
    blocks = [weights[:, :_DIRECTIONS]]
    for members in is_linear & (sizes > 0), ~is_linear & (sizes > 0):
        count = int(members.sum())
        mixing = np.eye(count) if count <= _DIRECTIONS else random.normal(size=(count, _DIRECTIONS))
        blocks.append(np.zeros((len(sizes), mixing.shape[1])))
        blocks[-1][members] = sizes[members, None] * mixing
    return np.hstack(blocks)
