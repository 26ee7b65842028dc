"""Find recordings and the label files beside them."""

import dataclasses
import functools
import itertools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from streamrk.io.audio import measure, open_audio, read_audio
from streamrk.io.labels import LABEL_SUFFIXES, NotLabelsError, read_labels
from streamrk.speech.segments import Segment

# Lossless first: of two files with one stem, the earlier is used.
AUDIO_SUFFIXES = (
    ".wav",
    ".flac",
    ".sph",
    ".aif",
    ".aiff",
    ".au",
    ".caf",
    ".w64",
    ".rf64",
    ".opus",
    ".ogg",
    ".mp3",
)

CLIP_SECONDS = 40

log = logging.getLogger("streamrk")


@dataclass(frozen=True)
class Recording:
    """An audio file and its label file. `tier` names the tier to read if that is a TextGrid."""

    audio: Path
    labels: Path
    speaker: str
    tier: str | None = None
    start: float = 0.0  # with `stop`, the seconds of the file that this stands for
    stop: float = math.inf

    def read(self) -> tuple[np.ndarray, int, list[Segment]]:
        """The samples, their rate, and the segments."""
        return *read_audio(self.audio, self.start, self.stop), self.segments()

    def segments(self) -> list[Segment]:
        """The segments, timed from `start`, without decoding the audio."""
        whole = dataclasses.replace(self, start=0.0, stop=math.inf)
        segments, times = _all_segments(whole, self.labels.stat().st_mtime_ns, self.audio.stat().st_mtime_ns)
        inside = np.flatnonzero((times[:, 1] > self.start) & (times[:, 0] < self.stop))
        times = times[inside].clip(self.start, self.stop) - self.start
        return [
            Segment(start, end, segments[at].label)
            for at, (start, end) in zip(inside, times.tolist(), strict=True)
        ]

    def clips(self) -> list[Recording]:
        """Itself, in equal parts of at most `CLIP_SECONDS`, so that a long file is never in memory whole."""
        stop = min(self.stop, measure(self.audio)[1])
        count = math.ceil((stop - self.start) / CLIP_SECONDS - 1e-9)
        if count <= 1:
            return [self]
        cuts = itertools.pairwise(np.linspace(self.start, stop, count + 1).tolist())
        return [dataclasses.replace(self, start=first, stop=end) for first, end in cuts]

    def _segments(self, rate: int, duration: float) -> list[Segment]:
        segments = read_labels(self.labels, rate, tier=self.tier)
        end = max((segment.end for segment in segments), default=0.0)
        span = f"{self.labels} runs to {end:.4g} s, but {self.audio.name} lasts {duration:.4g} s"
        suffix = self.labels.suffix.lower()
        unit = {".phn": f"samples at {rate} Hz", ".lab": "units of 100 ns or seconds"}.get(suffix, "seconds")
        if end > 1.05 * duration + 0.1:
            raise ValueError(f"{span}: its times must be in {unit}, and the audio must be whole")
        # TextGrids and Audacity tracks are always in seconds, and may well label only a part.
        if suffix in (".phn", ".lab") and end < 0.75 * duration - 0.1:
            log.warning("%s: check that its times are in %s", span, unit)
        return [
            segment._replace(end=min(segment.end, duration))
            for segment in segments
            if segment.start < duration
        ]


@functools.lru_cache(maxsize=16)
def _all_segments(recording: Recording, *modified: int) -> tuple[list[Segment], np.ndarray]:
    """Read once for all the clips of a file, and again if it changes."""
    segments = recording._segments(*measure(recording.audio))
    return segments, np.array([segment[:2] for segment in segments]).reshape(-1, 2)


def find_recordings(paths: Sequence[str | Path], *, tier: str | None = None) -> list[Recording]:
    """The labelled recordings among `paths`, which are audio files or folders to search at any depth."""
    found: dict[Path, Recording] = {}
    unlabelled, by_stem = [], functools.cache(_by_stem)  # a shell may name every file of a large folder
    for path in map(Path, paths):
        for audio, labels in _pairs(path, by_stem):
            if labels is None:
                unlabelled.append(audio)
            else:
                folder = audio.parent.resolve()
                found.setdefault(folder / audio.name, Recording(audio, labels, folder.name, tier))
    wanted = "a .phn, .TextGrid, .lab or .txt file of timed labels with the same name"
    if not found and unlabelled:
        raise ValueError(f"no audio has labels: {unlabelled[0]} needs {wanted} beside it")
    if not found:
        raise ValueError(f"no audio files ({' '.join(AUDIO_SUFFIXES)}) in {', '.join(map(str, paths))}")
    if unlabelled:
        log.warning(
            "left out %d audio file(s) that lack %s, such as %s", len(unlabelled), wanted, unlabelled[0]
        )
    return list(found.values())


def _pairs(
    path: Path, by_stem: Callable[[Path], dict[str, list[Path]]]
) -> Iterator[tuple[Path, Path | None]]:
    """Each audio file at or under `path`, with its label file if it has one."""
    if path.is_dir():
        for folder in _folders(path, set()):
            for files in by_stem(folder).values():
                best = {audio.stem: audio for audio in _with_suffixes(files, AUDIO_SUFFIXES)[::-1]}
                for audio in sorted(best.values()):
                    yield audio, _label_file(audio, files)
    else:
        with open_audio(path):  # says why a path is not audio
            yield path, _label_file(path, by_stem(path.parent).get(path.stem.casefold(), []))


def _folders(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """`folder` and all below it, following links, each once."""
    if folder.resolve() not in seen:
        seen.add(folder.resolve())
        yield folder
        for child in filter(Path.is_dir, _visible(folder)):
            yield from _folders(child, seen)


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _by_stem(folder: Path) -> dict[str, list[Path]]:
    groups: dict[str, list[Path]] = {}
    for path in filter(Path.is_file, _visible(folder)):
        groups.setdefault(path.stem.casefold(), []).append(path)
    return groups


def _with_suffixes(files: list[Path], suffixes: Sequence[str]) -> list[Path]:
    return [path for suffix in suffixes for path in files if path.suffix.lower() == suffix]


def _label_file(audio: Path, files: list[Path]) -> Path | None:
    # The exact stem comes first: s.wav and S.wav may be two recordings.
    candidates = sorted(_with_suffixes(files, LABEL_SUFFIXES), key=lambda path: path.stem != audio.stem)
    return next((path for path in candidates if not _is_transcript(path)), None)


def _is_transcript(path: Path) -> bool:
    """Aligners and corpora keep plain transcripts in .lab and .txt files."""
    if path.suffix.lower() in (".lab", ".txt"):
        try:
            read_labels(path, 1)
        except NotLabelsError:
            return True
    return False
