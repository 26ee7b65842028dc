"""What a stream works out once about its stages, so that each call does the least."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from streamrk.engine import threads
from streamrk.engine.program import first_beyond
from streamrk.engine.stage import Stage
from streamrk.engine.state import State, arrays, one_by_one
from streamrk.frontend.resample import Resample
from streamrk.model import cores
from streamrk.model.compose import Branches, Chain, Fused, checked
from streamrk.model.inputs import Markers, require_usable

if TYPE_CHECKING:
    from streamrk.model.model import Model

Run = Callable[[np.ndarray], np.ndarray]
RunEach = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_LOUD = 1e15  # above this, even a sound model may overflow
_LEVELS = [-1.0, *np.geomspace(1e-3, _LOUD, 63).tolist()]
_RATES_KEPT = 8


class Plan:
    def __init__(self, chain: Chain, inputs: int, links: list[tuple[Stage, int]], markers: Markers) -> None:
        """`links` are the stages with their input widths, where a run of compiled ones is fused."""
        self.chain, self.inputs, self.links, self._markers = chain, inputs, links, markers
        self.steps = not chain.lookahead and not any(stage.resamples for stage in chain.stages)
        # Up to these inputs, no stage can refuse a block, and none a lone frame after another has moved.
        self._safe = _LEVELS[max(bisect.bisect_left(_LEVELS, True, key=chain.may_refuse) - 1, 0)]
        self._safe_alone = self._safe if _refuses_late(chain, inputs) else _LOUD

    def needs_undo(self, frames: np.ndarray) -> bool:
        """Whether these frames could be refused after some state has moved. Raises if they are unusable."""
        self._markers.refuse(frames)
        if first_beyond(frames, self._safe if len(frames) > 1 else self._safe_alone) < 0:
            return False
        require_usable(frames)
        return True

    def guide(self, state: State, frames: np.ndarray, measured: np.ndarray) -> np.ndarray:
        return checked(self.chain.guide(state, frames, measured))

    def finish(self, state: State) -> np.ndarray:
        return checked(self.chain.finish(state, np.empty((0, self.inputs))))

    def _split(self, state: State) -> list[State]:
        """The chain's state, link by link."""
        parts = iter(state)
        return [
            tuple(itertools.islice(parts, len(link.stages))) if isinstance(link, Fused) else next(parts)
            for link, _ in self.links
        ]

    def bound(self, state: State) -> Run:
        """`chain.advance` on this state, with every look-up done."""
        runs = [_bound(*link, own) for link, own in zip(self.links, self._split(state), strict=True)]

        def in_turn(frames: np.ndarray) -> np.ndarray:
            for run in runs:
                frames = run(frames)
            return frames

        return runs[0] if len(runs) == 1 else in_turn

    def bound_each(self, states: State) -> list[RunEach]:
        """Each link on many streams' states: from slots and frames, to those of the rows that it gives."""
        return [_bound_each(*link, own) for link, own in zip(self.links, self._split(states), strict=True)]

    def stepper(self, state: State) -> Callable[[Any], np.ndarray | None]:
        """One call from a plain frame to its output. It gives None, and changes nothing, for any other."""
        link = self.links[0][0]
        if not (self.chain.compiles and isinstance(link, Fused)):
            return lambda frame: None
        return link.program(self.inputs).stepper(state, min(self._safe_alone, self._markers.clear))


def plan_of(model: Model, sample_rate: int) -> Plan:
    """Kept with the model. Threads that race each build their own, which does no harm."""
    plans = vars(model).setdefault("_plans", {})
    if (plan := plans.get(sample_rate)) is not None:
        return plan
    if sample_rate == model.sample_rate:
        plan = Plan(
            model.chain, len(model.inputs), list(_links(model.chain, len(model.inputs))), Markers(model)
        )
    else:
        resample = Resample(sample_rate, model.sample_rate)
        links = [(resample, resample.outputs(1)), *plan_of(model, model.sample_rate).links]
        plan = Plan(Chain((resample, *model.stages)), 1, links, Markers(model))
    if len(plans) < _RATES_KEPT:
        plans[sample_rate] = plan
    return plan


def _links(chain: Chain, width: int) -> Iterator[tuple[Stage, int]]:
    for compiles, stages in itertools.groupby(chain.stages, lambda stage: stage.compiles):
        for link in [Fused(tuple(stages))] if compiles else stages:
            yield link, width
            width = link.outputs(width)
    if not (link.compiles or link.lookahead):
        yield Fused(()), width  # for its check of the output


def _bound(link: Stage, inputs: int, state: State) -> Run:
    if isinstance(link, Fused):
        program = link.program(inputs)
        alone = functools.partial(program.advance, program.bind(state))
    else:
        alone = functools.partial(link.advance, state)
    if not link.cost:
        return alone
    few = threads.WORTH_SHARING / link.cost
    return lambda frames: alone(frames) if len(frames) < few else cores.advance(link, state, frames, alone)


def _bound_each(link: Stage, inputs: int, states: State) -> RunEach:
    if link.lookahead or link.resamples:
        return functools.partial(one_by_one, link.advance, states)
    advance = functools.partial(link.advance_each, states)
    if isinstance(link, Fused):
        program = link.program(inputs)
        advance = functools.partial(cores.advance_each, program, program.bind(states, many=True), link.cost)
    return lambda slots, frames: (slots, advance(slots, frames))


def _refuses_late(chain: Chain, inputs: int) -> bool:
    """Whether a lone frame can be refused after it has moved some state."""
    moved = False
    for stage, own, largest in _leaves(chain, chain.start(inputs), _LOUD):
        if (moved or len(list(stage.parts())) > 1) and stage.may_refuse(largest):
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
        largest = part.reach(largest) if isinstance(stage, Chain) else largest
