"""Changing stages wherever they stand in a model."""

import dataclasses
from collections.abc import Callable, Iterable

import numpy as np

from streamrk.engine.stage import Stage
from streamrk.model.compose import Beside, Chain, Sum
from streamrk.model.feedback import Feedback
from streamrk.model.hopped import Hopped
from streamrk.model.tapes import BaseTape


def rebuilt(stages: Iterable[Stage], change: Callable[[Stage], Stage]) -> tuple[Stage, ...]:
    """`change` gets each stage that is not made of others."""

    def one(stage: Stage) -> Stage:
        if isinstance(stage, Chain | Sum | Beside):
            return dataclasses.replace(stage, stages=rebuilt(stage.stages, change))
        return (
            dataclasses.replace(stage, inner=one(stage.inner)) if isinstance(stage, Hopped) else change(stage)
        )

    return tuple(map(one, stages))


def renumbered(stages: Iterable[Stage], rows: np.ndarray) -> tuple[Stage, ...]:
    """For stages trained on a selection of rows: their cells' origins become those in `rows`."""

    def change(stage: Stage) -> Stage:
        return (
            dataclasses.replace(stage, origins=rows[np.minimum(stage.origins, len(rows) - 1)])
            if isinstance(stage, BaseTape | Feedback)
            else stage
        )

    return rebuilt(stages, change)
