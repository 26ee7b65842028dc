"""From a race's finalist to a term: a last fit on every row, and the data's own units."""

from dataclasses import replace

import numpy as np

from streamrk.model.feedback import Feedback
from streamrk.train.sensors.feedback.bounds import bounded, forgets
from streamrk.train.sensors.feedback.descent import Fit, descend
from streamrk.train.sensors.feedback.following import following
from streamrk.train.sensors.feedback.weights import Course
from streamrk.train.sensors.ground import Ground

_LAST_STEPS = 8


def refitted(course: Course, fits: tuple[Fit, ...]) -> Feedback:
    """Each of `fits` is known to recover from shocks. One stands in if the fit on all rows does not."""
    known = course.examples.known
    fit = min(fits, key=lambda fit: course.error(fit.kernel, fit.weights, known))
    last, spare = (bounded(each, course) for each in (descend(fit, course, known, _LAST_STEPS), fit))
    assert spare
    if last and forgets(last, course):
        return following(last, course)[0]
    tuned = (following(each, course) for each in (last, spare) if each)
    return min(tuned, key=lambda each: each[1])[0]


def in_units(stage: Feedback, ground: Ground, share: float) -> Feedback:
    size, deviation = stage.size, share / ground.target_scale.factor
    factors = np.r_[np.ones(size), ground.scale.factor, np.ones(1 + stage.cells)][:, None]
    known = len(stage.projection)
    weights = factors * stage.weights * np.append(np.ones(size), deviation)
    weights[known - 1, size:] += share * ground.target_scale.offset
    return replace(
        stage,
        offset=ground.scale.offset,
        guess=factors[size:known] * stage.guess,
        projection=factors[:known] * stage.projection,
        weights=weights,
        noise=stage.noise * deviation**2,
        origins=ground.last.rows[stage.origins],
        share=share,
    )
