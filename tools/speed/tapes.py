"""A Gaussian tape beside the peers, and beside the work that it cannot avoid."""

import functools

import numpy as np

from tools.speed import models, peers
from tools.timing import microseconds, print_table, repeated, step_and_push, use_one_core

PRECISIONS = "float32", "float64"
# Cells, channels and the peers' window. The engine was tuned on the first two.
SHAPES = (2048, 1, 27), (8192, 39, 9), (150, 3, 12), (700, 6, 12), (5000, 17, 9), (16384, 2, 27)
_REPEATS = 20
_SQUARE = 1024  # a matrix product of this size runs at the peak rate


def _floors(cells: int, channels: int) -> dict[str, tuple]:
    """NumPy's exp on values in cache, and two matrix products at the peak rate."""
    rows, square = max(1, 2**15 // cells), np.ones((_SQUARE, _SQUARE), np.float32)
    jobs = {"products": (lambda: square @ square, _SQUARE**3 / (2 * cells * channels))}
    for precision in PRECISIONS:
        given = -np.abs(models.signal(rows * cells, 1).ravel()).astype(precision)
        jobs[f"exp {precision}"] = repeated(
            functools.partial(np.exp, given, out=given.copy()), rows, _REPEATS
        )
    return jobs


def _times(cells: int, channels: int, window: int, rounds: int) -> dict[str, float]:
    frames, jobs = models.signal(480, channels), _floors(cells, channels)
    for precision in PRECISIONS:
        jobs |= step_and_push(precision, models.tape(cells, channels, precision).stream(), frames)
        echo = peers.EchoState(cells, channels, precision)
        jobs |= step_and_push(f"ReservoirPy {precision}", echo, frames.astype(precision), 100)
    single = frames.astype(np.float32)
    jobs |= step_and_push("NumPy", peers.WindowedRbf(cells, channels, window), single, 200)
    jobs |= step_and_push("scikit-learn", peers.KernelRidgeOnWindows(cells, channels, window), single, 20)
    times = microseconds(jobs, rounds)
    for call in "step", "push":
        times[f"ReservoirPy {call}"] = min(times[f"ReservoirPy {each} {call}"] for each in PRECISIONS)
    return times


def tables(toy: bool) -> None:
    use_one_core()
    names, beside, floors = ("ReservoirPy", "NumPy", "scikit-learn"), [], []
    for cells, channels, window in [(64, 1, 3)] if toy else SHAPES:
        times, shape = _times(cells, channels, window, 1 if toy else 20), f"{cells:,} × {channels}"
        for call in "step", "push":
            ours, theirs = ([times[f"{each} {call}"] for each in group] for group in (PRECISIONS, names))
            ratios = (f"{peer:.1f} ({peer / ours[0]:.1f}×, {peer / ours[1]:.1f}×)" for peer in theirs)
            beside.append([shape, f"`{call}`", *(f"{each:.2f}" for each in ours), *ratios])
        exps = (f"{times[f'{each} push'] / times[f'exp {each}']:.2f}" for each in PRECISIONS)
        floors.append([shape, *exps, f"{times['products'] / times['float32 push']:.0%}"])
    print("µs per frame, and our speed-up in float32 and in float64\n")
    print_table(["cells × channels", "call", *PRECISIONS, "ReservoirPy", "NumPy RBF", "scikit-learn"], beside)
    print("`push`: its time over that of `np.exp` alone, and its speed over that of its products alone\n")
    print_table(["cells × channels", "exp, float32", "exp, float64", "products, float32"], floors)
