"""PocketSphinx's allphone mode, as a frame labeller."""

import itertools
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from pocketsphinx import Decoder, get_model_path

from streamrk.io.corpus import Recording
from streamrk.model.document import write_atomically
from streamrk.model.model import Model
from streamrk.speech.segments import Segment
from streamrk.train.audio.frames import hold_out, read_mono
from streamrk.train.evaluation import Classification, score_labelling

_SETTINGS = list(itertools.product((1.0, 2.0, 4.0), (1e-10, 1e-20)))


def pcm(samples: np.ndarray) -> bytes:
    return np.round(np.clip(samples * 32768, -32768, 32767)).astype(np.int16).tobytes()


def decoder(language_weight: float, beam: float) -> Decoder:
    phones = get_model_path("en-us/en-us-phone.lm.bin")
    return Decoder(allphone=phones, lm=None, lw=language_weight, beam=beam, pbeam=beam, loglevel="FATAL")


def decoding(decoder: Decoder, blocks: Iterable[np.ndarray]) -> Callable[[], list[object]]:
    """A job to time: the blocks as one utterance."""
    raw = list(map(pcm, blocks))
    return lambda: [decoder.start_utt(), *map(decoder.process_raw, raw), decoder.end_utt()]


def tuned_settings(model: Model, training: Sequence[Recording], folder: Path) -> tuple[float, float]:
    """The best language weight and beam on the held-out speakers. `folder` remembers them."""
    saved = folder / "pocketsphinx.json"
    if not saved.exists():
        held = hold_out(training, 0.04, 0)[1]
        audio = list(map(read_mono, held[:: len(held) // 12 + 1]))

        def right_frames(settings: tuple[float, float]) -> int:
            sphinx = Sphinx(model, *settings)
            return sum(np.trace(sphinx.score(*each).confusion) for each in audio)

        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(saved, json.dumps(max(_SETTINGS, key=right_frames)).encode())
    return tuple(json.loads(saved.read_bytes()))


class Sphinx:
    """It decodes each recording whole, so its look-ahead has no limit."""

    def __init__(self, model: Model, language_weight: float, beam: float) -> None:
        self._model, self.name = model, f"PocketSphinx allphone (lw {language_weight:g}, beams {beam:g})"
        self.decoder = decoder(language_weight, beam)

    def score(self, samples: np.ndarray, reference: list[Segment]) -> Classification:
        self.decoder.start_utt()
        self.decoder.process_raw(pcm(samples), full_utt=True)
        self.decoder.end_utt()
        labels, times = self._model.labels, self._model.times(max(1, (len(samples) - 241) // 160 + 1))
        given, segments = np.full(len(times), labels.index("sil")), []
        for found in self.decoder.seg() or ():
            label = found.word.lower() if found.word.lower() in labels else "sil"
            given[found.start_frame : found.end_frame + 1] = labels.index(label)
            segments.append(Segment(found.start_frame / 100, (found.end_frame + 1) / 100, label))
        return score_labelling(labels, reference, times, given, segments)
