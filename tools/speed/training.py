"""Training time and memory, beside BLAS and scikit-learn.

Each figure comes from a new process, which has only the cores stated and no limit on threads. Times are
of `fit` alone, once compiled. Memory is the whole process's peak, with its imports and data.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from scipy.linalg.blas import dsyrk
from sklearn.base import clone
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

import streamrk
from streamrk.kernels import FadingGaussian, Kernel
from tools.papers.tasks import Task, narma
from tools.timing import print_table

WASHOUT, TEST_FRAMES, TOY_SHARE = 100, 3_000, 50


def windows(x: np.ndarray, length: int) -> np.ndarray:
    """scikit-learn's memory: each frame with those before it."""
    padded = np.pad(x, ((length - 1, 0), (0, 0)))
    return np.lib.stride_tricks.sliding_window_view(padded, length, axis=0).reshape(len(x), -1)


def mixtures(frames: int, random: np.random.Generator) -> Task:
    """39 noisy views of four sources, and 39 saturating mixtures of the sources' last three frames."""
    plant, sources = np.random.default_rng(0), random.normal(size=(frames, 4))
    views, mixing = plant.normal(0, 4**-0.5, (4, 39)), plant.normal(0, 12**-0.5, (12, 39))
    return sources @ views + random.normal(0, 0.1, (frames, 39)), np.tanh(windows(sources, 3) @ mixing)


class Shape(NamedTuple):
    """Both sides' settings are the best of a small grid, with 1,024 cells, on other draws of the task."""

    task: Callable[[int, np.random.Generator], Task]
    frames: int
    cells: int
    kernel: Kernel
    window: int
    gamma: float
    alpha: float
    precisions: tuple[str, ...]  # of scikit-learn


NARMA = Shape(narma, 100_000, 4_096, FadingGaussian(0.5, 0.96), 40, 0.06, 1e-3, ("float32",))
WIDE = Shape(mixtures, 30_000, 2_048, FadingGaussian(0.12, 0.7), 3, 0.006, 1e-2, ("float32", "float64"))
SHAPES = {"NARMA, 1 channel": NARMA, "39 channels and outputs": WIDE}


