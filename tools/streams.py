"""Many streams in one call, beside one stream's block path: python -m tools.streams [--toy]"""

import argparse
import functools
import itertools
import time
from collections.abc import Callable

import numpy as np

import streamrk
from streamrk.engine.stage import Stage
from streamrk.frontend.filters import Filters, Smooth
from streamrk.frontend.scaling import Scale
from streamrk.kernels import FadingGaussian, Gaussian
from streamrk.model.compose import Chain, Sum
from streamrk.model.feedback import Feedback
from streamrk.model.tapes import Tape
from tools.timing import print_table, use_one_core

CHANNELS = 2
random = np.random.default_rng(0)


def noise(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    """The speed does not depend on the numbers."""
    return [random.normal(0, 0.2, shape) for shape in shapes]


def tape(cells: int, channels: int, stride: int, precision: str, past: int = 0) -> Tape:
    frames, weights = noise((cells, channels), (cells, 1))
    runs, guess = np.arange(0, cells, 32), np.ones((past, channels))
    return Tape(FadingGaussian(0.5, 0.9), frames, runs, stride, precision, np.zeros(1), weights, past=guess)


def filters(outputs: int) -> Filters:
    return Filters(
        np.zeros(CHANNELS),
        np.full(4, 0.3),
        *noise((4, CHANNELS), (5 * CHANNELS, outputs), (outputs,)),
        np.full(outputs, 99.0),
    )


def feedback(cells: int, size: int = 4, axes: int = 2) -> Feedback:
    known = size + CHANNELS + 1
    matrices = noise(
        (CHANNELS,), (CHANNELS + 1, size), (known, axes), (cells, axes), (known + cells, size + 1)
    )
    following = np.eye(size), np.eye(size), np.ones(1), np.arange(cells)
    return Feedback(Gaussian(1, 0), *matrices, np.full(size + axes, 9.0), *following)


def models(cells: int) -> dict[str, tuple[Stage, ...]]:
    scale = Scale(np.zeros(CHANNELS), np.ones(CHANNELS))
    terms = [Chain((filters(6), tape(cells // part, 6, 2, "float32"), Smooth(0.5))) for part in (8, 2, 1)]
    return {
        f"tape of {cells // 8:,} cells, float32": (scale, tape(cells // 8, CHANNELS, 1, "float32")),
        **{
            f"tape of {cells:,} cells, {precision}, stride {stride}": (
                scale,
                tape(cells, CHANNELS, stride, precision, 8),
            )
            for precision, stride in (("float32", 1), ("float32", 3), ("float64", 3))
        },
        "blend of feedback, filters and 3 tapes": (Sum((feedback(64), filters(1), *terms)),),
        "feedback of 64 cells": (feedback(64),),
    }


def compare(stages: tuple[Stage, ...], count: int, rounds: int) -> list[str]:
    model = streamrk.Model(stages, tuple(map(str, range(CHANNELS))), ("y",))
    frames, keys = random.normal(size=(count, CHANNELS)), [f"device {number}" for number in range(count)]
    streams, orders = model.streams(), itertools.cycle([random.permutation(keys).tolist() for _ in range(2)])
    streams.step(keys, frames)
    jobs: list[Callable[[], object]] = [
        functools.partial(model.stream().push, frames),
        lambda: streams.step(keys, frames),
        lambda: streams.step(next(orders), frames),
    ]
    block, *many = np.min([[_seconds(job) for job in jobs] for _ in range(rounds)], axis=0) / count * 1e6
    return [f"{block:.3f}", *(f"{each:.3f} ({each / block:.2f}×)" for each in many)]


def _seconds(job: Callable[[], object]) -> float:
    job()  # a stream's second call is like all later ones
    start = time.thread_time()
    job()
    return max(time.thread_time() - start, 1e-9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true", help="tiny sizes, to check that it runs")
    cells, count, rounds = (64, 50, 1) if parser.parse_args().toy else (2048, 10_000, 10)
    use_one_core()
    print(f"CPU µs per frame: a block of {count:,} frames, or one frame each for as many streams\n")
    print_table(
        ["model", "one stream's `push`", "`step`, the same keys", "`step`, shuffled keys"],
        [[name, *compare(stages, count, rounds)] for name, stages in models(cells).items()],
    )


if __name__ == "__main__":
    main()
