"""Which row a truth belongs to. River passes only its features, which a scaler may have changed since."""

import functools
import math
import operator
import zlib
from array import array
from collections.abc import Hashable

import numpy as np

from streamrk.river.columns import Row
from streamrk.train.online.history import LENGTH

_RATE = 0.1  # at which a record is renewed
_RECORD = 3.0  # how much more a record counts than one row's distance
_PROOF = 20  # truths, before which the records say little


class Timeline:
    """Keeps a mark, one number, for each recent row that waits for its truth.

    Each delay has a record of how far its rows were from the truths' own, and so has the next row in order.
    The records decide among rows that are equal, or that are all a little off.
    """

    def __init__(self) -> None:
        self.rows = 0
        # These give single items faster than NumPy does.
        self._marks, self._waits = array("d", [0]) * LENGTH, bytearray(LENGTH)
        self._oldest = 0  # no row before it waits
        self._level = self._spread = 0.0  # of the marks
        self._records, self._order_record = np.zeros(0), 0.0
        self._truths, self._last_row, self._last_delay, self._is_regular = 0, -1, -1, False
        self._began_blank = self._is_scaled = False

    def add(self, row: Row) -> None:
        mark, slot = _mark(row), self.rows % LENGTH
        self._marks[slot], self._waits[slot] = mark, True
        self.rows += 1
        share = 1 / self.rows if self.rows < 1000 else 1e-3
        self._level += share * (mark - self._level)
        self._spread += share * (abs(mark - self._level) - self._spread)
        if not self._truths:
            # A scaler that has learned nothing gives zeros.
            self._began_blank = self._level == self._spread == 0

    def answer(self, number: int) -> None:
        delay = self.rows - 1 - number
        self._waits[number % LENGTH], self._is_regular = False, delay == self._last_delay
        self._truths, self._last_row, self._last_delay = self._truths + 1, number, delay

    def find(self, row: Row) -> int | None:
        """The number of the waiting row that has these features, or None if they are those of a new row."""
        mark, newest = _mark(row), self.rows - 1
        if self._is_regular:
            slot = (newest - self._last_delay) % LENGTH
            if self._waits[slot] and self._marks[slot] == mark:
                return newest - self._last_delay
        self._oldest = max(self._oldest, self.rows - LENGTH)
        while self._oldest < self.rows and not self._waits[self._oldest % LENGTH]:
            self._oldest += 1
        if not (span := self.rows - self._oldest):
            return None
        slots = np.arange(newest, newest - span, -1) % LENGTH
        delay = self._delay(
            np.abs(np.frombuffer(self._marks)[slots] - mark), np.frombuffer(self._waits, bool)[slots]
        )
        return None if delay is None else newest - delay

    def _delay(self, distances: np.ndarray, waits: np.ndarray) -> int | None:
        """Both arrays are by delay: the newest row comes first."""
        in_order = self.rows - 2 - self._last_row
        likely = [each for each in (in_order, self._last_delay, 0) if 0 <= each < len(waits) and waits[each]]
        records = self._renewed(distances, in_order if in_order in likely else None)
        costs = distances + _RECORD * records
        # River's own loop has one prediction between truths, and none between its last ones.
        alternates = in_order in likely and in_order == self._last_delay
        follows = alternates or (in_order in likely and in_order == self._last_delay - 1)
        equal = np.flatnonzero(waits & (distances == 0))
        if len(equal) and not (self._is_scaled and follows):
            equal = np.array([*(each for each in likely if distances[each] == 0), *equal])
            return int(equal[costs[equal].argmin()])

        # No row is the same, so a scaler has moved, or this row was never predicted.
        if not likely:
            return None
        best, rival = in_order if follows else min(likely, key=costs.item), int(records.argmin())
        # A running scaler moves less and less, and further during a long delay.
        drift = max((30 + 5 * best) / (self._truths + 1), 0.02) * self._spread
        # The rival's row may have had another's truth by mistake, so it need not be waiting.
        if records[best] > (2 if records[best] > drift else 8) * records[rival] and self._truths > _PROOF:
            best = rival
        self._is_scaled |= self._began_blank and (alternates or self._truths < _PROOF)
        if alternates or (self._is_scaled and (follows or best == self._last_delay)):
            return best
        return (
            best if distances[best] <= min(drift, np.inf if self._is_scaled else 0.1 * self._spread) else None
        )

    def _renewed(self, distances: np.ndarray, in_order: int | None) -> np.ndarray:
        """The record of each delay. That of the next row in order is the better of its two."""
        distances = np.minimum(distances, 3 * self._spread)
        untried = np.full(max(len(distances) - len(self._records), 0), self._spread)
        records = np.append(self._records[: len(distances)], untried)
        records += _RATE * (distances - records)
        self._records = records.copy()
        if in_order is not None:
            self._order_record += _RATE * (distances[in_order] - self._order_record)
            records[in_order] = min(records[in_order], self._order_record)
        return records


def _mark(row: Row) -> float:
    """Equal for equal rows, whatever the order of their keys, and near for near ones."""
    return math.fsum(map(operator.mul, map(_weight, row), row.values(), strict=True))


@functools.lru_cache(1024)
def _weight(key: Hashable) -> float:
    return 1 + zlib.crc32(str(key).encode(errors="replace")) / 2**32
