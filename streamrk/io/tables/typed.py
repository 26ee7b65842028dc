"""Tables whose columns have types: Parquet, .npy and data frames."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamrk.io.tables.layout import numbered
from streamrk.io.tables.spelling import Markers, missing_markers
from streamrk.io.tables.table import Table, check_shape

PARQUET, NPY = b"PAR1", b"\x93NUMPY"  # how the files begin
BATCH_CELLS = 1 << 21


def table_of(frame: Any, *, missing: Sequence[str] = ()) -> Table:
    """From a pandas or polars frame. A pandas index is not a column."""
    import polars as pl

    if not isinstance(frame, pl.DataFrame):
        frame = [pl.Series(str(name), _plain_values(column)) for name, column in frame.items()]
    return _table("the data frame", frame, missing_markers(missing))


def _plain_values(column: Any) -> Any:
    """Of a pandas column. polars would need pyarrow to convert text and time zones itself."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    if column.dtype.kind == "m":
        return column.to_numpy("timedelta64[ns]")
    return column.astype("string").to_numpy(object, na_value=None).tolist()


def typed_batches(source: str, file: Any, is_parquet: bool, missing: Markers) -> Iterator[Table]:
    """`file` is the path of a plain file, or else its bytes."""
    head, done = None, 0
    for frame in _frames(source, file, is_parquet):
        table = _table(source, frame, missing, head, done)
        head, done = table.head, done + len(table)
        yield table


def _frames(source: str, file: Any, is_parquet: bool) -> Iterator[Any]:
    import polars as pl

    with _refusing(source):
        read = _parquet_rows if is_parquet else _array_rows
        width = read(file, 0, 0).width
    check_shape(source, width)
    start, count = 0, max(BATCH_CELLS // max(width, 8), 1)
    while True:
        with _refusing(source):
            frame: pl.DataFrame = read(file, start, count)
        if len(frame) or not start:
            yield frame
        if len(frame) < count:
            return
        start += count


@contextlib.contextmanager
def _refusing(source: str) -> Iterator[None]:
    from polars.exceptions import PanicException, PolarsError

    try:
        yield
    except (PolarsError, PanicException, ValueError, EOFError, OSError, MemoryError) as error:
        raise ValueError(f"{source} cannot be read: {str(error).partition(chr(10))[0]}") from None


def _parquet_rows(file: Any, start: int, count: int) -> Any:
    import polars as pl

    return pl.scan_parquet(file, glob=False, hive_partitioning=False).slice(start, count).collect()


def _array_rows(file: Any, start: int, count: int) -> Any:
    import polars as pl

    # Mapped anew for each batch, so that the pages already read are let go.
    array = np.load(io.BytesIO(file)) if isinstance(file, bytes) else np.load(file, mmap_mode="r")
    if array.dtype.names and array.ndim == 1:
        columns = {name: array[name][start : start + count] for name in array.dtype.names}
    elif array.ndim in (1, 2):
        across = np.atleast_2d(array[start : start + count].T)
        check_shape("it", len(across))
        columns = dict(zip(numbered(len(across)), across, strict=True))
    else:
        raise ValueError(f"its shape is {array.shape}, not (rows,) or (rows, columns)")
    # polars takes only real numbers in this machine's byte order.
    return pl.DataFrame(
        {
            name: np.array(column, column.dtype.newbyteorder("=") if column.dtype.kind in "iuf" else str)
            for name, column in columns.items()
        }
    )


def _table(source: str, frame: Any, missing: Markers, head: Table | None = None, before: int = 0) -> Table:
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
    rows = max(map(len, columns.values()), default=0)
    return Table(source, columns, range(before + 1, before + rows + 1), missing, head=head)
