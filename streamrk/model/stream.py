"""Everything that changes while a model runs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from streamrk.engine.checks import require
from streamrk.engine.state import mapped, overwrite
from streamrk.model import inputs, plan, snapshots

if TYPE_CHECKING:
    from streamrk.model.model import Model


class Stream:
    """One sequence through a model. Row i of all that it returns belongs to frame i.

    A call that raises ValueError leaves the stream as it was, unless it says that the model is unusable.
    Use a stream from one thread at a time.
    """

    def __init__(self, model: Model, sample_rate: int | None = None, state: bytes | None = None) -> None:
        saved = None
        if state is not None:
            sample_rate, saved = snapshots.unseal(model, state, sample_rate)
        self.model, self.sample_rate = model, inputs.sample_rate(model, sample_rate)
        self._plan = plan.plan_of(model, self.sample_rate)
        self._state = self._plan.chain.start(self._plan.inputs)
        self._run, self._step = self._plan.bound(self._state), self._plan.stepper(self._state)
        # An empty block compiles every stage now, and not on the first live frame.
        self._advance(np.empty((0, self._plan.inputs)))
        if saved is not None:
            snapshots.restore(self._state, saved)

    def reset(self) -> None:
        """Forget the sequence so far."""
        overwrite(self._state, self._plan.chain.start(self._plan.inputs))

    def step(self, frame: ArrayLike | Mapping[str, float]) -> np.ndarray:
        """One frame in, its output out. The frame is numbers in the order of `model.inputs`, or a dict."""
        if (out := self._step(frame)) is not None:
            return out
        if type(frame) is dict and (out := self._step(list(map(frame.get, self.model.inputs)))) is not None:
            return out
        require(self._plan.steps, "step is for sensor models without look-ahead: use push")
        return self._advance(inputs.as_frame(self.model, frame))[0]

    def push(self, block: ArrayLike, measured: ArrayLike | None = None) -> np.ndarray:
        """Any number of frames, or audio samples, in; the rows that they complete out, as (n, outputs).

        `measured` holds these frames' true targets, or NaN. They set the state of a model with feedback, and
        each affects only later rows. Other models have no use for them.
        """
        frames = inputs.as_frames(self.model, block)
        if measured is None or not self.model.has_feedback:
            return self._advance(frames)
        targets = inputs.as_targets(self.model, measured, len(frames))
        self._plan.needs_undo(frames)  # for its checks: a guided block is always undone
        return self._or_undone(self._plan.guide, self._state, frames, targets)

    def finish(self) -> np.ndarray:
        """The rows still held by the look-ahead. The stream then starts a new sequence."""
        rows = np.empty((0, len(self.model.outputs)))
        if not self._plan.steps:
            rows = self._or_undone(self._plan.finish, self._state)
        self.reset()
        return rows

    def snapshot(self) -> bytes:
        """Bytes from which `model.stream(state=...)` carries on, in any process."""
        return snapshots.seal(self.model, self.sample_rate, self._state)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stream, (self.model, None, self.snapshot())

    def _advance(self, frames: np.ndarray) -> np.ndarray:
        return self._or_undone(self._run, frames) if self._plan.needs_undo(frames) else self._run(frames)

    def _or_undone(self, call: Any, *arguments: Any) -> np.ndarray:
        before = mapped(np.ndarray.copy, self._state)
        try:
            return call(*arguments)
        except ValueError:
            overwrite(self._state, before)
            raise
