"""A table from a file, in whichever format it is: whole, or in batches."""

import contextlib
import csv
import functools
import itertools
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from streamrk.io.tables import typed
from streamrk.io.tables.delimited import Delimited, split
from streamrk.io.tables.layout import Row, find_layout, find_separator, uncommented
from streamrk.io.tables.records import Records
from streamrk.io.tables.spelling import Markers, missing_markers
from streamrk.io.tables.table import Table, check_shape
from streamrk.io.tables.text import PIPE, text_blocks

HEAD_BYTES = BLOCK_BYTES = 2 << 20
BATCH_ROWS = 32_768
_LAYOUT_LINES = 400
_JSON = re.compile(r"\s*+(?:(?:#|//).*\s++)*+(?:\{|\[\s*\{)")
_LABVIEW_PREAMBLE = re.compile(r"\s*LabVIEW Measurement(?:.*?\*\*\*End_of_Header\*\*\*){2}", re.DOTALL)

Source = str | os.PathLike[str]


def read_table(path: Source, *, missing: Sequence[str] = ()) -> Table:
    """Read delimited text, JSON Lines, Parquet or .npy. Cells equal to a `missing` marker have no value."""
    return Table.joined(list(_tables(path, missing_markers(missing))))


class TableFile:
    """`read_table` in level memory: each pass gives one batch or more. The path - is standard input."""

    def __init__(self, path: Source, *, missing: Sequence[str] = ()) -> None:
        self._path, self._missing = path, missing_markers(missing)
        self.is_plain = is_plain(path)
        self._opened: Iterator[Table] | None = None

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        tables = self._opened or _tables(self._path, self._missing)
        first = next(tables)
        self._opened = itertools.chain(iter([first]), tables)
        return first.names

    def __iter__(self) -> Iterator[Table]:
        tables, self._opened = self._opened or _tables(self._path, self._missing), None
        for table in tables:
            for start in range(0, len(table), BATCH_ROWS) or [0]:
                yield table[start : start + BATCH_ROWS]


def is_plain(path: Source) -> bool:
    """Whether it is a file that can be read again, and not a pipe."""
    return str(path) != "-" and Path(path).is_file()


def _tables(path: Source, missing: Markers) -> Iterator[Table]:
    is_stdin = str(path) == "-"
    source = PIPE if is_stdin else str(path)
    with contextlib.nullcontext(sys.stdin.buffer) if is_stdin else Path(path).open("rb") as file:
        head = file.read(HEAD_BYTES)
        if head.startswith((typed.PARQUET, typed.NPY)):
            whole: Any = Path(path).absolute() if is_plain(path) else head + file.read()
            yield from typed.typed_batches(source, whole, head.startswith(typed.PARQUET), missing)
            return
        chunks = itertools.chain([head], iter(lambda: file.read(BLOCK_BYTES), b""))
        blocks = text_blocks(source, chunks)
        # A last line without an end comes on its own, and belongs to the head of a short file.
        text = "".join(itertools.islice(blocks, 1 if len(head) == HEAD_BYTES else None))
        is_json = _JSON.match(text)
        yield from (_json_tables if is_json else _delimited_tables)(source, text, blocks, missing)


def _refuse(source: str, line: int, cause: str) -> NoReturn:
    raise ValueError(f"{source}, line {line}: {cause}")


def _json_tables(source: str, text: str, blocks: Iterator[str], missing: Markers) -> Iterator[Table]:
    parser, head, line = Records(source, functools.partial(_refuse, source)), None, 1
    for block in itertools.chain([text], blocks):
        table = Table(source, *parser.parse(block, line), missing, head=head)
        head, line = table.head, line + block.count("\n")
        yield table


def _delimited_tables(source: str, text: str, blocks: Iterator[str], missing: Markers) -> Iterator[Table]:
    if preamble := _LABVIEW_PREAMBLE.match(text):
        text = "\n" * preamble[0].count("\n") + text[preamble.end() :]
    lines = list(map(uncommented, text.split("\n", _LAYOUT_LINES)[:_LAYOUT_LINES]))
    separator = find_separator([line.strip(" ") for line in lines if line.strip(" \t,;")])
    ends, rows = _first_rows(source, lines, separator)
    layout = find_layout(rows)
    first_row = rows[layout.start] if layout.start < len(rows) else ()
    parser = Delimited(
        source, separator, layout, rows[: layout.start], first_row, functools.partial(_refuse, source)
    )
    line = 1 + (ends[layout.start - 1] if layout.start else 0)
    units, head, closing = dict(zip(parser.names, layout.units, strict=False)), None, None
    for block in itertools.chain([text.split("\n", line - 1)[-1]], blocks):
        cells, numbers = parser.parse(block, line)
        line, last = line + block.count("\n"), cells[parser.names[0]][-1] if len(numbers) else None
        if head is None:  # separators at the ends of lines make no columns
            named = zip(parser.names, layout.header, strict=True)
            names = [name for name, written in named if written or any(cells[name])]
        if closing is not None and len(numbers):
            yield closing
            closing = None
        parts = [slice(-1), slice(-1, None)] if parser.is_closing(last) else [slice(None)]
        for part in parts:
            table = Table(
                source, {name: cells[name][part] for name in names}, numbers[part], missing, units, head
            )
            head = table.head
            if part.start:
                closing = table  # a total, unless more rows follow
            else:
                yield table
    if parser.unfinished:
        _refuse(source, line - parser.unfinished.count("\n"), "check the quotes: one is never closed")


def _first_rows(source: str, lines: list[str], separator: str) -> tuple[list[int], list[Row]]:
    """The rows that are not empty, and the line on which each ends."""
    ends, rows, rest = [], [], lines[::-1]
    while rest:
        number = len(lines) - len(rest) + 1
        try:
            row = split(rest.pop(), separator, (rest.pop() for _ in range(len(rest))))
        except csv.Error as error:
            _refuse(source, number, f"check the quotes and separators ({error})")
        check_shape(source, len(row))
        if any(row):
            ends.append(len(lines) - len(rest))
            rows.append(row)
    if not rows:
        raise ValueError(f"{source} is empty")
    return ends, list(rows)
