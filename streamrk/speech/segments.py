"""Labelled stretches of time, and the decoder that finds them in per-frame probabilities."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamrk.engine.jit import compiled, inlined

SILENCE = "sil"
GAP = ""  # the label of audio that was lost
LEAST_PROBABILITY = 1e-6  # so that one overconfident frame cannot veto a label
_LEAST_PENALTY = 1e-100  # so that no path's score underflows
# The decoder's progress: the open segment's label or -1, the frames received and decided, and the sum and
# count of that segment's probabilities.
_LABEL, _RECEIVED, _DECIDED, _TOTAL, _FRAMES = range(5)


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
        self._penalty = max(math.exp(-switch_cost), _LEAST_PENALTY)
        self.reset()
        self.push(np.empty((0, len(labels))))  # compile before live audio waits

    def reset(self) -> None:
        """Start again at time 0."""
        self._recent = np.zeros((self.lag + 1, len(self.labels)))  # frame t is in row t % (lag + 1)
        self._scores = np.ones((2, len(self.labels)))
        self._progress = np.array([-1.0, 0, 0, 0, 0])
        self._start = self._skipped = 0.0

    @property
    def current(self) -> str | None:
        """The label of the newest decided frame."""
        label = int(self._progress.item(_LABEL))
        return self.labels[label] if label >= 0 else None

    def push(self, probabilities: np.ndarray) -> list[Segment]:
        """Take (frames, labels) probabilities and give the segments that they finish."""
        rows = np.asarray(probabilities, np.float64, order="C")
        if rows.ndim != 2 or rows.shape[1] != len(self.labels):
            raise ValueError(
                f"expected probabilities of shape (frames, {len(self.labels)}), not {rows.shape}"
            )
        return self._decide(rows, False)

    def skip(self, seconds: float) -> list[Segment]:
        """Mark lost audio: later frames lie `seconds` later. Gives the open segments, then a `GAP`."""
        if not 0 <= seconds < np.inf:
            raise ValueError(f"cannot skip {seconds} seconds")
        if seconds == 0:
            return []
        segments = self._flush()
        segments.append(Segment(self._start, self._start + seconds, GAP, 0.0))
        self._skipped, self._start = self._skipped + seconds, segments[-1].end
        self._scores[:] = 1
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
        return [self._recent.copy(), self._scores.copy(), self._progress.copy(), self._start, self._skipped]

    def restore(self, saved: list[Any]) -> None:
        *arrays, start, skipped = saved
        own = self._recent, self._scores, self._progress
        # The decoder checks no bounds.
        if list(map(np.shape, arrays)) != list(map(np.shape, own)) or not (
            -1 <= arrays[2][_LABEL] < len(self.labels)
            and 0 <= arrays[2][_DECIDED] <= arrays[2][_RECEIVED] <= arrays[2][_DECIDED] + self.lag < 2**53
        ):
            raise ValueError("this is not the state of a segmenter with these settings")
        self._recent, self._scores, self._progress = (np.array(each, np.float64) for each in arrays)
        self._start, self._skipped = start, skipped

    def _flush(self) -> list[Segment]:
        return self._decide(np.empty((0, len(self.labels))), True)

    def _decide(self, rows: np.ndarray, flush: bool) -> list[Segment]:
        ended = np.empty((len(rows) + self.lag + 1, 3))
        count = _decode(rows, flush, self._penalty, self._recent, self._scores, self._progress, ended)
        if count < 0:
            raise ValueError("the probabilities hold NaN or infinity")
        segments = []
        for label, frames, confidence in ended[:count].tolist() if count else ():
            end = round(self._skipped + self.first_centre + (frames - 0.5) * self.hop, 9)
            segments.append(Segment(self._start, end, self.labels[int(label)], confidence))
            self._start = end
        return segments


@compiled
def _decode(
    rows: np.ndarray,
    flush: bool,
    penalty: float,
    recent: np.ndarray,
    scores: np.ndarray,
    progress: np.ndarray,
    ended: np.ndarray,
) -> int:
    """Fill `ended` with each finished segment's label, last frame and confidence, and count them.

    With `flush`, no frame is left waiting and no segment open. Gives -1 for rows that are not finite.
    """
    for row in range(len(rows)):
        for k in range(rows.shape[1]):
            if not abs(rows[row, k]) < np.inf:
                return -1
    label, received, decided = int(progress[_LABEL]), int(progress[_RECEIVED]), int(progress[_DECIDED])
    total, frames = progress[_TOTAL], progress[_FRAMES]
    row = count = 0
    while True:
        while row < len(rows) and received - decided < len(recent):
            slot = received % len(recent)
            for k in range(rows.shape[1]):
                recent[slot, k] = rows[row, k]
            row, received = row + 1, received + 1
        if received - decided < len(recent) and not flush:
            break
        best = _label_of(decided, received, label, penalty, recent, scores) if decided < received else -1
        if best != label and label >= 0:
            ended[count, 0], ended[count, 1], ended[count, 2] = label, decided, total / frames
            count, total, frames = count + 1, 0.0, 0.0
        label = best
        if best < 0:
            break
        total, frames, decided = total + recent[decided % len(recent), best], frames + 1, decided + 1
    progress[_LABEL], progress[_RECEIVED], progress[_DECIDED] = label, received, decided
    progress[_TOTAL], progress[_FRAMES] = total, frames
    return count


@inlined
def _label_of(
    frame: int, end: int, label: int, penalty: float, recent: np.ndarray, scores: np.ndarray
) -> int:
    """Decide a frame that follows one with `label`, in view of the frames up to `end`.

    `scores` has a row for the best path so far that ends in each label, and one for the best path onwards.
    Paths are scored by products, which rank them as sums of logarithms do, and cost less.
    """
    behind, ahead = scores[0], scores[1]
    _advance(behind, recent[frame % len(recent)], penalty, LEAST_PROBABILITY)
    for k in range(len(ahead)):
        ahead[k] = 1.0
    for later in range(end - 1, frame, -1):
        _advance(ahead, recent[later % len(recent)], penalty, LEAST_PROBABILITY)
    _advance(ahead, behind, penalty, 0.0)
    most = _largest(ahead)
    if label >= 0 and not ahead[label] < most:
        return label
    # Drop the rival paths, or one that overtakes again would undo this change for free: a flicker.
    best = 0
    for k in range(len(ahead) - 1, -1, -1):
        behind[k], best = penalty, k if ahead[k] == most else best
    behind[best] = 1.0
    return best


@inlined
def _advance(scores: np.ndarray, evidence: np.ndarray, penalty: float, least: float) -> None:
    """One Viterbi step, forwards or backwards: each label stays, or takes over the best path at a cost."""
    scale = 1 / _largest(scores)
    for k in range(len(scores)):
        scores[k] = max(scores[k] * scale, penalty) * max(evidence[k], least)


@inlined
def _largest(scores: np.ndarray) -> float:
    most = 0.0
    for k in range(len(scores)):
        most = max(most, scores[k])
    return most
