"""Tasks that are better searched as another regression: forecasts, and classes along a scale."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from streamrk.frontend.affine import Affine
from streamrk.model.compose import Chain
from streamrk.train.sensors.blend import summed
from streamrk.train.sensors.contest import Field, Outcome
from streamrk.train.sensors.ground import Candidate, Ground
from streamrk.train.sensors.terms import instant

Search = Callable[[Ground], Field]

_FEWEST_STEPS = 3
_LEAST_VARIANCE = 0.01  # of a rank's error


def forecast(ground: Ground, latest: Sequence[int], search: Search) -> Outcome:
    """The search is for the change from the `latest` inputs, so caution leads to them and not to the mean."""
    examples, offset = ground.examples, ground.scale.offset
    repeat = replace(instant(offset, np.eye(len(offset))[:, latest]), bias=offset[list(latest)])
    changes = _aimed_at(ground, examples.targets - examples.frames[:, latest])
    field, nothing = search(changes), replace(repeat, weights=0 * repeat.weights, bias=0 * repeat.bias)
    unchanged = Candidate(np.zeros_like(field.linear[0].outputs), 0.0, lambda share: nothing)
    outcome = Outcome.of(changes, field._replace(others=[*field.others, unchanged]))
    levels = examples.frames[outcome.rows][:, latest]
    return outcome._replace(
        stage=summed([outcome.stage, repeat]),
        outputs=outcome.outputs + levels,
        linear=[each + levels for each in outcome.linear],
    )


def ranks_of(classes: np.ndarray) -> np.ndarray | None:
    """Each class's place in their order, if they are all numbers."""
    try:
        return classes.astype(float).argsort().argsort() if len(classes) >= _FEWEST_STEPS else None
    except ValueError:
        return None


def ordinal(ground: Ground, ranks: np.ndarray, search: Search) -> Outcome:
    """A regression on the rank. A class's score is the log of a Gaussian around it, less what all share."""
    classes = ground.examples.targets
    scale = _aimed_at(ground, np.interp(classes, np.arange(len(ranks)), ranks))
    outcome = Outcome.of(scale, search(scale))
    variance = max(np.mean((outcome.outputs - scale.examples.targets[outcome.rows]) ** 2), _LEAST_VARIANCE)
    scores = Affine(ranks[None] / variance, -(ranks**2) / (2 * variance))
    return outcome._replace(
        stage=Chain((outcome.stage, scores)),
        outputs=scores.run(outcome.outputs),
        linear=list(map(scores.run, outcome.linear)),
    )


def _aimed_at(ground: Ground, targets: np.ndarray) -> Ground:
    return replace(ground, examples=replace(ground.examples, targets=targets, classes=0), can_warm_up=False)
