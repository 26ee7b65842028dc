"""Linear state-space models: what every design starts from."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamrk.kernels import Gaussian
from streamrk.train.examples import Examples
from streamrk.train.sensors.feedback.descent import Fit
from streamrk.train.sensors.feedback.weights import Course, Weights

_KERNEL = Gaussian(1.0, 0.0)  # it has no cell to use it on


def by_subspace(course: Course, size: int, reach: int) -> Fit:
    """The state is the few mixtures of the last `reach` rows that best foretell the next as many targets."""
    examples = course.examples
    channels, both = examples.frames.shape[1], np.hstack([examples.frames, _bridged(examples)])
    rows = np.flatnonzero(examples.positions(np.arange(len(examples))) >= 2 * reach) - 2 * reach
    windows = sliding_window_view(both, 2 * reach + 1, axis=0)[rows]
    past, later_past = (windows[:, :, at : at + reach].reshape(len(rows), -1) for at in (0, 1))
    inputs, targets = (each.reshape(len(rows), -1) for each in np.split(windows[..., reach:], [channels], 1))
    ones = np.ones((len(rows), 1))
    foretelling = regress(np.hstack([past, inputs, ones]), targets)[: past.shape[1]]
    foretold = past @ foretelling
    mixtures = foretelling @ np.linalg.eigh(np.atleast_2d(np.cov(foretold.T)))[1][:, -size:]
    mixtures /= (past @ mixtures).std(axis=0) + 1e-12
    now = windows[:, :, reach]
    linear = regress(
        np.hstack([past @ mixtures, now[:, :channels], ones]),
        np.hstack([later_past @ mixtures, now[:, channels:]]),
    ).T
    poles, modes = np.linalg.eig(linear[:size, :size])
    linear[:size, :size] = (
        modes * (poles / np.maximum(np.abs(poles) * 1.0001, 1)) @ np.linalg.pinv(modes)
    ).real
    return _fit(course, linear, size)


def by_lags(course: Course, size: int, slowest: float, random: np.random.Generator) -> Fit:
    """A row of lags, with time constants up to `slowest` rows, and random ways in and out."""
    channels, outputs = course.examples.frames.shape[1], course.examples.targets.shape[1]
    rates = 1 - np.exp(-1 / np.geomspace(slowest, max(slowest / 4**size, 0.5), size))
    linear = random.normal(0, 0.3, (size + outputs, size + channels + 1))
    linear[:size, :size] = np.eye(size, k=1) - np.eye(size)
    linear[:size] *= rates[:, None]
    linear[:size, :size] += np.eye(size)
    return _fit(course, linear, size)


def whitened(fit: Fit, course: Course) -> Fit:
    """The same model, with states that are uncorrelated, of mean 0 and deviation 1."""
    size, (_, trace) = fit.weights.size, course.run(fit.kernel, fit.weights, traced=True)
    states = trace.values[:, :size]
    spectrum, basis = np.linalg.eigh(np.atleast_2d(np.cov(states.T)))
    old = np.eye(fit.weights.linear.shape[1])  # v from the new v
    old[:size, :size] = basis * np.sqrt(np.maximum(spectrum, 1e-8 * spectrum[-1] + 1e-20))
    old[:size, -1] = states.mean(axis=0)
    new = np.linalg.inv(old)
    linear = fit.weights.linear @ old
    linear[:size] = new[:size, :size] @ linear[:size]
    linear[:size, -1] += new[:size, -1]
    firsts = course.design @ fit.weights.starts @ new[:size, :size].T + new[:size, -1]
    return _fit(course, linear, size, regress(course.design, firsts))


def reach_of(linear: np.ndarray, size: int) -> np.ndarray:
    """How much one row can move each state and output: slow states take small weights."""
    steps = np.linalg.norm(linear[:size, :-1] - np.eye(size, linear.shape[1] - 1), axis=1)
    return np.append(np.clip(steps, 1e-4, 1), np.ones(len(linear) - size))


def _fit(course: Course, linear: np.ndarray, size: int, starts: np.ndarray | None = None) -> Fit:
    none = np.zeros((0, 0))
    starts = np.zeros((course.design.shape[1], size)) if starts is None else starts
    weights = Weights(linear, np.zeros((0, linear.shape[1])), none, none, np.zeros((len(linear), 0)), starts)
    leeway = weights._replace(
        linear=np.broadcast_to(reach_of(linear, size)[:, None], linear.shape), starts=np.ones(starts.shape)
    )
    return Fit(_KERNEL, weights, weights._replace(starts=0 * starts), leeway, 1.0)


def _bridged(examples: Examples) -> np.ndarray:
    rows, known = np.arange(len(examples)), examples.known
    return np.column_stack([np.interp(rows, rows[known], each[known]) for each in examples.targets.T])


def regress(given: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    gram = given.T @ given
    return np.linalg.solve(gram + (1e-13 * np.trace(gram) + 1e-20) * np.eye(len(gram)), given.T @ wanted)
