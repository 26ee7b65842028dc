"""The latest rows of a stream, and those of their truths that have come."""

import numpy as np

from streamrk.train.examples import Examples

LENGTH = 16_384


class History:
    """A row may be wider than those before it. NaN stands for a channel that has had no value yet."""

    def __init__(self) -> None:
        self.rows = 0  # so far
        self._frames, self._truths = np.zeros((LENGTH, 0)), np.full(LENGTH, np.nan)

    def add(self, frame: np.ndarray) -> None:
        if more := len(frame) - self._frames.shape[1]:
            self._frames = np.pad(self._frames, ((0, 0), (0, more)), constant_values=np.nan)
        self._frames[self.rows % LENGTH], self._truths[self.rows % LENGTH] = frame, np.nan
        self.rows += 1

    def label(self, row: int, truth: float) -> None:
        self._truths[row % LENGTH] = truth

    def examples(self, classes: int) -> Examples:
        """Before its first value, a channel holds that value."""
        slots = np.arange(max(self.rows - LENGTH, 0), self.rows) % LENGTH
        frames = self._frames[slots]
        empty = np.isnan(frames)
        frames = np.where(empty, frames[empty.argmin(axis=0), np.arange(frames.shape[1])], frames)
        return Examples(frames, self._truths[slots, None], np.zeros(1, np.int64), classes)
