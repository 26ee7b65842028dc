"""Results as CSV or JSON Lines that are safe to open in a spreadsheet or print on a terminal."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TextIO

import numpy as np

BLOCK_ROWS = 16_384
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[-+=@－＋＝＠]")
_NUMBER = re.compile(r"\s*[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?\s*")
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
        self._template = ""

    def write(self, columns: Mapping[str, np.ndarray | Sequence[Any]]) -> None:
        """Write the rows, after the header if this is the first call, and flush."""
        lengths = set(map(len, columns.values()))
        if len(lengths) != 1:
            raise ValueError(f"rows need columns of one length, not {sorted(lengths)}")
        if self._names is None:
            self._start(list(columns))
        elif list(columns) != self._names:
            raise ValueError(f"the columns changed from {self._names} to {list(columns)}")
        for start in range(0, lengths.pop(), BLOCK_ROWS):
            cells = [self._cells(column[start : start + BLOCK_ROWS]) for column in columns.values()]
            # Readers skip a blank line, so a lone empty cell is quoted.
            lines = [self._template % row or '""' for row in zip(*cells, strict=True)]
            self._stream.write("\n".join(lines) + "\n")
        self._stream.flush()

    def _start(self, names: list[str]) -> None:
        self._names = names
        if self._is_csv:
            if self._header:
                self._stream.write(",".join(map(_csv_cell, names)) + "\n")
            self._template = ",".join(["%s"] * len(names))
        else:
            keys = (_json_cell(name).replace("%", "%%") for name in names)
            self._template = "{" + ", ".join(f"{key}: %s" for key in keys) + "}"

    def _cells(self, column: np.ndarray | Sequence[Any]) -> list[Any]:
        if not isinstance(column, np.ndarray):
            return [self._spell(cell.item() if isinstance(cell, np.generic) else cell) for cell in column]
        if column.dtype.kind in "iuf" and np.isfinite(column).all():
            return column.tolist()
        return self._cells(column.tolist())


def _csv_cell(cell: object) -> str:
    if not isinstance(cell, str):
        return "" if cell is None or cell != cell else str(cell).lower()
    text = printable(cell)
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _json_cell(cell: object) -> str:
    # json escapes everything but printable ASCII, so no control character gets through.
    return "null" if isinstance(cell, float) and not math.isfinite(cell) else json.dumps(cell)
