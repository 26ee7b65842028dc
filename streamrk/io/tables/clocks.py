"""Which of a table's columns tell the time or count the rows, and how they are read."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streamrk.io.tables import times
from streamrk.io.tables.layout import is_value

if TYPE_CHECKING:
    from streamrk.io.tables.table import Table

_SAMPLE_CELLS = 20


def tells_time(table: Table, name: str) -> bool:
    if times.names_time(name) or times.are_moments(table.sample(name, _SAMPLE_CELLS)):
        return True
    return times.may_name_time(name, len(table)) and _rises(table, name)


def counts_rows(table: Table, name: str) -> bool:
    if not (times.may_name_counter(name) and _rises(table, name)):
        return False
    values = table.values(name)
    return not np.any(values[np.isfinite(values)] % 1)


def _rises(table: Table, name: str) -> bool:
    return table.is_numeric(name) and times.rises(table.values(name))


class Clock(NamedTuple):
    columns: list[str]  # one, or a date and a time of day
    form: float | str  # "dated", "daily", or what `times.numeric_form` gives

    @classmethod
    def of(cls, table: Table, names: list[str]) -> Clock | None:
        """The best one among these columns, which tell the time."""
        names = sorted(names, key=lambda name: not times.names_time(name))
        parts = {name: set().union(*map(times.parts, table.sample(name, _SAMPLE_CELLS))) for name in names}
        dated = [name for name in names if "date" in parts[name]]
        clocked = [name for name in names if "hour" in parts[name]]
        if not clocked and (numeric := next(filter(table.is_numeric, names), None)):
            label = f"{numeric} {table.head.units.get(numeric, '')}"
            return cls([numeric], times.numeric_form(label, table.values(numeric)))
        columns = [name for name in dated if name in clocked][:1] or dated[:1] + clocked[:1]
        return cls(columns, "dated" if dated else "daily") if columns else None

    @classmethod
    def at_first_time(cls, table: Table, names: list[str]) -> Clock | None:
        for row, cells in enumerate(zip(*map(table.text, names), strict=True)):
            if any(map(is_value, filter(None, cells))):
                return cls.of(table[row : row + 1], names)
        return None

    def read(self, table: Table) -> np.ndarray:
        """As `times.moment_seconds`."""
        if self.form not in ("dated", "daily"):
            return times.numeric_seconds(self.form, table.values(self.columns[0])).repeat(2).reshape(-1, 2)
        cells, *hours = map(table.unmarked, self.columns)
        if hours and isinstance(cells, list):
            cells = [day and hour and f"{day} {hour}" for day, hour in zip(cells, *hours, strict=True)]
        elif hours:
            cells = cells + " " + hours[0]
        return times.moment_seconds(cells, self.form == "dated")
