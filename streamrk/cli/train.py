"""The command `train`."""

import argparse
import contextlib
import dataclasses
import logging
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from streamrk.cli import options as shared
from streamrk.io.outputs import check_outputs
from streamrk.io.tables import Table, read_table
from streamrk.kernels import KERNELS
from streamrk.model.model import Model, load
from streamrk.train.gradient import require_jax

log = logging.getLogger("streamrk")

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


def _columns(text: str) -> list[str]:
    return [name for name in text.split(",") if name.strip()]


def register(commands: Any) -> None:
    parser = shared.add_command(commands, "train", train, "train log.csv --target y -o plant.msgpack")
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
        help="how long to search: for tables, seconds, about a minute, or about five",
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
        "--target", type=_columns, default=[], metavar="COLS", help="the columns to predict, comma-separated"
    )
    tables.add_argument(
        "--inputs",
        type=_columns,
        default=[],
        metavar="COLS",
        help="by default, the other numeric columns, less time, counters, constants and the like",
    )
    tables.add_argument(
        "--exclude",
        type=_columns,
        default=[],
        metavar="COLS",
        help="columns that must not be inputs, such as those that will not be measured live",
    )
    tables.add_argument(
        "--as-is",
        action="store_true",
        help="fit numbers that look like missing-value markers, spikes or repeated lab values",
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


def train(options: argparse.Namespace) -> None:
    """Train a model on tables or labelled recordings."""
    from streamrk.io.corpus import AUDIO_SUFFIXES
    from streamrk.train.parallel import on_cluster

    check_outputs([options.output], [*options.data, *filter(None, [options.adapt])])
    _check_writable(options.output)
    are_audio = {path.is_dir() or path.suffix.lower() in AUDIO_SUFFIXES for path in options.data}
    if len(are_audio) > 1:
        raise ValueError("DATA must be all tables or all audio")
    own_folder = options.output.with_name(f".{options.output.name}.checkpoint")
    settings = {
        name: getattr(options, name) for name in _SETTINGS if getattr(options, name) is not None
    } | _kernel(options)
    try:
        with on_cluster(options.scheduler):
            model = (_from_audio if are_audio.pop() else _from_tables)(
                options, settings, options.checkpoint or own_folder
            )
    except ValueError:
        if not any(own_folder.glob("descent-*")):
            shutil.rmtree(own_folder, ignore_errors=True)
        raise
    _save(dataclasses.replace(model, notes=options.notes or model.notes), options.output)
    shutil.rmtree(own_folder, ignore_errors=True)
    log.info(
        "saved %s: %d cells, %d kB", options.output, model.cells, -(-options.output.stat().st_size // 1000)
    )


def _check_writable(path: Path) -> None:
    """Saving makes a new file in the folder that any link leads to."""
    try:
        if path.is_file():
            path.open("r+b").close()
        if path.is_file() or not path.exists():
            tempfile.TemporaryFile(dir=Path(os.path.realpath(path)).parent).close()
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from error


def _save(model: Model, path: Path) -> None:
    """If the disk has filled or gone meanwhile, the work is kept on another."""
    try:
        model.save(path)
    except OSError as error:
        for folder in None, Path.home():
            with contextlib.suppress(OSError):
                spare = Path(tempfile.mkdtemp(prefix="streamrk-", dir=folder), "model.msgpack")
                model.save(spare)
                raise ValueError(f"cannot write {path}: {error.strerror}; the model is in {spare}") from error
        raise


def _kernel(options: argparse.Namespace) -> dict[str, Any]:
    given = {
        name: getattr(options, name) for name in ("input_scale", "spectral_radius", "bias", "degree", "order")
    }
    given = {name: value for name, value in given.items() if value is not None}
    fields = (
        {field.name for field in dataclasses.fields(KERNELS[options.kernel])} if options.kernel else set()
    )
    for name in given.keys() - fields:
        raise ValueError(f"--{name.replace('_', '-')} needs a --kernel that has it")
    return {"kernel": KERNELS[options.kernel](**given)} if options.kernel else {}


def _from_tables(options: argparse.Namespace, settings: dict[str, Any], folder: Path) -> Model:
    from streamrk.train.methods import fit_tables
    from streamrk.train.tables import table_data

    if options.adapt or options.timit or options.tier:
        raise ValueError("--adapt, --timit and --tier are for audio, and DATA is tables")
    tables, missing = _read_tables(options)
    data = table_data(
        tables,
        options.target,
        options.inputs,
        options.group or "",
        options.classify,
        options.ignore_time,
        options.horizon,
        options.exclude,
    )
    del tables  # they take several times the memory of their numbers
    model = fit_tables(
        data, options.method, options.effort, options.seed, folder, settings, not options.as_is
    )
    return dataclasses.replace(model, missing=tuple(missing))


def _read_tables(options: argparse.Namespace) -> tuple[list[Table], list[str]]:
    """And the markers of no value that they were read with."""
    from streamrk.train.columns import find_markers

    tables = [read_table(path, missing=options.missing) for path in options.data]
    if options.as_is or not (markers := find_markers(tables)):
        return tables, options.missing
    spelled = " ".join(f"--missing={marker}" for marker in markers)
    if not all(path.is_file() for path in options.data):
        raise ValueError(f"{', '.join(markers)} seems to mean no value: give {spelled}, or --as-is")
    log.warning("%s is read as no value, here and wherever the model is run", " or ".join(markers))
    tables.clear()
    markers += options.missing
    return [read_table(path, missing=markers) for path in options.data], markers


def _from_audio(options: argparse.Namespace, settings: dict[str, Any], folder: Path) -> Model:
    from streamrk.io.corpus import find_recordings
    from streamrk.train.methods import fit_audio

    if options.target or options.inputs or options.exclude or options.group or options.horizon:
        raise ValueError(
            "--target, --inputs, --exclude, --group and --horizon are for tables: name their files"
        )
    if (options.timit or options.adapt) and (settings or options.method):
        raise ValueError("--timit and --adapt fix the method and its settings")
    if options.timit:
        from streamrk.train.audio import timit

        if len(options.data) > 1:
            raise ValueError("--timit takes one folder: the corpus")
        return timit.train(options.data[0], options.timit)
    recordings = find_recordings(options.data, tier=options.tier)
    check_outputs([options.output], [path for each in recordings for path in (each.audio, each.labels)])
    log.info("%d recordings of %d speaker(s)", len(recordings), len({each.speaker for each in recordings}))
    if options.adapt:
        require_jax()
        from streamrk.train.audio.adapt import adapt

        return adapt(load(options.adapt), recordings)
    return fit_audio(recordings, options.method, options.effort, options.seed, folder, settings)
