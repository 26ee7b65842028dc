"""All that a user does with a model. Each use must give sound rows, or raise ValueError."""

import argparse
import contextlib
import io
from pathlib import Path

import numpy as np

import streamrk
from streamrk import Model
from streamrk.cli.inspect import inspect


def _input(model: Model, random: np.random.Generator) -> np.ndarray:
    """Now and then, more rows than the engine takes at once."""
    rows = 900 if model.sample_rate else random.choice([3, 13, 13, 101])
    return random.uniform(-1, 1, (rows, len(model.inputs)))


def _sound(model: Model, rows: np.ndarray) -> np.ndarray:
    assert rows.shape[1:] == (len(model.outputs),), f"rows of the shape {rows.shape}"
    assert np.isfinite(rows).all(), "an output is not finite"
    return rows


def alone(model: Model, random: np.random.Generator, state: bytes | None = None) -> None:
    x = _input(model, random)
    rate = random.choice([model.sample_rate, 11_025]) if model.sample_rate and not state else None
    stream = model.stream(rate, state=state)
    rows = [stream.push(x[:0]), stream.push(x)]
    if not model.sample_rate and not model.lookahead:
        rows.append(stream.step(x[0])[None])
    else:
        rows.append(stream.push(x[:1]))
    twin = model.stream(state=stream.snapshot())
    rest, again = (np.concatenate([each.push(x), each.finish()]) for each in (stream, twin))
    assert np.array_equal(_sound(model, rest), again), "a resumed stream differs"
    count = len(_sound(model, np.concatenate([*rows, rest])))
    assert model.sample_rate or state or count == 2 * len(x) + 1, "rows were lost or gained"


def briefly(model: Model, random: np.random.Generator, state: bytes | None = None) -> None:
    """With look-ahead, all rows then come from `finish`."""
    stream = model.stream(state=state)
    _sound(model, np.concatenate([stream.push(_input(model, random)[:1]), stream.finish()]))


def together(model: Model, random: np.random.Generator, state: bytes | None = None) -> None:
    x, streams = _input(model, random), model.streams()
    streams.add(0, state)
    for rows in streams.push({0: x, 1: x[:1], 2: x[:0]}).values():
        _sound(model, rows)
    if not model.sample_rate and not model.lookahead:
        _sound(model, streams.step(random.integers(3, size=len(x)), x))
    for key in streams:
        _sound(model, streams.finish(key))


def guided(model: Model, random: np.random.Generator, state: bytes | None = None) -> None:
    if model.has_feedback:
        x = _input(model, random)[:3]
        _sound(model, model.stream(state=state).push(x, np.ones((len(x), len(model.targets)))))


def monitored(model: Model, random: np.random.Generator, state: bytes | None = None) -> None:
    if model.has_novelty:
        alone(model.monitored(0.9 if model.has_intervals else None), random)


USES = alone, briefly, together, guided, monitored


def inspected(path: Path) -> None:
    assert streamrk.load(path).checksum == path.read_bytes()[-32:]
    with contextlib.redirect_stdout(io.StringIO()):
        inspect(argparse.Namespace(model=path, json=True))
