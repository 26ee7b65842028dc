"""Large calls, shared among the cores. The results are those of one core, to the bit."""

import itertools
from collections.abc import Callable

import numpy as np

from streamrk.engine import simd, threads
from streamrk.engine.program import Binding, Program
from streamrk.engine.stage import Stage
from streamrk.engine.state import State, mapped, overwrite, refusals_at
from streamrk.model.compose import Branches, Chain, Fused, checked

_VALUES_AT_ONCE = 1 << 22  # between the stages, so that memory stays level
_SHORTEST_PIECE = 4  # times its lead-in


def advance(
    link: Stage, state: State, frames: np.ndarray, alone: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """One stream's block. `alone` is the fastest way on one core. A refusal leaves the state undefined."""
    if all(_pieces(part, len(frames)) == 1 for part in link.parts()):
        return alone(frames)
    if not isinstance(link, Fused):
        return _shared(link, state, frames)
    program = link.program(frames.shape[1])
    out = np.empty((len(frames), program.outputs))
    values = len(frames) * (program.width + program.outputs)
    for first, end in _spans(len(frames), 1 + values // _VALUES_AT_ONCE):
        with refusals_at(range(first, end)):
            out[first:end] = checked(_shared(link, state, frames[first:end]))
    return out


def _shared(stage: Stage, state: State, frames: np.ndarray) -> np.ndarray:
    """A stage that forgets cuts the block in time, and each piece finds its own state from a lead-in."""
    if isinstance(stage, Chain):
        for part, own in zip(stage.stages, state, strict=True):
            frames = _shared(part, own, frames)
        return frames
    if isinstance(stage, Branches):
        return stage.join([_shared(*each, frames) for each in zip(stage.stages, state, strict=True)])
    spans = _spans(len(frames), _pieces(stage, len(frames)))
    if len(spans) == 1:
        return stage.advance(state, frames)
    states = [mapped(simd.copy, state) for _ in spans]

    def piece(number: int) -> np.ndarray:
        first, end = spans[number]
        lead = max(first - int(stage.memory), 0)
        stage.leap(states[number], frames[:lead])
        stage.advance(states[number], frames[lead:first])  # what this refuses, an earlier piece does too
        with refusals_at(range(first, end)):
            return stage.advance(states[number], frames[first:end])

    outputs = threads.together(piece, len(spans))
    overwrite(state, states[-1])
    return np.concatenate(outputs)


def _pieces(stage: Stage, rows: int) -> int:
    return max(1, int(min(threads.shares(rows * stage.cost), rows / (_SHORTEST_PIECE * stage.memory))))


def _spans(rows: int, count: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise(rows * number // count for number in range(count + 1)))


def advance_each(
    program: Program, binding: Binding, cost: float, slots: np.ndarray, frames: np.ndarray
) -> np.ndarray:
    """Many streams' frames. Each stream stays on one core. A refusal leaves the states undefined."""
    count = threads.shares(len(frames) * cost)
    if count == 1:
        return program.advance(binding, frames, slots)
    out = np.empty((len(frames), program.outputs))
    cores = (slots - slots.min()) * count // (np.ptp(slots) + 1)

    def share(core: int) -> None:
        rows = np.flatnonzero(cores == core)
        with refusals_at(rows):
            out[rows] = program.advance(binding, frames[rows], slots[rows])

    threads.together(share, count)
    return out
