"""Stages made of other stages."""

import functools
import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrk.engine.checks import require
from streamrk.engine.jit import inlined
from streamrk.engine.program import DONE, Buffer, Call, Compiled, Loop, first_beyond
from streamrk.engine.stage import MAX_WIDTH, Stage
from streamrk.engine.state import RefusedFrame, State

# No check of a file can foresee every overflow, and NaN would go on for ever.
OVERFLOW = "the model's output for it overflows, so the model or the stream's state is unusable"


@dataclass(frozen=True, eq=False)
class _Composite(Compiled):
    stages: tuple[Stage, ...]

    @functools.cached_property
    def compiles(self) -> bool:
        return all(stage.compiles for stage in self.stages)

    @functools.cached_property
    def cost(self) -> float:
        return sum(stage.cost for stage in self.stages)

    def parts(self) -> Iterator[Stage]:
        for stage in self.stages:
            yield from stage.parts()


@dataclass(frozen=True, eq=False)
class Chain(_Composite):
    """Each stage feeds the next."""

    def outputs(self, inputs: int) -> int:
        for stage in self.stages:
            inputs = stage.outputs(inputs)
            require(
                1 <= inputs <= MAX_WIDTH, f"a stage must give from 1 to {MAX_WIDTH} channels, not {inputs}"
            )
        return inputs

    @property
    def lookahead(self) -> int:
        return sum(stage.lookahead for stage in self.stages)

    def may_refuse(self, largest: float) -> bool:
        bounds = itertools.accumulate(self.stages, lambda bound, stage: stage.reach(bound), initial=largest)
        return any(stage.may_refuse(bound) for stage, bound in zip(self.stages, bounds, strict=False))

    def reach(self, largest: float) -> float:
        return functools.reduce(lambda bound, stage: stage.reach(bound), self.stages, largest)

    def calls(self, source: Buffer, target: Buffer) -> list[Call]:
        calls: list[Call] = []
        for at, stage in enumerate(self.stages, 1):
            given = target if at == len(self.stages) else Buffer(stage.outputs(source.width))
            calls, source = calls + _calls(stage, source, given), given
        return calls or [Call(Loop(_place, 0), (), source, target)]

    def start(self, inputs: int) -> State:
        states = []
        for stage in self.stages:
            states.append(stage.start(inputs))
            inputs = stage.outputs(inputs)
        return tuple(states)

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        for stage, part in zip(self.stages, state, strict=True):
            frames = stage.advance(part, frames)
        return frames

    def advance_each(self, states: State, slots: np.ndarray, frames: np.ndarray) -> np.ndarray:
        for stage, part in zip(self.stages, states, strict=True):
            frames = stage.advance_each(part, slots, frames)
        return frames

    def guide(self, state: State, frames: np.ndarray, measured: np.ndarray) -> np.ndarray:
        for stage, part in zip(self.stages, state, strict=True):
            frames = stage.guide(part, frames, measured)
        return frames

    def finish(self, state: State, frames: np.ndarray) -> np.ndarray:
        for stage, part in zip(self.stages, state, strict=True):
            frames = stage.finish(part, frames)
        return frames


@dataclass(frozen=True, eq=False)
class Fused(Chain):
    """Compiled stages that a stream runs as one program. No file holds one."""

    def calls(self, source: Buffer, target: Buffer) -> list[Call]:
        return [*super().calls(source, target), Call(Loop(_finite, refusal=OVERFLOW), (), target, target)]


def checked(rows: np.ndarray) -> np.ndarray:
    """What a fused chain asks of its output, for rows that came another way."""
    if (at := first_beyond(rows, sys.float_info.max)) >= 0:
        raise RefusedFrame(at // rows.shape[1], OVERFLOW)
    return rows


@dataclass(frozen=True, eq=False)
class Branches(_Composite):
    """The stages all read the same frames."""

    def _widths(self, inputs: int) -> list[int]:
        require(self.stages, "a sum or a row of stages cannot be empty")
        require(not any(stage.lookahead for stage in self.stages), "stages side by side cannot look ahead")
        return [stage.outputs(inputs) for stage in self.stages]

    def join(self, outputs: list[np.ndarray]) -> np.ndarray:
        raise NotImplementedError

    def may_refuse(self, largest: float) -> bool:
        return any(stage.may_refuse(largest) for stage in self.stages)

    def start(self, inputs: int) -> State:
        return tuple(stage.start(inputs) for stage in self.stages)

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        pairs = zip(self.stages, state, strict=True)
        return self.join([stage.advance(part, frames) for stage, part in pairs])

    def advance_each(self, states: State, slots: np.ndarray, frames: np.ndarray) -> np.ndarray:
        pairs = zip(self.stages, states, strict=True)
        return self.join([stage.advance_each(part, slots, frames) for stage, part in pairs])

    def guide(self, state: State, frames: np.ndarray, measured: np.ndarray) -> np.ndarray:
        pairs = zip(self.stages, state, strict=True)
        return self.join([stage.guide(part, frames, measured) for stage, part in pairs])


@dataclass(frozen=True, eq=False)
class Sum(Branches):
    """The outputs add."""

    def outputs(self, inputs: int) -> int:
        widths = set(self._widths(inputs))
        require(len(widths) == 1, "the terms of a sum must be equally wide")
        return widths.pop()

    def join(self, outputs: list[np.ndarray]) -> np.ndarray:
        return sum(outputs[1:], outputs[0])

    def calls(self, source: Buffer, target: Buffer) -> list[Call]:
        calls, term = _calls(self.stages[0], source, target), Buffer(target.width)
        for stage in self.stages[1:]:
            calls += *_calls(stage, source, term), Call(Loop(_add), (), term, target)
        return calls


@dataclass(frozen=True, eq=False)
class Beside(Branches):
    """The outputs stand side by side."""

    def outputs(self, inputs: int) -> int:
        return sum(self._widths(inputs))

    def join(self, outputs: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(outputs, axis=1)

    def calls(self, source: Buffer, target: Buffer) -> list[Call]:
        calls: list[Call] = []
        column = 0
        for stage in self.stages:
            part = Buffer(stage.outputs(source.width))
            calls += *_calls(stage, source, part), Call(Loop(_place, column), (), part, target)
            column += part.width
        return calls


def _calls(stage: Stage, source: Buffer, target: Buffer) -> list[Call]:
    assert isinstance(stage, Compiled)
    return stage.calls(source, target)


@inlined
def _add(frames: np.ndarray, out: np.ndarray, *_: Any) -> int:
    for row in range(len(frames)):
        for column in range(frames.shape[1]):
            out[row, column] += frames[row, column]
    return DONE


@inlined
def _place(frames: np.ndarray, out: np.ndarray, first: int, *_: Any) -> int:
    for row in range(len(frames)):
        place = out[row, first:]
        for column in range(frames.shape[1]):
            place[column] = frames[row, column]
    return DONE


@inlined
def _finite(frames: np.ndarray, *_: Any) -> int:
    for row in range(len(frames)):
        finite = True
        for column in range(frames.shape[1]):
            finite &= abs(frames[row, column]) < np.inf
        if not finite:
            return row
    return DONE
