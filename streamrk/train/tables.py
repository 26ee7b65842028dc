"""Tables as training data: which columns mean what, and the sequences in them."""

import dataclasses
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrk.engine.stage import MAX_FRAMES, require
from streamrk.io.sensors import Sequencer, check_period, sampling_period
from streamrk.io.tables import Table
from streamrk.model.model import Model
from streamrk.model.rebuild import renumbered

log = logging.getLogger("streamrk")

MAX_CLASSES = 1000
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
) -> TableData:
    """Unless they are named, the inputs are the numeric columns other than time, targets and group.

    With a `horizon`, each row aims at the targets that many rows later, and numeric targets are inputs too.
    """
    require(0 <= horizon <= MAX_FRAMES, f"the horizon must be from 0 to {MAX_FRAMES} rows")
    first = tables[0]
    targets = targets or [name for name in first.names if name.casefold() in _USUAL_TARGETS][:1]
    require(targets, f"name the column to predict with --target; {first.source} has {', '.join(first.names)}")
    targets, inputs, group = (
        tuple(map(first.find, targets)),
        tuple(map(first.find, inputs)),
        group and first.find(group),
    )
    for name in inputs:
        require(
            horizon or name not in targets,
            f"{name!r} cannot be both an input and a target, but for a --horizon",
        )
    if not inputs:
        others = [name for name in first.names if name not in (*targets, group)]
        inputs = tuple(name for name in others if name not in first.time_columns and first.is_numeric(name))
        if unused := [name for name in others if name not in inputs]:
            log.info("not inputs, being time, an index or text: %s", ", ".join(unused))
    if horizon:
        inputs += tuple(name for name in targets if name not in inputs and first.is_numeric(name))
    require(inputs, f"{first.source} has no numeric column left to use as an input")
    for name in targets:
        require(any(any(table.text(name)) for table in tables), f"the target {name!r} has no values")
    classify = classify or not all(any(table.is_numeric(name) for table in tables) for name in targets)
    require(not classify or len(targets) == 1, "a classifier has one target column")

    periods = [0.0 if ignore_time else sampling_period(table, group) for table in tables]
    period = next(filter(None, periods), 0.0)
    X, y, rows, before = [], [], [], 0
    for table, own_period in zip(tables, periods, strict=True):
        check_period(table.source, own_period, period)
        wanted = np.array(class_names(table, targets[0]), object) if classify else table.numbers(targets)
        if classify:
            require(
                len(set(wanted)) <= MAX_CLASSES,
                f"{targets[0]!r} has more than {MAX_CLASSES} different values: is it a class?",
            )
        for piece in Sequencer(inputs, group, own_period).pieces(table):
            X.append(piece.frames)
            y.append(_ahead(wanted[piece.rows], horizon))
            rows.append(before + piece.rows)
        before += len(table)
    require(X, f"no row has a value for every input ({', '.join(inputs)})")
    log.info(
        "%s -> %s: %d rows in %d sequence(s)", ", ".join(inputs), ", ".join(targets), sum(map(len, X)), len(X)
    )
    return TableData(inputs, targets, group, period, classify, X, y, np.concatenate(rows), horizon)


def _ahead(targets: np.ndarray, horizon: int) -> np.ndarray:
    later = np.full_like(targets, np.nan)
    later[: max(len(targets) - horizon, 0)] = targets[horizon:]
    return later
