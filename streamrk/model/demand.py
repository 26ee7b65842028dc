"""What running a model would take, from its shapes alone, so that a small file cannot ask for the machine."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamrk.engine.checks import Checked, field_types, require
from streamrk.engine.readout import TILE
from streamrk.engine.stage import MAX_FRAMES, Stage
from streamrk.frontend.context import Extend
from streamrk.frontend.spectrum import Spectrum
from streamrk.model.compose import Branches, Chain
from streamrk.model.feedback import Feedback
from streamrk.model.hopped import Hopped
from streamrk.model.stack import Stack
from streamrk.model.tapes import BaseTape, SparseTape

MAX_STAGES = 1 << 12
# What any model may take. Each number that it stores allows some more.
MAX_NUMBERS, _NUMBERS_PER_STORED = 1 << 25, 16
MAX_STEPS, _STEPS_PER_STORED = 1 << 31, 2 * MAX_FRAMES
MAX_BLOCK_WIDTH, _WIDTH_PER_INPUT = 1 << 12, 64
_ROWS = 96  # of a block, which pass through a stage together
_LANES = 32  # a matrix is padded by up to this many columns
_CALL = 1 << 12  # what a channel's own call and arrays are worth


class Demand(NamedTuple):
    stored: int  # numbers in the file
    numbers: int  # in memory: padded weights, one stream's state, and the rows in hand
    steps: int  # multiplications for a frame
    opening: int  # and for the first frame alone
    width: int  # of its rows, in or out


def require_modest(stages: Sequence[Stage], inputs: int) -> None:
    """The stages must fit together already."""
    demands = list(_demands(Chain(tuple(stages)), inputs))
    require(len(demands) <= MAX_STAGES, f"a model may have at most {MAX_STAGES:,} stages")
    stored, numbers, steps, opening, _ = map(sum, zip(*demands, strict=True))
    delay = sum(stage.frames for stage in stages if isinstance(stage, Extend))  # `finish` runs that many
    require(delay <= MAX_FRAMES, f"a model may delay its labels by at most {MAX_FRAMES} frames")
    numbers += delay * max(demand.width for demand in demands)
    most = MAX_NUMBERS + _NUMBERS_PER_STORED * stored
    require(
        numbers <= most,
        f"the model would hold {numbers:,} numbers in memory, and one of its size may hold {most:,}: "
        "its strides, windows or delays are too long",
    )
    steps, most = opening + (1 + delay) * steps, MAX_STEPS + _STEPS_PER_STORED * stored
    require(
        steps <= most,
        f"the model would take {steps:,} steps to start and end a sequence, and one of its size may take "
        f"{most:,}: its past or delay is too long",
    )
    # Compiled stages pass on a few rows at a time, unless targets guide them. Others hold a whole block.
    is_guided = any(isinstance(part, Feedback) for part in Chain(tuple(stages)).parts())
    most = MAX_BLOCK_WIDTH + _WIDTH_PER_INPUT * inputs
    for stage, width in zip(stages, _widths(stages, inputs), strict=True):
        if is_guided or not stage.compiles:
            width = max(demand.width for demand in _demands(stage, width))
            require(width <= most, f"the model would hold whole blocks of {width:,} channels, over {most:,}")


def _widths(stages: Sequence[Stage], inputs: int) -> Iterator[int]:
    """What goes into each."""
    for stage in stages:
        yield inputs
        inputs = stage.outputs(inputs)


def _demands(stage: Stage, inputs: int) -> Iterator[Demand]:
    outputs = stage.outputs(inputs)
    stored = _stored(stage)
    weights, state, past = stored, inputs, 0
    match stage:
        case Chain():
            for part, width in zip(stage.stages, _widths(stage.stages, inputs), strict=True):
                yield from _demands(part, width)
        case Branches():
            for part in stage.stages:
                yield from _demands(part, inputs)
        case Hopped():
            (one,) = _demands(stage.spectrum, 1)
            yield one._replace(steps=inputs * one.steps)
            state = inputs * (2 * stage.spectrum.filters.shape[1] + _CALL)
            yield from _demands(stage.inner, inputs * stage.spectrum.outputs(1))
        case Spectrum():
            state = _ROWS * (4 * stage.filters.shape[1] + _LANES)
        case BaseTape():
            cells, past = _padded(stage.cells), len(stage.past)
            readout = stage.weights.size if isinstance(stage, SparseTape) else cells * outputs
            weights, state = cells * (inputs + _LANES) + readout, cells * stage.stride
        case Stack():
            layers, cells, channels = stage.frames.shape
            weights = layers * (_padded(cells) * (channels + inputs + _LANES) + inputs * (channels + _LANES))
            state = _padded(cells) * int(stage.strides.sum())
    steps = weights + inputs + outputs
    numbers = weights + state + _ROWS * (inputs + outputs)
    yield Demand(stored, numbers, steps, past * steps, max(inputs, outputs))


def _stored(part: Checked) -> int:
    fields = (getattr(part, name) for name in field_types(type(part)))
    return sum(field.size for field in fields if isinstance(field, np.ndarray))


def _padded(cells: int) -> int:
    return cells + -cells % TILE
