"""The options of `train`, and the estimator's settings among them."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from streamrk.cli import options as shared
from streamrk.io.tables.table import folded
from streamrk.kernels import KERNELS

METHODS = ("auto", "lssvm", "hinge", "sparse-hinge", "irsvm", "stack")
_SETTINGS = (
    "budget",
    "stride",
    "ridge",
    "washout",
    "delay",
    "multiclass",
    "state_size",
    "steps",
    "precision",
    "feedback",
    "features",
    "rate",
    "window",
    "hop",
)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        nargs="+",
        type=Path,
        metavar="DATA",
        help="tables, or folders of audio with label files beside them",
    )
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="MODEL", help="the .msgpack file to write"
    )
    parser.add_argument(
        "--effort",
        choices=("quick", "normal", "high"),
        default="normal",
        help="how long to search: for tables, seconds, a minute or two, or five times that",
    )
    parser.add_argument("--seed", type=shared.count, default=0, help="for every random choice")
    parser.add_argument(
        "--notes", default="", metavar="TEXT", help="kept in the model, such as credit for the data"
    )
    parser.add_argument(
        "--checkpoint",
        type=Path,
        metavar="DIR",
        help="keep features and checkpoints here; by default beside MODEL, until training ends",
    )
    shared.add_scheduler_option(parser)
    tables = shared.add_table_options(parser)
    tables.add_argument(
        "--target", default="", metavar="COLS", help="the columns to predict, comma-separated"
    )
    tables.add_argument(
        "--inputs",
        default="",
        metavar="COLS",
        help="by default, the other numeric columns, less time, counters, constants and the like",
    )
    tables.add_argument(
        "--exclude",
        default="",
        metavar="COLS",
        help="columns that must not be inputs, such as those that will not be measured live",
    )
    tables.add_argument(
        "--as-is",
        action="store_true",
        help="look for no missing-value markers, spikes or repeated lab values",
    )
    tables.add_argument(
        "--classify", action="store_true", help="a numeric target is a class; a text target always is"
    )
    tables.add_argument(
        "--horizon",
        type=shared.count,
        default=0,
        metavar="H",
        help="forecast the target H rows ahead, from its measured past too",
    )
    tables.add_argument(
        "--no-feedback",
        dest="feedback",
        action="store_false",
        default=None,
        help="leave out models whose output feeds back",
    )
    tables.add_argument(
        "--features",
        choices=("mfcc",),
        type=str.lower,
        help="read each channel's spectrum, for fast sensors such as vibration",
    )
    tables.add_argument(
        "--rate", type=float, metavar="HZ", help="with --features; by default from the time column"
    )
    tables.add_argument("--window", type=int, metavar="ROWS", help="with --features; by default searched for")
    tables.add_argument(
        "--hop", type=int, metavar="ROWS", help="with --features; by default a quarter of the window"
    )
    audio = parser.add_argument_group("audio")
    audio.add_argument("--tier", help="the TextGrid tier that holds the labels")
    audio.add_argument(
        "--adapt", metavar="MODEL", help="adapt this tuned model, such as phones-en, to the voice in DATA"
    )
    audio.add_argument(
        "--timit",
        metavar="SETTING",
        help="DATA is the TIMIT corpus: use this row of Hermans's Table 1, such as gaussian-3",
    )
    method = parser.add_argument_group("method (each is chosen for you unless given)")
    method.add_argument("--method", choices=METHODS)
    method.add_argument("--kernel", choices=KERNELS, help="for tables, it then sees the inputs unscaled")
    for name in "--input-scale", "--spectral-radius", "--bias":
        method.add_argument(name, type=float, metavar="X", help="with --kernel")
    for name in "--degree", "--order":
        method.add_argument(name, type=int, metavar="N", help="with --kernel")
    method.add_argument("--ridge", type=float, metavar="X")
    method.add_argument("--budget", type=int, metavar="N", help="the most cells on a tape")
    method.add_argument("--stride", type=int, metavar="N", help="frames between a run's cells")
    method.add_argument(
        "--washout", type=int, metavar="N", help="frames at each sequence's start that are not fitted"
    )
    method.add_argument(
        "--delay", type=shared.count, metavar="N", help="later frames that each output waits for"
    )
    method.add_argument(
        "--multiclass", choices=("ovr", "ovo"), help="one class against the rest, or one against one"
    )
    method.add_argument("--state-size", type=int, metavar="N", help="of the IRSVM")
    method.add_argument("--steps", type=shared.count, metavar="N", help="the most gradient steps for a stack")
    method.add_argument("--precision", choices=("float32", "float64"))


def column_list(text: str, names: Sequence[str]) -> list[str]:
    """COLS, split at its commas but for those within one of a table's `names`."""
    known, parts, columns = set(map(folded, names)), text.split(","), []
    longest = 1 + max((name.count(",") for name in names), default=0)
    while parts:
        count = next((n for n in range(longest, 1, -1) if folded(",".join(parts[:n])) in known), 1)
        columns.append(",".join(parts[:count]))
        del parts[:count]
    return [name for name in columns if name.strip()]


def settings_in(options: argparse.Namespace) -> dict[str, Any]:
    """Those that were given."""
    return _given(options, _SETTINGS) | _kernel(options)


def _given(options: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names if getattr(options, name) is not None}


def _kernel(options: argparse.Namespace) -> dict[str, Any]:
    given = _given(options, ("input_scale", "spectral_radius", "bias", "degree", "order"))
    fields = (
        {field.name for field in dataclasses.fields(KERNELS[options.kernel])} if options.kernel else set()
    )
    for name in given.keys() - fields:
        raise ValueError(f"--{name.replace('_', '-')} needs a --kernel that has it")
    return {"kernel": KERNELS[options.kernel](**given)} if options.kernel else {}
