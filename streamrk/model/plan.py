"""What a stream works out once about its stages, so that each call does the least."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from streamrk.engine.stage import Stage, State, arrays
from streamrk.engine.tape import Machine
from streamrk.frontend.filters import Filters
from streamrk.frontend.resample import Resample
from streamrk.frontend.scaling import Scale
from streamrk.model.compose import Branches, Chain
from streamrk.model.tapes import BaseTape

if TYPE_CHECKING:
    from streamrk.model.model import Model

Run = Callable[[np.ndarray], np.ndarray]


def chain_at(model: "Model", sample_rate: int) -> Chain:
    if sample_rate == model.sample_rate:
        return model.chain
    chain = Chain((Resample(sample_rate, model.sample_rate), *model.stages))
    chain.outputs(1)
    return chain


def links(chain: Chain) -> list[tuple[Stage | Machine, int]]:
    """What to call in turn, each with the place of its state.

    A call costs a fifth of a small tape's step, so a scaling moves into the tape after it.
    """
    found: list[tuple[Stage | Machine, int]] = []
    for at, stage in enumerate(chain.stages):
        if not isinstance(stage, BaseTape):
            found.append((stage, at))
        elif found and isinstance(scale := found[-1][0], Scale):
            found[-1] = stage.after(scale), at
        else:
            found.append((stage.alone, at))
    return found


def checks_itself(chain: Chain) -> bool:
    """Whether the first link refuses NaN, infinity and huge values, as a tape does."""
    return isinstance(links(chain)[0][0], Machine)


def bound(stage: Stage | Machine, state: State) -> Run:
    """`stage.advance` on this state, with every look-up done."""
    if isinstance(stage, Chain):
        runs = [bound(link, state[at]) for link, at in links(stage)]

        def in_turn(frames: np.ndarray) -> np.ndarray:
            for run in runs:
                frames = run(frames)
            return frames

        return runs[0] if len(runs) == 1 else in_turn
    if isinstance(stage, Branches):
        join, runs = stage.join, list(map(bound, stage.stages, state))
        return lambda frames: join([run(frames) for run in runs])
    return functools.partial(stage.advance, state)


def needs_undo(chain: Chain, state: State) -> bool:
    """Whether a stage can refuse a frame after another has moved, so that the state must be copied."""
    moved = False
    for stage, own, largest in _leaves(chain, state, math.inf):
        if moved and stage.may_refuse(largest):
            return True
        if any(part is not stage and part.may_refuse(math.inf) for part in stage.parts()):
            return True
        moved |= bool(arrays(own))
    return False


def _leaves(stage: Stage, state: State, largest: float) -> Iterator[tuple[Stage, State, float]]:
    """The stages in the order that they run, each with its state and a bound on its input."""
    if not isinstance(stage, Chain | Branches):
        yield stage, state, largest
        return
    for part, own in zip(stage.stages, state, strict=True):
        yield from _leaves(part, own, largest)
        if isinstance(stage, Chain):
            largest = float(part.limits.max()) if isinstance(part, Filters) else math.inf
