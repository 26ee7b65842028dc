"""The part of the next error that the latest errors foretell."""

import numpy as np

_ERRORS, _LONGEST_GAP, _BLOCK = 4, 16, 32
_REMEMBERED = 0.9  # at each block
_OUTLIER = 8.0  # times the usual error
_KEPT = 64  # rows


class Echo:
    """A regression for each gap between a row and the latest truth. Once truths stop, it adds nothing."""

    def __init__(self) -> None:
        self._said = [(0.0, 0, [0.0])] * _KEPT  # each row's output, its gap, and the errors known then
        self._errors, self._last_row, self._usual = [0.0] * _ERRORS, -_KEPT, 0.0
        self._rows = 0
        self._waiting: list[list[list[float]]] = [[] for _ in range(_LONGEST_GAP + 1)]
        self._sums = np.zeros((_LONGEST_GAP + 1, _ERRORS + 1, _ERRORS + 1))
        self._weights = [[0.0] * _ERRORS] * (_LONGEST_GAP + 1)

    def step(self, output: float) -> float:
        gap = self._rows - self._last_row
        self._said[self._rows % _KEPT] = output, gap, self._errors
        self._rows += 1
        if gap > _LONGEST_GAP:
            return output
        return output + sum(
            weight * error for weight, error in zip(self._weights[gap], self._errors, strict=True)
        )

    def learn(self, truth: float, row: int) -> None:
        if row < max(self._last_row, self._rows - _KEPT):
            return
        output, gap, before = self._said[row % _KEPT]
        self._usual = self._usual or abs(truth - output)
        limit = _OUTLIER * self._usual
        error = min(max(truth - output, -limit), limit)
        self._usual += 0.05 * (abs(error) - self._usual)
        self._errors, self._last_row = [error, *self._errors[:-1]], row
        if gap <= _LONGEST_GAP:
            self._waiting[gap].append([*before, error])
            if len(self._waiting[gap]) == _BLOCK:
                self._solve(gap)

    def _solve(self, gap: int) -> None:
        block, sums = np.array(self._waiting[gap]), self._sums[gap]
        self._waiting[gap] = []
        # Every block counts alike, or the large errors at the start would rule for long.
        block /= np.abs(block).max() + 1e-300
        sums[:] = _REMEMBERED * sums + block.T @ block
        ridge = (1e-4 * np.trace(sums) + 1e-12) * np.eye(_ERRORS)
        self._weights[gap] = np.linalg.solve(sums[:-1, :-1] + ridge, sums[:-1, -1]).tolist()
