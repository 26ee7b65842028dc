"""Timing that compares fairly on a shared machine."""

import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits


def use_one_core() -> None:
    threadpool_limits(1)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def microseconds(jobs: dict[str, tuple[Callable[[], object], int]], rounds: int) -> dict[str, float]:
    """The least time per frame of each job, given with its frame count. The jobs take turns."""
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(rounds):
        for name, (job, frames) in jobs.items():
            start = time.perf_counter()
            job()
            best[name] = min(best[name], (time.perf_counter() - start) / frames * 1e6)
    return best


def repeated(job: Callable[[], object], frames: int, times: int) -> tuple[Callable[[], None], int]:
    """A job for `microseconds`, from one that is too short or uneven to time alone."""

    def run() -> None:
        for _ in range(times):
            job()

    return run, times * frames


def step_and_push(name: str, stream: Any, frames: np.ndarray, steps: int | None = None) -> dict[str, Any]:
    """Two jobs for `microseconds`: the frames one at a time, or the first `steps` of them, and as a block."""
    step, rows = stream.step, list(frames[:steps])
    return {
        f"{name} step": (lambda: list(map(step, rows)), len(rows)),
        f"{name} push": (lambda: stream.push(frames), len(frames)),
    }


def print_table(header: list[str], rows: list[list[object]]) -> None:
    for row in header, ["---"] * len(header), *rows:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
