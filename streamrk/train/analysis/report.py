"""What `streamrk inspect` says about a model's memory."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamrk.engine.readout import TILE
from streamrk.engine.stage import Stage
from streamrk.model.codec import NAMES
from streamrk.model.compose import Chain, Sum
from streamrk.model.feedback import Feedback
from streamrk.model.intrinsic import IntrinsicState
from streamrk.model.model import Model
from streamrk.model.stack import Stack
from streamrk.model.tapes import BaseTape
from streamrk.train.analysis.depth import SAMPLE, fading_depth, least_depth, measured_depth
from streamrk.train.analysis.memory import LAGS, memory_function

_NUDGE = 1e-6
_QUICK_MEMORY = 2**20  # cells times (cells + targets): about half a second
_MEASURED_TAPES = 16


def describe(model: Model, data: ArrayLike | None = None) -> list[dict[str, Any]]:
    """One JSON-safe record for each recurrent part. Times are in frames, and None if they have no bound.

    With `data`, a sequence of the model's input at its own rate, depths are measured on it.
    """
    frames = None if data is None else np.asarray(data, np.float64).reshape(np.shape(data)[0], -1)
    records: list[dict[str, Any]] = []
    for part, seen in _with_inputs(model.chain, frames):
        if isinstance(part, BaseTape):
            records.append(_tape_record(part, seen, len(records) < _MEASURED_TAPES))
        elif isinstance(part, Feedback):
            records.append(_feedback_record(part))
        elif isinstance(part, Stack):
            records.append(_stack_record(part))
        elif isinstance(part, IntrinsicState):
            records.append(_intrinsic_record(part, seen))
    return records


def _with_inputs(stage: Stage, frames: np.ndarray | None) -> Iterator[tuple[Stage, np.ndarray | None]]:
    if isinstance(stage, Chain | Sum):
        for part in stage.stages:
            yield from _with_inputs(part, frames)
            if isinstance(stage, Chain) and frames is not None:
                frames = part.run(frames)
    else:
        yield from ((part, frames if part is stage else None) for part in stage.parts())


def _kernel_record(part: BaseTape | Stack, stride: Any, span: int, depth: int | None) -> dict[str, Any]:
    """`span` is the frames in one step of the recursion."""
    kernel = part.kernel
    return {
        "part": NAMES[type(part)],
        "kernel": NAMES[type(kernel)],
        "parameters": dataclasses.asdict(kernel),
        "stride": stride,
        "precision": part.precision,
        "cells": part.cells,
        "support_vectors": part.support_vectors,
        "spectral_radius": kernel.spectral_radius,
        "time_constant": span * kernel.time_constant if kernel.spectral_radius < 1 else None,
        "needed_depth": depth and 1 + span * (depth - 1),
    }


def _tape_record(tape: BaseTape, seen: np.ndarray | None, thorough: bool) -> dict[str, Any]:
    if seen is None and tape.kernel.spectral_radius < 1:
        depth: int | None = fading_depth(tape.kernel)
    else:
        depth = measured_depth(tape.kernel, tape.frames if seen is None else seen[:: tape.stride])
    record = _kernel_record(tape, tape.stride, tape.stride, depth)
    cells = max(tape.cells, TILE)
    if (
        thorough
        and tape.kernel.spectral_radius
        and cells * (cells + LAGS * tape.frames.shape[1]) <= _QUICK_MEMORY
    ):
        # An unbounded kernel may diverge on shuffled frames, and then has no memory function.
        with contextlib.suppress(ValueError):
            memory = memory_function(tape)
            record |= {"memory_function": memory.round(4).tolist(), "memory_capacity": float(memory.sum())}
    return record


def _stack_record(stack: Stack) -> dict[str, Any]:
    """The layers' memories add up, and none reaches beyond its runs."""
    depth = min(fading_depth(stack.kernel), stack.run_length)
    return _kernel_record(stack, stack.strides.tolist(), int(stack.strides.sum()), depth)


def _feedback_record(loop: Feedback) -> dict[str, Any]:
    """Its memory is measured at rest, where the inputs have their training means."""
    rest = loop.start(0)
    loop.advance(rest, np.tile(loop.offset, (SAMPLE, 1)))
    nudged = np.tile(rest[0], (loop.size + 1, 1))
    nudged[1:, : loop.size] += _NUDGE * np.eye(loop.size)
    loop.advance_each((nudged,), np.arange(len(nudged)), np.tile(loop.offset, (len(nudged), 1)))
    radius = float(np.abs(np.linalg.eigvals((nudged[1:] - nudged[0])[:, : loop.size] / _NUDGE)).max())
    return {
        "part": NAMES[Feedback],
        "kernel": NAMES[type(loop.kernel)],
        "parameters": {"state_size": loop.size, "axes": loop.frames.shape[1], "share": loop.share},
        "stride": 1,
        "precision": "float64",
        "cells": loop.cells,
        "support_vectors": loop.support_vectors,
        "spectral_radius": radius,
        "time_constant": _time_constant(radius),
    }


def _time_constant(radius: float) -> float | None:
    return None if radius >= 1 else -1 / math.log(radius) if radius else 0.0


def _intrinsic_record(state: IntrinsicState, seen: np.ndarray | None) -> dict[str, Any]:
    """The state is normalised, so without input it settles by the ratio of A's two largest eigenvalues."""
    second, largest = np.sort(np.append(0, np.abs(np.linalg.eigvals(state.transition))))[-2:].tolist()
    radius = round(second / largest, 12) if largest else 0.0
    size, channels = state.input_map.shape
    frames = np.random.default_rng(0).standard_normal((SAMPLE, channels)) if seen is None else seen[:SAMPLE]
    settled = state.run(frames)[:, channels:]

    def deviation(depth: int) -> float:
        ends = np.linspace(2 * depth, len(frames), 32).astype(int)
        cut = np.array([state.run(frames[end - depth : end])[-1, channels:] for end in ends])
        return float(np.linalg.norm(cut - settled[ends - 1], axis=1).mean())

    return {
        "part": NAMES[IntrinsicState],
        "kernel": None,
        "parameters": {"state_size": size},
        "stride": 1,
        "precision": "float64",
        "spectral_radius": radius,
        "time_constant": _time_constant(radius),
        "needed_depth": least_depth(deviation, len(frames) // 4),
    }
