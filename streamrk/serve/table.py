"""The process that runs a model over one uploaded table. It reads its job from stdin and writes JSON."""

import contextlib
import logging
import pickle
import signal
import sys
from collections.abc import Sequence
from logging.handlers import BufferingHandler
from typing import Any

from streamrk.engine.checks import require
from streamrk.io.predictions import group_column, predict_tables
from streamrk.io.tables import Table, read_table
from streamrk.model.model import Model
from streamrk.serve.protocol import encode

NAME = "the table"  # of the file in the working folder, so that messages read well and show no path
REFUSED = 3
_MEMORY_BYTES = 3 << 30  # a small Parquet file can unpack to any size


def predict(
    model: Model,
    most_rows: int,
    group: str | None = None,
    missing: Sequence[str] = (),
    ignore_time: bool = False,
    warm_up: int = 0,
) -> dict[str, Any]:
    table = read_table(NAME, missing=[*model.missing, *missing])
    require(len(table), "the table has no rows")
    require(len(table) <= most_rows, f"a table may have at most {most_rows} rows: use streamrk run")
    group = group_column(model, table.names, group)
    (result,) = predict_tables(model, [table], group, ignore_time, warm_up=warm_up)
    return {
        "outputs": result.outputs,
        "measured": [_measured(table, target, bool(model.labels)) for target in model.targets],
        "sequences": result.sequences,
        "times": table.text(table.time_columns[0]) if table.time_columns else None,
        "groups": table.text(group) if group else None,
    }


def _measured(table: Table, target: str, is_text: bool) -> Any:
    """Only for drawing beside the predictions, so a missing or garbled column is no error."""
    with contextlib.suppress(ValueError):
        return table.text(target) if is_text else table.numbers([target])[:, 0]
    return None


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server, which ends this process
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(ValueError):  # the limit is lower already
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    model, most_rows, options = pickle.load(sys.stdin.buffer)
    warnings = BufferingHandler(1000)
    logging.getLogger("streamrk").addHandler(warnings)
    try:
        reply = predict(model, most_rows, **options)
        reply["warnings"] = [record.getMessage() for record in warnings.buffer]
    except (ValueError, MemoryError) as error:
        reply = {"error": str(error)[:2000] or "the table needs too much memory: use streamrk run"}
    sys.stdout.buffer.write(encode(reply))
    return REFUSED if "error" in reply else 0


if __name__ == "__main__":
    sys.exit(main())
