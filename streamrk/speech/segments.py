"""Labelled stretches of time, and the decoder that finds them in per-frame probabilities."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamrk.engine.jit import compiled

SILENCE = "sil"
GAP = ""  # the label of audio that was lost
LEAST_PROBABILITY = 1e-6  # so that one overconfident frame cannot veto a label


class Segment(NamedTuple):
    """A label that holds from `start` up to `end`, in seconds."""

    start: float
    end: float
    label: str
    confidence: float = 1.0


class Segmenter:
    """A fixed-lag Viterbi decoder: a frame's label is decided, for good, when `lag` more frames have come.

    A path scores the sum of its log probabilities, less `switch_cost` for each change of label. Segments are
    contiguous from 0 and meet midway between frame centres. Their confidence is the label's mean probability.
    """

    def __init__(
        self,
        labels: Sequence[str],
        *,
        hop: float = 0.01,
        first_centre: float = 0.0125,
        lag: int = 4,
        switch_cost: float = 3.0,
    ) -> None:
        if not (len(labels) > 0 and hop > 0 and lag >= 0 and 0 <= switch_cost < np.inf):
            raise ValueError(
                "a Segmenter needs labels, a positive hop, and a lag and switch cost of 0 or more"
            )
        self.labels = tuple(labels)
        self.hop, self.first_centre, self.lag, self.switch_cost = hop, first_centre, lag, float(switch_cost)
        self.reset()
        _decode(self._waiting, self._scores, -1, 0, lag, self.switch_cost)  # compile before live audio waits

    def reset(self) -> None:
        """Start again at time 0."""
        self._waiting = np.empty((0, len(self.labels)))
        self._scores = np.zeros(len(self.labels))
        self._decided = 0
        self._skipped = 0.0
        self._open(-1, 0.0)

    @property
    def current(self) -> str | None:
        """The label of the newest decided frame."""
        return self.labels[self._label] if self._label >= 0 else None

    def push(self, probabilities: np.ndarray) -> list[Segment]:
        """Take (frames, labels) probabilities and give the segments that they finish."""
        rows = np.asarray(probabilities, np.float64, order="C")
        if rows.ndim != 2 or rows.shape[1] != len(self.labels):
            raise ValueError(
                f"expected probabilities of shape (frames, {len(self.labels)}), not {rows.shape}"
            )
        if not np.isfinite(rows).all():
            raise ValueError("the probabilities hold NaN or infinity")
        self._waiting = np.concatenate([self._waiting, rows])
        return self._decide(len(self._waiting) - self.lag)

    def skip(self, seconds: float) -> list[Segment]:
        """Mark lost audio: later frames lie `seconds` later. Gives the open segments, then a `GAP`."""
        if not 0 <= seconds < np.inf:
            raise ValueError(f"cannot skip {seconds} seconds")
        if seconds == 0:
            return []
        segments = self._flush()
        self._skipped += seconds
        segments.append(Segment(self._start, self._start + seconds, GAP, 0.0))
        self._open(-1, segments[-1].end)
        self._scores[:] = 0
        return segments

    def finish(self, duration: float | None = None) -> list[Segment]:
        """Give the remaining segments, the last one ending at `duration` if that is given, and reset."""
        segments = self._flush()
        self.reset()
        if duration is not None and (segments := [s for s in segments if s.start < duration]):
            segments[-1] = segments[-1]._replace(end=duration)
        return segments

    def snapshot(self) -> list[Any]:
        """Numbers and arrays, from which a segmenter with the same settings carries on after `restore`."""
        segment = [self._label, self._start, self._total, self._frames]
        return [self._waiting.copy(), self._scores.copy(), self._decided, self._skipped, segment]

    def restore(self, saved: list[Any]) -> None:
        waiting, scores, self._decided, self._skipped, segment = saved
        self._waiting, self._scores = waiting.copy(), scores.copy()
        self._label, self._start, self._total, self._frames = segment

    def _flush(self) -> list[Segment]:
        return self._decide(len(self._waiting)) + self._close(-1)

    def _decide(self, count: int) -> list[Segment]:
        if count <= 0:
            return []
        evidence = np.log(np.maximum(self._waiting, LEAST_PROBABILITY))
        path = _decode(evidence, self._scores, self._label, count, self.lag, self.switch_cost)
        segments = []
        for label, probability in zip(
            path.tolist(), self._waiting[np.arange(count), path].tolist(), strict=True
        ):
            if label != self._label:
                segments += self._close(label)
            self._total += probability
            self._frames += 1
            self._decided += 1
        self._waiting = self._waiting[count:].copy()
        return segments

    def _open(self, label: int, start: float) -> None:
        self._label, self._start, self._total, self._frames = label, start, 0.0, 0

    def _close(self, next_label: int) -> list[Segment]:
        """End the open segment, if there is one, after the newest decided frame."""
        if self.current is None:
            self._label = next_label
            return []
        end = round(self._skipped + self.first_centre + (self._decided - 0.5) * self.hop, 9)
        segment = Segment(self._start, end, self.current, self._total / self._frames)
        self._open(next_label, end)
        return [segment]


@compiled
def _decode(
    evidence: np.ndarray, scores: np.ndarray, label: int, count: int, lag: int, switch_cost: float
) -> np.ndarray:
    """The labels of the first `count` frames. `scores` carries the best path that ends in each label."""
    path = np.empty(count, np.int64)
    ahead = np.empty_like(scores)
    for t in range(count):
        _advance(scores, evidence[t], switch_cost)
        ahead[:] = 0
        for later in range(min(t + lag, len(evidence) - 1), t, -1):
            _advance(ahead, evidence[later], switch_cost)
        _advance(ahead, scores, switch_cost)
        best = int(ahead.argmax())
        if label < 0 or ahead[best] > ahead[label]:
            # Drop the rival paths, or one that overtakes again would undo this change for free: a flicker.
            label = best
            scores[:] = -switch_cost
            scores[label] = 0
        path[t] = label
    return path


@compiled
def _advance(scores: np.ndarray, evidence: np.ndarray, switch_cost: float) -> None:
    """One Viterbi step, forwards or backwards: each label stays, or takes over the best path at a cost."""
    best = scores.max()
    for k in range(len(scores)):
        scores[k] = max(scores[k] - best, -switch_cost) + evidence[k]
