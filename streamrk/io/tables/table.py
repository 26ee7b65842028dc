"""Named columns of cells. A column is interpreted only when it is asked for."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from streamrk.io.tables import times
from streamrk.io.tables.spelling import NO_VALUE, complaint, decimal_mark, parse_number, readings

if TYPE_CHECKING:
    import polars as pl

SAMPLE_CELLS = 500

OnError = Callable[[str], None] | None  # told of the first unreadable cell, and all of them count as missing


def column_names(header: Sequence[str]) -> list[str]:
    """A distinct name for each column. Every repeat is numbered, so that none is picked by accident."""
    names = [name.strip() or (f"x{place}" if place > 1 else "index") for place, name in enumerate(header, 1)]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name}#{place}" for place, name in enumerate(names, 1)]


def find_name(source: str, names: Sequence[str], wanted: str) -> str:
    if wanted in names:
        return wanted
    matches = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    if len(matches) != 1:
        problem = "more than one column like" if matches else "no column"
        raise ValueError(f"{source} has {problem} {wanted!r}; its columns are {', '.join(map(repr, names))}")
    return matches[0]


@dataclass(frozen=True, eq=False)
class Table:
    """What `read_table` and `read_pipe` give. Every method takes any name that `find` accepts."""

    source: str
    _cells: Mapping[str, pl.Series | list[str | None]] = field(repr=False)  # stripped, and None if empty
    _lines: np.ndarray | Sequence[int] = field(repr=False)
    _missing: frozenset[str | float] = frozenset()
    _units: Mapping[str, str] = field(default_factory=dict)
    _parsed: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    _time_columns: tuple[str, ...] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._cells)

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, rows: slice) -> Table:
        return replace(
            self,
            _cells={name: cells[rows] for name, cells in self._cells.items()},
            _lines=self._lines[rows],
            _parsed={name: values[rows] for name, values in self._parsed.items()},
            _time_columns=self.time_columns,
        )

    def find(self, name: str) -> str:
        """The column of this name, or else the only one that differs in letter case or outer space."""
        return find_name(self.source, self.names, name)

    def numbers(
        self, names: Sequence[str], only: np.ndarray | None = None, on_error: OnError = None
    ) -> np.ndarray:
        """A float64 array of shape (rows, names), with NaN for missing cells and outside the mask `only`."""
        numbers = np.empty((len(self), len(names)))
        for place, name in enumerate(map(self.find, names)):
            values = self._values(name) if only is None else np.where(only, self._values(name), math.nan)
            numbers[:, place] = self._checked(values, name, complaint, on_error)
        return numbers

    def text(self, name: str) -> list[str | None]:
        """The cells as written, without padding; None for empty cells and `missing` markers."""
        cells = self._cells[self.find(name)]
        texts = cells if isinstance(cells, list) else cells.cast(str).to_list()
        marked = {text for text in set(texts) if text and self._is_marker(text)} if self._missing else ()
        return [None if text in marked else text for text in texts]

    def is_numeric(self, name: str) -> bool:
        """Whether half the filled cells or more are numbers, so that a typo is reported, not dropped."""
        sample = self._sample(self.find(name))
        return 0 < len(sample) <= 2 * sum(bool(readings(cell)) for cell in sample)

    @cached_property
    def time_columns(self) -> tuple[str, ...]:
        """The columns that tell the time or count the rows."""
        if self._time_columns is not None:
            return self._time_columns
        return tuple(name for name in self.names if self._tells_time(name) or self._counts_rows(name))

    def seconds(self, on_error: OnError = None) -> np.ndarray | None:
        """Each row's time in seconds, NaN where it is missing; None if no column tells the time."""
        names = [name for name in self.time_columns if self._tells_time(name)]
        parts = {name: set().union(*map(times.parts, self._sample(name, 20))) for name in names}
        dated = [name for name in names if "date" in parts[name]]
        clocked = [name for name in names if "hour" in parts[name]]
        numeric = [name for name in names if self.is_numeric(name)]
        if numeric and not clocked:
            name = numeric[0]
            label = f"{name} {self._units.get(name, '')}"
            seconds = times.scale_to_seconds(label, self.numbers([name], on_error=on_error)[:, 0])
        elif dated or clocked:
            complete = [name for name in dated if name in clocked]
            columns = complete[:1] or dated[:1] + clocked[:1]
            name = columns[0]
            rows = zip(*map(self.text, columns), strict=True)
            try:
                seconds = times.moment_seconds([" ".join(row) if all(row) else None for row in rows])
            except ValueError as error:
                raise ValueError(f"{self.source}, column {name!r}: {error}") from None
        else:
            return None
        return self._checked(
            seconds, name, lambda name, cell: f"column {name!r}: no time in {cell[:60]!r}", on_error
        )

    def _tells_time(self, name: str) -> bool:
        if times.names_time(name) or times.are_moments(self._sample(name, 20)):
            return True
        return times.may_name_time(name, len(self)) and self._rises(name)

    def _counts_rows(self, name: str) -> bool:
        if not (times.may_name_counter(name) and self._rises(name)):
            return False
        values = self._values(name)
        return not np.any(values[np.isfinite(values)] % 1)

    def _rises(self, name: str) -> bool:
        return self.is_numeric(name) and times.rises(self._values(name))

    def _is_marker(self, cell: str) -> bool:
        return cell in self._missing or not self._missing.isdisjoint(readings(cell).values())

    def _sample(self, name: str, size: int = SAMPLE_CELLS) -> list[str]:
        """Cells with a value, from all along the column."""
        cells = self._cells[name]
        filled = list(filter(None, cells)) if isinstance(cells, list) else cells.drop_nulls()
        spread = map(str, filled[:: len(filled) // size + 1])
        return [cell for cell in spread if cell.lower() not in NO_VALUE and cell not in self._missing]

    @cached_property
    def _decimal(self) -> str | None:
        return decimal_mark(cell for name in self.names for cell in self._sample(name, 50))

    def _values(self, name: str) -> np.ndarray:
        if name not in self._parsed:
            self._parsed[name] = self._parse(name)
        return self._parsed[name]

    def _parse(self, name: str) -> np.ndarray:
        cells = self._cells[name]
        decimal = decimal_mark(self._sample(name)) or self._decimal
        if isinstance(cells, list):
            return np.array([parse_number(cell, decimal, self._missing) for cell in cells])
        # polars reads the plain spellings, and leaves the rest to be looked at one by one.
        if not cells.dtype.is_numeric():
            cells = cells.cast(str)
        swap = decimal == "," and not cells.dtype.is_numeric()
        plain = (cells.str.replace_many({",": ".", ".": ","}) if swap else cells).cast(float, strict=False)
        values = plain.to_numpy(writable=True)
        values[np.isin(values, [marker for marker in self._missing if isinstance(marker, float)])] = math.nan
        odd = (cells.is_not_null() & ~plain.is_finite().fill_null(False)).arg_true()
        values[odd.to_numpy()] = [parse_number(str(cell), decimal, self._missing) for cell in cells[odd]]
        return values

    def _checked(
        self, values: np.ndarray, name: str, explain: Callable[[str, str], str], on_error: OnError
    ) -> np.ndarray:
        unreadable = np.isinf(values)
        if unreadable.any():
            row = int(unreadable.argmax())
            reason = explain(name, str(self._cells[name][row]))
            message = f"{self.source}, line {self._lines[row]}, {reason}"
            if on_error is None:
                raise ValueError(message)
            on_error(message)
            return np.where(unreadable, math.nan, values)
        return values
