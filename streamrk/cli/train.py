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
from streamrk.cli.train_options import add_options, column_list, settings_in
from streamrk.io.outputs import check_outputs
from streamrk.io.tables import Table, read_table
from streamrk.model.model import Model, load
from streamrk.train.gradient import require_jax

log = logging.getLogger("streamrk")


def register(commands: Any) -> None:
    add_options(shared.add_command(commands, "train", train, "train log.csv --target y -o plant.msgpack"))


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
    settings = settings_in(options)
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
        with contextlib.suppress(FileNotFoundError):
            path.stat()  # `exists` hides that a name is too long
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


def _from_tables(options: argparse.Namespace, settings: dict[str, Any], folder: Path) -> Model:
    from streamrk.train.methods import fit_tables
    from streamrk.train.tables import table_data

    if options.adapt or options.timit or options.tier:
        raise ValueError("--adapt, --timit and --tier are for audio, and DATA is tables")
    tables = [read_table(path, missing=options.missing) for path in options.data]
    for name in "target", "inputs", "exclude":
        setattr(options, name, column_list(getattr(options, name), tables[0].names))
    markers = [] if options.as_is else _markers(tables, options)
    tables = [table.marking(markers) for table in tables]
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
    return dataclasses.replace(model, missing=(*markers, *options.missing))


def _markers(tables: list[Table], options: argparse.Namespace) -> list[str]:
    """The cells that seem to mean no value."""
    from streamrk.train.columns import find_markers, find_words
    from streamrk.train.tables import target_columns

    first = tables[0]
    targets = target_columns(first, options.target)
    texts = [name for name in targets if options.classify or not first.is_numeric(name)]
    texts += [first.find(options.group)] if options.group else []
    unread = {*texts, *first.time_columns, *map(first.find, options.exclude)}
    read = [
        name for name in (*map(first.find, options.inputs or first.names), *targets) if name not in unread
    ]
    markers = find_markers(tables) + find_words(tables, read, texts)
    if markers:
        verb = "is" if len(markers) == 1 else "are"
        log.warning("%s %s read as no value, here and wherever the model is run", ", ".join(markers), verb)
    return markers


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
