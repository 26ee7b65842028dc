"""Many streams over one model, which advance together."""

import contextlib
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from streamrk.engine.stage import RefusedFrame, arrays, mapped, members, one_by_one, require, state_of
from streamrk.model import cores, inputs, plan, snapshots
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

    def __init__(self, model: "Model", sample_rate: int | None = None, limit: int | None = None) -> None:
        self.model, self.sample_rate = model, inputs.sample_rate(model, sample_rate)
        self._plan, self._nothing = plan.plan_of(model, self.sample_rate), np.empty((0, len(model.inputs)))
        self._chain, self._row_for_row = self._plan.chain, self._plan.steps
        fresh = self._chain.start(len(model.inputs))
        if limit is None:
            limit = min(MAX_STREAMS, MAX_BYTES // (1 + sum(array.nbytes for array in arrays(fresh))))
        require(limit >= 1, f"the limit on streams must be 1 or more, not {limit}")
        self.limit, self._slots = limit, Slots(fresh, limit)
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
        require(self._row_for_row, "step is for sensor models without look-ahead: use push")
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
        if not self._row_for_row:
            try:
                rows = self._chain.finish(mapped(np.copy, self._state(key)), self._nothing)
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
            slots, states = np.repeat(taken, counts) if counts else taken, self._slots.states
            try:
                with self._undoable(taken, self._plan.needs_undo(frames) or guided):
                    if measured is not None and guided:
                        targets = inputs.as_targets(self.model, measured, len(frames))
                        return self._in_turn(self._chain.guide, states, slots, frames, targets)
                    for (link, _), own in zip(self._plan.links, self._plan.split(states), strict=True):
                        if link.lookahead or link.resamples:
                            slots, frames = self._in_turn(link.advance, own, slots, frames)
                        elif len(frames):
                            frames = cores.advance_each(link, own, slots, frames)
            except (RefusedFrame, inputs.UnusableRow) as error:
                raise RefusedStream(self._slots.keys[slots[error.frame]], error.cause) from None
        return slots, frames if len(frames) else np.empty((0, len(self.model.outputs)))

    def _in_turn(
        self, call: Any, states: Any, slots: np.ndarray, *blocks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The slow way, for stages whose rows are not one for each frame, and for measured targets."""
        if not len(slots):
            return slots, blocks[0]
        places, outputs = zip(*one_by_one(call, states, slots, *blocks), strict=True)
        if self._row_for_row:
            return slots, np.concatenate(outputs)[np.argsort(np.concatenate(places))]
        return np.repeat([slots[own[0]] for own in places], list(map(len, outputs))), np.concatenate(outputs)

    @contextlib.contextmanager
    def _undoable(self, slots: np.ndarray, needed: bool) -> Iterator[None]:
        touched = np.unique(slots) if needed else slots
        before = [(array, array[touched]) for array in arrays(self._slots.states)] if needed else []
        try:
            yield
        except ValueError:
            for array, old in before:
                array[touched] = old
            raise
