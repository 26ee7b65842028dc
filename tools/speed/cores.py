"""Blocks and many streams on two cores, beside one."""

import functools
from collections.abc import Callable

import numba
import numpy as np
import soundfile

import streamrk
from streamrk.model.model import BUNDLED
from tools.speed import models
from tools.timing import microseconds, print_table


def _on(cores: int, job: Callable[[], object]) -> None:
    numba.config.NUMBA_NUM_THREADS = cores
    job()


def tables(toy: bool) -> None:
    part, jobs = 100 if toy else 1, {}
    subjects = {
        "2,048 × 1": (models.tape(2048, 1, "float32"), 200_000),
        "700 × 6, float64": (models.tape(700, 6, "float64"), 100_000),
        "8,192 × 39": (models.tape(8192, 39, "float32"), 20_000),
    }
    for name, (model, rows) in subjects.items():
        frames, keys = models.signal(rows // part, len(model.inputs)), list(range(10_000 // part))
        jobs[f"{name}, a block of {len(frames):,}"] = (
            functools.partial(model.stream().push, frames),
            len(frames),
        )
        each = functools.partial(model.streams().step, keys, frames[: len(keys)])
        jobs[f"{name}, {len(keys):,} streams"] = each, len(keys)
    audio = np.resize(soundfile.read(BUNDLED / "demo.flac")[0], 16_000 * 300 // part)
    jobs[f"phones-en, {300 // part} s"] = (
        functools.partial(streamrk.load("phones-en").predict, audio),
        len(audio) // 160,
    )
    turns = {
        f"{name} {cores}": (functools.partial(_on, cores, job), rows)
        for name, (job, rows) in jobs.items()
        for cores in (1, 2)
    }
    times = microseconds(turns, 1 if toy else 12)
    pairs = {name: (times[f"{name} 1"], times[f"{name} 2"]) for name in jobs}
    print("µs per frame, through the same call\n")
    print_table(
        ["work", "one core", "two cores", "speed-up"],
        [[name, f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}×"] for name, (one, two) in pairs.items()],
    )
