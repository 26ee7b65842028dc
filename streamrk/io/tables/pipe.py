"""Tables from a live pipe, one for each block of lines that has arrived.

A row is answered before the next is seen, so the head is only the lines down to the first row.
"""

import contextlib
import csv
import io
import select
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from streamrk.io.tables.delimited import Delimited, split
from streamrk.io.tables.layout import Layout, trimmed
from streamrk.io.tables.opening import Opening
from streamrk.io.tables.records import Records
from streamrk.io.tables.spelling import missing_markers
from streamrk.io.tables.table import Table, column_names, find_name
from streamrk.io.tables.text import PIPE, text_blocks

_READ_BYTES, _FULL_BYTES, _REFILL_SECONDS = 1 << 20, 1 << 12, 0.002

Stream = io.BufferedIOBase | io.BufferedReader


def _refuse(message: str) -> None:
    raise ValueError(message)


def read_pipe(
    stream: Stream,
    *,
    missing: Sequence[str] = (),
    numeric: Sequence[str] = (),
    on_error: Callable[[str], None] = _refuse,
) -> Iterator[Table]:
    """Read delimited text or JSON Lines, and yield whatever whole lines have arrived.

    A broken line, or one with no number in a `numeric` column, is reported to `on_error` and becomes a row
    of missing cells. Every table has the same names and time columns. A header alone gives one empty table.
    """
    reader = PipeReader(missing, numeric, on_error)
    yield from filter(None, map(reader.table, arrivals(stream)))
    yield from reader.finish()


def arrivals(stream: Stream) -> Iterator[str]:
    """The lines that each read completes."""
    return text_blocks(PIPE, iter(lambda: _read(stream), b""))


def _read(stream: Stream) -> bytes:
    """What has arrived. A pipe holds little, so one that was full is given a moment to fill again."""
    parts = [stream.read1(_READ_BYTES)]
    with contextlib.suppress(io.UnsupportedOperation):
        while (
            len(parts[-1]) >= _FULL_BYTES
            and sum(map(len, parts)) < _READ_BYTES
            and sys.platform != "win32"  # it cannot select a pipe
            and select.select([stream], [], [], _REFILL_SECONDS)[0]
        ):
            parts.append(stream.read1(_READ_BYTES))
    return b"".join(parts)


class PipeReader:
    """Turns a pipe's blocks of lines into tables. It remembers what the first lines settled."""

    def __init__(
        self, missing: Sequence[str], numeric: Sequence[str], on_error: Callable[[str], None]
    ) -> None:
        self._missing, self._wanted, self._on_error = missing_markers(missing), numeric, on_error
        self._opening, self._first_row, self._line = Opening(numeric), "", 1
        self._broken: list[tuple[int, str]] = []
        self._parser: Delimited | Records | None = None
        self.head: Table | None = None

    def table(self, text: str) -> Table | None:
        """The rows in these lines, if there are any."""
        if self._parser is None and not (text := self._open(text)):
            return None
        table = self._table(text, self._line)
        self._line += text.count("\n")
        if self._broken:
            broken, self._broken = sorted(self._broken), []
            for line, cause in broken:
                self._on_error(f"{PIPE}, line {line}: {cause}")
        return table if len(table) else None

    def finish(self) -> list[Table]:
        """An empty table, if there was no row."""
        if self._parser is not None:
            return []
        if not self._opening.header:
            self._opening.refuse()
        names = column_names(self._opening.header)
        table = Table(PIPE, {name: [] for name in names}, [])
        return [self._without_wanted_times(table)]

    def rejoined(self, text: str) -> str:
        """The first lines of a new pipe, which carries on with the same columns, without its opening."""
        lines = text.split("\n")
        start = next(
            (at for at, line in enumerate(lines) if line.strip() and line not in self._opening.lines), None
        )
        if start is None:
            return ""
        if self._parser is not None:
            table = self._table(lines[start] + "\n", self._line)
            if self._broken or (len(table) and not any(any(table.text(name)) for name in table.names)):
                raise ValueError(f"{PIPE} does not start with the same header, or with a row that fits it")
        return "\n".join(lines[start:])

    def snapshot(self) -> Any:
        return [
            self._opening.lines,
            self._first_row,
            self._line,
            None if self.head is None else self.head.settled,
        ]

    def restore(self, saved: Any) -> None:
        lines, first_row, line, settled = saved
        self._open("".join(f"{each}\n" for each in [*lines, first_row]))
        self._line = line
        if self.head is not None:
            self.head.settled.update(settled)

    def _open(self, text: str) -> str:
        """The lines from the first row on, if it is among them."""
        start = 0
        while start < len(text):
            line = text[start : text.index("\n", start)]
            try:
                if line.strip(" \t,;") and self._opening.is_row(line):
                    self._start(line)
                    break
            except (ValueError, csv.Error) as error:
                named = str(error).startswith(PIPE)
                raise ValueError(str(error) if named else f"{PIPE}, line {self._line}: {error}") from None
            start, self._line = start + len(line) + 1, self._line + 1
        return text[start:]

    def _start(self, first_row: str) -> None:
        opening, on_broken = self._opening, lambda *fault: self._broken.append(fault)
        names = opening.header
        if opening.separator is None:
            self._parser = Records(PIPE, on_broken, names)
        else:
            rows = [split(line, opening.separator) for line in [*opening.lines, first_row]]
            layout = Layout(opening.header, opening.units, 0)
            # Some programs leave out the empty cells at the end of every row.
            shortest = len(trimmed(opening.header))
            if max(opening.places(), default=shortest) < len(rows[-1]):
                shortest = min(shortest, len(rows[-1]))
            self._parser = Delimited(
                PIPE, opening.separator, layout, rows[:-1], rows[-1], on_broken, shortest
            )
            names = self._parser.names
        self._first_row, self._numeric = first_row, [find_name(PIPE, names, name) for name in self._wanted]
        units = dict(zip(names, opening.units, strict=False))
        cells, lines = self._parser.parse(first_row + "\n", self._line)
        head = Table(PIPE, cells, lines, self._missing, units)
        self.head, self._broken = self._without_wanted_times(head), []

    def _without_wanted_times(self, head: Table) -> Table:
        """One row cannot show that an input named like a counter does not rise."""
        wanted = list(map(head.find, self._wanted))
        head.time_columns = tuple(name for name in head.time_columns if name not in wanted)
        return head

    def _table(self, text: str, line: int) -> Table:
        assert self._parser is not None
        cells, lines = self._parser.parse(text, line)
        table = Table(PIPE, cells, lines, self._missing, head=self.head)
        self._broken += table.blank_unreadable_rows(self._numeric)
        return table