def sized(name: str, toy: bool) -> Shape:
    shape = SHAPES[name]
    return shape._replace(frames=shape.frames // TOY_SHARE, cells=shape.cells // TOY_SHARE) if toy else shape


def nystroem(shape: Shape, readout: Any) -> Any:
    return make_pipeline(Nystroem(gamma=shape.gamma, n_components=shape.cells, random_state=0), readout)


def contest(estimator: Any, shape: Shape, classes: int = 0, precision: str = "float64") -> list[float]:
    """Seconds to fit, and the NRMSE or the share of wrong classes on a new sequence, after its washout."""
    (x, y), (fresh, truth) = (
        shape.task(frames, np.random.default_rng(seed))
        for seed, frames in enumerate((shape.frames, TEST_FRAMES))
    )
    if classes:
        edges = np.quantile(y, np.arange(1, classes) / classes)
        y, truth = np.digitize(y, edges), np.digitize(truth, edges)
    if type(estimator).__module__.startswith("sklearn"):
        x, fresh = (windows(each, shape.window).astype(precision) for each in (x, fresh))
    else:
        clone(estimator).set_params(budget=520, effort="quick").fit(x[:600], y[:600])  # compiles
    y = y if classes else y.astype(precision)
    start = time.perf_counter()
    estimator.fit(x, y)
    seconds = time.perf_counter() - start
    guesses, truth = estimator.predict(fresh)[WASHOUT:], truth[WASHOUT:]
    error = np.mean(guesses != truth) if classes else np.sqrt(np.mean((guesses - truth) ** 2)) / truth.std()
    return [seconds, float(error)]


def ours(name: str, toy: bool) -> list[float]:
    shape = sized(name, toy)
    return contest(streamrk.LSSVMRegressor(shape.kernel, budget=shape.cells), shape)


def theirs(name: str, toy: bool, precision: str) -> list[float]:
    shape = sized(name, toy)
    readout = Ridge(shape.alpha, solver="cholesky", copy_X=False)
    return contest(nystroem(shape, readout), shape, precision=precision)


def syrk(name: str, toy: bool) -> float:
    """Seconds for float64 syrk on all the frames, at its best rate on a block of them, in place."""
    shape = sized(name, toy)
    block, gram = (
        np.random.default_rng(0).random((2048, shape.cells)),
        np.zeros((shape.cells,) * 2, order="F"),
    )
    times = []
    for _ in range(5):
        start = time.perf_counter()
        dsyrk(1.0, block.T, 1.0, gram, overwrite_c=True)
        times.append(time.perf_counter() - start)
    return min(times) * shape.frames / len(block)


def others(toy: bool) -> list[list[object]]:
    """On NARMA or its quartiles, with its kernels. A kernel peer's ridge is the best of four decades."""
    kernel, gamma, rows = NARMA.kernel, NARMA.gamma, []
    for frames, cells in [(200, 200)] if toy else [(200, 200), (5_000, 512)]:
        shape = NARMA._replace(frames=frames, cells=cells)
        exact = shape._replace(frames=min(frames, 2_000))
        pairs = [
            (
                "LS-SVM, exact",
                streamrk.LSSVMRegressor(kernel),
                KernelRidge(1e-4, kernel="rbf", gamma=gamma),
                exact,
                0,
            ),
            (
                "LS-SVM classifier",
                streamrk.LSSVMClassifier(kernel, budget=cells),
                nystroem(shape, RidgeClassifier(1e-2)),
                shape,
                4,
            ),
            (
                "squared hinge",
                streamrk.SquaredHingeClassifier(kernel, budget=cells),
                nystroem(shape, LinearSVC(C=100, dual=False)),
                shape,
                4,
            ),
            (
                "squared hinge, sparse",
                streamrk.SquaredHingeClassifier(kernel, budget=cells, sparse=True, multiclass="ovo"),
                SVC(C=1000, gamma=gamma),
                shape,
                4,
            ),
            ("IRSVM regressor", streamrk.IRSVMRegressor(), Ridge(1e-2), shape, 0),
            ("IRSVM classifier", streamrk.IRSVMClassifier(), LinearSVC(dual=False), shape, 4),
        ]
        for name, estimator, peer, size, classes in pairs:
            steps = [step for _, step in getattr(peer, "steps", [("", peer)])]
            figures = [f"{each:.3f}" for side in (estimator, peer) for each in contest(side, size, classes)]
            peer_name = " + ".join(type(step).__name__ for step in steps)
            rows.append([name, f"{size.frames:,}", *figures[:2], peer_name, *figures[2:]])
    return rows


# BLAS counts its cores as it loads, so they are chosen before any import.
_CHILD = """
import json, os, sys
cores, job, *arguments = json.loads(sys.argv[1])
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, range(os.cpu_count()))
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
else:
    os.environ.update(OMP_NUM_THREADS=str(cores), LOKY_MAX_CPU_COUNT=str(cores))
from tools.speed import training
print(json.dumps(getattr(training, job)(*arguments)))
"""


def in_child(cores: int, job: Callable[..., Any], *arguments: object) -> tuple[Any, float]:
    """The job's result, and its process's peak memory in MB."""
    limits = "OMP_", "OPENBLAS_", "MKL_", "LOKY_"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(limits)}
    command, peak = [sys.executable, "-c", _CHILD, json.dumps([cores, job.__name__, *arguments])], 0
    with psutil.Popen(
        command, cwd=Path(__file__).parents[2], env=environment, stdout=subprocess.PIPE
    ) as child:
        while child.poll() is None:
            peak = max(peak, child.memory_info().rss)
            time.sleep(0.01)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, job.__name__)
        return json.load(child.stdout), peak / 1e6


def tables(toy: bool) -> None:
    for name in list(SHAPES)[:1] if toy else SHAPES:
        shape, blas = sized(name, toy), in_child(1, syrk, name, toy)[0]
        runs = {"streamrk": in_child(1, ours, name, toy), "streamrk, two cores": in_child(2, ours, name, toy)}
        for precision in shape.precisions:
            runs[f"Nystroem + Ridge, {precision}"] = in_child(1, theirs, name, toy, precision)
        (our_seconds, _), our_peak = runs["streamrk"]
        rows: list[list[object]] = [
            [
                label,
                f"{seconds:.2f}",
                f"{seconds / our_seconds:.2f}",
                f"{peak:,.0f}",
                f"{peak / our_peak:.1f}",
                f"{error:.4f}",
            ]
            for label, ((seconds, error), peak) in runs.items()
        ]
        rows.append(["float64 syrk alone", f"{blas:.2f}", f"{blas / our_seconds:.2f}", "", "", ""])
        title = f"{name}: {shape.frames:,} frames, {shape.cells:,} cells"
        print_table([title, "seconds", "× ours", "peak MB", "× ours", "test NRMSE"], rows)
        print(
            f"Ours takes {our_seconds / blas:.2f}× the time of syrk, and is "
            f"{our_seconds / runs['streamrk, two cores'][0][0]:.2f}× as fast on two cores.\n"
        )
    header = ["trainer, choosing its ridge", "frames", "seconds", "test error", "peer, given its ridge"]
    print_table([*header, "seconds", "test error"], in_child(1, others, toy)[0])
