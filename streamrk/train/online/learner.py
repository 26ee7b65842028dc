"""A stream whose readout adapts to late or occasional true values."""

import numbers
import os
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamrk.engine.checks import require
from streamrk.engine.stage import LARGEST_INPUT
from streamrk.model.inputs import default_names
from streamrk.model.model import Model
from streamrk.model.readout import Readout
from streamrk.train.online.correction import Correction
from streamrk.train.online.sketch import DIRECTIONS, Sketch, rescore, say
from streamrk.train.online.trackers import Trackers

# Anything faster would only repeat the last error, and keep it when the truths stop.
_RATES = 0.0, 0.01, 0.04, 0.15
_MOST_KEPT = 1 << 28  # numbers about past rows: 2 GiB


class OnlineLearner:
    """Runs like `model.stream()`, and starts from the model's own predictions. `learn` takes true values.

    max_delay: the most rows that may come between a row and its truth.
    memory: the truths after which an old one counts 1/e in the readout.

    A call that raises ValueError changes nothing. Use a learner from one thread at a time.
    """

    def __init__(self, model: Model, max_delay: int = 1000, memory: int = 2000) -> None:
        readout = Readout(model)
        size, outputs = readout.weights.shape
        check_max_delay(max_delay)
        require(isinstance(memory, numbers.Real) and memory >= 1, f"memory must be 1 or more, not {memory!r}")
        self._sketch, self._bias = Sketch.of(readout.weights, readout.origins), np.array(readout.bias, float)
        self._link = readout.link
        self._trackers = trackers = Trackers(_RATES, outputs, bool(self._link))
        most = _MOST_KEPT // (self._sketch.size + trackers.count * outputs)
        require(max_delay <= most, f"for this model, max_delay is at most {most}")
        self.max_delay, self._trained = int(max_delay), model
        self.rows = 0  # returned so far, over all sequences
        self._stream = readout.view(readout.values, targets=default_names(size), labels=()).stream()
        self._skipped = max(outputs - DIRECTIONS, 0)  # scores that are no direction
        self._correction = Correction(self._sketch.size - self._skipped, outputs, memory)
        if self._link:
            # The steepest that a probability gets is a quarter of the sharpness.
            self._steps = readout.contrasts * 2 / self._link.sharpness
        self._records = np.zeros((max_delay + 1, self._sketch.size))
        self._said = np.zeros((max_delay + 1, trackers.count, outputs))
        self._scores = np.zeros((2, trackers.count, outputs))  # of a row that is learned: then, and now
        self._emit(np.zeros((0, size)))  # compile now, and not on the first live frame

    def step(self, frame: ArrayLike) -> np.ndarray:
        """One frame in, its output out."""
        return self._emit(self._stream.step(frame)[None])[0]

    def push(self, block: ArrayLike) -> np.ndarray:
        """Any number of frames in; the rows that they complete out."""
        return self._emit(np.ascontiguousarray(self._stream.push(block)))

    def finish(self) -> np.ndarray:
        """The rows still held by the look-ahead. A new sequence then starts, with all that was learned."""
        return self._emit(np.ascontiguousarray(self._stream.finish()))

    def reset(self) -> None:
        """Start a new sequence, with all that was learned."""
        self._stream.reset()

    def learn(self, truth: Any, row: int = -1) -> None:
        """Take the true value of a row that was returned: 0 is the first, and -1 the latest.

        A truth is a number, one number for each target, or a class. None or NaN is an unknown one.
        """
        slot, wanted = self._slot(row), self._wanted(truth)
        if wanted is None:
            return
        scores, trackers, correction = self._scores, self._trackers, self._correction
        rescore(self._records, self._said, slot, self._bias, correction.best, trackers.lines, scores)
        if self._link:
            chances = self._link.advance((), scores.reshape(-1, scores.shape[2]))
            misses = ((wanted - chances) @ self._steps).reshape(scores.shape)
        else:
            misses = wanted - scores
        trackers.follow(scores, misses)
        # The corrected readout's first tracker is at rest.
        correction.add(self._records[slot, self._skipped :], misses[1, trackers.count // 2])

    @property
    def model(self) -> Model:
        """A new model that predicts as this learner does now."""
        if self._trackers.leader == 0:
            return self._trained
        readout, (gain, offset) = Readout(self._trained), self._trackers.line
        is_corrected = 2 * self._trackers.leader >= self._trackers.count
        weights, bias = self._sketch.expanded(is_corrected * self._correction.best)
        stages = readout.stages((readout.weights + weights) * gain, (readout.bias + bias) * gain + offset)
        return replace(self._trained, stages=stages)

    def save(self, path: str | os.PathLike[str]) -> None:
        self.model.save(path)

    def _emit(self, values: np.ndarray) -> np.ndarray:
        out, trackers = np.empty((len(values), len(self._bias))), self._trackers
        weights, chunks = self._sketch
        change, lines, leader = self._correction.best, trackers.lines, trackers.leader
        say(
            values,
            weights,
            chunks,
            self._bias,
            change,
            lines,
            leader,
            self.rows,
            self._records,
            self._said,
            out,
        )
        self.rows += len(values)
        return self._link.advance((), out) if self._link else out

    def _slot(self, row: int) -> int:
        if not (isinstance(row, (int, np.integer)) and -self.rows <= row < self.rows):
            raise ValueError(f"there is no row {row!r} to learn from: {self.rows} have been returned so far")
        row %= self.rows
        if (late := self.rows - 1 - row) > self.max_delay:
            raise ValueError(
                f"the truth of row {row} is {late} rows late, and max_delay is {self.max_delay}: raise it"
            )
        return row % len(self._records)

    def _wanted(self, truth: Any) -> np.ndarray | float | None:
        """The outputs that would have been right."""
        labels, targets = self._trained.labels, self._trained.targets
        if isinstance(truth, float) and not labels and len(targets) == 1 and abs(truth) <= LARGEST_INPUT:
            return truth
        if is_unknown(truth):
            return None
        if labels:
            name = class_name(truth)
            require(name in labels, f"the model has no class {name!r}; it has {', '.join(labels)}")
            return np.eye(1, len(labels), labels.index(name))[0]
        try:
            wanted = np.asarray(truth, np.float64).reshape(len(targets))
        except TypeError, ValueError:
            raise ValueError(f"a truth is a number for each of {', '.join(targets)}, not {truth!r}") from None
        require(not np.any(np.abs(wanted) > LARGEST_INPUT), f"a truth must lie within ±{LARGEST_INPUT:g}")
        return None if np.isnan(wanted).all() else wanted


def check_max_delay(rows: int) -> None:
    require(
        isinstance(rows, int | np.integer) and rows >= 0, f"max_delay must be 0 or more rows, not {rows!r}"
    )


def is_unknown(truth: Any) -> bool:
    return truth is None or (isinstance(truth, float | np.floating) and truth != truth)


def class_name(label: Any) -> str:
    """As training spells it: 2.0 is "2"."""
    return str(int(label) if isinstance(label, float | np.floating) and label % 1 == 0 else label)
