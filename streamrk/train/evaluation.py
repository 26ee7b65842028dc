"""A classifier's errors, and those of a model on labelled recordings."""

import itertools
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrk.engine.checks import require
from streamrk.io.audio import open_audio
from streamrk.io.corpus import Recording
from streamrk.io.labels import frame_labels
from streamrk.model.model import Model
from streamrk.speech.labeller import Labeller
from streamrk.speech.phones import in_spelling_of, plain_name
from streamrk.speech.scores import phone_errors
from streamrk.speech.segments import SILENCE, Segment
from streamrk.train.parallel import in_parallel

log = logging.getLogger("streamrk")


@dataclass(frozen=True)
class Classification:
    labels: tuple[str, ...]
    confusion: np.ndarray  # frames by true and given label; a last row for true labels that the model lacks
    phone_errors: int = 0
    phones: int = 0

    @classmethod
    def of(
        cls, labels: tuple[str, ...], truth: np.ndarray, given: np.ndarray, errors: int = 0, phones: int = 0
    ) -> Classification:
        size = len(labels)
        return cls(
            labels,
            np.bincount(truth * size + given, minlength=(size + 1) * size).reshape(-1, size),
            errors,
            phones,
        )

    def __add__(self, other: Classification) -> Classification:
        return Classification(
            self.labels,
            self.confusion + other.confusion,
            self.phone_errors + other.phone_errors,
            self.phones + other.phones,
        )

    def figures(self) -> dict[str, Any]:
        frames, foreign = int(self.confusion.sum()), int(self.confusion[-1].sum())
        require(frames, "there is no labelled frame to score")
        if foreign:
            log.warning("%d frames have labels that the model lacks, and count as errors", foreign)
        accuracy = float(np.trace(self.confusion)) / frames
        figures = {"frames": frames, "frame_error": 1 - accuracy, "accuracy": accuracy}
        return figures | ({"phone_error": self.phone_errors / self.phones} if self.phones else {})


def score_labelling(
    labels: tuple[str, ...],
    reference: list[Segment],
    times: np.ndarray,
    given: np.ndarray,
    segments: list[Segment],
) -> Classification:
    """Compare one recording's frame labels and segments with its reference.

    Phone error is the edit distance between the two label sequences, without silences and repeats.
    """
    reference = in_spelling_of(labels, reference)
    foreign = sorted({each.label for each in reference} - set(labels))
    truth = np.minimum(frame_labels(reference, times, [*labels, *foreign]), len(labels))
    middles = np.array([(each.start + each.end) / 2 for each in segments])
    labelled = frame_labels(reference, middles, [*labels, *foreign]) >= 0
    said, heard = _phones(reference), _phones(itertools.compress(segments, labelled))
    return Classification.of(
        labels, truth[truth >= 0], given[truth >= 0], phone_errors(said, heard), len(said)
    )


def _phones(segments: Iterable[Segment]) -> list[str]:
    return [
        label
        for label, _ in itertools.groupby(each.label for each in segments)
        if plain_name(label) != SILENCE
    ]


def score_audio(model: Model, samples: np.ndarray, rate: int, reference: list[Segment]) -> Classification:
    blocks = (samples[at : at + (1 << 18)] for at in range(0, len(samples), 1 << 18))
    return _score_blocks(model, blocks, rate, reference)


def _score_recording(model: Model, recording: Recording) -> Classification:
    """The audio is never in memory whole."""
    with open_audio(recording.audio) as audio:
        blocks = audio.blocks(recording.start, recording.stop)
        return _score_blocks(model, blocks, audio.rate, recording.segments())


def _score_blocks(
    model: Model, blocks: Iterable[np.ndarray], rate: int, reference: list[Segment]
) -> Classification:
    given, segments = [], []
    for update in Labeller(model, rate).run(blocks):
        given.append(update.probabilities.argmax(axis=1))
        segments += update.segments
    best = np.concatenate(given)
    return score_labelling(model.labels, reference, model.times(len(best)), best, segments)


def evaluate_audio(model: Model, recordings: Sequence[Recording]) -> Classification:
    scores = in_parallel(lambda recording: _score_recording(model, recording), recordings, "scoring")
    return sum(scores, next(scores))
