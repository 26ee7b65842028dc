"""CSV and its relatives as cells. polars splits long blocks, and hands back any line that is in doubt."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from streamrk.io.tables.columns import Cells
from streamrk.io.tables.layout import Layout, Row, is_value, trimmed, uncommented
from streamrk.io.tables.table import check_shape, column_names

# Importing polars takes as long as reading this much without it, and a call as long as this many rows.
POLARS_AFTER_CHARACTERS, POLARS_ROWS = 1 << 20, 500

_SUMMARY = r"(?i:(grand )?(totals?|sum|mean|average):?)"
_IS_SUMMARY = re.compile(_SUMMARY).fullmatch
_OPEN_QUOTE = "unexpected end of data"  # as the csv module says it


def split(line: str, separator: str, following: Iterable[str] = (), strict: bool = False) -> list[str]:
    """The stripped cells of a line. A quoted one can run on into the `following` lines."""
    if '"' not in line:
        cells = line.split() if separator == " " else line.split(separator)
    else:
        lines = (each.strip(" ") + "\n" for each in itertools.chain([line], following))
        cells = next(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict))
    return list(map(str.strip, cells))


class Delimited:
    """The lines under a header. A broken line goes to `on_broken`, and is an empty row.

    A live pipe gives `shortest`. A row is then one line, and broken if it has fewer fields: it was cut off.
    """

    def __init__(
        self,
        source: str,
        separator: str,
        layout: Layout,
        opening: Sequence[Row],
        first_row: Row,
        on_broken: Callable[[int, str], None],
        shortest: int = 0,
    ) -> None:
        """`opening` is the rows above `first_row`. A logger that restarts writes them again."""
        check_shape(source, len(layout.header))
        self._source, self._separator, self._on_broken = source, separator, on_broken
        self._shortest, self._live = shortest, shortest > 0
        self.names, self._width = column_names(layout.header), len(layout.header)
        repeats = [row for row in opening if not any(map(is_value, row))]
        self._repeats = {trimmed(row) for row in [layout.header, *repeats]}
        self._doubtful = {"", *(row[0] for row in self._repeats if row)}
        self._opens_with_values = bool(first_row) and is_value(first_row[0])
        self._summaries: Counter[str] = Counter()
        self._characters = 0
        self.unfinished = ""  # the lines of a row whose quote is still open

    def parse(self, text: str, first_line: int) -> tuple[dict[str, Cells], Any]:
        """The columns, and each row's line."""
        text, first_line = self.unfinished + text, first_line - self.unfinished.count("\n")
        self.unfinished, count = "", text.count("\n")
        self._characters += len(text)
        if count * self._width > len(text):
            check_shape(self._source, self._width, sum(map(bool, text.split("\n"))), len(text))
        is_long = count >= POLARS_ROWS and self._characters >= POLARS_AFTER_CHARACTERS
        cells, lines = (is_long and self._parse_quickly(text, first_line, count)) or self._parse(
            text, first_line
        )
        return dict(zip(self.names, cells, strict=True)), lines

    def is_closing(self, cell: str | None) -> bool:
        """Whether a row that opens with this cell is a total, if it turns out to be the last."""
        return self._summaries[cell or ""] == 1

    def _parse(self, text: str, first_line: int) -> tuple[list[Cells], list[int]]:
        rows, numbers, lines = [], [], text.split("\n")[:-1]
        numbered = enumerate(lines, first_line)
        following: Iterator[str] = iter(()) if self._live else (line for _, line in numbered)
        for number, line in numbered:
            try:
                row = self._row(line, following)
            except (ValueError, csv.Error) as error:
                if str(error) == _OPEN_QUOTE and not self._live:
                    self.unfinished = "\n".join(lines[number - first_line :]) + "\n"
                    break
                quoted = isinstance(error, csv.Error)
                self._on_broken(
                    number, f"check the quotes and separators ({error})" if quoted else str(error)
                )
                row = [""] * self._width
            if row:
                rows.append(row)
                numbers.append(number)
        return [[row[place] or None for row in rows] for place in range(self._width)], numbers

    def _row(self, line: str, following: Iterable[str]) -> list[str] | None:
        """A cell for each column, or None if the line is no row."""
        if not (row := split(line, self._separator, following, strict=True)):
            return None
        first = row[0]
        if first in self._doubtful or first[0] in "#%":
            # A lone "" is how a single column writes a missing value.
            if not any(row):
                return [""] if self._width == 1 and '"' in line else None
            is_comment = first.startswith("# ") and not any(row[1:])
            if is_comment or trimmed(row) in self._repeats:
                return None
            if line[0] in "#%" and trimmed(split(uncommented(line), self._separator)) in self._repeats:
                return None
        if first[:1].isalpha() and _IS_SUMMARY(first):
            if self._opens_with_values:
                return None
            self._summaries[first] += 1
        if len(row) != self._width:
            if any(row[self._width :]) or len(row) < self._shortest:
                raise ValueError(f"{len(row)} fields, but the table has {self._width} columns")
            row += [""] * (self._width - len(row))
        return row

    def _parse_quickly(self, text: str, first_line: int, count: int) -> tuple[list[Cells], np.ndarray] | None:
        """polars knows neither padded quotes nor runs of spaces, and cannot say which line is at fault."""
        import polars as pl

        mark = f"\\x{ord(self._separator):02x}"
        cell = rf'(?:(?:"[^"\n]*")+|[^"\n{mark}]*)'
        if self._separator == " " or (
            '"' in text and not pl.Series([text]).str.contains(rf"\A(?:{cell}[\n{mark}])*\z")[0]
        ):
            return None
        # The columns are numbered, because polars would take a name like ^a$ for a pattern.
        schema = {str(place): pl.String() for place in range(self._width)}
        try:
            frame = pl.read_csv(text.encode(), has_header=False, separator=self._separator, schema=schema)
        except pl.exceptions.PolarsError:
            return None
        if len(frame) != count:
            return None
        frame = frame.select(pl.all().str.strip_chars().replace("", None))
        first, last = pl.col("0").fill_null(""), pl.col(str(max(self._shortest - 1, 0)))
        in_doubt = (
            last.is_null() | first.is_in(list(self._doubtful)) | first.str.contains(f"^([#%]|{_SUMMARY}$)")
        )
        kept, before = np.ones(len(frame), bool), self._summaries.copy()
        if doubted := frame.select(in_doubt.arg_true()).to_series().to_list():
            lines = text.split("\n")
            try:
                kept[doubted] = [bool(self._row(lines[row], ())) for row in doubted]
            except ValueError, csv.Error:
                self._summaries = before
                return None
            frame = frame.filter(kept)
        return frame.get_columns(), first_line + np.flatnonzero(kept)
