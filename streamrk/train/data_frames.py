"""What the estimators make of a pandas or polars frame's time and index columns."""

import warnings
from typing import Any

import numpy as np

from streamrk.io.sensors import periods_differ, sampling_period
from streamrk.io.tables import table_of
from streamrk.io.tracks import are_jumps


def has_names(sequence: Any) -> bool:
    return all(isinstance(name, str) for name in getattr(sequence, "columns", [None]))


def inputs_of(frame: Any) -> list[str]:
    clocks = table_of(frame).time_columns
    return [name for name in frame.columns if name not in clocks]


def period_of(frame: Any, inputs: tuple[str, ...], trained: float) -> float:
    """The seconds between its rows, or 0. Rows are steps whatever the clock says, so a mismatch is told."""
    table = table_of(frame[[name for name in frame.columns if name not in inputs]])
    period = sampling_period(table)
    if periods_differ(period, trained):
        warnings.warn(
            f"rows are {period:.4g} s apart, but were {trained:.4g} s apart in training", stacklevel=2
        )
    if period and (jumps := are_jumps(np.diff(np.asarray(table.seconds())), period)).any():
        cure = "give the parts as a list of sequences"
        warnings.warn(
            f"time jumps after row {jumps.argmax()}, which counts as one step: {cure}", stacklevel=2
        )
    return period
