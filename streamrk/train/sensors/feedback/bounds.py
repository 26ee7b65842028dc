"""A tuned loop as a stage, with limits from which it is shown to come back."""

from dataclasses import replace

import numpy as np

from streamrk.engine import feedback
from streamrk.model.feedback import Feedback
from streamrk.train.sensors.feedback.descent import Fit
from streamrk.train.sensors.feedback.linear import reach_of, regress
from streamrk.train.sensors.feedback.weights import Course

# Limits, as multiples of the most seen in training. Beyond its limit on z, a loop is linear.
_STATE_ROOM, POINT_ROOMS = 6.0, (2.5, 1.7, 1.25, 1.0)
_KICKS, _AFTER_A_KICK, _BURST = 12, 600, 20


def bounded(fit: Fit, course: Course, rooms: tuple[float, ...] = POINT_ROOMS) -> Feedback | None:
    """In standardised units, with the first of `rooms` at which it recovers from a shock. Or None."""
    weights, examples = fit.weights, course.examples
    size, axes = weights.size, len(weights.cells)
    outputs, trace = course.run(fit.kernel, weights, traced=True)
    states, inputs = trace.values[:, :size], trace.values[:, size : weights.linear.shape[1]]
    points = trace.points[:, :axes]
    guess = weights.starts if course.learns_guess else regress(inputs, states)
    residuals = (outputs - examples.targets)[examples.known]
    distances = (
        np.sum(weights.cells**2, axis=0) - 2 * points @ weights.cells + np.sum(points**2, axis=1)[:, None]
    )
    stage = Feedback(
        fit.kernel,
        offset=np.zeros(examples.frames.shape[1]),
        guess=guess,
        projection=weights.projection.T,
        frames=weights.cells.T,
        weights=weights.joined(),
        limits=np.abs(np.hstack([states, points])).max(axis=0) + 1e-9,
        doubt=np.atleast_2d(np.cov((states - inputs @ guess).T)),
        drift=np.diag(reach_of(weights.linear, size)[:size] ** 2) * np.mean(residuals**2) / 30,
        # Second differences leave out the model's own error, which is smooth, and keep the sensor's noise.
        noise=np.mean(np.diff(residuals, 2, axis=0) ** 2, axis=0) / 6 + 1e-16,
        origins=distances.argmin(axis=0),
    )
    limited = (
        replace(stage, limits=stage.limits * np.repeat([_STATE_ROOM, room], [size, axes])) for room in rooms
    )
    return next((each for each in limited if _recovers(each, states, examples.frames)), None)


def forgets(stage: Feedback, course: Course) -> bool:
    """Whether its first state soon stops mattering."""
    frames, states = course.examples.frames[:_AFTER_A_KICK], [stage.start(0), stage.start(0)]
    states[1][0][: stage.size] = np.random.default_rng(0).normal(size=stage.size)
    calm, nudged = (stage.advance(state, frames)[-len(frames) // 6 :] for state in states)
    return bool(np.abs(nudged - calm).max() < 0.003)


def _recovers(stage: Feedback, states: np.ndarray, frames: np.ndarray) -> bool:
    """Whether it forgets a wild state and a burst of input about as well as it forgets an ordinary state."""
    random = np.random.default_rng(0)
    firsts, others = random.integers(len(frames), size=(2, _KICKS))
    usual = frames[(firsts[:, None] + np.arange(_AFTER_A_KICK)) % len(frames)]
    # The shocks grow from mild to the limits, where a glitch such as 9999 puts the state.
    loudness, wildness = np.geomspace(2, 1e3, _KICKS)[:, None], np.linspace(0.2, 1.5, _KICKS)[:, None]
    burst = usual * np.where(np.arange(_AFTER_A_KICK) < _BURST, loudness, 1)[:, :, None]
    wild = wildness * stage.limits[: stage.size] * random.uniform(-1, 1, (_KICKS, stage.size))
    slots = np.repeat(np.arange(_KICKS), _AFTER_A_KICK)

    def ending(starts: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        state = np.column_stack([starts, np.full(_KICKS, feedback.FREE)])
        outputs = stage.advance_each((state,), slots, inputs.reshape(len(slots), -1))
        return outputs.reshape(_KICKS, _AFTER_A_KICK, -1)[:, -_AFTER_A_KICK // 6 :]

    calm = ending(states[firsts], usual)
    # An integrator forgets nothing, and may keep a shock. But it must not make more of one.
    ordinary, shocked = (
        np.sqrt(np.mean((ending(*each) - calm) ** 2, axis=(1, 2))).max()
        for each in ((states[others], usual), (wild, burst))
    )
    return bool(ordinary < 5 and shocked < (_STATE_ROOM + 3) * ordinary + 0.1)
