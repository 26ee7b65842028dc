"""Labelled recordings as feature frames, from the same stages that a stream runs."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamrk.engine.checks import require
from streamrk.engine.stage import Stage
from streamrk.frontend.context import Extend, Skip
from streamrk.frontend.recipes import RATE
from streamrk.frontend.resample import Resample
from streamrk.frontend.spectrum import Spectrum
from streamrk.io.corpus import Recording
from streamrk.io.labels import frame_labels
from streamrk.model.compose import Chain
from streamrk.model.model import Model
from streamrk.speech.phones import in_spelling_of
from streamrk.speech.segments import Segment
from streamrk.speech.wiring import Mixer

_resampler = functools.cache(Resample)


def read_mono(recording: Recording, rate: int = RATE) -> tuple[np.ndarray, list[Segment]]:
    samples, source, segments = recording.read()
    signal, *_ = Mixer(source).mixed(samples)
    return (signal if source == rate else _resampler(source, rate).run(signal))[:, 0], segments


def clips(recordings: Sequence[Recording]) -> list[Recording]:
    return [clip for recording in recordings for clip in recording.clips()]


def label_set(recordings: Sequence[Recording]) -> tuple[str, ...]:
    labels = sorted({segment.label for recording in recordings for segment in recording.segments()})
    require(len(labels) > 1, f"a classifier needs at least two labels, and the recordings have only {labels}")
    return tuple(labels)


@dataclass(frozen=True)
class Framing:
    """A front end, and how many frames after its own a frame's label is due."""

    front_end: tuple[Stage, ...]
    delay: int
    labels: tuple[str, ...]

    def __call__(
        self, samples: np.ndarray, segments: list[Segment], spectrum: Spectrum | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Feature frames, and the index of the label that is due at each, or -1."""
        first, *rest = self._leading
        assert isinstance(first, Spectrum)
        features = Chain((spectrum or first, *rest)).run(samples[:, None])
        frames = np.arange(len(features)) - self.delay
        due = frame_labels(in_spelling_of(self.labels, segments), first.centres(frames) / RATE, self.labels)
        return features, np.where(frames < 0, -1, due)

    @property
    def _leading(self) -> tuple[Stage, ...]:
        return (*self.front_end, Extend(self.delay)) if self.delay else self.front_end

    def model(self, classifier: Sequence[Stage]) -> Model:
        """The audio model whose classifier was trained on these frames."""
        stages = *self._leading, *classifier, *([Skip(self.delay)] if self.delay else [])
        return Model(stages, ("audio",), ("label",), self.labels, RATE)


def hold_out(
    recordings: Sequence[Recording], share: float, seed: int
) -> tuple[list[Recording], list[Recording]]:
    """Set aside whole speakers, or recordings if there are few, up to about `share` of the labels."""
    by_speaker = len({recording.speaker for recording in recordings}) > 3
    groups: dict[object, list[Recording]] = {}
    for recording in recordings:
        groups.setdefault(recording.speaker if by_speaker else recording, []).append(recording)
    shuffled = [list(groups.values())[at] for at in np.random.default_rng(seed).permutation(len(groups))]
    parts = Counter(recording.labels for recording in recordings)
    sizes = np.cumsum(
        [sum(each.labels.stat().st_size / parts[each.labels] for each in group) for group in shuffled]
    )
    count = min(int(np.searchsorted(sizes, share * sizes[-1])) + 1, len(shuffled) - 1)
    held = {recording for group in shuffled[:count] for recording in group}
    return [each for each in recordings if each not in held], [each for each in recordings if each in held]
