"""A table's columns as a model's inputs, some of which may be the states of a text column."""

from collections.abc import Sequence

import numpy as np

from streamrk.io.tables import Table
from streamrk.model.cells import EQUALS, source_of, state_value


def numeric_inputs(inputs: Sequence[str]) -> list[str]:
    return [name for name in inputs if EQUALS not in name]


def input_frames(table: Table, inputs: Sequence[str]) -> np.ndarray:
    """As `Table.numbers`, where a name may be a column's state."""
    states = [name for name in inputs if EQUALS in name and name not in table.names]
    if not states:
        return table.numbers(inputs)
    frames, is_state = np.empty((len(table), len(inputs))), np.array([name in states for name in inputs])
    frames[:, ~is_state] = table.numbers([name for name in inputs if name not in states])
    for at in np.flatnonzero(is_state).tolist():
        column, state = source_of(inputs[at])
        cells = table.text(column)
        values = {cell: state_value(cell, state) for cell in set(cells)}
        frames[:, at] = np.fromiter(map(values.__getitem__, cells), float, len(cells))
    return frames
