"""One column of cells as numbers."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from streamrk.io.tables.spelling import NO_VALUE, Markers, is_marker, parse_number, readings

# A list, or for many rows a polars Series. Text is stripped, and None stands for an empty cell.
Cells = Any


def sample(cells: Cells, missing: Markers, size: int) -> list[str]:
    """Cells with a value, from all along the column."""
    filled = list(filter(None, cells)) if isinstance(cells, list) else cells.drop_nulls()
    spread = map(str, filled[:: len(filled) // size + 1])
    return [cell for cell in spread if cell.lower() not in NO_VALUE and cell not in missing]


def proven_mark(cells: Iterable[str], missing: Markers) -> str | None:
    """The decimal mark that the cells prove, if they prove exactly one."""
    proofs = (readings(cell) for cell in cells if _is_marked(cell, missing))
    marks = {mark for proof in proofs if len(proof) == 1 for mark in proof}
    return marks.pop() if len(marks) == 1 else None


def first_mark(cells: Cells, missing: Markers, usual: str | None) -> tuple[int, str] | None:
    """The first row that settles the decimal mark, and the mark. A doubtful cell takes the `usual` one."""
    rows = range(len(cells)) if isinstance(cells, list) else cells.cast(str).str.contains("[.,]").arg_true()
    for row in rows:
        if _is_marked(cell := str(cells[row]), missing) and (marks := readings(cell)):
            if len(marks) == 1:
                return row, next(iter(marks))
            if usual or "." in cell:
                return row, usual or "."
    return None


def _is_marked(cell: str, missing: Markers) -> bool:
    return ("." in cell or "," in cell) and not is_marker(cell, missing)


def parsed(cells: Cells, mark: str | None, missing: Markers) -> np.ndarray:
    """`parse_number` of each cell."""
    if isinstance(cells, list):
        return np.array([parse_number(cell, mark, missing) for cell in cells])
    # polars reads the plain spellings, and leaves the rest to be looked at one by one.
    if not cells.dtype.is_numeric():
        cells = cells.cast(str)
    swap = mark == "," and not cells.dtype.is_numeric()
    plain = (cells.str.replace_many({",": ".", ".": ","}) if swap else cells).cast(float, strict=False)
    values = plain.to_numpy(writable=True)
    values[np.isin(values, [marker for marker in missing if isinstance(marker, float)])] = math.nan
    odd = (cells.is_not_null() & ~plain.is_finite().fill_null(False)).arg_true()
    values[odd.to_numpy()] = [parse_number(str(cell), mark, missing) for cell in cells[odd]]
    return values
