"""A job that is shared among threads is done once, whatever becomes of them."""

import functools
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamrk.engine import threads


def meet():
    barrier = threading.Barrier(2, timeout=60)
    assert sorted(threads.together(lambda _: barrier.wait(), 2)) == [0, 1]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_gets_threads_of_its_own():
    meet()
    child = multiprocessing.Process(target=meet, daemon=True)
    child.start()
    child.join(90)
    assert child.exitcode == 0


@pytest.mark.parametrize("can_start", [True, False])
def test_each_job_is_done_once_if_the_pool_is_busy_or_cannot_grow(monkeypatch, can_start):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    done, free = [], threading.Event()
    with ThreadPoolExecutor(1 if can_start else 4) as pool:
        pool.submit(free.wait, 60)
        monkeypatch.setattr(threads, "_pool", functools.cache(lambda process: pool))
        monkeypatch.setattr(threading.Thread, "start", refuse)
        assert threads.together(lambda number: done.append(number) or -number, 3) == [0, -1, -2]
        free.set()
    assert done == [0, 1, 2]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_waits_for_the_jobs_that_have_begun(error):
    begun, ended = threading.Event(), threading.Event()

    def job(number):
        if number == 0:
            begun.wait(60)
            raise error
        begun.set()
        ended.wait(0.05)
        ended.set()
        raise LookupError

    with pytest.raises(error):
        threads.together(job, 2)
    assert ended.is_set()
