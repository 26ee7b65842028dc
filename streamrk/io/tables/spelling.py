"""How people spell a number in a cell."""

import contextlib
import math
import re
import unicodedata
from collections.abc import Iterable

Markers = frozenset[str | float]  # cells that mean no value

UNREADABLE = math.inf  # no table may hold infinity, so it can stand for every cell that is refused
NO_VALUE = frozenset({"", "-", "--", "?", "na", "n/a", "#n/a", "nan", "null", "none"})

_EXPONENT = r"(?:[eE][-+]?\d+)?"
_SPELLINGS = {
    ".": re.compile(r"[-+]?(?:\d+|[1-9]\d{0,2}(?:[, '’]\d{3})+|(?=\.\d))(?:\.\d*)?" + _EXPONENT),
    ",": re.compile(r"[-+]?(?:\d+|[1-9]\d{0,2}(?:[. '’]\d{3})+|(?=,\d))(?:,\d*)?" + _EXPONENT),
}


def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that fits it: two values for 1,234, none for a word."""
    cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    return {
        mark: float(re.sub(rf"[^-+\deE{mark}]", "", cell).replace(",", "."))
        for mark, spelling in _SPELLINGS.items()
        if spelling.fullmatch(cell)
    }


def is_marker(cell: str, missing: Markers) -> bool:
    if cell in missing or not missing or ":" in cell:
        return cell in missing
    # Most cells are passed over at a glance, as a whole column of times may be asked about.
    with contextlib.suppress(ValueError):
        return float(cell) in missing
    return not missing.isdisjoint(readings(cell).values())


def parse_number(cell: str | None, decimal: str | None, missing: Markers) -> float:
    """The cell's value in a column with this decimal mark, NaN if it has none, or UNREADABLE."""
    if cell is None or cell in missing:
        return math.nan
    try:
        if "_" in cell or (decimal == "," and "." in cell):
            raise ValueError
        value = float(cell.replace(",", ".") if decimal == "," else cell)
    except ValueError:
        value = _spelled(cell, decimal)
    return math.nan if value in missing or (value == UNREADABLE and is_marker(cell, missing)) else value


def _spelled(cell: str, decimal: str | None) -> float:
    if cell.lower() in NO_VALUE:
        return math.nan
    values = readings(cell)
    # Among decimal commas, 1.234 is as likely a slip as a thousand.
    if len(set(values.values())) > 1 and not (decimal == "." or (decimal and "," in cell)):
        return UNREADABLE
    return values.get(decimal or next(iter(values), ""), UNREADABLE)


def missing_markers(markers: Iterable[str]) -> Markers:
    """Each marker as text and as a number, so that -200 also matches -200,0."""
    texts = [marker.strip() for marker in markers]
    values = [parse_number(text, None, frozenset()) for text in texts]
    return frozenset([*texts, *filter(math.isfinite, values)])


def complaint(name: str, cell: str) -> str:
    """Why a cell is UNREADABLE."""
    shown, values = f"column {name!r}: {cell[:60]!r}", readings(cell)
    if len(set(values.values())) > 1:
        return f"{shown} may have a decimal mark or a thousands mark; write it like 1234 or 1.2340"
    if len(values) == 1 and math.isfinite(*values.values()):
        own, other = ("point", "comma") if "." in values else ("comma", "point")
        return f"{shown} has a decimal {own}, but other cells have a decimal {other}"
    cure = "" if any(map(str.isdigit, cell)) else "; if it means no value, name it with --missing"
    return f"{shown} is not a finite number{cure}"
