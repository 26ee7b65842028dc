"""The slow part of online learning: least squares for a correction of the whole readout."""

import numpy as np
from scipy import linalg

from streamrk.train.tape.least_squares import cholesky

_RIDGES = 10.0 ** np.arange(2, -7, -2)
_SHORTEST_BLOCK, _LONGEST_BLOCK = 8, 128


class Correction:
    """Recursive least squares with forgetting, on the points of a sketch, solved once a block of truths.

    It keeps sums and not their inverse, and its ridge never fades. So what the input no longer excites goes
    back to the trained model, and nothing winds up.
    """

    def __init__(self, size: int, outputs: int, memory: int) -> None:
        self._memory = memory
        self._gram, self._moments = np.zeros((size, size)), np.zeros((size, outputs))
        self._powers = np.zeros(size)  # the largest mean square that each direction has had
        self._solutions, self._losses = np.zeros((len(_RIDGES), size, outputs)), np.zeros(len(_RIDGES))
        self._points = np.zeros((_LONGEST_BLOCK, size))
        self._misses = np.zeros((_LONGEST_BLOCK, outputs))
        self._waiting, self._block, self._seen = 0, _SHORTEST_BLOCK, 0
        self.best = np.zeros((size, outputs))  # times a point, it is added to the trained scores

    def add(self, point: np.ndarray, miss: np.ndarray) -> None:
        """Take one row, with what the corrected scores lacked there. A point ends in 1."""
        self._points[self._waiting], self._misses[self._waiting] = point, miss
        self._waiting += 1
        if self._waiting < self._block:
            return
        self._solve(self._points[: self._block], self._misses[: self._block])
        self._waiting, self._seen = 0, self._seen + self._block
        self._block = min(max(self._seen // 4, _SHORTEST_BLOCK), _LONGEST_BLOCK)

    def _solve(self, points: np.ndarray, misses: np.ndarray) -> None:
        count, misses = len(points), np.nan_to_num(misses)
        limit = 8 * np.sort(np.abs(misses), axis=0)[count * 3 // 4]
        misses = np.clip(misses, -limit, limit)
        wanted = points @ self.best + misses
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
        self.best = self._solutions[np.argmin(self._losses + 0.05 * np.arange(len(_RIDGES)))]
