"""A table with a model's outputs, and the columns that are written for it."""

import functools
from typing import Any, NamedTuple

import numpy as np

from streamrk.io.rows import probability_columns
from streamrk.io.tables import Table
from streamrk.io.tables.table import folded
from streamrk.model.model import Model


class Predicted(NamedTuple):
    """A table, and the model's outputs for its rows: NaN where there is none."""

    table: Table
    outputs: np.ndarray
    frames: np.ndarray  # as in Rows
    held: np.ndarray  # 1 where an empty input cell held its last value
    warming: np.ndarray  # rows of the warm-up
    sequences: np.ndarray  # as in Rows
    ended: np.ndarray  # the sequences that have no rows in later tables, as far as is known
    waiting: np.ndarray  # rows whose outputs the look-ahead still holds

    def columns(self, model: Model, group: str = "", probabilities: bool = False) -> dict[str, Any]:
        table, outputs = self.table, self.outputs
        passed = _passed(table.time_columns, group and table.find(group), model.inputs, model.targets)
        columns: dict[str, Any] = {name: table.text(name) for name in passed}
        if model.labels:
            chances = outputs[:, : len(model.labels)]
            best = np.where(np.isnan(chances[:, 0]), -1, chances.argmax(axis=1))
            columns[model.targets[0]] = np.array([*model.labels, None], object)[best]
            if probabilities:
                columns |= probability_columns(model.labels, chances)
        for place, name in enumerate(model.outputs):
            if place >= len(model.labels):
                columns[_unused(name, columns)] = outputs[:, place]
        columns[_unused("held", columns)] = self.held
        return columns


@functools.lru_cache(maxsize=16)
def _passed(
    times: tuple[str, ...], group: str, inputs: tuple[str, ...], targets: tuple[str, ...]
) -> list[str]:
    """The columns that are copied to the output."""
    read, predicted = (set(map(folded, names)) for names in (inputs, targets))
    names = [name for name in times if folded(name) not in read] + [group] * bool(group)
    return [name for name in names if folded(name) not in predicted]


def _unused(name: str, columns: dict[str, Any]) -> str:
    return _unused(f"input_{name}", columns) if name in columns else name
