"""Choosing a tape's precision from the error that it is measured to make."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from streamrk.engine.stage import Stage
from streamrk.model.compose import Chain
from streamrk.model.rebuild import rebuilt
from streamrk.model.tapes import BaseTape
from streamrk.train.examples import Examples

_KERNEL_VALUES, _FEWEST_FRAMES = 60_000_000, 2_000  # bound the frames that are compared
_SMALL_TAPE = 512  # cells: below this, a step's time is all overhead


def with_precision(stages: Sequence[Stage], examples: Examples, precision: str = "auto") -> tuple[Stage, ...]:
    """Good regressors have huge cancelling weights, so float32 can be silently wrong.

    "auto" takes it only if no training output moves by 0.1% of the outputs' spread, and the typical move is
    under 1% of the typical residual.
    """
    if precision != "auto":
        return _cast(stages, precision)
    exact, single = Chain(_cast(stages, "float64")), Chain(_cast(stages, "float32"))
    cells = sum(getattr(part, "cells", 0) for part in exact.parts())
    if cells <= _SMALL_TAPE:
        return exact.stages
    width = max(
        cells, 2048, 32 * (examples.classes or examples.targets.shape[1])
    )  # outputs are held in memory
    sample = examples.excerpt(max(_KERNEL_VALUES // width, _FEWEST_FRAMES))
    known = sample.known
    outputs = sample.outputs(exact, known)
    moves = np.abs(sample.outputs(single, known) - outputs)
    harmless = moves.max(axis=0) <= 1e-3 * outputs.std(axis=0)
    if not examples.classes:
        harmless &= moves.mean(axis=0) <= 0.01 * np.abs(outputs - sample.targets[known]).mean(axis=0)
    return single.stages if harmless.all() else exact.stages


def _cast(stages: Sequence[Stage], precision: str) -> tuple[Stage, ...]:
    return rebuilt(
        stages,
        lambda stage: (
            dataclasses.replace(stage, precision=precision) if isinstance(stage, BaseTape) else stage
        ),
    )
