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
    """job(0) … job(count - 1), side by side. It raises the first one's error, and leaves none running.

    The caller does each that no other thread has begun, so it needs none, and never waits in their queue.
    """
    turns = [(threading.Lock(), concurrent.futures.Future[Any]()) for _ in range(count)]

    def once(number: int) -> concurrent.futures.Future[Any]:
        turn, outcome = turns[number]
        with turn:
            if not outcome.done():
                try:
                    outcome.set_result(job(number))
                except BaseException as error:
                    outcome.set_exception(error)
        return outcome

    try:
        _offer(once, range(1, count))
        return [once(number).result() for number in range(count)]
    finally:
        for turn, outcome in reversed(turns):
            with turn:
                outcome.cancel()


def _offer(job: Callable[[int], Any], numbers: range) -> None:
    try:
        for number in numbers:
            _pool(os.getpid()).submit(job, number)
    except RuntimeError:  # the main thread has ended, or no more threads can start
        _pool.cache_clear()  # or its queue would grow for ever


@functools.cache
def _pool(process: int) -> concurrent.futures.Executor:
    """One for each process, as a fork has none of its parent's threads."""
    return concurrent.futures.ThreadPoolExecutor(thread_name_prefix="streamrk")
