"""Options that several commands share."""

import argparse
import math
from pathlib import Path
from typing import Any

from streamrk.io.results import FORMATS, AudioOutput
from streamrk.model.model import Model

MODEL_HELP = "a .msgpack file, or the name of a bundled model: phones-en"
USUAL_LEVEL = 0.9
_FORMAT_OF = {
    ".jsonl": "jsonl",
    ".textgrid": "textgrid",
    ".txt": "audacity",
    ".tsv": "rhubarb-tsv",
    ".json": "rhubarb-json",
}


def add_command(commands: Any, name: str, function: Any, example: str) -> argparse.ArgumentParser:
    summary = function.__doc__
    parser = commands.add_parser(
        name, help=summary, description=summary, epilog=f"example: streamrk {example}"
    )
    parser.set_defaults(command=function)
    return parser


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def level(text: str) -> float:
    """A share, written as 0.9, 90 or 90%."""
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    share = number / 100 if text.endswith("%") or number > 1 else number
    if not 0 < share < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a level such as 0.9 or 90%")
    return share


def _file_or_stdout(text: str) -> Path | None:
    return None if text == "-" else Path(text)


def add_interval_option(parser: Any, help: str) -> None:
    parser.add_argument("--interval", type=level, nargs="?", const=USUAL_LEVEL, metavar="LEVEL", help=help)


def add_scheduler_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="spread the work over this Dask cluster, such as tcp://HOST:8786, and not over the local cores",
    )


def monitored(model: Model, interval: float | None, novelty: bool) -> Model:
    if interval and model.labels:
        raise ValueError("a classifier has no interval: its probabilities say how sure it is")
    return model.monitored(interval, novelty)


def fully_monitored(model: Model, interval: float | None) -> Model:
    """With whatever intervals and novelty it can give."""
    if model.extras and not interval:
        return model
    usual = USUAL_LEVEL if model.has_intervals and not model.labels else None
    return monitored(model, interval or usual, model.has_novelty)


def add_table_options(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("tables")
    group.add_argument(
        "--group",
        metavar="COL",
        help="a column whose values each have a state of their own; a model remembers it from training",
    )
    group.add_argument(
        "--missing",
        action="append",
        default=[],
        metavar="MARK",
        help="a cell that means no value, such as -200; a model remembers those of its training",
    )
    group.add_argument(
        "--ignore-time", action="store_true", help="treat each row as one step, whatever the time column says"
    )
    return group


def add_output_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    group.add_argument(
        "-o", "--output", type=_file_or_stdout, metavar="FILE", help="write here, and not to stdout"
    )
    group.add_argument(
        "--format",
        choices=FORMATS,
        type=str.lower,
        metavar="F",
        help=f"{', '.join(FORMATS)}; by default from the output's name, or csv",
    )
    group.add_argument("--probabilities", action="store_true", help="add a column for each class")
    group.add_argument(
        "--segments", action="store_true", help="audio: a row for each segment, not each frame"
    )
    group.add_argument("--ipa", action="store_true", help="audio: write phones in IPA, not ARPAbet")
    group.add_argument(
        "--visemes", action="store_true", help="audio: add the weights of the 15 Oculus visemes"
    )


def output_format(options: argparse.Namespace) -> str:
    return options.format or _FORMAT_OF.get(options.output and options.output.suffix.lower(), "csv")


def audio_output(options: argparse.Namespace, model: Model) -> AudioOutput:
    format = output_format(options)
    return AudioOutput(
        model.labels, format, options.segments, options.ipa, options.probabilities, options.visemes
    )
