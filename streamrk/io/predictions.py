"""A sensor model run over tables: one output row for each input row, in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrk.io.rows import probability_columns
from streamrk.io.sensors import Sequencer
from streamrk.io.tables import Table
from streamrk.model.model import Model
from streamrk.model.stream import Stream


@dataclass
class Predicted:
    """A table, and the model's outputs for its rows: NaN where there is none."""

    table: Table
    outputs: np.ndarray
    held: np.ndarray  # rows in which an empty input cell held its last value
    warming: np.ndarray  # rows of the warm-up
    sequences: np.ndarray  # the same number in rows that follow each other unbroken; -1 in rows of none
    waiting: int = 0

    def columns(self, model: Model, group: str = "", probabilities: bool = False) -> dict[str, Any]:
        passed = [name for name in self.table.time_columns if name not in model.inputs]
        passed += [self.table.find(group)] if group else []
        targets = {target.casefold() for target in model.targets}
        columns: dict[str, Any] = {
            name: self.table.text(name) for name in passed if name.casefold() not in targets
        }
        outputs, extras = np.hsplit(self.outputs, [len(model.labels or model.targets)])
        if not model.labels:
            columns |= zip(model.targets, outputs.T, strict=True)
        else:
            best = np.where(np.isnan(outputs[:, 0]), -1, outputs.argmax(axis=1))
            columns[model.targets[0]] = np.array([*model.labels, None], object)[best]
            if probabilities:
                columns |= probability_columns(model.labels, outputs)
        columns |= zip(model.extras, extras.T, strict=True)
        return columns | {"held" if "held" not in columns else "input_held": self.held.astype(int)}


class _Follower:
    """One group's stream, and the rows whose outputs it still owes."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.owed: deque[tuple[Predicted, np.ndarray]] = deque()

    def push(self, result: Predicted, rows: np.ndarray, frames: np.ndarray, measured: Any) -> None:
        outputs = self.stream.push(frames, None if measured is None else measured[rows])
        self.owed.append((result, rows))
        result.waiting += len(rows)
        self.deliver(outputs)

    def deliver(self, outputs: np.ndarray) -> None:
        while len(outputs):
            result, rows = self.owed.popleft()
            count = min(len(rows), len(outputs))
            result.outputs[rows[:count]], outputs = outputs[:count], outputs[count:]
            result.waiting -= count
            if count < len(rows):
                self.owed.appendleft((result, rows[count:]))


def predict_tables(
    model: Model,
    tables: Iterable[Table],
    group: str = "",
    ignore_time: bool = False,
    on_refusal: Callable[[str], None] | None = None,
    warm_up: int = 0,
) -> Iterator[Predicted]:
    """Run over the tables of one file or pipe. Each is given back as soon as all its rows have outputs.

    With `on_refusal`, a row that the model refuses is reported there and left without an output.
    The targets of each group's first `warm_up` rows set the state of a model with feedback.
    """
    sequencer = Sequencer(model.inputs, group, 0.0 if ignore_time else model.period)
    followers: dict[str | None, _Follower] = {}
    pending: deque[Predicted] = deque()
    seen = 0
    for table in tables:
        size, pieces = len(table), list(sequencer.pieces(table))
        outputs = np.full((size, len(model.outputs)), np.nan)
        result = Predicted(table, outputs, np.zeros(size, bool), np.zeros(size, bool), np.full(size, -1))
        for number, piece in enumerate(pieces):
            result.warming[piece.rows], result.sequences[piece.rows] = piece.ages < warm_up, number
        measured = _measured(model, table, result.warming, on_refusal)
        for key, rows, frames, held, fresh, _ in pieces:
            if key not in followers:
                followers[key] = _Follower(model.stream())
            elif fresh:
                followers[key].deliver(followers[key].stream.finish())
            result.held[rows] = held
            try:
                followers[key].push(result, rows, frames, measured)
            except ValueError:
                _push_singly(followers[key], result, rows, frames, measured, seen, on_refusal)
        seen += len(table)
        pending.append(result)
        while pending and not pending[0].waiting:
            yield pending.popleft()
    for follower in followers.values():
        follower.deliver(follower.stream.finish())
    yield from pending


def _measured(
    model: Model, table: Table, warming: np.ndarray, on_refusal: Callable[[str], None] | None
) -> np.ndarray | None:
    # A forecaster has its targets among its inputs, and those that it predicts have not come yet.
    if not (model.has_feedback and warming.any()) or model.horizon or model.labels:
        return None
    try:
        names = list(map(table.find, model.targets))
    except ValueError as error:
        raise ValueError(f"a warm-up needs the targets, but {error}") from None
    try:
        return table.numbers(names, warming)
    except ValueError as error:
        if on_refusal is None:
            raise
        on_refusal(str(error))
        return None


def _push_singly(
    follower: _Follower,
    result: Predicted,
    rows: np.ndarray,
    frames: np.ndarray,
    measured: np.ndarray | None,
    seen: int,
    on_refusal: Callable[[str], None] | None,
) -> None:
    for at in range(len(rows)):
        try:
            follower.push(result, rows[at : at + 1], frames[at : at + 1], measured)
        except ValueError as error:
            cause = getattr(error, "cause", "a value is too large")
            message = f"{result.table.source}, row {seen + rows[at] + 1}: {cause}"
            if on_refusal is None:
                raise ValueError(message) from error
            on_refusal(message)
