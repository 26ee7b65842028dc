"""The spread of the time per frame, and what a call allocates, on a signal and on silence."""

import itertools
import time
import tracemalloc
from collections.abc import Callable

import numpy as np
import soundfile

import streamrk
from streamrk.kernels import Linear
from streamrk.model.model import BUNDLED
from tools.speed import models
from tools.timing import print_table, use_one_core


def _row(name: str, call: Callable[[np.ndarray], object], frames: np.ndarray, count: int) -> list[str]:
    clock, taken = time.perf_counter_ns, np.zeros(count, np.int64)
    for at, frame in zip(range(count), itertools.cycle(list(frames))):
        start = clock()
        call(frame)
        taken[at] = clock() - start
    tracemalloc.start()
    call(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [name, *(f"{each:,.1f}" for each in np.percentile(taken, [50, 99, 100]) / 1000), f"{peak:,}"]


def tables(toy: bool) -> None:
    use_one_core()
    count, speech = 200 if toy else 1_000_000, soundfile.read(BUNDLED / "demo.flac")[0]
    subjects = {
        "phones-en": (streamrk.load("phones-en").stream().push, np.resize(speech, (len(speech) // 160, 160))),
        "Gaussian, 2,048 × 1": (models.tape(2048, 1, "float32").stream().step, models.signal(1000, 1)),
        "linear, 2,048 × 1": (
            models.tape(2048, 1, "float32", Linear(0.5, 0.9)).stream().step,
            models.signal(1000, 1),
        ),
        "blend": (models.blend(2048, 5).stream().step, models.signal(1000, 5)),
    }
    rows = [
        _row(
            f"{name}, {'silence' if silent else 'speech' if name == 'phones-en' else 'noise'}",
            call,
            0 * frames if silent else frames,
            count,
        )
        for name, (call, frames) in subjects.items()
        for silent in (False, True)
    ]
    rows.append(
        _row("`np.sum` of 100,000 values, to show the host's pauses", np.sum, np.ones((1, 100_000)), count)
    )
    print(f"µs for each of {count:,} frames in a row, and the most bytes that one call holds\n")
    print_table(["stream", "p50", "p99", "maximum", "bytes"], rows)
