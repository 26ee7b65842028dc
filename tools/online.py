"""Learning online from inputs alone: streamrk.river beside River's regressors with lag features."""

import argparse
import functools
import itertools
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from river import feature_extraction, forest, linear_model, neighbors, optim, stream, tree

from streamrk.io.tables import read_table
from streamrk.river import Regressor
from tools.papers.tasks import Task, narma
from tools.timing import print_table, use_one_core


class Size(NamedTuple):
    unscored: int  # rows at the start
    development: int
    test: int
    trials: int  # the most, for each rival


FULL, TOY = Size(2000, 3500, 10_000, 100), Size(150, 200, 200, 1)
DELAYS = 0, 100


class Rival(NamedTuple):
    build: Callable[..., Any]
    grid: dict[str, tuple[Any, ...]]  # "memory" is the share of the task's lags that it is given


def _linear(optimiser: Any, *rates: float) -> Rival:
    return Rival(
        lambda rate, intercept: linear_model.LinearRegression(optimiser(rate), intercept_lr=intercept),
        {"memory": (1,), "rate": rates, "intercept": (0.0005, 0.005, 0.25, 0.35, 0.45)},
    )


RIVALS = {
    "linear, SGD": _linear(optim.SGD, 0.0003, 0.001, 0.003, 0.006),
    "linear, Adam": _linear(optim.Adam, 0.0003, 0.001, 0.003),
    "linear, AdaGrad": _linear(optim.AdaGrad, 0.015, 0.03, 0.1),
    "Bayesian linear": Rival(
        lambda beta: linear_model.BayesianLinearRegression(beta=beta), {"memory": (0.6, 1), "beta": (1, 30)}
    ),
    "Bayesian, products of lags": Rival(
        lambda beta: (
            feature_extraction.PolynomialExtender() | linear_model.BayesianLinearRegression(beta=beta)
        ),
        {"lags": (14, 20), "beta": (1,)},
    ),
    "passive-aggressive": Rival(
        lambda c: linear_model.PARegressor(c, eps=0.01),
        {"memory": (0.6, 1), "c": (0.0003, 0.001, 0.003, 0.01)},
    ),
    "RBF features, linear": Rival(
        lambda gamma, intercept: (
            feature_extraction.RBFSampler(gamma, 6, seed=0)
            | linear_model.LinearRegression(optim.AdaGrad(0.05), intercept_lr=intercept)
        ),
        {"memory": (0.6,), "gamma": (0.03, 0.1), "intercept": (0.005, 0.25, 0.4)},
    ),
    "k-NN": Rival(
        lambda: neighbors.KNNRegressor(5, neighbors.LazySearch(500), "weighted_mean"), {"memory": (0.3, 0.6)}
    ),
    "Hoeffding tree": Rival(
        lambda rate: tree.HoeffdingTreeRegressor(
            1000, leaf_model=linear_model.LinearRegression(optim.SGD(rate))
        ),
        {"memory": (0.6,), "rate": (0.001, 0.003)},
    ),
    "AMF": Rival(lambda: forest.AMFRegressor(5, seed=0), {"memory": (0.3, 0.6)}),
}


def progressive(
    model: Any, rows: list[Any], targets: np.ndarray, delay: int, unscored: int
) -> tuple[float, float]:
    """The RMSE over the targets' deviation, and the processor's µs for each row."""
    predictions, start = np.zeros(len(rows)), time.process_time()
    pairs = zip(rows, targets.tolist(), strict=True)
    # River's delay of 1 gives the truth before the next row.
    for number, x, y in stream.simulate_qa(pairs, None, delay + 1, copy=False):
        if y is None:
            predictions[number] = model.predict_one(x) or 0.0
        else:
            model.learn_one(x, y)
    cost = (time.process_time() - start) / len(rows) * 1e6
    with np.errstate(all="ignore"):
        error = float(np.sqrt(np.mean((predictions - targets)[unscored:] ** 2)) / targets[unscored:].std())
    return error if math.isfinite(error) else math.inf, cost


def _lagged(values: np.ndarray, lags: int) -> list[dict[str, float]]:
    """With a constant, as River's Bayesian regressor has no intercept."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, (lags - 1, 0)), lags)
    names = [f"u{lag}" for lag in range(lags)]
    return [dict(zip(names, window, strict=True), one=1.0) for window in windows[:, ::-1].tolist()]


def measure(development: Task, test: Task, lags: int, size: Size) -> dict[str, list[tuple[float, float]]]:
    """Each regressor's error and cost at each delay. Only the rivals are given standardised data."""

    def run(rival: Rival, settings: dict[str, Any], task: Task, delay: int) -> tuple[float, float]:
        inputs, targets = ((new - old.mean()) / old.std() for new, old in zip(task, development, strict=True))
        settings = dict(settings)
        rows = _lagged(inputs[:, 0], settings.pop("lags", 0) or round(settings.pop("memory") * lags))
        return progressive(rival.build(**settings), rows, targets, delay, size.unscored)

    rows = [{"u": value} for value in test[0][:, 0].tolist()]
    progressive(Regressor(), rows[:300], test[1][:300], 0, 0)  # compile
    results = {"streamrk": [progressive(Regressor(), rows, test[1], each, size.unscored) for each in DELAYS]}
    for name, rival in RIVALS.items():
        grid = [dict(zip(rival.grid, each, strict=True)) for each in itertools.product(*rival.grid.values())]
        results[name] = []
        for delay in DELAYS:
            trial = functools.partial(run, rival, task=development, delay=delay)
            best = min(grid[: size.trials], key=trial) if len(grid) > 1 else grid[0]
            results[name].append(run(rival, best, test, delay))
            # The slow rivals, which have two settings each, are tuned once.
            grid = grid if len(grid) > 2 else [best]
    return results


def _recorded(path: Path, rows: int) -> Task:
    numbers = read_table(path).numbers(["u", "y"])[:rows]
    return numbers[:, :1], numbers[:, 1]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.online", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with wiener_hammerstein/train.csv and test.csv")
    parser.add_argument("--toy", action="store_true", help="a few rows, to check that it runs")
    options = parser.parse_args(arguments)
    size = TOY if options.toy else FULL
    files = [options.data / "wiener_hammerstein" / f"{name}.csv" for name in ("train", "test")]
    if missing := [path for path in files if not path.is_file()]:
        parser.error(f"there is no {missing[0]}")
    use_one_core()
    simulated = (
        narma(size.development, np.random.default_rng(0)),
        narma(size.test, np.random.default_rng(100)),
    )
    recorded = _recorded(files[0], size.development), _recorded(files[1], size.test)
    tasks = {"NARMA-10": (simulated, 32), "Wiener-Hammerstein": (recorded, 64)}
    for name, ((development, test), lags) in tasks.items():
        print(f"{name}: NRMSE on rows {size.unscored:,} to {size.test:,}\n")
        results = measure(development, test, lags, size).items()
        print_table(
            ["regressor", "truth at once", f"{DELAYS[1]} rows late", "µs a row"],
            [[name, *(f"{error:.3f}" for error, _ in runs), f"{runs[0][1]:.0f}"] for name, runs in results],
        )


if __name__ == "__main__":
    main()
