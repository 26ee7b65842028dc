"""The command `eval`."""

import argparse
import contextlib
import sys
from pathlib import Path
from typing import Any

from streamrk.cli import options as shared
from streamrk.cli.report import show
from streamrk.io import plots
from streamrk.io.outputs import check_outputs
from streamrk.io.predictions import group_column
from streamrk.io.tables import TableFile, read_table
from streamrk.model.model import Model, load


def register(commands: Any) -> None:
    parser = shared.add_command(commands, "eval", evaluate, "eval plant.msgpack test.csv --plot errors.png")
    parser.add_argument("model", metavar="MODEL", help=shared.MODEL_HELP)
    parser.add_argument(
        "data",
        nargs="+",
        type=Path,
        metavar="DATA",
        help="tables, - for a pipe, or folders of audio with label files",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with errors as fractions")
    parser.add_argument(
        "--warm-up",
        type=shared.count,
        default=0,
        metavar="N",
        help="do not score each table's or group's first N rows; their targets set a feedback model's state",
    )
    shared.add_interval_option(parser, f"the level of the intervals to check (default: {shared.USUAL_LEVEL})")
    parser.add_argument(
        "--plot",
        type=Path,
        metavar="FILE",
        help="draw the confusions, or the prediction, interval and residuals",
    )
    parser.add_argument("--tier", help="the TextGrid tier that holds the labels")
    parser.add_argument(
        "--timit",
        action="store_true",
        help="DATA is the TIMIT corpus: score its test set, folded to 39 labels",
    )
    shared.add_scheduler_option(parser)
    shared.add_table_options(parser)


def evaluate(options: argparse.Namespace) -> None:
    """Measure a model's error on labelled data."""
    from streamrk.train.parallel import on_cluster

    check_outputs([sys.stdout, options.plot], [options.model, *options.data])
    model, figure = load(options.model), options.plot and plots.new_figure(options.plot)
    model = shared.fully_monitored(model, options.interval)
    with on_cluster(options.scheduler):
        score = (_score_audio if model.sample_rate or options.timit else _score_tables)(model, options)
    with contextlib.suppress(BrokenPipeError):  # the plot is wanted, even if the reader has had enough
        show(score.figures(), options.json)
    if figure:
        if model.labels:
            plots.draw_confusion(figure, score.labels, score.confusion)
        else:
            plots.draw_regression(figure, score.targets, score.traces)
        plots.save(figure, options.plot)


def _score_audio(model: Model, options: argparse.Namespace) -> Any:
    from streamrk.io.corpus import find_recordings
    from streamrk.train.evaluation import evaluate_audio

    if options.timit:
        from streamrk.train.audio import timit

        recordings = [each for folder in options.data for each in timit.find_split(folder, "test")]
    else:
        recordings = find_recordings(options.data, tier=options.tier)
    check_outputs(
        [sys.stdout, options.plot], [path for each in recordings for path in (each.audio, each.labels)]
    )
    return evaluate_audio(model, recordings)


def _score_tables(model: Model, options: argparse.Namespace) -> Any:
    from streamrk.train.table_scores import evaluate_tables

    # A cluster's workers need not see these files, so they are sent whole tables.
    read: Any = read_table if options.scheduler else TableFile
    tables = [read(path, missing=[*model.missing, *options.missing]) for path in options.data]
    group = group_column(model, tables[0].names, options.group)
    return evaluate_tables(model, tables, group, options.warm_up, options.ignore_time)
