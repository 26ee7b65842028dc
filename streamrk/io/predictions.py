"""A sensor model run over tables: one output row for each input row, in order."""

import itertools
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from streamrk.engine.state import members
from streamrk.io.predicted import Predicted
from streamrk.io.sensors import Rows, Sequencer, group_sizes
from streamrk.io.tables import Table, TableFile
from streamrk.io.tables.table import folded
from streamrk.io.turns import InTurn
from streamrk.model.model import Model
from streamrk.model.slots import TooManyStreams
from streamrk.model.streams import RefusedStream

log = logging.getLogger("streamrk")

_ENDS_AT_ONCE = 256  # sequences that have ended and still hold a state
MOST_WAITING, _CHECKED_EVERY = 100_000, 10_000  # rows behind a silent group's look-ahead


def group_column(model: Model, names: Iterable[str], chosen: str | None) -> str:
    """The chosen column, where "" is none. By default the model's own, if it is among `names`."""
    if chosen is not None:
        return chosen
    return model.group if folded(model.group) in map(folded, names) else ""


def sizes_of(model: Model, tables: Iterable[Table], group: str) -> np.ndarray | None:
    """`group_sizes`, if the tables can be read twice. A group then gives up its state at its last row."""
    twice = isinstance(tables, list) or (isinstance(tables, TableFile) and tables.is_plain)
    return group_sizes((table.marking(model.missing) for table in tables), group) if group and twice else None


