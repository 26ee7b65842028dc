"""The same models through each call that Python users make."""

import functools
from typing import Any

import streamrk.river
from streamrk import Model
from tools.speed import models
from tools.timing import microseconds, print_table, step_and_push, use_one_core

_SHORT, _FEW = 10, 8


def _jobs(model: Model, rows: int) -> dict[str, tuple[Any, int]]:
    frames = models.signal(rows, len(model.inputs))
    named = [dict(zip(model.inputs, frame, strict=True)) for frame in frames.tolist()]
    stream, streams, keys = model.stream(), model.streams(), list(range(_FEW))
    shorts, fews = (frames.reshape(-1, count, frames.shape[1]) for count in (_SHORT, _FEW))
    ours, adapter = step_and_push("", stream, frames), streamrk.river.Regressor(model)
    return {
        "`step`, an array": ours[" step"],
        "`step`, a dict": (lambda: list(map(stream.step, named)), rows),
        f"`push`, {_SHORT} frames": (lambda: list(map(stream.push, shorts)), rows),
        f"`push`, {rows:,} frames": ours[" push"],
        f"`predict`, {rows:,} frames": (functools.partial(model.predict, frames), rows),
        f"`Streams.step`, {_FEW} streams": (lambda: [streams.step(keys, block) for block in fews], rows),
        "River, `predict_one`": (lambda: list(map(adapter.predict_one, named)), rows),
        "River, with `learn_one`": (
            lambda: [(adapter.predict_one(x), adapter.learn_one(x, 0.5)) for x in named],
            rows,
        ),
    }


def tables(toy: bool) -> None:
    use_one_core()
    cells, rows, rounds = (64, 40, 1) if toy else (2048, 1000, 8)
    subjects = {
        "feedback, 16 cells": models.feedback(16, 1),
        f"tape, {cells:,} cells": models.tape(cells, 1, "float32"),
        f"blend, {(blend := models.blend(cells, 5)).cells:,} cells": blend,
    }
    columns = [microseconds(_jobs(model, rows), rounds) for model in subjects.values()]
    print("µs per frame\n")
    print_table(
        ["call", *subjects], [[name, *(f"{each[name]:.2f}" for each in columns)] for name in columns[0]]
    )
