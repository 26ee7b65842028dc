"""A table from a file, in whichever format it is."""

import io
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streamrk.io.tables.records import json_cells
from streamrk.io.tables.spelling import missing_markers
from streamrk.io.tables.table import Table


def read_table(path: str | os.PathLike[str], *, missing: Sequence[str] = ()) -> Table:
    """Read delimited text, JSON Lines, Parquet or .npy. Cells equal to a `missing` marker have no value."""
    source, data, markers = str(path), Path(path).read_bytes(), missing_markers(missing)
    if data.startswith((b"PAR1", b"\x93NUMPY")):
        return _typed_table(source, _binary_frame(source, data), markers)
    text = _decode(source, data)
    if text[:1000].lstrip().startswith(("{", "[{", "[\n")):
        return _read_json_lines(source, text, markers)
    from streamrk.io.tables.delimited import read_delimited

    return read_delimited(source, text, markers)


def table_of(frame: Any, *, missing: Sequence[str] = ()) -> Table:
    """From a pandas or polars frame. A pandas index is not a column."""
    import polars as pl

    if not isinstance(frame, pl.DataFrame):
        frame = [pl.Series(str(name), _plain_values(column)) for name, column in frame.items()]
    return _typed_table("the data frame", frame, missing_markers(missing))


def _plain_values(column: Any) -> Any:
    """Of a pandas column. polars would need pyarrow to convert text and time zones itself."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    if column.dtype.kind == "m":
        return column.to_numpy("timedelta64[ns]")
    return column.astype("string").to_numpy(object, na_value=None).tolist()


def _decode(source: str, data: bytes) -> str:
    from bs4.dammit import UnicodeDammit

    logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # the error below says it better
    text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    if "\0" in text[:1000].partition("\n")[0]:
        raise ValueError(f"{source} is not a table; save it as UTF-8 CSV, JSON Lines, Parquet or .npy")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")  # loggers pad with NULs


def _read_json_lines(source: str, text: str, missing: frozenset[str | float]) -> Table:
    records = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                records[number] = json_cells(line)
        except ValueError as error:
            raise ValueError(f"{source}, line {number}: {error}; JSON Lines has one object a line") from None
    names = dict.fromkeys(name for record in records.values() for name in record)
    cells = {name: [record.get(name) for record in records.values()] for name in names}
    return Table(source, cells, list(records), missing)


def _binary_frame(source: str, data: bytes) -> Any:
    import polars as pl

    try:
        return pl.read_parquet(data) if data.startswith(b"PAR1") else pl.DataFrame(_array_columns(data))
    except (pl.exceptions.PolarsError, ValueError, EOFError, OSError, MemoryError) as error:
        raise ValueError(f"{source} cannot be read: {str(error).splitlines()[0]}") from None


def _typed_table(source: str, frame: Any, missing: frozenset[str | float]) -> Table:
    import polars as pl

    columns = {}
    for column in frame:
        if column.dtype == pl.Duration:
            column = column.dt.total_nanoseconds() / 1e9
        elif column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
            column = pl.Series(column.name, [repr(cell) for cell in column.to_list()], pl.String)
        elif column.dtype.is_float():
            column = column.fill_nan(None)
        elif not column.dtype.is_numeric():
            column = column.cast(str).str.strip_chars().replace("", None)
        columns[column.name] = column
    return Table(source, columns, range(1, max(map(len, columns.values()), default=0) + 1), missing)


def _array_columns(data: bytes) -> dict[str, np.ndarray]:
    array = np.load(io.BytesIO(data), allow_pickle=False)
    if array.dtype.names and array.ndim == 1:
        columns = {name: array[name] for name in array.dtype.names}
    elif array.ndim in (1, 2):
        columns = {f"x{place}": column for place, column in enumerate(np.atleast_2d(array.T), 1)}
    else:
        raise ValueError(f"its shape is {array.shape}, not (rows,) or (rows, columns)")
    # polars takes only real numbers in this machine's byte order.
    return {
        name: column.astype(column.dtype.newbyteorder("=") if column.dtype.kind in "iuf" else str)
        for name, column in columns.items()
    }
