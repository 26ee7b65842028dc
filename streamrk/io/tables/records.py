"""JSON Lines as cells."""

import json
from collections.abc import Callable, Iterable

from streamrk.io.tables.columns import Cells
from streamrk.io.tables.table import check_shape

_POLARS_ROWS = 5_000  # from here on, it reads the numbers and times sooner
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)  # numbers stay as written


def json_object(line: str) -> dict[str, object]:
    try:
        record, end = _DECODER.raw_decode(line)
    except ValueError, RecursionError:
        end = 0
    if end != len(line):
        raise ValueError("not valid JSON; JSON Lines has one object a line")
    if not isinstance(record, dict):
        raise ValueError('not a JSON object like {"u": 1.5}; JSON Lines has one a line')
    return record


class Records:
    """Without `names`, each key is a column. A broken line goes to `on_broken`, and is an empty row."""

    def __init__(self, source: str, on_broken: Callable[[int, str], None], names: Iterable[str] = ()) -> None:
        self._source, self._on_broken, self._names = source, on_broken, dict.fromkeys(names)
        self._grows = not self._names

    def parse(self, text: str, first_line: int) -> tuple[dict[str, Cells], list[int]]:
        records, lines = [], []
        for number, line in enumerate(text.split("\n"), first_line):
            if line := line.strip():
                try:
                    records.append(json_object(line))
                except ValueError as error:
                    self._on_broken(number, str(error))
                    records.append({})
                lines.append(number)
        if self._grows:
            self._names |= {name: None for record in records for name in record}
        check_shape(self._source, len(self._names), len(records), len(text))
        columns = {name: [_cell(record.get(name)) for record in records] for name in self._names}
        if len(records) < _POLARS_ROWS:
            return columns, lines
        import polars as pl

        return {name: pl.Series(cells, dtype=pl.String) for name, cells in columns.items()}, lines


def _cell(value: object) -> str | None:
    if isinstance(value, str):
        # An escape can spell half a surrogate pair, which no encoding takes.
        return (
            value if value.isascii() else value.encode(errors="backslashreplace").decode()
        ).strip() or None
    return None if value is None else json.dumps(value)
