"""Many streams in one call, beside one stream's block."""

import functools
import itertools

from streamrk import Model
from tools.speed import models
from tools.timing import microseconds, print_table, use_one_core


def _compared(model: Model, count: int, rounds: int) -> list[str]:
    frames, keys = models.signal(count, len(model.inputs)), [f"device {number}" for number in range(count)]
    steady, shuffled = model.streams(), model.streams()
    orders = itertools.cycle([models.random.permutation(keys).tolist() for _ in range(2)])
    calls = {
        "block": functools.partial(model.stream().push, frames),
        "steady": lambda: steady.step(keys, frames),
        "shuffled": lambda: shuffled.step(next(orders), frames),
    }
    block, *many = microseconds({name: (call, count) for name, call in calls.items()}, rounds).values()
    return [f"{block:.3f}", *(f"{each:.3f} ({each / block:.1f}×)" for each in many)]


def tables(toy: bool) -> None:
    use_one_core()
    cells, count, rounds = (64, 50, 1) if toy else (2048, 10_000, 12)
    subjects = {
        f"tape of {cells // 8:,} cells": models.tape(cells // 8, 2, "float32"),
        f"tape of {cells:,} cells": models.tape(cells, 2, "float32"),
        f"tape of {cells:,} cells, float64, stride 3": models.tape(cells, 2, "float64", stride=3),
        "blend of feedback, filters and 3 tapes": models.blend(cells, 2),
        "feedback of 64 cells": models.feedback(64, 2),
    }
    print(f"µs per frame: a block of {count:,} frames, or one frame each for as many streams\n")
    print_table(
        ["model", "one stream's `push`", "`step`, the same keys", "`step`, shuffled keys"],
        [[name, *_compared(model, count, rounds)] for name, model in subjects.items()],
    )
