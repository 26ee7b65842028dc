"""Print the model card's tables: python -m tools.phones SPEECH WORK [PART...]

SPEECH has train/ and dev/. WORK is the model's checkpoint folder; the rivals are kept there too.
"""

import argparse
import functools
import itertools
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import streamrk
from streamrk.io.corpus import find_recordings
from streamrk.speech.labeller import Labeller
from streamrk.speech.segments import Segment, Segmenter
from streamrk.train.audio import tuned
from streamrk.train.audio.adapt import adapt
from streamrk.train.audio.frames import read_mono
from streamrk.train.evaluation import Classification, evaluate_audio, score_audio, score_labelling
from tools.phones import rivals
from tools.phones.conditions import CONDITIONS, RATE, quiet_rooms
from tools.phones.sphinx import Sphinx, decoding, tuned_settings
from tools.timing import microseconds, print_table, use_one_core

PEER_CONDITIONS = list(CONDITIONS)[:2]


def errors(scores: Iterable[Classification]) -> str:
    figures = functools.reduce(Classification.__add__, scores).figures()
    return f"{figures['frame_error']:.1%} / {figures['phone_error']:.1%}"


class Card:
    def __init__(self, model: streamrk.Model, speech: Path, work: Path) -> None:
        self.model, self._speech, self._work = model, speech, work
        self.recordings = find_recordings([speech / "dev"])

    @functools.cached_property
    def audio(self) -> list[tuple[np.ndarray, list[Segment]]]:
        return list(map(read_mono, self.recordings))

    @functools.cached_property
    def _recipe(self) -> tuned.Recipe:
        return tuned.prepare(find_recordings([self._speech / "train"]), self._work)

    @functools.cached_property
    def _sphinx(self) -> Sphinx:
        training = find_recordings([self._speech / "train"])
        return Sphinx(self.model, *tuned_settings(self.model, training, self._work))

    def robustness(self) -> None:
        rows = [
            [name, errors(score_audio(self.model, *change(*each)) for each in self.audio)]
            for name, change in CONDITIONS.items()
        ]
        print_table(["condition", "frame / phone error"], rows)

    def drift(self) -> None:
        """All recordings in one stream, twice over."""
        stream, rows, hop = self.model.stream(), [], round(self.model.hop * RATE)
        audio = [(np.pad(samples, (0, -len(samples) % hop)), labels) for samples, labels in self.audio]
        best = np.concatenate(
            [
                *(stream.push(samples).argmax(axis=1) for samples, _ in audio * 2),
                stream.finish().argmax(axis=1),
            ]
        )
        parts = iter(np.split(best, np.cumsum([len(samples) // hop for samples, _ in audio * 2])))
        minutes = sum(len(samples) for samples, _ in audio) / RATE / 60
        for lap in range(2):
            scores = (
                score_labelling(self.model.labels, labels, self.model.times(len(given)), given, [])
                for (_, labels), given in zip(audio, parts, strict=False)
            )
            rows.append([f"{lap * minutes:.0f} to {(lap + 1) * minutes:.0f}", errors(scores).split(" / ")[0]])
        print_table(["minutes into one stream", "frame error"], rows)

    def silence(self) -> None:
        silent = self.model.labels.index("sil")
        rows = [
            [name, f"{np.mean(self.model.predict(sound).argmax(axis=1) == silent):.2%}"]
            for name, sound in quiet_rooms(60).items()
        ]
        print_table(["a minute of", "frames labelled sil"], rows)

    def adaptation(self) -> None:
        rows = []
        for speaker, group in itertools.groupby(self.recordings, lambda each: each.speaker):
            own = list(group)
            count = int(np.searchsorted(np.cumsum([each.segments()[-1].end for each in own]), 60, "right"))
            start = time.perf_counter()
            adapted = adapt(self.model, own[:count])
            seconds = time.perf_counter() - start
            rows.append(
                [
                    speaker,
                    *(
                        evaluate_audio(each, own[count:]).figures()["frame_error"]
                        for each in (self.model, adapted)
                    ),
                    seconds,
                ]
            )
        rows.append(["mean", *np.mean([row[1:] for row in rows], axis=0)])
        print_table(
            ["speaker", "frame error before", "after", "seconds"],
            [[name, f"{old:.1%}", f"{new:.1%}", f"{taken:.1f}"] for name, old, new, taken in rows],
        )

    def ablations(self) -> None:
        rows = [[name, f"{error:.1%}"] for name, error in rivals.ablations(self._recipe, self._work).items()]
        print_table([f"stack after {rivals.SHORT_STEPS} steps", "held-out frame error"], rows)

    def gru(self) -> None:
        gru, labels = rivals.TunedGru(self._recipe, self._work), self.model.labels

        def score(samples: np.ndarray, _: int, reference: list[Segment]) -> Classification:
            chances, decoder = gru(samples), Segmenter(labels)
            segments = decoder.push(chances) + decoder.finish()
            return score_labelling(
                labels, reference, self.model.times(len(chances)), chances.argmax(axis=1), segments
            )

        self._peer(f"{gru.name}, {gru.size:,} parameters", score)

    def sphinx(self) -> None:
        self._peer(self._sphinx.name, lambda samples, _, reference: self._sphinx.score(samples, reference))

    def _peer(self, name: str, score) -> None:
        figures = [
            errors(score(*CONDITIONS[condition](*each)) for each in self.audio)
            for condition in PEER_CONDITIONS
        ]
        print_table(["frame / phone error", *PEER_CONDITIONS], [[name, *figures]])

    def speed(self) -> None:
        use_one_core()
        samples = np.concatenate(
            [read_mono(each)[0] for each in self.recordings[:: len(self.recordings) // 4 + 1]]
        )
        blocks = np.split(samples[: len(samples) // 160 * 160], len(samples) // 160)
        stream, labeller = self.model.stream(), Labeller(self.model)
        usb, at_48_khz = (
            self.model.stream(48_000),
            [np.repeat(np.c_[block, block], 3, axis=0).astype(np.float32) for block in blocks],
        )
        jobs = {
            "PocketSphinx, 10 ms at a time": decoding(self._sphinx.decoder, blocks),
            "`Stream.push`, 10 ms at a time": lambda: list(map(stream.push, blocks)),
            "the same from 48 kHz stereo": lambda: list(map(usb.push, at_48_khz)),
            "`Labeller.push`, 10 ms at a time, with segments": lambda: list(map(labeller.push, blocks)),
            "`Model.predict`, a whole recording": lambda: self.model.predict(samples),
        }
        times = microseconds({name: (job, len(blocks)) for name, job in jobs.items()}, 5)
        peer = next(iter(times.values()))
        print_table(
            ["from audio, on one core", "µs per frame", "speed-up"],
            [[name, f"{taken:.1f}", f"{peer / taken:.1f}×"] for name, taken in times.items()],
        )


PARTS = ["robustness", "drift", "silence", "adaptation", "sphinx", "ablations", "gru", "speed"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--model", default="phones-en")
    options = parser.parse_args()
    card = Card(streamrk.load(options.model), options.speech, options.work)
    for part in options.parts or PARTS:
        getattr(card, part)()
