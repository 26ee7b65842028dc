"""Write segments for Praat, Audacity and the tools that read Rhubarb Lip Sync's output."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, TextIO

import numpy as np

from streamrk.io.rows import printable
from streamrk.speech.mouth import SHAPES
from streamrk.speech.segments import GAP, Segment

_SPOOL_BYTES = 1 << 22


def write_textgrid(segments: Iterable[Segment], stream: TextIO) -> None:
    """A long TextGrid with one tier, "phones". Its header has the count, so it waits for the last segment."""
    count, end = 0, "0"
    with _spool() as body:
        for count, interval in enumerate(_intervals(segments), 1):
            # The intervals are contiguous.
            start, end, text = end, _decimal(interval.end), printable(interval.label).replace('"', '""')
            body.write(
                f"        intervals [{count}]:\n"
                f"            xmin = {start}\n"
                f"            xmax = {end}\n"
                f'            text = "{text}"\n'
            )
        if not count:
            raise ValueError("there are no segments to write, and a TextGrid cannot be empty")
        stream.write(
            'File type = "ooTextFile"\nObject class = "TextGrid"\n\n'
            f"xmin = 0\nxmax = {end}\ntiers? <exists>\nsize = 1\nitem []:\n"
            "    item [1]:\n"
            '        class = "IntervalTier"\n'
            '        name = "phones"\n'
            "        xmin = 0\n"
            f"        xmax = {end}\n"
            f"        intervals: size = {count}\n"
        )
        body.seek(0)
        shutil.copyfileobj(body, stream)


def write_audacity(segments: Iterable[Segment], stream: TextIO) -> None:
    """An Audacity label track, a line as each segment arrives."""
    for segment in segments:
        print(f"{segment.start:.6f}\t{segment.end:.6f}\t{printable(segment.label)}", file=stream, flush=True)


def write_mouth_changes(changes: Iterable[tuple[float, str]], stream: TextIO) -> None:
    """What `mouth_changes` yields, as Rhubarb's TSV: a line as each shape begins."""
    for time, shape in changes:
        print(f"{_truncated(time):.2f}\t{shape}", file=stream, flush=True)


def write_rhubarb_json(cues: Iterable[Segment], stream: TextIO, *, sound_file: str = "") -> None:
    """Mouth cues as Rhubarb's JSON. The duration comes first, so it waits for the last cue."""
    end, comma = 0.0, ""
    with _spool() as body:
        for start, end, shape, _ in _visible(cues):
            body.write(f'{comma}\n    {{ "start": {start:.2f}, "end": {end:.2f}, "value": "{shape}" }}')
            comma = ","
        body.write("\n  ]\n}\n")
        stream.write(
            '{\n  "metadata": {\n'
            f'    "soundFile": {json.dumps(sound_file)},\n'
            f'    "duration": {end:.2f}\n'
            '  },\n  "mouthCues": ['
        )
        body.seek(0)
        shutil.copyfileobj(body, stream)


def _spool() -> IO[str]:
    """Holds a body until its header is known: in memory, or on disk if the recording is long."""
    return tempfile.SpooledTemporaryFile(_SPOOL_BYTES, "w+", encoding="utf-8", newline="")


def _intervals(segments: Iterable[Segment]) -> Iterator[Segment]:
    """Praat needs a tier covered exactly once: gaps become empty intervals."""
    time = 0.0
    for segment in segments:
        if segment.start < time:
            raise ValueError(f"a TextGrid cannot hold segments that overlap, as at {segment.start:g} s")
        if segment.end > segment.start:
            if segment.start > time:
                yield Segment(time, segment.start, GAP)
            yield segment
            time = segment.end


def _truncated(seconds: float) -> float:
    """To 0.01 s, as Rhubarb does."""
    return int(round(seconds * 100, 6)) / 100


def _visible(cues: Iterable[Segment]) -> Iterator[Segment]:
    """The cues with truncated times, but for those that this leaves no time for."""
    for cue in cues:
        if cue.label not in SHAPES:
            raise ValueError(f"{cue.label!r} is not a mouth shape: pass phones through mouth_cues first")
        start, end = _truncated(cue.start), _truncated(cue.end)
        if end > start:
            yield Segment(start, end, cue.label)


def _decimal(seconds: float) -> str:
    """Exact, and without an exponent, which some TextGrid readers refuse."""
    return np.format_float_positional(seconds, trim="-")
