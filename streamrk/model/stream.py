"""Everything that changes while a model runs."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from streamrk.engine.stage import arrays, require
from streamrk.model import inputs, plan, snapshots
from streamrk.model.inputs import require_usable

if TYPE_CHECKING:
    from streamrk.model.model import Model


class Stream:
    """One sequence through a model. Row i of all that it returns belongs to frame i.

    A call that raises ValueError leaves the stream as it was. Use a stream from one thread at a time.
    """

    def __init__(self, model: "Model", sample_rate: int | None = None, state: bytes | None = None) -> None:
        saved = None
        if state is not None:
            sample_rate, saved = snapshots.unseal(model, state, sample_rate)
        self.model, self.sample_rate = model, inputs.sample_rate(model, sample_rate)
        self._width, self._chain = len(model.inputs), plan.chain_at(model, self.sample_rate)
        self._one_frame = None if model.sample_rate or model.lookahead else (1, self._width)
        self.reset()
        self._rolls_back = plan.needs_undo(self._chain, self._state)
        self._checks_itself = plan.checks_itself(self._chain)
        # An empty block compiles every stage now, and not on the first live frame.
        self._advance(np.empty((0, self._width)))
        if saved is not None:
            snapshots.restore(self._state, saved)

    def reset(self) -> None:
        """Forget the sequence so far."""
        self._state = self._chain.start(self._width)
        self._arrays, self._run = arrays(self._state), plan.bound(self._chain, self._state)

    def step(self, frame: ArrayLike) -> np.ndarray:
        """One frame in, its output out."""
        frames = np.array(frame, np.float64, ndmin=2)
        if frames.shape != self._one_frame:
            require(self._one_frame, "step is for sensor models without look-ahead: use push")
            raise ValueError(
                f"a frame must have {inputs.described(self.model)}, not the shape {np.shape(frame)}"
            )
        return self._advance(frames)[0]

    def push(self, block: ArrayLike, measured: ArrayLike | None = None) -> np.ndarray:
        """Any number of frames, or audio samples, in; the rows that they complete out, as (n, outputs).

        `measured` holds these frames' true targets, or NaN. They set the state of a model with feedback, and
        each affects only later rows. Other models have no use for them.
        """
        frames = inputs.as_frames(self.model, block)
        if measured is None or not self.model.has_feedback:
            return self._advance(frames)
        targets = inputs.as_targets(self.model, measured, len(frames))
        require_usable(frames)
        return self._or_undone(self._chain.guide, self._state, frames, targets)

    def finish(self) -> np.ndarray:
        """The rows still held by the look-ahead. The stream then starts a new sequence."""
        rows = self._or_undone(self._chain.finish, self._state, np.empty((0, self._width)))
        self.reset()
        return rows

    def snapshot(self) -> bytes:
        """Bytes from which `model.stream(state=...)` carries on, in any process."""
        return snapshots.seal(self.model, self.sample_rate, self._state)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stream, (self.model, None, self.snapshot())

    def _advance(self, frames: np.ndarray) -> np.ndarray:
        if not self._checks_itself:
            require_usable(frames)
        try:
            return self._or_undone(self._run, frames) if self._rolls_back else self._run(frames)
        except ValueError:
            require_usable(frames)
            raise

    def _or_undone(self, call: Any, *arguments: Any) -> np.ndarray:
        before = [array.copy() for array in self._arrays]
        try:
            return call(*arguments)
        except ValueError:
            snapshots.restore(self._state, before)
            raise
