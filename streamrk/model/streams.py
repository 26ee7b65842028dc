"""Many streams over one model, which advance together."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from streamrk.engine.checks import require
from streamrk.engine.state import RefusedFrame, arrays, mapped, members, one_by_one, state_of
from streamrk.model import inputs, plan, snapshots
from streamrk.model.slots import Slots

if TYPE_CHECKING:
    from streamrk.model.model import Model

MAX_STREAMS = 1_000_000
MAX_BYTES = 4 << 30


class RefusedStream(ValueError):
    """One stream's input made the whole call fail."""

    def __init__(self, key: Hashable, cause: str) -> None:
        super().__init__(key, cause)
        self.key, self.cause = key, cause

    def __str__(self) -> str:
        return f"the input of stream {self.key!r} is refused: {self.cause}"


class Streams:
    """Sequences through one model, each under a key. A new key starts a stream, which equals a lone `Stream`.

    A call that raises ValueError changes no stream and starts none. Use the set from one thread at a time.
    """

    def __init__(self, model: Model, sample_rate: int | None = None, limit: int | None = None) -> None:
        self.model, self.sample_rate = model, inputs.sample_rate(model, sample_rate)
        self._plan, self._nothing = plan.plan_of(model, self.sample_rate), np.empty((0, len(model.inputs)))
        fresh = self._plan.chain.start(len(model.inputs))
        if limit is None:
            limit = min(MAX_STREAMS, MAX_BYTES // (1 + sum(array.nbytes for array in arrays(fresh))))
        require(limit >= 1, f"the limit on streams must be 1 or more, not {limit}")
        self.limit, self._slots = limit, Slots(fresh, limit)
        self._bound: tuple[Any, list[plan.RunEach]] = None, []
        # Empty blocks compile every stage now, and not on the first live frame.
        self._plan.bound(fresh)(self._nothing)

    def __len__(self) -> int:
        return len(self._slots.of_key)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(list(self._slots.of_key))

    def __contains__(self, key: Hashable) -> bool:
        return key in self._slots.of_key

    def step(self, keys: Collection[Any], frames: ArrayLike, measured: ArrayLike | None = None) -> np.ndarray:
        """Frame i goes to the stream keys[i], and row i is its output.

        A key that repeats takes its frames in order. `measured` is as in `Stream.push`.
        """
        require(self._plan.steps, "step is for sensor models without look-ahead: use push")
        require(not isinstance(keys, str | bytes), f"give a key for each frame, as in [{keys!r:.40}]")
        block = inputs.as_frames(self.model, frames)
        require(len(keys) == len(block), f"there are {len(keys)} keys for {len(block)} frames")
        return self._advance(keys, block, measured=measured)[1]

    def push(
        self, blocks: Mapping[Any, ArrayLike], measured: Mapping[Any, ArrayLike] | None = None
    ) -> dict[Any, np.ndarray]:
        """`Stream.push` for each key: any number of frames or samples in, the rows that they complete out."""
        frames, targets = [self._nothing], [np.empty((0, len(self.model.targets)))]
        for key, block in blocks.items():
            try:
                frames.append(inputs.as_frames(self.model, block))
                if measured:
                    unknown = np.full((len(frames[-1]), len(self.model.targets)), np.nan)
                    targets.append(inputs.as_targets(self.model, measured.get(key, unknown), len(unknown)))
            except ValueError as error:
                raise RefusedStream(key, str(error)) from None
        counts, known = list(map(len, frames[1:])), np.concatenate(targets) if measured else None
        slots, rows = self._advance(list(blocks), np.concatenate(frames), counts, known)
        given = {self._slots.keys[slots[own[0]]]: rows[own] for own in members(slots)}
        return {key: given.get(key, rows[:0]) for key in blocks}

    def add(self, key: Hashable, state: bytes | None = None) -> None:
        """Start a stream, afresh or from the snapshot of any stream of this model."""
        require(key not in self, f"there is a stream {key!r} already")
        with self._slots.taken([key]) as (slot,):
            if state is not None:
                saved = snapshots.unseal(self.model, state, self.sample_rate)[1]
                snapshots.restore(state_of(self._slots.states, slot), saved)

    def snapshot(self, key: Hashable) -> bytes:
        """Bytes from which `add`, or `model.stream(state=...)`, carries on, in any process."""
        return snapshots.seal(self.model, self.sample_rate, self._state(key))

    def finish(self, key: Hashable) -> np.ndarray:
        """The rows that a stream's look-ahead still holds. The stream then leaves."""
        rows = np.empty((0, len(self.model.outputs)))
        if not self._plan.steps:
            try:
                rows = self._plan.finish(mapped(np.copy, self._state(key)))
            except RefusedFrame as error:
                raise RefusedStream(key, error.cause) from None
        self.remove(key)
        return rows

    def remove(self, key: Hashable) -> None:
        """Drop a stream, with any rows that it holds."""
        self._slots.release(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Streams, (self.model, self.sample_rate, self.limit), {key: self.snapshot(key) for key in self}

    def __setstate__(self, states: dict[Hashable, bytes]) -> None:
        for key, state in states.items():
            self.add(key, state)

    def _state(self, key: Hashable) -> Any:
        return state_of(self._slots.states, self._slots.of_key[key])

    def _advance(
        self,
        keys: Any,
        frames: np.ndarray,
        counts: list[int] | None = None,
        measured: ArrayLike | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The output rows and the slot of each, where each key takes one frame, or its count of them."""
        guided = measured is not None and self.model.has_feedback
        with self._slots.taken(keys) as taken:
            slots, states, before = np.repeat(taken, counts) if counts else taken, self._slots.states, []
            try:
                if self._plan.needs_undo(frames) or guided:
                    touched = np.unique(taken)
                    before = [(array, array[touched]) for array in arrays(states)]
                if measured is not None and guided:
                    targets = inputs.as_targets(self.model, measured, len(frames))
                    slots, frames = one_by_one(self._plan.guide, states, slots, frames, targets)
                else:
                    for run in self._runs(states):
                        slots, frames = run(slots, frames) if len(frames) else (slots, frames)
            except ValueError as error:
                for array, old in before:
                    array[touched] = old
                if isinstance(error, RefusedFrame | inputs.UnusableRow):
                    raise RefusedStream(self._slots.keys[slots[error.frame]], error.cause) from None
                raise
        return slots, frames if len(frames) else np.empty((0, len(self.model.outputs)))

    def _runs(self, states: Any) -> list[plan.RunEach]:
        """The states move in memory when more streams join."""
        if self._bound[0] is not states:
            self._bound = states, self._plan.bound_each(states)
        return self._bound[1]
