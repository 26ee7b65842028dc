"""Tables as training data: which columns mean what, and the sequences in them."""

import dataclasses
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrk.engine.checks import require
from streamrk.engine.stage import MAX_FRAMES
from streamrk.io.sensors import Sequencer, check_period, sampling_period
from streamrk.io.tables import Table
from streamrk.model.model import Model
from streamrk.model.rebuild import renumbered
from streamrk.train.columns import channels_of, default_inputs, is_filled
from streamrk.train.examples import FEWEST_FRAMES

log = logging.getLogger("streamrk")

MAX_CLASSES = 1000
_NAMES_SHOWN = 30
_BRIDGED = 2  # rows over which a held input still counts as known
_USUAL_TARGETS = ("y", "label", "target")


def class_names(table: Table, column: str) -> list[Any]:
    """A column as class labels. 1 and 1.0 are one class."""
    if not table.is_numeric(column) or any(
        cell and cell[-1].isalpha() and cell.lower() != "nan" for cell in set(table.text(column))
    ):
        return table.text(column)
    return [None if value != value else f"{value:.15g}" for value in table.numbers([column])[:, 0].tolist()]


@dataclass(frozen=True)
class TableData:
    inputs: tuple[str, ...]
    targets: tuple[str, ...]
    group: str
    period: float
    is_classification: bool
    X: list[np.ndarray]
    y: list[np.ndarray]
    rows: np.ndarray  # where each row of X is in the tables, laid end to end
    horizon: int

    @property
    def latest(self) -> tuple[int, ...]:
        """For a forecast of numbers, the input that holds each target's latest value."""
        if self.is_classification or not set(self.targets) <= set(self.inputs):
            return ()
        return tuple(map(self.inputs.index, self.targets))

    def named(self, model: Model) -> Model:
        """A model fitted on X and y, with what it needs to run on other tables like these."""
        return dataclasses.replace(
            model,
            stages=renumbered(model.stages, self.rows),
            horizon=self.horizon,
            inputs=self.inputs,
            targets=self.targets,
            group=self.group,
            period=self.period,
        )


def table_data(
    tables: Sequence[Table],
    targets: Sequence[str] = (),
    inputs: Sequence[str] = (),
    group: str = "",
    classify: bool = False,
    ignore_time: bool = False,
    horizon: int = 0,
    exclude: Sequence[str] = (),
) -> TableData:
    """Unless they are named, the inputs are chosen among the columns other than targets, group and `exclude`.

    With a `horizon`, each row aims at the targets that many rows later, and numeric targets are inputs too.
    """
    require(0 <= horizon <= MAX_FRAMES, f"the horizon must be from 0 to {MAX_FRAMES} rows")
    first = tables[0]
    targets = target_columns(first, targets)
    inputs, exclude = (tuple(dict.fromkeys(map(first.find, names))) for names in (inputs, exclude))
    group, measured = group and first.find(group), _measured(tables, targets)
    for name in inputs:
        require(name not in exclude, f"{name!r} is both an input and excluded")
        require(
            horizon or name not in targets,
            f"{name!r} cannot be both an input and a target, but for a --horizon",
        )
    others = [name for name in first.names if name not in (*targets, group, *exclude)]
    inputs = inputs or default_inputs(tables, others, measured)
    if horizon:
        inputs += tuple(
            name for name in targets if name not in (*inputs, *exclude) and first.is_numeric(name)
        )
    require(inputs, f"{first.source} has no numeric column left to use as an input")
    columns, inputs = inputs, tuple(each for name in inputs for each in channels_of(tables, name) or [name])
    classify = classify or not all(any(table.is_numeric(name) for table in tables) for name in targets)
    require(not classify or len(targets) == 1, "a classifier has one target column")

    periods = [0.0 if ignore_time else sampling_period(table, group) for table in tables]
    period = next(filter(None, periods), 0.0)
    X, y, rows, stale, before = [], [], [], [], 0
    for table, own_period in zip(tables, periods, strict=True):
        check_period(table.source, own_period, period)
        # First, so that the memory that it works in is free again for the rest.
        pieces = list(Sequencer(inputs, group, own_period).pieces(table))
        wanted = np.array(class_names(table, targets[0]), object) if classify else table.numbers(targets)
        if classify:
            require(
                len(set(wanted)) <= MAX_CLASSES,
                f"{targets[0]!r} has more than {MAX_CLASSES} different values: is it a class?",
            )
        holes, places = _holes(table, columns), np.arange(before, before + len(table))
        for piece in pieces:
            X.append(piece.frames)
            y.append(_ahead(wanted[piece.rows], horizon))
            rows.append(places[piece.rows])
            stale.append(_in_outage([each[piece.rows] for each in holes], len(piece.frames)))
        before += len(table)
    require(X, f"no row has a value for every input ({', '.join(inputs)})")
    require(
        max(map(len, X)) > horizon,
        f"the horizon must be under the longest sequence's {max(map(len, X))} rows",
    )
    shown = ", ".join(inputs[:_NAMES_SHOWN]) + f" … ({len(inputs)} inputs)" * (len(inputs) > _NAMES_SHOWN)
    log.info("%s -> %s: %d rows in %d sequence(s)", shown, ", ".join(targets), sum(map(len, X)), len(X))
    places = rows[0] if len(rows) == 1 else np.concatenate(rows)
    if 0 < (lost := np.sum(np.concatenate(stale) & measured[places])) < measured[places].sum() / 2:
        log.info("%d rows are not fitted, as an input had been missing for over %d rows", lost, _BRIDGED)
        for own, unfitted in zip(y, stale, strict=True):
            own[unfitted] = np.nan
    return TableData(inputs, targets, group, period, classify, X, y, places, horizon)


def target_columns(table: Table, named: Sequence[str]) -> tuple[str, ...]:
    named = named or [name for name in table.names if name.casefold() in _USUAL_TARGETS][:1]
    require(named, f"name the column to predict with --target; {table.source} has {', '.join(table.names)}")
    return tuple(dict.fromkeys(map(table.find, named)))


def _measured(tables: Sequence[Table], targets: Sequence[str]) -> np.ndarray:
    """The rows that have every target."""
    filled = [np.concatenate([is_filled(table, name) for table in tables]) for name in targets]
    for name, rows in zip(targets, filled, strict=True):
        require(rows.any(), f"the target {name!r} has no values")
    measured = np.all(filled, axis=0)
    require(
        measured.sum() >= FEWEST_FRAMES,
        f"training needs at least {FEWEST_FRAMES} rows with {' and '.join(targets)}, not {measured.sum()}",
    )
    return measured


def _holes(table: Table, inputs: Sequence[str]) -> list[np.ndarray]:
    """The empty cells of each input that has some. One that is mostly empty is just sampled more slowly."""
    return [empty for name in inputs if 0 < (empty := ~is_filled(table, name)).mean() < 0.5]


def _in_outage(holes: list[np.ndarray], length: int) -> np.ndarray:
    """Where a held value has grown too old to explain the target."""
    stale, rows = np.zeros(length, bool), np.arange(length if holes else 0)
    for empty in holes:
        stale |= rows - np.maximum.accumulate(rows * ~empty) > _BRIDGED
    return stale


def _ahead(targets: np.ndarray, horizon: int) -> np.ndarray:
    if not horizon:
        return targets
    later = np.full_like(targets, np.nan)
    later[: max(len(targets) - horizon, 0)] = targets[horizon:]
    return later
