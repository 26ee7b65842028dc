"""Sequences that come one after another."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamrk.model.model import Model
from streamrk.model.stream import Stream
from streamrk.model.streams import RefusedStream


class InTurn:
    """Stands in for `Streams` where each call is for one key, as a lone `Stream` is faster."""

    def __init__(self, model: Model) -> None:
        self._model, self._spare = model, [model.stream()]
        self._open: dict[int, Stream] = {}

    def __iter__(self) -> Iterator[int]:
        return iter(self._open)

    def __contains__(self, key: int) -> bool:
        return key in self._open

    def step(self, keys: Any, frames: np.ndarray, measured: np.ndarray | None) -> np.ndarray:
        if (key := int(keys[0])) not in self._open:
            self._open[key] = self._spare.pop() if self._spare else self._model.stream()
        try:
            return self._open[key].push(frames, measured)
        except ValueError as error:
            raise RefusedStream(key, getattr(error, "cause", str(error))) from None

    def push(self, blocks: dict[int, np.ndarray], measured: Any) -> dict[int, np.ndarray]:
        return {key: self.step([key], block, measured and measured[key]) for key, block in blocks.items()}

    def add(self, key: int, state: bytes) -> None:
        self._open[key] = self._model.stream(state=state)

    def snapshot(self, key: int) -> bytes:
        return self._open[key].snapshot()

    def finish(self, key: int) -> np.ndarray:
        self._spare.append(self._open.pop(key))
        return self._spare[-1].finish()
