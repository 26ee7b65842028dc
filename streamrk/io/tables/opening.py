"""The header of a live pipe, found line by line."""

from collections.abc import Iterator, Sequence
from typing import NoReturn

from streamrk.io.tables.delimited import split
from streamrk.io.tables.layout import MARKS, NO_SEPARATOR, is_units, is_value, numbered, uncommented
from streamrk.io.tables.records import json_object
from streamrk.io.tables.table import check_shape, column_names, find_name, folded
from streamrk.io.tables.text import PIPE

MAX_OPENING_LINES = 50


class Opening:
    """The lines down to the first row. The header is the last of them that names every wanted column."""

    def __init__(self, wanted: Sequence[str]) -> None:
        self._wanted = wanted
        self.lines: list[str] = []  # those above the first row
        self.separator: str | None = None  # None for JSON Lines
        self.header: list[str] = []
        self.units: list[str] = []

    def is_row(self, line: str) -> bool:
        """Take the next line that is not blank."""
        if line.lstrip().startswith("{") and not self.header:
            self.header = list(json_object(line.strip()))
            return True
        row, values = split(line, self.separator) if self.separator else [], _values(line)
        named = (each for each in _splits(uncommented(line)) if not self._lacking(each[1]))
        if (found := next(named, None)) and not (self.header and (values or not self._wanted)):
            (self.separator, self.header), self.units = found, []
        elif not self.header:
            if values and len(values[1]) >= len(self._wanted):
                self.separator, self.header = values[0], numbered(len(values[1]))
                if self._lacking(self.header):
                    self.refuse()
                return True
        elif not self.units and (is_units(row, self.places()) or (is_units(row) and sum(map(bool, row)) > 1)):
            self.units = row
        elif self.separator == " " and not values and len(row) != len(self.header):
            self.separator, self.header = None, []  # a title that only mentions the names
        elif any(row) and not line.startswith("# "):
            if len(row) == len(self.header) + 1 and row[-1] and line.startswith('"'):
                self.header.insert(0, "")  # R's row names
            return True
        self.lines.append(line)
        if len(self.lines) > MAX_OPENING_LINES:
            self.refuse()
        return False

    def refuse(self) -> NoReturn:
        """Blame the line that comes nearest to a header."""
        if not self.lines:
            names = ", ".join(map(repr, self._wanted))
            raise ValueError(
                f"{PIPE} has no header that names {names}" if self.header else f"{PIPE} is empty"
            )
        rows = [next(_splits(uncommented(line)))[1] for line in self.lines[::-1]]
        nearest = min(rows, key=lambda row: (len(self._lacking(row)), -len(row)))
        for name in self._wanted:
            find_name(PIPE, column_names(nearest), name)
        raise ValueError(f"{PIPE} has over {MAX_OPENING_LINES} lines above its first row")

    def _lacking(self, cells: list[str]) -> list[str]:
        check_shape(PIPE, len(cells))
        names = set(map(folded, [*cells, *column_names(cells)]))
        return [name for name in self._wanted if folded(name) not in names]

    def places(self) -> set[int]:
        """Of the wanted columns."""
        names = column_names(self.header)
        return {names.index(find_name(PIPE, names, name)) for name in self._wanted}


def _splits(line: str) -> Iterator[tuple[str, list[str]]]:
    """Each separator that the line may have, the likeliest first, with the cells that it gives."""
    marks = sorted((mark for mark in MARKS if mark in line), key=line.count, reverse=True)
    for mark in *marks, NO_SEPARATOR, " ":
        yield mark, split(line, mark)


def _values(line: str) -> tuple[str, list[str]] | None:
    """The split that shows the line to be data: it opens with a value, and is mostly values."""
    for mark, cells in _splits(line):
        filled = list(filter(None, cells))
        if filled and is_value(filled[0]) and 2 * sum(map(is_value, filled)) > len(filled):
            return mark, cells
    return None
