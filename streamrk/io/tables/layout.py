"""The separator of a text file, and where the header and the data are among its first rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from streamrk.io.tables.spelling import NO_VALUE, readings
from streamrk.io.tables.times import parts

Row = Sequence[str]

MARKS = ",\t;|"
NO_SEPARATOR = "\x1f"  # for a single column: a mark that splits nothing
_SAMPLE_CHARACTERS = 20_000
_UNIT = re.compile(
    r"[\[(].*[\])]|.*[/%°²³^].*|-|[pnuµμmcdhkMG]?(?:[smgKAVWNJTlL]|Hz|Pa|Nm|Wh|bar|Ω|[oO]hms?|rad)|[CFh]"
    r"|(?i:deg ?[CF]?|rpm|pp[mb]|psi|dB|lux|lx|min|ms|units?|(?:milli|micro|kilo)?"
    r"(?:sec|second|volt|amp|ampere|watt|newton|meter|metre|degree|kelvin|celsius|count)s?)"
)


@dataclass(frozen=True)
class Layout:
    header: list[str]  # one entry for each field of a data row; empty where the file gives no name
    units: Row
    start: int  # the rows before this one are not data


def numbered(width: int) -> list[str]:
    """The header of a table that has none."""
    return [f"x{place + 1}" for place in range(width)]


def find_layout(rows: Sequence[Row]) -> Layout:
    """The layout of rows that are stripped and not empty. The later ones show what data looks like."""
    late = rows[len(rows) // 2 :]
    width = Counter(map(len, late)).most_common(1)[0][0]
    counts = Counter(place for row in late for place, cell in enumerate(row) if is_value(cell))
    valued = {place for place, count in counts.items() if 2 * count >= len(late)}
    first_data = next((index for index, row in enumerate(rows) if _is_data(row, valued)), 1)
    # Titles and notes hold fewer distinct words than the header, or stand further from the data.
    scores = [
        (min(len(set(filter(_is_word, row))), width), index) for index, row in enumerate(rows[:first_data])
    ]
    words, at = max(scores, default=(0, 0))
    if at and is_units(rows[at]) and _filled(rows[at - 1]) >= _filled(rows[at]):
        at -= 1
    if not words and _is_numbered_header(rows[0]):
        at, words = 0, 1
    if not words or 2 * _filled(rows[at]) < len(valued):
        return Layout(numbered(width), (), first_data)
    header = list(rows[at])
    used = max(len(trimmed(row)) for row in late)
    named = len(trimmed(header)) if width > used else len(header)
    if named == used - 1 and _are_row_names([row[0] for row in rows[at + 1 :]]):
        header = ["", *header[:named]]
    elif len(header) >= used:
        header += [""] * (width - len(header))  # the rows end in separators
    if at + 1 < len(rows) and is_units(rows[at + 1], valued):
        return Layout(header, rows[at + 1], at + 2)
    return Layout(header, (), at + 1)


def trimmed(row: Row) -> tuple[str, ...]:
    """Without the empty cells at its end."""
    return tuple(row[: max((place for place, cell in enumerate(row, 1) if cell), default=0)])


def is_value(cell: str) -> bool:
    return bool(readings(cell) or parts(cell))


def _is_word(cell: str) -> bool:
    return cell.lower() not in NO_VALUE and not is_value(cell)


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _is_data(row: Row, valued: set[int]) -> bool:
    cells = [cell for place, cell in enumerate(row) if place in valued]
    return not any(map(_is_word, cells)) and 2 * sum(map(is_value, cells)) > len(valued)


def is_units(row: Row, valued: set[int] | None = None) -> bool:
    """Whether the row has no values, and units in half of its filled cells among the `valued` columns."""
    cells = [cell for place, cell in enumerate(row) if cell and (valued is None or place in valued)]
    units = sum(bool(_UNIT.fullmatch(cell)) and cell.lower() not in ("n/a", "#n/a") for cell in cells)
    return not any(map(is_value, row)) and 0 < len(cells) <= 2 * units


def _are_row_names(cells: Row) -> bool:
    """R names its rows with rising whole numbers or distinct words, and gives that column no header."""
    if all(map(str.isdecimal, cells)):
        return all(int(earlier) < int(later) for earlier, later in pairwise(cells))
    return len(set(cells)) == len(cells) and all(map(_is_word, cells))


def _is_numbered_header(row: Row) -> bool:
    """pandas calls unnamed columns 0, 1, 2."""
    names = list(filter(None, row))
    return len(row) > 2 and names == [str(place) for place in range(len(names))]


def uncommented(line: str) -> str:
    """numpy writes its header as a comment."""
    return line[2:] if line.startswith(("# ", "% ")) else line


def find_separator(lines: list[str]) -> str:
    """Judged on the late lines, which are past any preamble."""
    late = lines[len(lines) // 2 :][-20:]
    sample = "\n".join(late)
    titles = [line for line in lines if not readings(line)]
    if titles and titles[-1] not in late and not re.search(r"[,;\t|]", titles[-1]) and " " not in late[-1]:
        return NO_SEPARATOR  # a name above plain numbers: 1,5 is one of them
    marks = [mark for mark in MARKS if mark in sample and not _is_inside_cells(mark, lines)]
    if not marks:
        return " " if lines and " " in lines[0] else NO_SEPARATOR
    # A tab or semicolon on every line is the separator, however regular the decimal commas are.
    marks = [mark for mark in marks if mark in "\t;" and all(mark in line for line in late)] or marks
    if len(marks) == 1:
        return marks[0]
    import clevercsv

    dialect = clevercsv.Detector().detect(sample[:_SAMPLE_CHARACTERS], delimiters=marks)
    return (dialect and dialect.delimiter) or marks[0]


def _is_inside_cells(mark: str, lines: list[str]) -> bool:
    """Whether the mark first appears when a comma-separated table is already under way."""
    first = next(index for index, line in enumerate(lines) if mark in line)
    return first > 0 and 0 < lines[first - 1].count(",") == lines[first].count(",")
