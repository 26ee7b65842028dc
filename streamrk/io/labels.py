"""Read label files: TIMIT, Praat, HTK and Audacity."""

import csv
import json
import logging
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from praatio.utilities import errors, textgrid_io

from streamrk.speech.segments import SILENCE, Segment

LABEL_SUFFIXES = (".phn", ".textgrid", ".lab", ".txt")  # the most trusted first
HTK_UNITS_PER_SECOND = 10_000_000
PHONE_TIER = re.compile(r"(?<![a-z])(phon(e|em|eme)?s?|phn|mau)(?![a-z])", re.IGNORECASE)
# In a long TextGrid, praatio drops a time's minus sign, and refuses an exponent or a decimal comma.
_UNUSUAL_TIME = re.compile(
    r"^([ \t]*(?:xmin|xmax|number) ?= ?)(-[\d.,e+-]+|[\d.]+[,e][\d.e+-]+)", re.I | re.M
)

log = logging.getLogger("streamrk")


class NotLabelsError(ValueError):
    """A file has no timed labels at all, as a transcript has none."""


def read_labels(path: str | Path, sample_rate: int, *, tier: str | None = None) -> list[Segment]:
    """The segments of a label file, in seconds and in order of their starts.

    `sample_rate` is the unit of a `.phn` file, and `tier` names the tier of a TextGrid.
    Labels of no length, which mark points, are left out.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in LABEL_SUFFIXES:
        raise ValueError(f"{path} is not a label file: those end in .phn, .TextGrid, .lab or .txt")
    data = path.read_bytes()
    try:
        text = re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
        segments = _from_textgrid(text, tier, path) if suffix == ".textgrid" else _from_lines(text, suffix)
    except UnicodeError:
        raise ValueError(f"{path} is not Unicode text: save it as UTF-8") from None
    except ValueError as error:
        raise type(error)(f"{path}: {error}") from None
    unit = {".phn": sample_rate, ".lab": _lab_unit(segments)}.get(suffix, 1)
    spans = (Segment(start / unit, end / unit, label) for start, end, label, _ in segments if end > start)
    return sorted(spans, key=_order)


def frame_labels(segments: Iterable[Segment], centres: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """The index in `labels` of the label at each time in `centres`, which ascend.

    It is -1 in a gap and for a label that is not in `labels`. A segment includes its start but not its end.
    Where segments overlap, the one that starts later wins, or else the shorter.
    """
    index = {label: i for i, label in enumerate(labels)}
    result = np.full(len(centres), -1)
    for segment in sorted(segments, key=_order):
        first, stop = np.searchsorted(centres, (segment.start, segment.end))
        result[first:stop] = index.get(segment.label, -1)
    return result


def _order(segment: Segment) -> tuple[float, float]:
    return segment.start, -segment.end


def _lab_unit(segments: list[Segment]) -> int:
    """HTK counts 100 ns. Other tools write seconds, evident because as HTK they would end within 10 ms."""
    ends = [segment.end for segment in segments]
    return 1 if max(ends, default=0) < HTK_UNITS_PER_SECOND / 100 else HTK_UNITS_PER_SECOND


def _from_lines(text: str, suffix: str) -> list[Segment]:
    """Lines of start, end and label, in the file's own unit."""
    lines = [line.strip() for line in text.split("\n")]
    # An xlabel file has a header up to "#", then lines of end, colour and label.
    header = lines.index("#") + 1 if suffix == ".lab" and "#" in lines else 0
    # Audacity puts a label's frequency range on a line of its own, after a backslash.
    rows = {n: line for n, line in enumerate(lines, 1) if n > header and line and line[0] != "\\"}
    parsed = {n: _parse_line(line, suffix) for n, line in rows.items()}
    if not any(parsed.values()):
        raise NotLabelsError("no line has a start, an end and a label, separated by tabs or spaces")
    segments: list[Segment] = []
    for n, segment in parsed.items():
        if segment is None:
            raise ValueError(f"line {n} should be a start, an end and a label, not {rows[n][:60]!r}")
        if header:
            segment = Segment(segments[-1].end if segments else 0.0, segment.start, segment.label)
        if segment.end < segment.start:
            raise ValueError(f"line {n} ends before it starts: {rows[n][:60]!r}")
        segments.append(segment)
    return segments


def _parse_line(line: str, suffix: str) -> Segment | None:
    try:
        if line[0] == '"':  # a spreadsheet has quoted every cell
            start, end, *label = next(csv.reader([line], delimiter="\t"))[:3]
        elif suffix == ".txt":  # the label is free text, and may be empty
            start, end, *label = line.split(maxsplit=2)
        else:  # HTK may add a score and further labels
            start, end, *label = line.split()[:3]
        times = [int(time) if suffix == ".phn" else float(time.replace(",", ".")) for time in (start, end)]
        whole = all(map(math.isfinite, times)) and (label or suffix == ".txt")
        return Segment(times[0], times[1], "".join(label)) if whole else None
    except ValueError, OverflowError, csv.Error:
        return None


def _from_textgrid(text: str, name: str | None, path: Path) -> list[Segment]:
    try:
        text = _UNUSUAL_TIME.sub(
            lambda found: f"{found[1]}{max(0, float(found[2].replace(',', '.'))):.9f}", text
        )
        # praatio drops the last interval of a short TextGrid that has no final line end.
        grid = textgrid_io.parseTextgridStr(text + "\n", includeEmptyIntervals=True)
        tiers = [tier for tier in grid["tiers"] if tier["class"] == "IntervalTier"]
    except errors.PraatioException, ValueError, LookupError, AttributeError:
        raise ValueError("not a whole TextGrid: in Praat, use 'Save as text file'") from None
    tier = _choose_tier(tiers, name)
    segments = [Segment(float(start), float(end), label or SILENCE) for start, end, label in tier["entries"]]
    if (end := segments[-1].end if segments else 0) < tier["xmax"] - 0.01:
        log.warning("%s may be cut off: its intervals stop at %g s of %g s", path, end, tier["xmax"])
    return segments


def _choose_tier(tiers: list[dict], name: str | None) -> dict:
    if name is None:
        found = [tier for tier in tiers if PHONE_TIER.search(tier["name"])] or tiers
    else:
        found = [tier for tier in tiers if tier["name"].casefold() == name.casefold()]
    if len(found) == 1:
        return found[0]
    if not tiers:
        raise ValueError("it has no interval tier")
    problem = "cannot tell which tier has the phones" if name is None else f"no single tier is named {name!r}"
    raise ValueError(f"{problem}; choose one of {', '.join(repr(tier['name']) for tier in tiers)}")
