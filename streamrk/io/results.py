"""An audio model's updates in each output format."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TextIO

from streamrk.io import annotations
from streamrk.io.rows import RowWriter, probability_columns
from streamrk.speech.labeller import Update
from streamrk.speech.mouth import VISEMES, iter_mouth_cues, mouth_changes, viseme_weights
from streamrk.speech.phones import to_ipa
from streamrk.speech.segments import GAP, Segment

ROW_FORMATS = ("csv", "jsonl")
FORMATS = (*ROW_FORMATS, "textgrid", "audacity", "rhubarb-tsv", "rhubarb-json")


@dataclass(frozen=True)
class AudioOutput:
    labels: tuple[str, ...]
    format: Any = "csv"
    segments: bool = False  # a row for each segment, not each frame
    ipa: bool = False
    probabilities: bool = False  # a column p_LABEL for each label
    visemes: bool = False  # a column viseme_NAME for each Oculus viseme

    def __post_init__(self) -> None:
        if (self.probabilities or self.visemes) and (self.segments or self.format not in ROW_FORMATS):
            raise ValueError(
                "probabilities and visemes belong to frames: write them as csv or jsonl, without segments"
            )
        if self.ipa or self.visemes or self.format.startswith("rhubarb"):
            list(map(to_ipa, self.labels))  # refuses labels that are not phones, before any output

    def name(self, label: str) -> str:
        return to_ipa(label) if self.ipa and label != GAP else label

    def write(self, updates: Iterable[Update], stream: TextIO, sound_file: str = "") -> None:
        """Rows and lines are written as their updates come."""
        if self.format in ROW_FORMATS:
            writer = RowWriter(stream, self.format)
            for update in updates:
                writer.write(self.columns(update))
            return
        segments: Iterator[Segment] = (segment for update in updates for segment in update.segments)
        if self.format == "rhubarb-json":
            annotations.write_rhubarb_json(iter_mouth_cues(segments), stream, sound_file=sound_file)
        elif self.format == "rhubarb-tsv":
            annotations.write_mouth_changes(mouth_changes(updates), stream)
        else:
            write = {"textgrid": annotations.write_textgrid, "audacity": annotations.write_audacity}[
                self.format
            ]
            write((segment._replace(label=self.name(segment.label)) for segment in segments), stream)

    def columns(self, update: Update) -> dict[str, Any]:
        return self._segment_columns(update.segments) if self.segments else self._frame_columns(update)

    def _frame_columns(self, update: Update) -> dict[str, Any]:
        columns = {"time": update.times, "label": list(map(self.name, update.labels))}
        if self.probabilities:
            columns |= probability_columns(self.labels, update.probabilities)
        if self.visemes:
            weights = viseme_weights(update.probabilities, self.labels).round(6)
            columns |= zip((f"viseme_{name}" for name in VISEMES), weights.T, strict=True)
        return columns

    def _segment_columns(self, segments: list[Segment]) -> dict[str, Any]:
        return {
            "start": [segment.start for segment in segments],
            "end": [segment.end for segment in segments],
            "label": [self.name(segment.label) for segment in segments],
            "confidence": [round(segment.confidence, 4) for segment in segments],
        }
