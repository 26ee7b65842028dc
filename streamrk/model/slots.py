"""The states of many streams in shared arrays, and which key has which place in them."""

import contextlib
import itertools
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from streamrk.engine import simd
from streamrk.engine.checks import require
from streamrk.engine.state import State, arrays, mapped


class TooManyStreams(ValueError):
    pass


class Slots:
    """Each array in `states` has a leading axis of slots. A key that leaves frees its slot for the next."""

    def __init__(self, fresh: State, limit: int) -> None:
        self._fresh, self._limit = arrays(fresh), limit
        self.states = mapped(lambda array: array[None][:0], fresh)
        self.of_key: dict[Hashable, int] = {}
        self.keys: list[Hashable] = []  # by slot
        self._free: list[int] = []
        self._latest: tuple[Any, np.ndarray] | None = None

    @contextlib.contextmanager
    def taken(self, keys: Any) -> Iterator[np.ndarray]:
        """Each key's slot. New keys join, and leave again if the block raises."""
        if not isinstance(keys, list | tuple | range):
            keys = np.asarray(keys) if hasattr(keys, "__array__") else list(keys)
        # A look-up costs as much as a small model's frame, and the same keys usually come again.
        if self._latest and _same(keys, self._latest[0]):
            yield self._latest[1]
            return
        listed, new = keys.tolist() if isinstance(keys, np.ndarray) else keys, []
        try:
            slots = self._find(listed)
        except KeyError:
            new = [key for key in dict.fromkeys(listed) if key not in self.of_key]
            self._join(new)
            slots = self._find(listed)
        self._latest = keys.copy() if hasattr(keys, "copy") else keys, slots
        try:
            yield slots
        except BaseException:
            for key in new:
                self.release(key)
            raise

    def release(self, key: Hashable) -> None:
        self._free.append(self.of_key.pop(key))
        self.keys[self._free[-1]] = self._latest = None

    def _find(self, keys: Any) -> np.ndarray:
        return np.fromiter(map(self.of_key.__getitem__, keys), np.int64, len(keys))

    def _join(self, keys: list[Hashable]) -> None:
        require(all(key == key for key in keys), "NaN cannot be a stream's key")
        room = self._limit - len(self.of_key)
        if len(keys) > room:
            raise TooManyStreams(f"stream {keys[room]!r} cannot join: the limit is {self._limit:,} streams")
        if len(keys) > len(self._free):
            self._grow(min(self._limit, max(2 * len(self.keys), len(self.of_key) + len(keys))))
        slots = [self._free.pop() for _ in keys]
        for array, fresh in zip(arrays(self.states), self._fresh, strict=True):
            array[slots] = fresh
        for key, slot in zip(keys, slots, strict=True):
            self.of_key[key], self.keys[slot] = slot, key

    def _grow(self, size: int) -> None:
        def larger(array: np.ndarray) -> np.ndarray:
            grown = simd.aligned((size, *array.shape[1:]), array.dtype)
            grown[: len(array)] = array
            return grown

        self.states = mapped(larger, self.states)
        self._free[:0] = reversed(range(len(self.keys), size))
        self.keys += itertools.repeat(None, size - len(self.keys))


def _same(keys: Any, others: Any) -> bool:
    if not isinstance(keys, np.ndarray):
        return keys is others or (type(keys) is type(others) and keys == others)
    # Equal bytes are equal keys, and compare faster than text does. `others` keeps any objects alive.
    return (
        isinstance(others, np.ndarray) and keys.dtype == others.dtype and keys.tobytes() == others.tobytes()
    )
