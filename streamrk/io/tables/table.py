"""Named columns of cells. A column is interpreted only when it is asked for."""

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from streamrk.io.tables import clocks, columns, times
from streamrk.io.tables.clocks import Clock
from streamrk.io.tables.columns import Cells
from streamrk.io.tables.spelling import Markers, complaint, is_marker, missing_markers, readings

MAX_COLUMNS = 10_000
_MOST_CELLS_A_CHARACTER = 16  # cells that short rows leave out take memory too
_NAMES_SHOWN = 40
_SAMPLE_CELLS = 500

OnError = Callable[[str], None] | None  # told of the first unreadable cell, and all of them count as missing


def column_names(header: Sequence[str]) -> list[str]:
    """A distinct name for each column. Every repeat is numbered, so that none is picked by accident."""
    names = [name.strip() or (f"x{place}" if place > 1 else "index") for place, name in enumerate(header, 1)]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name}#{place}" for place, name in enumerate(names, 1)]


def folded(name: str) -> str:
    """Without letter case, outer space, and the ways in which Unicode spells one character."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def find_name(source: str, names: Sequence[str], wanted: str) -> str:
    if wanted in names:
        return wanted
    matches = [name for name in names if folded(name) == folded(wanted)]
    if len(matches) != 1:
        repeats = any(folded(name).startswith(f"{folded(wanted)}#") for name in names)
        problem = "more than one column like" if matches or repeats else "no column"
        shown = ", ".join(f"{name[:60]!r}" for name in names[:_NAMES_SHOWN])
        more = ", …" * (len(names) > _NAMES_SHOWN)
        raise ValueError(f"{source} has {problem} {wanted!r}; its columns are {shown}{more}")
    return matches[0]


def check_shape(source: str, columns: int, rows: int = 0, characters: int = 0) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(f"{source} has {columns:,} columns; the limit is {MAX_COLUMNS:,}")
    if columns * rows > _MOST_CELLS_A_CHARACTER * characters + (1 << 20):
        raise ValueError(f"{source} has {columns:,} columns, but its rows leave out nearly all of them")


class Table:
    """What the readers give. Every method takes any name that `find` accepts.

    The batches of one input share a `head`, its first rows, which settle what the columns are and how they
    are spelled. What they leave open is settled by the first cell that shows it, for all later batches.
    """

    def __init__(
        self,
        source: str,
        cells: Mapping[str, Cells],
        lines: np.ndarray | Sequence[int],
        missing: Markers = frozenset(),
        units: Mapping[str, str] | None = None,
        head: Table | None = None,
    ) -> None:
        self.source, self.lines, self._cells, self._missing = source, lines, cells, missing
        self.units, self._head = units or {}, head
        self._parsed: dict[str, np.ndarray] = {}
        self.settled: dict[str, Any] = {"marks": {}} if head is None else head.settled
        if head is not None:
            self.time_columns = head.time_columns

    @classmethod
    def joined(cls, tables: Sequence[Table]) -> Table:
        """The batches of an input as one table, all of which is its head."""
        first = tables[0]
        if len(tables) == 1:
            return first
        import polars as pl

        def column(table: Table, name: str) -> pl.Series:
            cells = table._cells.get(name, [None] * len(table))
            return pl.Series(cells, dtype=pl.String) if isinstance(cells, list) else cells

        cells = {name: pl.concat([column(table, name) for table in tables]) for name in tables[-1].names}
        lines = np.concatenate([np.asarray(table.lines, np.int64) for table in tables])
        return cls(first.source, cells, lines, first._missing, first.units)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._cells)

    @property
    def head(self) -> Table:
        return self if self._head is None else self._head

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> Table:
        cells = {name: cells[rows] for name, cells in self._cells.items()}
        return Table(self.source, cells, self.lines[rows], self._missing, head=self.head)

    def marking(self, missing: Sequence[str]) -> Table:
        """The same rows, with these markers of no value too."""
        if self._missing.issuperset(missing):
            return self
        markers = self._missing | missing_markers(missing)
        return Table(self.source, self._cells, self.lines, markers, self.units, self._head)

    def find(self, name: str) -> str:
        """The column of this name, or else the only one that differs in letter case or outer space."""
        return name if name in self._cells else find_name(self.source, self.names, name)

    def numbers(
        self, names: Sequence[str], only: np.ndarray | None = None, on_error: OnError = None
    ) -> np.ndarray:
        """A float64 array of shape (rows, names), with NaN for missing cells and outside the mask `only`."""
        numbers = np.empty((len(self), len(names)))
        for place, name in enumerate(names):
            numbers[:, place] = self.values(self.find(name))
        if only is not None:
            numbers[~only] = math.nan
        if np.count_nonzero(unreadable := np.isinf(numbers)):
            row, place = np.argwhere(unreadable)[0].tolist()
            name = self.find(names[place])
            self._report(row, complaint(name, str(self._cells[name][row])), on_error)
            numbers[unreadable] = math.nan
        return numbers

    def text(self, name: str) -> list[str | None]:
        """The cells as written, without padding; None for empty cells and `missing` markers."""
        cells = self.unmarked(self.find(name))
        return cells[:] if isinstance(cells, list) else cells.to_list()

    def is_numeric(self, name: str) -> bool:
        """Whether half the filled cells or more are numbers, so that a typo is reported, not dropped."""
        sample = self.sample(self.find(name))
        return 0 < len(sample) <= 2 * sum(bool(readings(cell)) for cell in sample)

    def unreadable(self, name: str) -> set[str]:
        """The cells of this column that are neither numbers nor missing."""
        cells = self._cells[name := self.find(name)]
        return {str(cells[row]) for row in np.isinf(self.values(name)).nonzero()[0].tolist()}

    def blank_unreadable_rows(self, names: Sequence[str]) -> list[tuple[int, str]]:
        """Empty each row in which one of these columns holds no number. Gives their lines and the causes."""
        causes: dict[int, str] = {}
        for name in names:
            for row in np.isinf(self.values(name)).nonzero()[0].tolist():
                causes.setdefault(row, complaint(name, str(self._cells[name][row])))
        if causes:
            self._cells = {name: list(cells) for name, cells in self._cells.items()}
            for row in causes:
                for cells in self._cells.values():
                    cells[row] = None
                for values in self._parsed.values():
                    values[row] = math.nan
        return [(self.lines[row], cause) for row, cause in causes.items()]

    @cached_property
    def time_columns(self) -> tuple[str, ...]:
        """The columns that tell the time or count the rows."""
        return tuple(
            name for name in self.names if clocks.tells_time(self, name) or clocks.counts_rows(self, name)
        )

    def seconds(self) -> np.ndarray | None:
        """Each row's time in seconds, NaN where it is missing; None if no column tells the time."""
        if (clock := self._clock()) is None:
            return None
        seconds, other = sorted(clock.read(self).T, key=lambda each: np.isinf(each).sum())
        if np.isinf(seconds).any():
            self._report_time(int(np.isinf(seconds).argmax()), None)
        known = np.isfinite(seconds)
        if not np.isinf(other).any() and np.any(np.abs(np.diff(seconds[known] - other[known])) > 1):
            name = clock.columns[0]
            example = str(self._cells[name][int(np.argmax(known & (seconds != other)))]).split()[0]
            cause = f"{example!r} may be day first or month first; write dates like 2024-01-31"
            raise ValueError(f"{self.source}, column {name!r}: {cause}")
        return times.past_midnight(seconds) if clock.form == "daily" else seconds.copy()

    def possible_seconds(self, on_error: OnError = None) -> np.ndarray | None:
        """Each row's time on its own, as (rows, 2): with the day first, and with the month first."""
        if (clock := self._clock()) is None:
            return None
        both = clock.read(self)
        if np.count_nonzero(unreadable := np.isinf(both)):
            if (garbled := unreadable.all(axis=1)).any():
                self._report_time(int(garbled.argmax()), on_error)
            both[unreadable] = math.nan
        return both

    # The next three are for streamrk, and take a column's exact name.

    def sample(self, name: str, size: int = _SAMPLE_CELLS) -> list[str]:
        return columns.sample(self._cells.get(name, []), self._missing, size)

    def unmarked(self, name: str) -> Cells:
        cells = self._cells[name]
        cells = cells if isinstance(cells, list) else cells.cast(str)
        if not self._missing:
            return cells
        distinct = set(cells) if isinstance(cells, list) else cells.unique()
        marked = {text for text in distinct if text and is_marker(text, self._missing)}
        return (
            [None if text in marked else text for text in cells]
            if isinstance(cells, list)
            else cells.replace(list(marked), None)
        )

    def values(self, name: str) -> np.ndarray:
        if name not in self._parsed:
            self._parsed[name] = self._parse(name)
        return self._parsed[name]

    def _parse(self, name: str) -> np.ndarray:
        cells, marks, missing = self._cells[name], self.settled["marks"], self._missing
        if name not in marks:
            marks[name] = columns.proven_mark(self.head.sample(name), missing)
        if marks[name] is None and (found := columns.first_mark(cells, missing, self.head._usual_mark)):
            row, marks[name] = found  # the rows before it are read as they would be in an earlier batch
            before = columns.parsed(cells[:row], None, missing)
            return np.append(before, columns.parsed(cells[row:], marks[name], missing))
        return columns.parsed(cells, marks[name], missing)

    @cached_property
    def _usual_mark(self) -> str | None:
        return columns.proven_mark(
            (cell for name in self.names for cell in self.sample(name, 50)), self._missing
        )

    @cached_property
    def _telling(self) -> list[str]:
        return [name for name in self.time_columns if clocks.tells_time(self, name)]

    def _clock(self) -> Clock | None:
        if not (names := self.head._telling):
            return None
        if "clock" not in self.settled:
            self.settled["clock"] = Clock.of(self.head, names)
        found = self.settled["clock"] = self.settled["clock"] or Clock.at_first_time(self, names)
        return found and Clock(*found)  # a checkpoint keeps it as a list

    def _report_time(self, row: int, on_error: OnError) -> None:
        name = self.settled["clock"][0][0]
        self._report(row, f"column {name!r}: no time in {str(self._cells[name][row])[:60]!r}", on_error)

    def _report(self, row: int, cause: str, on_error: OnError) -> None:
        message = f"{self.source}, line {self.lines[row]}, {cause}"
        if on_error is None:
            raise ValueError(message)
        on_error(message)
