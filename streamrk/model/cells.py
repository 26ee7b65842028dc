"""What a model remembers of how its training tables spelled their inputs: states, and markers of no value.

A text column of a few states is an input for each: "pump = on" is 1 where the column pump says On.
"""

import contextlib
import functools
import math
from collections.abc import Container
from typing import Any

EQUALS = " = "


def source_of(name: str, columns: Container[Any] = ()) -> tuple[str, str]:
    """The column that an input is read from, and the state that it stands for, or "" for a number."""
    column, _, state = name.rpartition(EQUALS)
    return (column, state) if column and name not in columns else (name, "")


def state_of(cell: str) -> str:
    return " ".join(cell.casefold().replace("=", " ").split())


def state_value(cell: Any, state: str, missing: Container[str] = ()) -> float:
    """1 or 0, or NaN for an empty cell."""
    text = str(cell).strip()
    is_absent = not isinstance(cell, str) and text in ("None", "nan", "<NA>")  # as dicts and pandas have it
    return math.nan if is_absent or not text or text in missing else float(state_of(text) == state)


@functools.lru_cache(maxsize=64)
def marker_numbers(missing: tuple[str, ...]) -> frozenset[float]:
    numbers = set()
    for marker in missing:
        with contextlib.suppress(ValueError):
            numbers.add(float(marker.replace(",", ".")))
    return frozenset(filter(math.isfinite, numbers))
