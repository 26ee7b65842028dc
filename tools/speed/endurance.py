"""One stream for 100 million frames: time and memory stay level, and the output does not drift."""

import time

import numpy as np
import psutil

from tools.speed import models
from tools.timing import print_table, use_one_core

_BLOCK, _STEPS = 1000, 20


def tables(toy: bool) -> None:
    use_one_core()
    model, frames, rows = models.blend(256, 2), models.signal(_BLOCK, 2), []
    stream, laps = model.stream(), 2 if toy else 25_000
    stream.push(frames)
    settled = stream.push(frames)[_STEPS:]
    for quarter in range(1, 5):
        start = time.process_time()
        for _ in range(laps):
            for frame in frames[:_STEPS]:
                stream.step(frame)
            out = stream.push(frames[_STEPS:])
        taken, memory = time.process_time() - start, psutil.Process().memory_info().rss / 2**20
        drift = np.abs(out - settled).max()
        rows.append([f"{quarter * laps * _BLOCK:,}", f"{taken:.1f}", f"{memory:.1f}", f"{drift:.0e}"])
    print(f"A blend of {model.cells} cells on a repeating input, through `step` and `push`\n")
    print_table(["frames so far", "CPU seconds for this quarter", "resident MiB", "drift"], rows)
