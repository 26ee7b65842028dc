"""Tables from a live pipe, one for each batch of lines that has arrived."""

import csv
import dataclasses
import functools
import io
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from streamrk.io.tables.records import json_cells
from streamrk.io.tables.spelling import complaint, decimal_mark, missing_markers, parse_number
from streamrk.io.tables.table import Table, column_names, find_name

MAX_LINE_BYTES = 1 << 20
SOURCE = "the pipe"

Cells = Sequence[str | None]
Lines = Sequence[tuple[int, str]]  # each with its number


def _refuse(message: str) -> None:
    raise ValueError(message)


def read_pipe(
    stream: io.BufferedIOBase | io.BufferedReader,
    *,
    missing: Sequence[str] = (),
    numeric: Sequence[str] = (),
    on_error: Callable[[str], None] = _refuse,
) -> Iterator[Table]:
    """Read CSV with a header, or JSON Lines, and yield whatever whole lines have arrived.

    A broken line, or one with no number in a `numeric` column, is reported to `on_error` and becomes a row
    of missing cells. Every table has the same names and time columns. A header alone gives one empty table.
    """
    reader = PipeReader(missing, numeric, on_error)
    yield from filter(len, map(reader.table, line_batches(stream)))
    yield from reader.finish()


class PipeReader:
    """Turns a pipe's batches of lines into tables. It remembers what the first lines settled."""

    def __init__(
        self, missing: Sequence[str], numeric: Sequence[str], on_error: Callable[[str], None]
    ) -> None:
        self._parser_for = functools.partial(
            _Parser, numeric=numeric, missing=missing_markers(missing), on_error=on_error
        )
        self._parser: _Parser | None = None
        self._time_columns: tuple[str, ...] | None = None

    def table(self, lines: Lines) -> Table:
        if self._parser is None:
            self._parser = self._parser_for(*lines[0])
            lines = lines if self._parser.separator is None else lines[1:]
        table = self._parser.table(lines)
        if self._time_columns is None and len(table):
            self._time_columns = tuple(
                name for name in table.time_columns if name not in self._parser.numeric
            )
        return dataclasses.replace(table, _time_columns=self._time_columns)

    def finish(self) -> list[Table]:
        """An empty table, if there was no row."""
        if self._parser is None:
            raise ValueError(f"{SOURCE} is empty")
        return [self.table([])] if self._time_columns is None else []

    def rejoined(self, lines: Lines) -> Lines:
        """The rows in the first lines of a new pipe, which carries on with the same columns."""
        if self._parser is None:
            return lines
        if self._parser.separator and lines[0][1] == self._parser.first_line:
            return lines[1:]
        if not self._parser.reads(lines[0][1]):
            raise ValueError(f"{SOURCE} does not start with the same header, or with a row that fits it")
        return lines

    def snapshot(self) -> Any:
        return self._parser and [self._parser.first_line, self._parser.decimal, self._time_columns]

    def restore(self, saved: Any) -> None:
        if saved:
            self._parser = self._parser_for(1, saved[0])
            self._parser.decimal, self._time_columns = saved[1], None if saved[2] is None else tuple(saved[2])


def line_batches(stream: io.BufferedIOBase | io.BufferedReader) -> Iterator[Lines]:
    """The numbered lines that each read completes, without the blank ones."""
    pending, count, ended = b"", 0, False
    while not ended:
        chunk = stream.read1(MAX_LINE_BYTES)
        ended = not chunk
        *lines, pending = (pending + (chunk or b"\n")).split(b"\n")
        # Only the first line can be longer than one read.
        if len(lines[0] if lines else pending) > MAX_LINE_BYTES:
            raise ValueError(f"{SOURCE}, line {count + 1}: longer than the limit of {MAX_LINE_BYTES:,} bytes")
        texts = (line.decode(errors="replace").strip("\ufeff\r ") for line in lines)
        if batch := [(number, text) for number, text in enumerate(texts, count + 1) if text]:
            yield batch
        count += len(lines)


class _Parser:
    """Turns lines into tables, with the columns that the first line sets."""

    def __init__(
        self,
        number: int,
        line: str,
        numeric: Sequence[str],
        missing: frozenset[str | float],
        on_error: Callable[[str], None],
    ) -> None:
        self.first_line, self.missing, self.on_error = line, missing, on_error
        self.decimal: str | None = None
        self.separator: str | None = None
        try:
            if line.startswith("{"):
                self.names = list(json_cells(line))
            else:
                self.separator = max("\t;,", key=lambda separator: len(_split(line, separator)))
                self.names = column_names(_split(line, self.separator))
        except ValueError as error:
            raise ValueError(f"{SOURCE}, line {number}: {error}") from None
        found = (find_name(SOURCE, self.names, name) for name in numeric)
        self.numeric = {name: self.names.index(name) for name in found}

    def reads(self, line: str) -> bool:
        try:
            self._numbers(cells := self._cells(line))
        except ValueError:
            return False
        return any(cells)

    def table(self, lines: Lines) -> Table:
        rows, values = [], []
        for number, line in lines:
            try:
                cells = self._cells(line)
                numbers = self._numbers(cells)
            except ValueError as error:
                self.on_error(f"{SOURCE}, line {number}: {error}")
                cells, numbers = [None] * len(self.names), [math.nan] * len(self.numeric)
            rows.append(cells)
            values.append(numbers)
        columns = {name: [row[place] for row in rows] for place, name in enumerate(self.names)}
        by_column = np.array(values).reshape(len(rows), len(self.numeric)).T
        parsed = dict(zip(self.numeric, by_column, strict=True))
        return Table(SOURCE, columns, [number for number, _ in lines], self.missing, _parsed=parsed)

    def _cells(self, line: str) -> Cells:
        if self.separator is None:
            return list(map(json_cells(line).get, self.names))
        cells = _split(line, self.separator)
        if len(cells) != len(self.names):
            raise ValueError(f"{len(cells)} fields, but the header has {len(self.names)}")
        return [cell.strip() or None for cell in cells]

    def _numbers(self, cells: Cells) -> list[float]:
        wanted = [cells[place] for place in self.numeric.values()]
        if self.decimal is None and any(cell and "," in cell for cell in wanted):
            self.decimal = decimal_mark(wanted)
        numbers = [parse_number(cell, self.decimal, self.missing) for cell in wanted]
        if any(map(math.isinf, numbers)):
            place = int(np.isinf(numbers).argmax())
            raise ValueError(complaint(list(self.numeric)[place], str(wanted[place])))
        return numbers


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(f"not valid CSV ({error})") from None
