"""Everything that changes while a model runs."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from streamrk.engine.jit import compiled_in_place
from streamrk.engine.stage import arrays, require
from streamrk.frontend.resample import Resample
from streamrk.frontend.samples import mono
from streamrk.frontend.scaling import Scale
from streamrk.model import document
from streamrk.model.compose import Chain
from streamrk.model.tapes import BaseTape

if TYPE_CHECKING:
    from streamrk.model.model import Model

LARGEST_INPUT = 1e30


def default_names(channels: int) -> tuple[str, ...]:
    """For inputs that came without names."""
    return tuple(f"x{number + 1}" for number in range(channels))


class Stream:
    """One sequence through a model. Row i of all that it returns belongs to frame i.

    A call that raises ValueError leaves the stream as it was. Use a stream from one thread at a time.
    """

    def __init__(self, model: "Model", sample_rate: int | None = None, state: bytes | None = None) -> None:
        saved = None if state is None else _open_snapshot(model, state, sample_rate)
        rate = saved["sample_rate"] if saved else model.sample_rate if sample_rate is None else sample_rate
        require(model.sample_rate or not rate, "this model takes sensor rows, which have no sample rate")
        require(
            isinstance(rate, int | float | np.integer | np.floating) and rate % 1 == 0,
            f"a sample rate is a whole number of Hz, not {rate!r}",
        )
        self.model, self.sample_rate = model, int(rate)
        self._width = len(model.inputs)
        self._chain = model.chain
        if rate != model.sample_rate:
            self._chain = Chain((Resample(self.sample_rate, model.sample_rate), *model.stages))
            self._chain.outputs(1)
        self._one_frame = None if model.sample_rate or model.lookahead else (1, self._width)
        self.reset()
        # A tape refuses before it changes. Only when other stages may have moved first is a copy needed.
        parts = list(self._chain.parts())
        stateful = sum(bool(arrays(state)) for state in self._state)
        self._rolls_back = any(part.refuses for part in parts) and (
            stateful > 1 or len(parts) > len(self._state)
        )
        # An empty block compiles every stage now, and not on the first live frame.
        self._advance(np.empty((0, self._width)))
        if saved:
            self._restore(saved["state"])

    def reset(self) -> None:
        """Forget the sequence so far."""
        self._state = self._chain.start(self._width)
        stages = self._chain.stages
        self._steps: list[tuple[Any, Any]] = [
            (stage.advance, state) for stage, state in zip(stages, self._state, strict=True)
        ]
        # A call costs a fifth of a small tape's step, so a sensor model's scaling and checks move into it.
        if len(stages) > 1 and isinstance(stages[0], Scale) and isinstance(stages[1], BaseTape):
            self._steps[:2] = [(stages[1].after(stages[0]), self._state[1])]
            stages = stages[1:]
        self._checks_itself = isinstance(stages[0], BaseTape)

    def step(self, frame: ArrayLike) -> np.ndarray:
        """One frame in, its output out."""
        frames = np.array(frame, np.float64, ndmin=2)
        if frames.shape != self._one_frame:
            require(self._one_frame, "step is for sensor models without look-ahead: use push")
            raise ValueError(f"a frame must have {self._describe_inputs()}, not the shape {np.shape(frame)}")
        return self._advance(frames)[0]

    def push(self, block: ArrayLike, measured: ArrayLike | None = None) -> np.ndarray:
        """Any number of frames, or audio samples, in; the rows that they complete out, as (n, outputs).

        `measured` holds these frames' true targets, or NaN. They set the state of a model with feedback, and
        each affects only later rows. Other models have no use for them.
        """
        frames = mono(block) if self.sample_rate else self._frames(block)
        if measured is None or not self.model.has_feedback:
            return self._advance(frames)
        targets, shape = np.asarray(measured, np.float64), (len(frames), len(self.model.targets))
        targets = targets[:, None] if targets.ndim == 1 else targets
        require(
            targets.shape == shape, f"the measured targets must have the shape {shape}, not {targets.shape}"
        )
        _require_usable(frames)
        _require_usable(np.where(np.isnan(targets), 0.0, targets))
        return self._or_undone(self._chain.guide, frames, targets)

    def finish(self) -> np.ndarray:
        """The rows still held by the look-ahead. The stream then starts a new sequence."""
        rows = self._or_undone(self._chain.finish, np.empty((0, self._width)))
        self.reset()
        return rows

    def snapshot(self) -> bytes:
        """Bytes from which `model.stream(state=...)` carries on, in any process."""
        content = {
            "model": self.model.checksum,
            "sample_rate": self.sample_rate,
            "state": arrays(self._state),
        }
        return document.seal("snapshot", content)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stream, (self.model, None, self.snapshot())

    def _frames(self, block: Any) -> np.ndarray:
        if hasattr(block, "columns"):
            block = self._by_name(block)
        require(not np.iscomplexobj(block), "frames must be real numbers")
        frames = np.ascontiguousarray(block, np.float64)
        if frames.ndim == 1 and (self._width == 1 or not len(frames)):
            return frames.reshape(-1, self._width)
        if frames.shape[1:] != (self._width,):
            raise ValueError(
                f"a block must be rows of {self._describe_inputs()}, not the shape {frames.shape}"
            )
        return frames

    def _by_name(self, table: Any) -> Any:
        inputs, columns = self.model.inputs, {str(name).casefold(): name for name in table.columns}
        names = [name if name in table.columns else columns.get(name.casefold()) for name in inputs]
        if None not in names:
            return table[names]
        unnamed = inputs == default_names(len(inputs)) or not any(
            isinstance(name, str) for name in table.columns
        )
        require(unnamed, f"the table has no column {inputs[names.index(None)]!r}")
        return table

    def _describe_inputs(self) -> str:
        return f"{self._width} channel{'s' * (self._width > 1)} ({', '.join(self.model.inputs)})"

    def _advance(self, frames: np.ndarray) -> np.ndarray:
        if not self._checks_itself:
            _require_usable(frames)
        before = self._copy_state() if self._rolls_back else None
        rows = frames
        try:
            for advance, state in self._steps:
                rows = advance(state, rows)
        except ValueError:
            if before:
                self._restore(before)
            _require_usable(frames)
            raise
        return rows

    def _or_undone(self, call: Any, *blocks: np.ndarray) -> np.ndarray:
        before = self._copy_state()
        try:
            return call(self._state, *blocks)
        except ValueError:
            self._restore(before)
            raise

    def _copy_state(self) -> list[np.ndarray]:
        return [array.copy() for array in arrays(self._state)]

    def _restore(self, saved: list[np.ndarray]) -> None:
        current = arrays(self._state)
        require(len(saved) == len(current), "cannot resume: the snapshot does not fit the model")
        for array, old in zip(current, saved, strict=True):
            require(
                (old.shape, old.dtype) == (array.shape, array.dtype),
                "cannot resume: the snapshot does not fit the model",
            )
            array[...] = old


def _open_snapshot(model: "Model", data: bytes, sample_rate: int | None) -> dict[str, Any]:
    try:
        saved = document.unseal("snapshot", bytes(data))
        require(
            saved.keys() == {"model", "sample_rate", "state"} and isinstance(saved["state"], list),
            "it has the wrong fields",
        )
        require(
            isinstance(saved["model"], bytes) and saved["model"] == model.checksum,
            "it was taken from another model",
        )
        require(
            isinstance(saved["sample_rate"], int) and sample_rate in (None, saved["sample_rate"]),
            f"it was taken at {saved['sample_rate']} Hz",
        )
        for array in saved["state"]:
            require(isinstance(array, np.ndarray) and np.isfinite(array).all(), "its state is not finite")
            require(
                array.dtype.kind == "f" or np.all((array >= 0) & (array < 2**62)), "a count is out of range"
            )
    except ValueError as error:
        raise ValueError(f"cannot resume from this snapshot: {error}") from error
    return saved


def _require_usable(frames: np.ndarray) -> None:
    if (row := _first_unusable(frames)) >= 0:
        raise ValueError(
            f"row {row} of this block holds NaN, infinity or a value beyond ±{LARGEST_INPUT:g}"
        ) from None


@compiled_in_place
def _first_unusable(frames: np.ndarray) -> int:
    for row in range(len(frames)):
        for column in range(frames.shape[1]):
            if not abs(frames[row, column]) <= LARGEST_INPUT:
                return row
    return -1
