"""A small seeded search for the settings that the user left open."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrk.kernels import Arcsine, FadingGaussian, Gaussian, Kernel
from streamrk.train.parallel import in_parallel
from streamrk.train.progress import track, watched

ROUNDS = {"quick": 4, "normal": 12, "high": 36}
IN_A_ROUND = 8


@dataclass(frozen=True)
class Settings:
    kernel: Kernel
    stride: int = 1
    washout: int = 0
    run_length: int = 32
    transient: int = 0  # frames at each start that may be fitted, but have no say in the ridge


@dataclass(frozen=True)
class Space:
    """Settings as points of the unit cube."""

    channels: int
    longest_stride: int
    washout: int
    stride: int | None = None

    dimensions = 5

    def settings(self, point: np.ndarray) -> Settings:
        family, scale, memory, stride, run_length = point.tolist()
        return Settings(
            kernel_at(family, scale, memory, self.channels),
            self.stride or round(between(1, self.longest_stride, max(0.0, 1.5 * stride - 0.5))),
            self.washout,
            round(between(4, 128, run_length)),
        )


def kernel_at(family: float, scale: float, memory: float, channels: float) -> Kernel:
    """For standardised inputs, from three numbers between 0 and 1."""
    radius = math.sqrt(1 - between(0.9, 0.01, memory))
    scale = between(0.005, 3.0, scale) / math.sqrt(channels)
    if family < 0.4:
        return FadingGaussian(scale * math.sqrt(1 - radius**2), radius)
    # Without a bias, an erf reservoir can only learn odd functions.
    return Gaussian(scale, radius) if family < 0.75 else Arcsine(scale, radius * 1.1, 0.3)


def between(low: float, high: float, share: float) -> float:
    return low * (high / low) ** share


def search(space: Space, error: Callable[[Settings], float], effort: str, seed: int) -> Settings:
    trials = evolve(lambda point: (error(space.settings(point)),), space.dimensions, ROUNDS[effort], seed)
    return space.settings(trials[0][1])


def evolve[Result: tuple[Any, ...]](
    trial: Callable[[np.ndarray], Result],
    dimensions: int,
    rounds: int,
    seed: int,
    prepare: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> list[tuple[Result, np.ndarray]]:
    """Results and their points in the unit cube, by the error that each result starts with.

    Random points come first, through `prepare`, then ever smaller steps from the best so far.
    Any core count gives the same.
    """
    random = np.random.default_rng(seed)
    trials: list[tuple[Result, np.ndarray]] = []
    for number in track(range(rounds), "searching", rounds):
        if number < rounds / 3:
            strata = random.permuted(np.tile(np.arange(IN_A_ROUND), (dimensions, 1)), axis=1).T
            points = prepare((strata + random.random(strata.shape)) / IN_A_ROUND)
        else:
            parents = np.array([trials[rank][1] for rank in (0, 0, 0, 0, 1, 1, 2, 3)])
            steps = random.normal(0, 0.3 * (1.15 - number / rounds), parents.shape)
            points = np.clip(
                parents + steps * (random.random(parents.shape) < max(3 / dimensions, 0.3)), 0, 1
            )
        with watched(None):
            results = list(in_parallel(trial, list(points), "trials"))
        trials = sorted([*trials, *zip(results, points, strict=True)], key=lambda each: each[0][0])
    return trials
