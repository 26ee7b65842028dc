"""Threads: each has its own working memory, and a large job is shared among the cores."""

import concurrent.futures
import functools
import os
import threading
from collections.abc import Callable
from typing import Any

from numba.core import config

WORTH_SHARING = 1e8  # multiply-adds: about a millisecond


class PerThread(threading.local):
    def __init__(self, make: Callable[[], Any]) -> None:
        self.value = make()


def shares(work: float) -> int:
    """How many threads this many multiply-adds can keep busy. NUMBA_NUM_THREADS caps them."""
    if work < WORTH_SHARING:
        return 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(min(2 * work / WORTH_SHARING, allowed, config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]


def together(job: Callable[[int], Any], count: int) -> list[Any]:
    """job(0) … job(count - 1), side by side. All have ended when it returns or raises."""
    try:
        others = [_pool(os.getpid()).submit(job, number) for number in range(1, count)]
    except RuntimeError:  # once the main thread has ended, pools take no work
        return list(map(job, range(count)))
    try:
        first = job(0)
    finally:
        concurrent.futures.wait(others)
    return [first, *(other.result() for other in others)]


@functools.cache
def _pool(process: int) -> concurrent.futures.Executor:
    """One for each process, as a fork has none of its parent's threads."""
    return concurrent.futures.ThreadPoolExecutor(thread_name_prefix="streamrk")
