"""Random ways to give a linear model cells. Each starts out nearly equal to the model that it came from."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamrk.kernels import Arcsine, Gaussian, Kernel, Polynomial, Rectifier
from streamrk.train.sensors.feedback.descent import Fit
from streamrk.train.sensors.feedback.linear import reach_of
from streamrk.train.sensors.feedback.weights import Course, Weights
from streamrk.train.tape.search import between

# Each kernel, and the range of z's deviation at the start.
_KERNELS: tuple[tuple[Kernel, float, float], ...] = (
    (Gaussian(1.0, 0.0), 0.4, 2.0),
    (Arcsine(1.0, 0.0), 0.5, 8.0),
    (Rectifier(1.0, 0.0, 1), 0.5, 1.5),
    (Polynomial(1.0, 0.0, 3), 0.3, 0.6),
)
Change = Callable[[Fit, Course, np.random.Generator], Fit]
_SLIGHT = 0.1  # a new axis, beside the others
_FAINT = 1e-3  # a new readout weight: enough to give the weights behind it a slope


def log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return between(low, high, random.random())


def with_cells(fit: Fit, course: Course, random: np.random.Generator) -> Fit:
    linear, size = fit.weights.linear, fit.weights.size
    values = course.run(fit.kernel, fit.weights, traced=True)[1].values[:, : linear.shape[1]]
    kernel, narrowest, widest = _KERNELS[random.integers(len(_KERNELS))]
    axes = int(random.choice([1, 1, 2, 2, 3]))
    signals = int(random.integers(1, min(axes + 1, len(linear)) + 1))
    spread = log_uniform(random, narrowest, widest) / axes**0.5
    projection = np.array([_way_in(linear, size, values, random) for _ in range(axes)]) * spread
    if not isinstance(kernel, Gaussian):
        # These kernels see angles, so a constant axis lets them see places.
        projection = np.vstack([projection, np.eye(linear.shape[1])[-1]])
    count = int(random.choice([3, 4, 6])) + 2 * axes
    cells = _spread_over(values @ projection.T, count, random).T
    mixing = np.column_stack([_way_out(linear, size, random) for _ in range(signals)])
    readout = random.normal(0, _FAINT, (signals, count))
    weights = Weights(linear, projection, cells, readout, mixing, fit.weights.starts)
    leeway = Weights(
        fit.leeway.linear,
        np.full(projection.shape, spread),
        np.full(cells.shape, max(spread, 1.0)),
        np.ones(readout.shape),
        np.broadcast_to(reach_of(linear, size)[:, None], mixing.shape),
        fit.leeway.starts,
    )
    centre = weights._replace(starts=fit.centre.starts)
    return Fit(kernel, weights, centre, leeway, log_uniform(random, 0.1, 100), _persistence(random))


def varied(fit: Fit, course: Course, random: np.random.Generator) -> Fit:
    """With another strength of prior, and another persistence, more cells, or one more axis and signal."""
    fit = replace(fit, strength=fit.strength * log_uniform(random, 0.1, 6), damping=1e-2)
    weights, leeway, choice = fit.weights, fit.leeway, random.random()
    if choice < 0.25:
        return replace(fit, persistence=_persistence(random))
    (axes, count), linear = weights.cells.shape, weights.linear
    trace = course.run(fit.kernel, weights, traced=True)[1]
    if choice < 0.6:
        cells = _spread_over(trace.points[:, :axes], count // 2, random).T
        return _extended(fit, cells=(cells, 1), readout=(np.zeros((len(weights.readout), count // 2)), 1))
    way_in = _way_in(linear, weights.size, trace.values[:, : linear.shape[1]], random)
    return _extended(
        fit,
        projection=(_SLIGHT * leeway.projection[0, 0] * way_in[None], 0),
        cells=(random.normal(0, _SLIGHT, (1, count)), 0),
        readout=(np.zeros((1, count)), 0),
        mixing=(_way_out(linear, weights.size, random)[:, None], 1),
    )


def _extended(fit: Fit, **additions: tuple[np.ndarray, int]) -> Fit:
    """Each addition comes with the axis along which it joins. It has the leeway of its neighbours."""
    weights, centre, leeway = (each._asdict() for each in (fit.weights, fit.centre, fit.leeway))
    for name, (added, axis) in additions.items():
        weights[name], centre[name] = (
            np.concatenate([each[name], added], axis) for each in (weights, centre)
        )
        leeway[name] = np.pad(leeway[name], [(0, added.shape[at] * (at == axis)) for at in (0, 1)], "edge")
    return replace(fit, weights=Weights(**weights), centre=Weights(**centre), leeway=Weights(**leeway))


def _persistence(random: np.random.Generator) -> float:
    """0 suits a noisy sensor. Near 1 suits a slow plant, whose errors are mostly drift."""
    return 0.0 if random.random() < 0.4 else 1 - log_uniform(random, 5e-4, 0.3)


def _way_in(linear: np.ndarray, size: int, values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """What z reads: an output (a spring), its change (friction), an input (a valve), or anything."""
    known = linear.shape[1]
    output = linear[random.integers(size, len(linear))]
    ways = (
        output,
        output[:size] @ (linear[:size] - np.eye(size, known)),
        np.eye(known)[random.integers(size, known - 1)],
        np.append(random.normal(size=size), np.zeros(known - size)),
        random.normal(size=known),
    )
    way = np.array(ways[random.integers(len(ways))])
    way[-1] -= np.mean(values @ way)
    return way / (np.std(values @ way) + 1e-12)


def _way_out(linear: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """Where a signal acts: as an input does, on an output, or on any state."""
    ways = (
        linear[:, random.integers(size, linear.shape[1] - 1)],
        np.eye(len(linear))[random.integers(size, len(linear))],
        random.normal(0, 0.5, len(linear)) * reach_of(linear, size),
    )
    return ways[random.integers(len(ways))]


def _spread_over(points: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Points of the run, drawn as in k-means++."""
    points = points[random.integers(len(points), size=500)]
    chosen, distances = [], np.full(len(points), 1e6)
    for _ in range(count):
        chosen.append(points[random.choice(len(points), p=distances / distances.sum())])
        distances = np.minimum(distances, np.linalg.norm(points - chosen[-1], axis=1) + 1e-9)
    return np.array(chosen) + random.normal(0, 0.05, (count, points.shape[1]))
