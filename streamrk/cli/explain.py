"""The command `explain`."""

import argparse
import sys
from typing import Any

import numpy as np

from streamrk.cli import options as shared
from streamrk.io.outputs import check_outputs
from streamrk.io.predictions import group_column, predict_tables
from streamrk.io.rows import RowWriter
from streamrk.io.tables import TableFile
from streamrk.model.model import load
from streamrk.model.moments import explained, moments_in


def register(commands: Any) -> None:
    parser = shared.add_command(commands, "explain", explain, "explain plant.msgpack log.csv --top 5")
    parser.add_argument("model", metavar="MODEL", help="a .msgpack file of a sensor model")
    parser.add_argument("input", metavar="INPUT", help="a table, or - for a pipe")
    parser.add_argument(
        "--top", type=shared.count, default=3, metavar="K", help="moments for each row (default: 3)"
    )
    parser.add_argument(
        "--of",
        metavar="NAME",
        help="the target or class to explain; by default the first target, or the class predicted",
    )
    parser.add_argument("--format", choices=("csv", "jsonl"), default="csv", type=str.lower)
    shared.add_table_options(parser)


def explain(options: argparse.Namespace) -> None:
    """Give the training rows that weigh most in each prediction."""
    check_outputs([sys.stdout], [options.model, options.input])
    model = explained(load(options.model), options.top, options.of)
    tables = TableFile(options.input, missing=[*model.missing, *options.missing])
    group = group_column(model, tables.names, options.group)
    writer = RowWriter(sys.stdout, options.format)
    for result in predict_tables(model, tables, group, options.ignore_time):
        cells, rows, shares = moments_in(result.outputs, options.top)
        whole = [np.where(each < 0, None, each.astype(object)) for each in (cells, rows)]  # type: ignore[call-overload]
        found = [each[:, rank] for rank in range(options.top) for each in (*whole, shares.round(6))]
        writer.write(result.columns(model, group) | dict(zip(model.extras, found, strict=True)))
