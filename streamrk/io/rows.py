"""Results as CSV or JSON Lines that are safe to open in a spreadsheet or print on a terminal."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TextIO

import numpy as np

from streamrk.io.tables.spelling import readings

BLOCK_ROWS = 32_768
POLARS_AFTER_FLOATS, _POLARS_ROWS = 200_000, 200  # fewer are written sooner than it is imported, or called
# Cells, joined by NULs, that need no care in either format: numbers, times and plain words.
_PLAIN = re.compile(r"(?:(?:[0-9A-Za-z][-+0-9A-Za-z_.:/ ]*+|-[0-9]++(?:\.[0-9]++)?)(?:\0|\Z))*+")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[-+=@－＋＝＠]")
# A spreadsheet set to semicolons would start a new cell, and so a formula, after an unquoted one.
_NEEDS_QUOTES = re.compile('[,;"]')


def printable(text: str) -> str:
    """The text with its control characters spelled out, as in \\x1b."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def probability_columns(labels: Sequence[str], probabilities: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip((f"p_{label}" for label in labels), probabilities.round(6).T, strict=True))


class RowWriter:
    """Writes blocks of rows, given as columns. None and NaN become an empty cell, or null."""

    def __init__(self, stream: TextIO, format: Literal["csv", "jsonl"], *, header: bool = True) -> None:
        if format not in ("csv", "jsonl"):
            raise ValueError(f"rows are written as csv or jsonl, not {format!r}")
        self._stream, self._header = stream, header
        self._is_csv = format == "csv"
        self._spell = _csv_cell if self._is_csv else _json_cell
        self._names: list[str] | None = None
        self._template, self._floats = "", 0

    def write(self, columns: Mapping[str, np.ndarray | Sequence[Any]]) -> None:
        """Write the rows, after the header if this is the first call, and flush."""
        lengths = set(map(len, columns.values()))
        if len(lengths) != 1:
            raise ValueError(f"rows need columns of one length, not {sorted(lengths)}")
        if self._names is None:
            self._start(list(columns))
        elif list(columns) != self._names:
            raise ValueError(f"the columns changed from {self._names} to {list(columns)}")
        if (count := lengths.pop()) > BLOCK_ROWS:
            for start in range(0, count, BLOCK_ROWS):
                self.write({name: column[start : start + BLOCK_ROWS] for name, column in columns.items()})
        elif count:
            cells = [None] * (count * len(columns))
            for place, column in enumerate(columns.values()):
                cells[place :: len(columns)] = self._cells(column)
            # Readers skip a blank line, so a lone empty cell is quoted.
            filled = cells if len(columns) > 1 else ('""' if cell == "" else cell for cell in cells)
            self._stream.write(self._template * count % tuple(filled))
        self._stream.flush()

    def _start(self, names: list[str]) -> None:
        self._names = names
        if self._is_csv:
            if self._header:
                self._stream.write(",".join(map(_csv_cell, names)) + "\n")
            self._template = ",".join(["%s"] * len(names)) + "\n"
        else:
            keys = (_json_cell(name).replace("%", "%%") for name in names)
            self._template = "{" + ", ".join(f"{key}: %s" for key in keys) + "}\n"

    def _cells(self, column: Any) -> Sequence[Any]:
        """What %s spells rightly."""
        if isinstance(column, np.ndarray):
            kind = column.dtype.kind
            if kind == "f" and len(column) >= _POLARS_ROWS:
                self._floats += len(column)
                if self._floats > POLARS_AFTER_FLOATS:
                    return self._many_floats(np.ascontiguousarray(column, float))
            column = column.tolist()
            if kind in "iu" or (kind == "f" and math.isfinite(sum(column))):
                return column
        try:
            text = "\0".join(column)
        except TypeError:
            return [self._spell(cell.item() if isinstance(cell, np.generic) else cell) for cell in column]
        if _PLAIN.fullmatch(text) and text.count("\0") < len(column):
            return column if self._is_csv else [f'"{cell}"' for cell in column]
        spelled = {cell: self._spell(cell) for cell in set(column)}
        return list(map(spelled.__getitem__, column))

    def _many_floats(self, values: np.ndarray) -> list[str]:
        """polars finds the same shortest digits several times as fast, but spells exponents otherwise."""
        import polars as pl

        cells, sizes = pl.Series(values).cast(str).to_list(), np.abs(values)
        odd = np.flatnonzero(~((sizes >= 1e-4) & (sizes < 1e15) | (sizes == 0)))
        for place, value in zip(odd.tolist(), values[odd].tolist(), strict=True):
            cells[place] = repr(value) if math.isfinite(value) else self._spell(value)
        return cells


def _csv_cell(cell: object) -> str:
    if not isinstance(cell, str):
        return "" if cell is None or cell != cell else str(cell).lower()
    text = printable(cell)
    if _FORMULA.match(text) and not (text.isascii() and readings(text.strip())):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _json_cell(cell: object) -> str:
    # json escapes everything but printable ASCII, so no control character gets through.
    return "null" if isinstance(cell, float) and not math.isfinite(cell) else json.dumps(cell)
