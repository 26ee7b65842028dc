"""How a loop runs after a warm-up on measured targets, and the Kalman filter's settings for that."""

from dataclasses import replace

import numpy as np

from streamrk.model.feedback import Feedback
from streamrk.train.sensors.feedback.weights import Course

_WARM_UP, _TRIALS, _AFTER = 20, 6, 10_000
_TRUST = (1, 1), (30, 1), (1e3, 1), (1, 1e-3), (1e3, 1e-3), (1, 100)  # factors on noise and drift


def following(stage: Feedback, course: Course) -> tuple[Feedback, float]:
    """With the trust in sensor and model that gives the best free runs after a warm-up, and their error."""
    tried = [replace(stage, noise=stage.noise * noise, drift=stage.drift * drift) for noise, drift in _TRUST]
    least, best = min((warmed_error(each, course), at) for at, each in enumerate(tried))
    return tried[best], least


def warmed_error(stage: Feedback, course: Course, is_guided: bool = True) -> float:
    """After a warm-up on the targets, or on the inputs alone."""
    examples, errors = course.examples, [np.zeros(1)]
    known = np.flatnonzero(examples.known)
    firsts = known[np.linspace(0, 0.85 * len(known), _TRIALS).astype(int)]
    ends = np.append(examples.starts, len(examples))[course.slots[firsts] + 1]
    for first, end in zip(firsts, ends, strict=True):
        state, middle = stage.start(0), min(first + _WARM_UP, (first + end) // 2)
        measured = examples.targets[first:middle]
        stage.guide(state, examples.frames[first:middle], measured if is_guided else measured * np.nan)
        rest = slice(middle, min(end, middle + _AFTER))
        errors.append((stage.advance(state, examples.frames[rest]) - examples.targets[rest]).ravel())
    return float(np.nanmean(np.concatenate(errors) ** 2))
