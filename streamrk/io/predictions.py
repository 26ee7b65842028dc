"""A sensor model run over tables: one output row for each input row, in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrk.engine.stage import members
from streamrk.io.rows import probability_columns
from streamrk.io.sensors import Rows, Sequencer
from streamrk.io.tables import Table
from streamrk.model.model import Model
from streamrk.model.slots import TooManyStreams
from streamrk.model.streams import RefusedStream

_ENDS_AT_ONCE = 256  # sequences that have ended and still hold a state


@dataclass
class Predicted:
    """A table, and the model's outputs for its rows: NaN where there is none."""

    table: Table
    outputs: np.ndarray
    held: np.ndarray  # rows in which an empty input cell held its last value
    warming: np.ndarray  # rows of the warm-up
    sequences: np.ndarray  # as in Rows
    waiting: np.ndarray  # rows whose outputs the look-ahead still holds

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


def group_column(model: Model, names: Iterable[str], chosen: str | None) -> str:
    """The chosen column, where "" is none. By default the model's own, if it is among `names`."""
    if chosen is not None:
        return chosen
    return model.group if model.group.casefold() in map(str.casefold, names) else ""


class Predictor:
    """Runs a model over one file or pipe, with a stream for each sequence in it.

    With `on_refusal`, a row that the model refuses is reported there and left without an output.
    The targets of each group's first `warm_up` rows set the state of a model with feedback.
    """

    def __init__(
        self,
        model: Model,
        group: str = "",
        ignore_time: bool = False,
        on_refusal: Callable[[str], None] | None = None,
        warm_up: int = 0,
    ) -> None:
        self.model, self.group, self._on_refusal, self._warm_up = model, group, on_refusal, warm_up
        self._sequencer = Sequencer(model.inputs, group, 0.0 if ignore_time else model.period)
        self._streams, self._looks_ahead = model.streams(), model.lookahead > 0
        self._pending: deque[Predicted] = deque()
        self._owed: dict[int, deque[tuple[Predicted, np.ndarray]]] = {}  # the waiting rows, by sequence
        self.done = 0  # rows pushed

    def read(self, table: Table, whole: bool = False) -> tuple[Rows, np.ndarray | None]:
        """The table's rows, and the targets that they may show to the model."""
        rows, model = self._sequencer.read(table, whole), self.model
        warming = rows.ages < self._warm_up
        # A forecaster has its targets among its inputs, and those that it predicts have not come yet.
        if not (model.has_feedback and warming.any()) or model.horizon or model.labels:
            return rows, None
        try:
            names = list(map(table.find, model.targets))
        except ValueError as error:
            raise ValueError(f"a warm-up needs the targets, but {error}") from None
        return rows, table.numbers(names, warming, self._on_refusal)

    def push(self, table: Table, rows: Rows, measured: np.ndarray | None) -> list[Predicted]:
        """Take what `read` gave, or its next part. Gives each table back once all its rows have outputs."""
        outputs, warming = np.full((len(table), len(self.model.outputs)), np.nan), rows.ages < self._warm_up
        result = Predicted(table, outputs, rows.held, warming, rows.sequences, np.zeros(len(table), bool))
        cuts = np.flatnonzero(rows.ends >= 0)[_ENDS_AT_ONCE::_ENDS_AT_ONCE].tolist()
        for start, stop in zip([0, *cuts], [*cuts, len(table)], strict=True):
            places, ends = start + np.flatnonzero(rows.sequences[start:stop] >= 0), rows.ends[start:stop]
            if measured is not None:
                self._advance(result, places[warming[places]], rows.frames, measured)
                places = places[~warming[places]]
            self._advance(result, places, rows.frames, None)
            self._end(ends[ends >= 0].tolist())
        self.done += len(table)
        self._pending.append(result)
        return self._finished()

    def finish(self) -> list[Predicted]:
        self._end(list(self._owed))
        return self._finished()

    def snapshot(self) -> Any:
        pending = []
        for table, *arrays in (vars(each).values() for each in self._pending):
            shown = [*table.time_columns, *([table.find(self.group)] if self.group else [])]
            pending.append([{name: table.text(name) for name in shown}, table.time_columns, arrays])
        streams = [[sequence, self._streams.snapshot(sequence)] for sequence in self._streams]
        return [self.done, self._sequencer.snapshot(), streams, pending]

    def restore(self, saved: Any) -> None:
        self.done, sequencer, streams, pending = saved
        self._sequencer.restore(sequencer)
        for sequence, state in streams:
            self._streams.add(sequence, state)
        for cells, time_columns, arrays in pending:
            table = Table("", cells, range(len(arrays[0])), _time_columns=tuple(time_columns))
            self._pending.append(result := Predicted(table, *map(np.array, arrays)))
            for sequence, places in _by_sequence(result, np.flatnonzero(result.waiting)).items():
                self._owed.setdefault(sequence, deque()).append((result, places))

    def _advance(
        self, result: Predicted, places: np.ndarray, frames: np.ndarray, measured: np.ndarray | None
    ) -> None:
        """A refused call changes nothing, so the rows at fault are found by halving it."""
        if not len(places):
            return
        try:
            if self._looks_ahead:
                self._push_ahead(result, places, frames, measured)
            else:
                known = None if measured is None else measured[places]
                result.outputs[places] = self._streams.step(result.sequences[places], frames[places], known)
        except RefusedStream as error:
            if len(places) > 1:
                for half in np.array_split(places, 2):
                    self._advance(result, half, frames, measured)
                return
            message = f"{result.table.source}, row {self.done + places[0] + 1}: {error.cause}"
            if self._on_refusal is None:
                raise ValueError(message) from error
            self._on_refusal(message)
        except TooManyStreams:
            raise ValueError(
                f"{result.table.source} has too many groups at once: "
                f"this model's state allows {self._streams.limit:,}"
            ) from None

    def _push_ahead(
        self, result: Predicted, places: np.ndarray, frames: np.ndarray, measured: np.ndarray | None
    ) -> None:
        own = _by_sequence(result, places)
        known = None if measured is None else {sequence: measured[each] for sequence, each in own.items()}
        given = self._streams.push({sequence: frames[each] for sequence, each in own.items()}, known)
        result.waiting[places] = True
        for sequence, outputs in given.items():
            self._owed.setdefault(sequence, deque()).append((result, own[sequence]))
            self._deliver(sequence, outputs)

    def _deliver(self, sequence: int, outputs: np.ndarray) -> None:
        while len(outputs):
            result, places = self._owed[sequence].popleft()
            now, later = places[: len(outputs)], places[len(outputs) :]
            result.outputs[now], result.waiting[now], outputs = (
                outputs[: len(now)],
                False,
                outputs[len(now) :],
            )
            if len(later):
                self._owed[sequence].appendleft((result, later))

    def _end(self, sequences: list[int]) -> None:
        for sequence in filter(self._streams.__contains__, sequences):
            self._deliver(sequence, self._streams.finish(sequence))
            self._owed.pop(sequence, None)

    def _finished(self) -> list[Predicted]:
        finished = []
        while self._pending and not self._pending[0].waiting.any():
            finished.append(self._pending.popleft())
        return finished


def _by_sequence(result: Predicted, places: np.ndarray) -> dict[int, np.ndarray]:
    sequences = result.sequences[places]
    return {int(sequences[own[0]]): places[own] for own in members(sequences)}


def predict_tables(
    model: Model,
    tables: Iterable[Table],
    group: str = "",
    ignore_time: bool = False,
    on_refusal: Callable[[str], None] | None = None,
    warm_up: int = 0,
) -> Iterator[Predicted]:
    """A `Predictor` over the tables of one file or pipe: one result for each."""
    predictor = Predictor(model, group, ignore_time, on_refusal, warm_up)
    whole = isinstance(tables, list) and len(tables) == 1
    for table in tables:
        yield from predictor.push(table, *predictor.read(table, whole))
    yield from predictor.finish()
