"""Mouth shapes for lip sync: Oculus visemes per frame, and Rhubarb cues."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from streamrk.speech.labeller import Update
from streamrk.speech.phones import look_up
from streamrk.speech.segments import Segment

VISEMES = ("sil", "PP", "FF", "TH", "DD", "kk", "CH", "SS", "nn", "RR", "aa", "E", "ih", "oh", "ou")
SHAPES = tuple("ABCDEFGHX")
REST = "X"
SHORTEST_GLIDE = 0.1  # seconds; a quicker diphthong has no time to show its second shape
GLIDE_AT = 0.6  # the part of a diphthong that its first shape takes


def viseme_weights(probabilities: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """Turn (frames, labels) probabilities into (frames, 15) weights of `VISEMES`, each row summing to 1."""
    if np.shape(probabilities)[-1:] != (len(labels),):
        raise ValueError(
            f"expected probabilities of shape (frames, {len(labels)}), not {np.shape(probabilities)}"
        )
    sums = np.dot(probabilities, _membership(tuple(labels)))
    return sums[..., :-1] / sums[..., -1:]


@lru_cache(maxsize=8)
def _membership(labels: tuple[str, ...]) -> np.ndarray:
    """A column for each viseme, and one that adds up every label."""
    visemes = [look_up(label).viseme for label in labels]
    return np.array([[*(viseme == each for each in VISEMES), True] for viseme in visemes], np.float64)


def mouth_cues(segments: Iterable[Segment]) -> list[Segment]:
    """Rhubarb's shapes for phone segments, contiguous from 0, with equal neighbours merged."""
    return list(iter_mouth_cues(segments))


def iter_mouth_cues(segments: Iterable[Segment]) -> Iterator[Segment]:
    """`mouth_cues` in level memory. A cue comes only after the next: to draw live, use `mouth_changes`."""
    cue = None
    for part in _shapes(segments):
        if cue is not None and cue.label == part.label:
            share = (part.end - part.start) / (part.end - cue.start)
            cue = cue._replace(
                end=part.end, confidence=cue.confidence + share * (part.confidence - cue.confidence)
            )
        else:
            if cue is not None:
                yield cue
            cue = part
    if cue is not None:
        yield cue


def mouth_changes(updates: Iterable[Update]) -> Iterator[tuple[float, str]]:
    """The start and the shape of each cue as soon as it begins, and at the end of the audio a last rest.

    Only a diphthong's second shape comes late, as its time depends on the diphthong's length.
    """
    time, shown = 0.0, None
    for update in updates:
        starts = [(part.start, part.label) for part in _shapes(update.segments, time)]
        time = update.segments[-1].end if update.segments else time
        if update.current is not None:
            starts.append((time, look_up(update.current).shapes[0]))
        for start, shape in starts:
            if shape != shown:
                shown = shape
                yield start, shape
    yield time, REST


def _shapes(segments: Iterable[Segment], time: float = 0.0) -> Iterator[Segment]:
    """The mouth rests in a gap between segments, and an overlap belongs to the earlier one."""
    for start, end, label, confidence in segments:
        shapes = look_up(label).shapes
        glides = len(shapes) > 1 and end - start >= SHORTEST_GLIDE
        turn = start + GLIDE_AT * (end - start) if glides else end
        for until, shape in ((start, REST), (turn, shapes[0]), (end, shapes[-1])):
            if until > time:
                yield Segment(time, until, shape, confidence)
                time = until