class Predictor:
    """Runs a model over one file or pipe, with a stream for each sequence in it.

    With `on_refusal`, the input is live: a row that the model refuses is reported there and has no output.
    The targets of each group's first `warm_up` rows set the state of a model with feedback.
    """

    def __init__(
        self,
        model: Model,
        group: str = "",
        ignore_time: bool = False,
        on_refusal: Callable[[str], None] | None = None,
        warm_up: int = 0,
        sizes: np.ndarray | None = None,
    ) -> None:
        self.model, self.group, self._on_refusal, self._warm_up = model, group, on_refusal, warm_up
        period = 0.0 if ignore_time else model.period
        self._sequencer = Sequencer(model.inputs, group, period, sizes, live=on_refusal is not None)
        self._streams: Any = model.streams() if group else InTurn(model)
        self._looks_ahead = model.lookahead > 0
        # A forecaster has its targets among its inputs, and those that it predicts have not come yet.
        self._is_guided = warm_up and model.has_feedback and not (model.horizon or model.labels)
        self._pending: deque[Predicted] = deque()
        self._owed: dict[int, deque[tuple[Predicted, np.ndarray]]] = {}  # the waiting rows, by sequence
        self._answered: dict[int, int] = {}  # rows in a sequence's look-ahead that were given early
        self._has_warned = False
        self.done = 0  # rows pushed

    def push(self, table: Table) -> list[Predicted]:
        """Gives each table back once all its rows have outputs."""
        rows, count = self._sequencer.read(table), len(table)
        warming, waiting = rows.ages < self._warm_up, np.zeros(count, bool)
        measured = self._measured(table, warming) if self._is_guided and np.count_nonzero(warming) else None
        outputs = self._plainly(rows) if measured is None else None
        given = np.full((count, len(self.model.outputs)), np.nan) if outputs is None else outputs
        result = Predicted(
            table, given, rows.frames, rows.held, warming, rows.sequences, rows.ends[:, 1], waiting
        )
        if outputs is None:
            self._carefully(result, rows, measured)
        self.done += count
        if not self._looks_ahead:
            return [result]
        self._pending.append(result)
        return self._finished()

    def finish(self) -> list[Predicted]:
        self._end(list(self._owed))
        return self._finished()

    def snapshot(self) -> Any:
        pending = []
        for table, *arrays in self._pending:
            shown = [*table.time_columns, *([table.find(self.group)] if self.group else [])]
            pending.append([{name: table.text(name) for name in shown}, table.time_columns, arrays])
        streams = [
            [each, self._streams.snapshot(each), self._answered.get(each, 0)] for each in self._streams
        ]
        return [self.done, self._sequencer.snapshot(), streams, pending]

    def restore(self, saved: Any) -> None:
        self.done, sequencer, streams, pending = saved
        self._sequencer.restore(sequencer)
        for sequence, state, answered in streams:
            self._streams.add(sequence, state)
            if answered:
                self._answered[sequence] = answered
        for cells, time_columns, arrays in pending:
            table = Table("", cells, range(len(arrays[0])))
            table.time_columns = tuple(time_columns)
            self._pending.append(result := Predicted(table, *map(np.array, arrays)))
            for sequence, places in _by_sequence(result, np.flatnonzero(result.waiting)).items():
                self._owed.setdefault(sequence, deque()).append((result, places))

    def _measured(self, table: Table, warming: np.ndarray) -> np.ndarray:
        try:
            names = list(map(table.find, self.model.targets))
        except ValueError as error:
            raise ValueError(f"a warm-up needs the targets, but {error}") from None
        return table.numbers(names, warming, self._on_refusal)

    def _plainly(self, rows: Rows) -> np.ndarray | None:
        """The outputs in one call, if nothing starts afresh, waits or is refused."""
        if self._looks_ahead or len(rows.ends) or not (rows.are_usable and len(rows.frames)):
            return None
        try:
            return self._streams.step(rows.sequences, rows.frames, None)
        except RefusedStream, TooManyStreams:
            return None

    def _carefully(self, result: Predicted, rows: Rows, measured: np.ndarray | None) -> None:
        at, ends = rows.ends.T
        cuts = (at[_ENDS_AT_ONCE::_ENDS_AT_ONCE] if self.group else at).tolist()
        # Silence is looked for at fixed rows, so that where the batches fall changes nothing.
        first = _CHECKED_EVERY - self.done % _CHECKED_EVERY
        checks = (
            range(first, len(rows.frames) + 1, _CHECKED_EVERY) if self._looks_ahead and self.group else ()
        )
        for start, stop in itertools.pairwise(sorted({0, *cuts, *checks, len(rows.frames)})):
            places = start + np.flatnonzero(rows.sequences[start:stop] >= 0)
            if measured is not None:
                self._advance(result, places[result.warming[places]], rows.frames, measured)
                places = places[~result.warming[places]]
            self._advance(result, places, rows.frames, None)
            self._end(ends[at.searchsorted(start) : at.searchsorted(stop)].tolist())
            if stop in checks:
                self._answer_the_silent(result, stop)

    def _answer_the_silent(self, latest: Predicted, stop: int) -> None:
        """Rows that have waited too long get what the input's end would give them. Their states carry on."""
        patience = max(MOST_WAITING, 4 * self.model.lookahead * len(self._streams))
        overdue = sum(len(result.table) for result in self._pending) + stop - patience
        for result in *self._pending, latest:
            if overdue <= 0:
                return
            for sequence, places in _by_sequence(result, np.flatnonzero(result.waiting[:overdue])).items():
                state, outputs = self._streams.snapshot(sequence), self._streams.finish(sequence)
                self._deliver(sequence, outputs)
                self._streams.add(sequence, state)
                self._answered[sequence] = len(outputs)
                if not self._has_warned:
                    self._has_warned = True
                    log.warning(
                        "%s: %s %r has kept %s rows waiting; the last rows of a group that falls silent "
                        "are predicted without their look-ahead",
                        *(latest.table.source, self.group, result.table.text(self.group)[places[0]]),
                        f"{patience:,}",
                    )
            overdue -= len(result.table)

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
        if answered := self._answered.pop(sequence, 0):
            if answered > len(outputs):
                self._answered[sequence] = answered - len(outputs)
            outputs = outputs[answered:]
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
    predictor = Predictor(model, group, ignore_time, on_refusal, warm_up, sizes_of(model, tables, group))
    for table in tables:
        yield from predictor.push(table.marking(model.missing))
    yield from predictor.finish()
