"""The command `run`."""

import argparse
import io
import itertools
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np

from streamrk.cli import options as shared
from streamrk.frontend.samples import mono
from streamrk.io import plots
from streamrk.io.audio import open_audio
from streamrk.io.predictions import predict_tables
from streamrk.io.results import ROW_FORMATS
from streamrk.io.rows import RowWriter
from streamrk.io.tables import read_pipe, read_table
from streamrk.model.model import Model, load
from streamrk.speech.labeller import Labeller

log = logging.getLogger("streamrk")


def register(commands: Any) -> None:
    parser = shared.add_command(commands, "run", run, "run phones-en speech.wav -o speech.TextGrid")
    parser.add_argument("model", metavar="MODEL", help=shared.MODEL_HELP)
    parser.add_argument(
        "input", metavar="INPUT", help="a table or an audio file, or - for a pipe of CSV, JSON Lines or WAV"
    )
    parser.add_argument(
        "--warm-up",
        type=shared.count,
        default=0,
        metavar="N",
        help="the targets of each group's first N rows set a feedback model's state; other models ignore it",
    )
    shared.add_interval_option(
        parser,
        f"add y_low and y_high, between which this share of targets lies (default: {shared.USUAL_LEVEL})",
    )
    parser.add_argument(
        "--novelty",
        action="store_true",
        help="add novelty, which is above 1 on input unlike the training data",
    )
    parser.add_argument(
        "--raw-rate",
        type=int,
        metavar="HZ",
        help="audio: the input is headerless 16-bit mono PCM at this rate",
    )
    parser.add_argument(
        "--plot",
        type=Path,
        metavar="FILE",
        help=f"audio: draw the spectrogram, probabilities and segments of the first {plots.MAX_SECONDS} s",
    )
    shared.add_output_options(parser)
    shared.add_table_options(parser)


def run(options: argparse.Namespace) -> None:
    """Run a model on a file, or on a pipe as its rows arrive."""
    for destination in options.output, options.plot:
        shared.check_destination(
            destination, [options.model, "/dev/stdin" if options.input == "-" else options.input]
        )
    model = shared.monitored(load(options.model), options.interval, options.novelty)
    (_run_audio if model.sample_rate else _run_table)(model, options)


def _run_table(model: Model, options: argparse.Namespace) -> None:
    if options.format not in (None, *ROW_FORMATS) or any(
        (options.segments, options.ipa, options.visemes, options.plot, options.raw_rate)
    ):
        raise ValueError(
            "this model reads tables, so it writes csv or jsonl and has no use for the audio options"
        )
    is_pipe = options.input == "-"
    if is_pipe:
        model.stream()  # compile before the first row arrives
        tables = read_pipe(
            cast(io.BufferedReader, sys.stdin.buffer),
            missing=options.missing,
            numeric=model.inputs,
            on_error=log.warning,
        )
    else:
        tables = iter([read_table(options.input, missing=options.missing)])
    first = next(tables)
    group = shared.group_column(options, model, first.names)
    tables, on_refusal = itertools.chain([first], tables), log.warning if is_pipe else None
    results = predict_tables(model, tables, group, options.ignore_time, on_refusal, options.warm_up)
    results = itertools.chain([next(results)], results)  # a refused input leaves an old output file as it was
    with shared.opened(options.output) as stream:
        writer = RowWriter(stream, "jsonl" if shared.output_format(options) == "jsonl" else "csv")
        for result in results:
            writer.write(result.columns(model, group, options.probabilities))


def _run_audio(model: Model, options: argparse.Namespace) -> None:
    output, figure = shared.audio_output(options, model), options.plot and plots.new_figure(options.plot)
    opening: list[np.ndarray] = [np.empty((0, 1))]
    with open_audio(options.input, raw_rate=options.raw_rate) as audio:
        labeller = Labeller(model, audio.rate)

        def blocks() -> Iterator[np.ndarray]:
            for block in audio.blocks():
                if figure and labeller.seconds < plots.MAX_SECONDS:
                    opening.append(mono(block))
                yield block

        with shared.opened(options.output) as stream:
            output.write(labeller.run(blocks()), stream, options.input)
    if figure:
        samples = np.concatenate(opening)[: plots.MAX_SECONDS * audio.rate, 0]
        times, _, probabilities, segments, *_ = zip(*labeller.run([samples]), strict=True)
        named = [each._replace(label=output.name(each.label)) for each in itertools.chain(*segments)]
        plots.draw_recording(
            figure,
            samples,
            audio.rate,
            list(map(output.name, model.labels)),
            np.concatenate(times),
            np.concatenate(probabilities),
            named,
        )
        figure.savefig(options.plot)
