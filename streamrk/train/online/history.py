"""The latest rows of a stream, and those of their truths that have come."""

from collections.abc import Sequence

import numpy as np

from streamrk.train.examples import Examples

LENGTH = 16_384


class History:
    """A row may be wider than those before it. NaN stands for a channel that has had no value yet."""

    def __init__(self, channels: int) -> None:
        self.rows = 0  # so far
        self._frames, self._truths = np.zeros((LENGTH, channels)), np.full(LENGTH, np.nan)

    def add(self, frame: Sequence[float]) -> None:
        if more := len(frame) - self._frames.shape[1]:
            self._frames = np.pad(self._frames, ((0, 0), (0, more)), constant_values=np.nan)
        self._frames[self.rows % LENGTH], self._truths[self.rows % LENGTH] = frame, np.nan
        self.rows += 1

    def label(self, row: int, truth: float) -> None:
        self._truths[row % LENGTH] = truth

    def frames(self, most: int) -> np.ndarray:
        """The latest. Before its first value, a channel holds that value."""
        frames = self._frames[self._slots(most)]
        for column in frames.T:
            if (empty := np.isnan(column)).any():
                column[empty] = column[empty.argmin()]
        return frames

    def examples(self, most: int, classes: int) -> Examples:
        return Examples(
            self.frames(most), self._truths[self._slots(most), None], np.zeros(1, np.int64), classes
        )

    def _slots(self, most: int) -> np.ndarray:
        return np.arange(self.rows - min(most, self.rows, LENGTH), self.rows) % LENGTH
