"""A search for a peer's settings, against the clock and on all cores."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple

import joblib
import optuna
from joblib.externals.loky import get_reusable_executor

Settings = dict[str, Any]


class Found(NamedTuple):
    settings: Settings
    error: float
    trials: int


def search(
    suggest: Callable[[optuna.Trial], Settings],
    judge: Callable[[Settings], tuple[float, Settings]],
    starts: Sequence[Settings],
    seconds: float,
    trials: int = 1,
    fixed: Settings | None = None,
) -> Found:
    """`judge` gives the held-out error, and any settings that it chose itself. `starts` are tried first.

    It runs for `seconds`, and for at least `trials`. What is `fixed` is not searched.
    The clock favours the peer: it starts once the processes are up, and a trial that has begun may finish.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study, waiting = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0)), iter(starts)
    # The peers step in Python, so threads would share one core.
    cores = joblib.cpu_count()
    pool = get_reusable_executor(cores, timeout=60, env={"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"})
    list(pool.map(callable, [judge] * 2 * cores))
    running: dict[Future, tuple[optuna.Trial, Settings]] = {}
    results: list[tuple[Settings, float]] = []
    deadline = time.monotonic() + seconds

    def goes_on() -> bool:
        return len(results) + len(running) < trials or time.monotonic() < deadline

    while running or goes_on():
        while len(running) < cores and goes_on():
            study.enqueue_trial(next(waiting, {}) | (fixed or {}))
            settings = suggest(trial := study.ask())
            running[pool.submit(judge, settings)] = trial, settings
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            (trial, settings), (error, chosen) = running.pop(future), future.result()
            error = error if math.isfinite(error) else math.inf
            study.tell(trial, error)
            results.append((settings | chosen, error))
    return Found(*min(results, key=lambda result: result[1]), len(results))
