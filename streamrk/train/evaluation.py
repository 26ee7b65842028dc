"""A model's errors on labelled data."""

import itertools
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamrk.engine.stage import require
from streamrk.io.audio import open_audio
from streamrk.io.corpus import Recording
from streamrk.io.labels import frame_labels
from streamrk.io.predictions import predict_tables
from streamrk.io.sensors import Sequencer
from streamrk.io.tables import Table
from streamrk.model.model import Model
from streamrk.speech.labeller import Labeller
from streamrk.speech.phones import in_spelling_of, plain_name
from streamrk.speech.scores import phone_errors
from streamrk.speech.segments import SILENCE, Segment
from streamrk.train.columns import find_markers, fresh_results
from streamrk.train.parallel import in_parallel
from streamrk.train.tables import class_names

log = logging.getLogger("streamrk")


@dataclass(frozen=True)
class Classification:
    labels: tuple[str, ...]
    confusion: np.ndarray  # frames by true and given label; a last row for true labels that the model lacks
    phone_errors: int = 0
    phones: int = 0
    novel: np.ndarray | None = None  # as in Regression

    @classmethod
    def of(
        cls, labels: tuple[str, ...], truth: np.ndarray, given: np.ndarray, errors: int = 0, phones: int = 0
    ) -> "Classification":
        size = len(labels)
        return cls(
            labels,
            np.bincount(truth * size + given, minlength=(size + 1) * size).reshape(-1, size),
            errors,
            phones,
        )

    def __add__(self, other: "Classification") -> "Classification":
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
        figures |= _novel_share(self.novel)
        return figures | ({"phone_error": self.phone_errors / self.phones} if self.phones else {})


@dataclass(frozen=True)
class Regression:
    targets: tuple[str, ...]
    truth: np.ndarray  # NaN where a row is not scored
    predicted: np.ndarray
    intervals: np.ndarray | None = None  # (rows, targets, 2): the low and the high end
    novel: np.ndarray | None = None  # 1 or 0 for each row, or NaN where it has no output
    latest: np.ndarray | None = None  # for a forecast, the targets' values when it was made

    def figures(self) -> dict[str, Any]:
        errors = self.predicted - self.truth
        require((~np.isnan(errors)).any(axis=0).all(), "there is no row with a target to score")
        rmse, spread = np.sqrt(np.nanmean(errors**2, axis=0)), np.nanstd(self.truth, axis=0)
        by_target = {
            name: {
                "rmse": float(error),
                "nrmse": float(error / deviation) if deviation else None,
                "mae": float(mean),
            }
            for name, error, deviation, mean in zip(
                self.targets, rmse, spread, np.nanmean(np.abs(errors), axis=0), strict=True
            )
        }
        scored = ~np.isnan(errors)
        figures = {"frames": int(scored.any(axis=1).sum()), "rmse": _rmse(errors)}
        if self.latest is not None:
            figures["latest_value_rmse"] = _rmse(self.latest - self.truth)
        elif (fresh := fresh_results(self.truth)) is not None:
            figures["new_value_rmse"] = _rmse(errors[fresh])
        if self.intervals is not None:
            covered = (self.intervals[..., 0] <= self.truth) & (self.truth <= self.intervals[..., 1])
            figures["coverage"] = float(covered.sum() / scored.sum())
            for name, share in zip(self.targets, covered.sum(axis=0) / scored.sum(axis=0), strict=True):
                by_target[name]["coverage"] = float(share)
        return figures | _novel_share(self.novel) | {"targets": by_target}


def _rmse(errors: np.ndarray) -> float:
    """Each target counts alike."""
    return float(np.sqrt(np.nanmean(errors**2, axis=0).mean()))


def _novel_share(novel: np.ndarray | None) -> dict[str, float]:
    return {} if novel is None else {"novel": float(np.nanmean(novel))}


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


def evaluate_tables(
    model: Model, tables: Iterable[Table], group: str = "", warm_up: int = 0, ignore_time: bool = False
) -> Classification | Regression:
    """Each table starts from a fresh state. Pass `model.monitored()` for coverage and novelty too.

    The first `warm_up` rows of each table or group are not scored, and set a feedback model's state.
    """
    tables = list(tables)
    for marker in find_markers(tables, [*model.inputs, *model.targets]):
        log.warning("%s looks like no value, but is scored as a number: give --missing=%s", marker, marker)
    compared = in_parallel(
        lambda table: _truth_and_outputs(model, table, group, warm_up, ignore_time), tables, "scoring"
    )
    truth, outputs, latest = map(np.concatenate, zip(*compared, strict=True))
    predicted, extras = np.hsplit(outputs, [len(model.labels or model.targets)])
    novel = None
    if "novelty" in model.extras:
        novel, extras = np.heaviside(extras[:, -1] - 1, 0), extras[:, :-1]
    if not model.labels:
        intervals = extras.reshape(*truth.shape, 2) if extras.size else None
        return Regression(model.targets, truth, predicted, intervals, novel, latest if latest.size else None)
    scored = ~np.isnan(truth[:, 0])
    score = Classification.of(model.labels, truth[scored, 0].astype(int), predicted[scored].argmax(axis=1))
    return replace(score, novel=novel)


def _truth_and_outputs(
    model: Model, table: Table, group: str, warm_up: int, ignore_time: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """And the targets' latest values, if the model reads them."""
    if model.labels:
        index = {label: float(number) for number, label in enumerate(model.labels)} | {None: np.nan}
        names = class_names(table, model.targets[0])
        truth = np.array([index.get(name, len(model.labels)) for name in names], float)[:, None]
    else:
        truth = table.numbers(model.targets)
    (result,) = predict_tables(model, [table], group, ignore_time, warm_up=warm_up)
    latest = np.zeros((len(table), 0))
    if model.horizon:
        if not model.labels and set(model.targets) <= set(model.inputs):
            latest = Sequencer(model.targets, group).read(table).frames
        truth = _later(truth, result.sequences, model.horizon)
    truth[result.warming | np.isnan(result.outputs[:, 0])] = np.nan
    return truth, result.outputs, latest


def _later(values: np.ndarray, sequences: np.ndarray, steps: int) -> np.ndarray:
    """For each row, the values `steps` rows on in its own sequence, or NaN if that has ended."""
    order, later = np.argsort(sequences, kind="stable"), np.full_like(values, np.nan)
    now, then = order[:-steps], order[steps:]
    unbroken = sequences[now] == sequences[then]
    later[now[unbroken]] = values[then[unbroken]]
    return later
