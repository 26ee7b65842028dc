"""One client's stream: a message in, a reply out. Nothing here waits or touches the network."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamrk.engine.checks import require
from streamrk.model.model import Model
from streamrk.serve import protocol
from streamrk.serve.limits import Limits
from streamrk.serve.protocol import Close, Closing, Finish, Push, Snapshot, Start
from streamrk.speech.labeller import require_audio_classifier, segmenter_for
from streamrk.speech.mouth import viseme_weights

Reply = dict[str, Any]
# The work of a snapshot, and of following one measured row, in frames.
_SNAPSHOT_COST, _MEASURED_COST = 500, 30


class Job(NamedTuple):
    """A checked message. If `run` raises ValueError, the stream is as it was."""

    cost: float  # in frames
    run: Callable[[], Reply]


class Session:
    def __init__(self, model: Model, start: Start, limits: Limits) -> None:
        self._model, self._start, self._limits, self._first = model, start, limits, start.first
        # The rate is always stated, so that a snapshot cannot bring in another.
        rate = (model.sample_rate or None) if start.sample_rate is None else start.sample_rate
        if model.sample_rate:
            rates = protocol.sample_rates(model)
            require(rate in rates, f"the sample rate must be one of {', '.join(map(str, rates))}")
        else:
            require(start.channels == 1, "this model takes sensor rows, so channels has no meaning")
        if start.segments or start.visemes:
            require_audio_classifier(model)
        self._stream = model.stream(rate, state=start.snapshot)
        encoding = start.encoding or ("int16" if model.sample_rate else "float64")
        self._dtype = np.dtype(encoding).newbyteorder("<")
        self._width = start.channels * len(model.inputs)
        self._frames_per_row = 1 / (model.hop * rate) if rate else 1.0
        self._segmenter = segmenter_for(model) if start.segments else None
        if self._segmenter:
            self._segmenter.skip(self._first * model.hop)
        # Labels that are not phones fail now, not in mid-stream.
        self._rows(np.empty((0, len(model.outputs))))

    def plan(self, data: str | bytes) -> Job:
        if len(data) > self._limits.message_bytes:
            raise Closing(Close.TOO_BIG, f"a message may have at most {self._limits.message_bytes} bytes")
        if isinstance(data, bytes):
            return self._push(self._unpack(data))
        match protocol.decode(data):
            case Push(frames, measured):
                require(not self._model.sample_rate, "send audio in binary messages")
                block = _matrix("frames", frames, self._model.inputs)
                if measured is None:
                    return self._push(block)
                require(len(measured) == len(frames), "measured needs one row for each frame")
                return self._push(block, _matrix("measured", measured, self._model.targets))
            case Finish():
                return Job(self._model.lookahead, self._finish)
            case Snapshot():
                return Job(_SNAPSHOT_COST, lambda: {"type": "snapshot", "resume": self.resume()})
        raise ValueError("this stream has started already")

    def resume(self) -> Reply:
        """The fields of a start message that carries on from here."""
        return {"snapshot": self._stream.snapshot(), "first": self._first}

    def _unpack(self, data: bytes) -> np.ndarray:
        if len(data) % (self._width * self._dtype.itemsize):
            raise ValueError(f"{len(data)} bytes are not whole rows of {self._width} × {self._dtype.name}")
        values = np.frombuffer(data, self._dtype)
        if not self._model.sample_rate:
            values = values.astype(np.float64)
        return values if self._width == 1 else values.reshape(-1, self._width)

    def _push(self, block: np.ndarray, measured: np.ndarray | None = None) -> Job:
        frames = len(block) * self._frames_per_row
        if round(frames) > self._limits.message_frames:
            raise Closing(Close.TOO_BIG, f"a message may have at most {self._limits.message_frames} frames")
        cost = frames * (_MEASURED_COST if measured is not None and self._model.has_feedback else 1)
        return Job(cost, lambda: self._rows(self._stream.push(block, measured)))

    def _finish(self) -> Reply:
        reply: Reply = self._rows(self._stream.finish()) | {"type": "finished"}
        if self._segmenter:
            reply["segments"] += self._segmenter.finish()
        self._first = 0
        return reply

    def _rows(self, outputs: np.ndarray) -> Reply:
        model = self._model
        reply: Reply = {"type": "rows", "first": self._first, "outputs": outputs}
        if model.sample_rate:
            reply["times"] = model.times(len(outputs), self._first)
        if labels := model.labels:
            probabilities = outputs[:, : len(labels)]
            reply["labels"] = [labels[best] for best in probabilities.argmax(axis=1).tolist()]
            if self._start.visemes:
                reply["visemes"] = viseme_weights(probabilities, labels)
            if self._segmenter:
                reply["segments"] = self._segmenter.push(probabilities)
        self._first += len(outputs)
        return reply


def _matrix(field: str, rows: Sequence[Sequence[float | None]], names: Sequence[str]) -> np.ndarray:
    if set(map(len, rows)) - {len(names)}:
        raise ValueError(f"each row of {field} must have one value for each of: {', '.join(names)}")
    return np.array(rows, np.float64).reshape(-1, len(names))
