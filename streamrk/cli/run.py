"""The command `run`."""

import argparse
import contextlib
import hashlib
import io
import logging
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, cast

from streamrk.cli import options as shared
from streamrk.cli.stopping import ending_early
from streamrk.io import plots
from streamrk.io.checkpoints import Checkpoint
from streamrk.io.jobs import AudioJob, FileJob, Job, PipeJob
from streamrk.io.outputs import check_outputs, opened
from streamrk.io.predictions import Predictor, group_column, sizes_of
from streamrk.io.results import ROW_FORMATS
from streamrk.io.rows import RowWriter
from streamrk.io.states import numeric_inputs
from streamrk.io.tables import TableFile
from streamrk.io.tables.files import is_plain
from streamrk.io.tables.pipe import PipeReader, arrivals
from streamrk.model.model import Model, load
from streamrk.speech.labeller import Labeller

log = logging.getLogger("streamrk")

# The options that change what is written, so that a resumed run must repeat them.
_SHAPING = "group missing ignore_time warm_up interval novelty probabilities segments ipa visemes raw_rate"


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
    group = parser.add_argument_group("crash safety")
    group.add_argument(
        "--checkpoint", type=Path, metavar="FILE", help="save the state here, and resume from it; needs -o"
    )
    group.add_argument(
        "--checkpoint-every",
        type=shared.count,
        default=5,
        metavar="S",
        help="seconds between saves (default: 5)",
    )
    group.add_argument(
        "--live",
        action="store_true",
        help="a resumed pipe of rows carries on with new ones, and does not replay from its start",
    )


def run(options: argparse.Namespace) -> None:
    """Run a model on a file, or on a pipe as its rows arrive."""
    check_outputs(
        [options.output or sys.stdout, options.plot, options.checkpoint], [options.model, options.input]
    )
    plain = load(options.model)
    model = shared.monitored(plain, options.interval, options.novelty)
    if options.live and not (options.checkpoint and options.input == "-" and not model.sample_rate):
        raise ValueError("--live is for a pipe of table rows, with --checkpoint")
    with _checkpoint(plain, options) as checkpoint:
        (_run_audio if model.sample_rate else _run_table)(model, options, checkpoint)


def _checkpoint(model: Model, options: argparse.Namespace) -> Any:
    if options.checkpoint is None:
        return contextlib.nullcontext()
    if options.output is None or shared.output_format(options) not in ROW_FORMATS:
        raise ValueError("--checkpoint needs an output file, -o FILE, in csv or jsonl")
    run = {"model": model.checksum.hex(), "input": "a stream", "--format": shared.output_format(options)}
    run |= {f"--{name.replace('_', '-')}": getattr(options, name) for name in _SHAPING.split()}
    # Audio and pipes are compared as they are replayed. A table file is judged by more than the rows so far.
    if options.input != "-" and not model.sample_rate:
        if Path(options.input).exists() and not is_plain(options.input):
            raise ValueError(f"{options.input} cannot be read twice: with --checkpoint, give a pipe as -")
        with Path(options.input).open("rb") as file:
            run["input"] = hashlib.file_digest(file, "sha256").hexdigest()
    return contextlib.closing(Checkpoint(options.checkpoint, options.output, run, options.checkpoint_every))


def _run_table(model: Model, options: argparse.Namespace, checkpoint: Checkpoint | None) -> None:
    if options.format not in (None, *ROW_FORMATS) or any(
        (options.segments, options.ipa, options.visemes, options.plot, options.raw_rate)
    ):
        raise ValueError(
            "this model reads tables, so it writes csv or jsonl and has no use for the audio options"
        )
    is_pipe = options.input == "-"

    def predictor(names: Iterable[str], tables: Iterable[Any] = ()) -> Predictor:
        group, on_refusal = group_column(model, names, options.group), log.warning if is_pipe else None
        return Predictor(
            model, group, options.ignore_time, on_refusal, options.warm_up, sizes_of(model, tables, group)
        )

    def write(job: Job) -> None:
        format: Any = "jsonl" if shared.output_format(options) == "jsonl" else "csv"
        if checkpoint:
            job.write(checkpoint, format)
            return
        with opened(options.output, live=not is_plain(options.input)) as stream:
            writer = RowWriter(stream, format)
            for columns in job.blocks():
                writer.write(columns)

    missing = [*model.missing, *options.missing]
    if is_pipe:
        predictor([model.group])  # compile before the first row arrives
        reader = PipeReader(missing, numeric_inputs(model.inputs), log.warning)
        with _input(arrivals(cast(io.BufferedReader, sys.stdin.buffer)), model, options) as batches:
            write(PipeJob(batches, reader, predictor, options.probabilities, options.live))
    else:
        tables = TableFile(options.input, missing=missing)
        ready = predictor(tables.names, tables)
        with _input(iter(tables), model, options) as parts:
            write(FileJob(parts, ready, options.probabilities))


def _input(items: Iterator[Any], model: Model, options: argparse.Namespace) -> Any:
    """A file can be run again, and a checkpoint resumed. Otherwise, what is held back must come out."""
    is_safe = options.checkpoint or is_plain(options.input) or not (model.lookahead or model.sample_rate)
    return contextlib.nullcontext(items) if is_safe else ending_early(items)


def _run_audio(model: Model, options: argparse.Namespace, checkpoint: Checkpoint | None) -> None:
    from streamrk.io.audio import open_audio

    output, figure = shared.audio_output(options, model), options.plot and plots.new_figure(options.plot)
    with open_audio(options.input, raw_rate=options.raw_rate) as audio:
        labeller, opening = Labeller(model, audio.rate), plots.Opening(audio.rate)
        with _input(opening.hearing(audio.blocks()) if figure else audio.blocks(), model, options) as blocks:
            if checkpoint:
                AudioJob(blocks, model, audio.rate, output).write(checkpoint, output.format)
                if figure:  # a resumed run skips what it has labelled
                    opening.updates = list(labeller.run(opening.blocks))
            else:
                updates = opening.noting(labeller.run(blocks)) if figure else labeller.run(blocks)
                with opened(options.output, live=not is_plain(options.input)) as stream:
                    output.write(updates, stream, options.input)
            if figure:
                opening.draw(figure, model.labels, output.name)
                plots.save(figure, options.plot)
