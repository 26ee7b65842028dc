"""Stages made of other stages."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamrk.engine.stage import MAX_WIDTH, Stage, State, require


@dataclass(frozen=True, eq=False)
class _Composite(Stage):
    stages: tuple[Stage, ...]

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
class Branches(_Composite):
    """The stages all read the same frames."""

    def _widths(self, inputs: int) -> list[int]:
        require(self.stages, "a sum or a row of stages cannot be empty")
        require(not any(stage.lookahead for stage in self.stages), "stages side by side cannot look ahead")
        return [stage.outputs(inputs) for stage in self.stages]

    def join(self, outputs: list[np.ndarray]) -> np.ndarray:
        raise NotImplementedError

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


@dataclass(frozen=True, eq=False)
class Beside(Branches):
    """The outputs stand side by side."""

    def outputs(self, inputs: int) -> int:
        return sum(self._widths(inputs))

    def join(self, outputs: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(outputs, axis=1)
