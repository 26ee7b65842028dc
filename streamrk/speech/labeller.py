"""Audio in; timed frames and finished segments out."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamrk.model.model import Model
from streamrk.speech.segments import GAP, Segment, Segmenter
from streamrk.speech.wiring import Mixer

DECODER_LAG = 0.04  # seconds
_TIMES_AT_ONCE = 256  # a frame's time costs more to ask for than to work out


class Update(NamedTuple):
    """What one block of audio added."""

    times: np.ndarray  # the centre of each new frame, in seconds
    labels: list[str]  # the likeliest label of each; GAP where audio was lost
    probabilities: np.ndarray  # (frames, model.labels)
    segments: list[Segment]  # those that ended; decoded with a short lag, so they do not flicker
    current: str | None  # the label of the segment still open
    level: float  # the block's largest sample, where 1 is full scale


def require_audio_classifier(model: Model) -> None:
    if not (model.sample_rate and model.labels):
        raise ValueError(f"this model reads the columns {', '.join(model.inputs)}, and does not label audio")


def segmenter_for(model: Model) -> Segmenter:
    """The decoder of an audio classifier's frames, which waits for `DECODER_LAG` at most."""
    lag = int(DECODER_LAG / model.hop + 1e-9)
    return Segmenter(model.labels, hop=model.hop, first_centre=float(model.times(1)[0]), lag=lag)


class Labeller:
    """A stream of an audio classifier, with a channel mixer, a clock and a segment decoder."""

    def __init__(self, model: Model, sample_rate: int | None = None) -> None:
        require_audio_classifier(model)
        self.model, self._stream = model, model.stream(sample_rate)
        self._segmenter = segmenter_for(model)
        self._restart()
        self._mixer.mixed(np.empty(0))  # compile before live audio waits

    def _restart(self, samples: int = 0, frames: int = 0) -> None:
        self._mixer = Mixer(self._stream.sample_rate)
        self._samples, self._frames, self._coming_times = samples, frames, np.empty(0)
        self._gaps: list[tuple[float, float]] = []

    @property
    def seconds(self) -> float:
        """How much audio has passed, lost audio included."""
        return self._samples / self._stream.sample_rate

    def push(self, audio: ArrayLike) -> Update:
        signal, level, mixer = self._mixer.mixed(audio)
        probabilities = self._stream.push(signal[:, 0])
        self._mixer, self._samples = mixer, self._samples + len(signal)
        return self._update(probabilities, level)

    def skip(self, samples: int) -> Update:
        """Account for lost audio. Its frames are labelled GAP, and later frames keep their true times."""
        self._gaps.append((self.seconds, self.seconds + samples / self._stream.sample_rate))
        self._samples += samples
        return self._update(self._stream.push(np.zeros(samples)), 0.0)

    def finish(self) -> Update:
        """Flush the look-ahead and the decoder, and start again from time 0."""
        update = self._update(self._stream.finish(), 0.0)
        update.segments.extend(self._segmenter.finish(self.seconds))
        self._restart()
        return update._replace(current=None)

    def run(self, blocks: Iterable[ArrayLike]) -> Iterator[Update]:
        """Label a whole recording, given in blocks."""
        yield from map(self.push, blocks)
        yield self.finish()

    def snapshot(self) -> list[Any]:
        """Bytes, numbers and arrays, from which a labeller like this one carries on after `restore`."""
        clock = [self._samples, self._frames, list(self._gaps)]
        return [self._stream.snapshot(), self._segmenter.snapshot(), clock, self._mixer.state]

    def restore(self, saved: list[Any]) -> None:
        stream, segmenter, (samples, frames, gaps), mixing = saved
        self._stream = self.model.stream(self._stream.sample_rate, state=stream)
        self._segmenter.restore(segmenter)
        self._restart(samples, frames)
        self._gaps, self._mixer = list(gaps), self._mixer._replace(state=mixing)

    def _next_times(self, count: int) -> np.ndarray:
        if count > len(self._coming_times):
            self._coming_times = self.model.times(count + _TIMES_AT_ONCE, self._frames)
        times, self._coming_times = self._coming_times[:count], self._coming_times[count:]
        self._frames += count
        return times

    def _update(self, probabilities: np.ndarray, level: float) -> Update:
        times = self._next_times(len(probabilities))
        labels = [self.model.labels[best] for best in probabilities.argmax(axis=1).tolist()]
        segments, heard_from = [], 0
        while self._gaps and len(times) and self._gaps[0][0] <= times[-1]:
            first, end = np.searchsorted(times, self._gaps[0])
            segments += self._segmenter.push(probabilities[heard_from:first])
            segments += self._segmenter.skip((end - first) * self.model.hop)
            labels[first:end], heard_from = [GAP] * (end - first), end
            if end == len(times):
                break
            del self._gaps[0]
        segments += self._segmenter.push(probabilities[heard_from:])
        return Update(times, labels, probabilities, segments, self._segmenter.current, level)
