"""The same work with numba told that the processor is an older one."""

import functools
import json
import os
import subprocess
import sys

import numpy as np
import soundfile

import streamrk
from streamrk.engine.simd import X86
from streamrk.model.model import BUNDLED
from tools.speed import models
from tools.timing import microseconds, print_table, step_and_push, use_one_core

_AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
_TARGETS = {
    "this processor": {},
    **({"AVX2": _AVX2} if X86 else {}),
    "generic": {"NUMBA_CPU_NAME": "generic"},
}


def _times(toy: bool) -> dict[str, float]:
    use_one_core()
    jobs = {}
    for cells, channels in [(64, 1)] if toy else [(2048, 1), (8192, 39)]:
        stream = models.tape(cells, channels, "float32").stream()
        jobs |= step_and_push(f"{cells:,} × {channels},", stream, models.signal(480, channels))
    if not toy:
        model, audio = (
            streamrk.load("phones-en"),
            np.resize(soundfile.read(BUNDLED / "demo.flac")[0], (1000, 160)),
        )
        push = model.stream().push
        jobs["phones-en, live"] = lambda: list(map(push, audio)), len(audio)
        jobs["phones-en, a file"] = functools.partial(model.predict, audio.ravel()), len(audio)
    return microseconds(jobs, 1 if toy else 20)


def tables(toy: bool) -> None:
    command = [sys.executable, "-m", __name__, *["toy"] * toy]
    found = {
        name: json.loads(subprocess.check_output(command, env=os.environ | each))
        for name, each in _TARGETS.items()
    }
    print("µs per frame, in float32\n")
    rows = [[name, *(f"{each:.2f}" for each in times.values())] for name, times in found.items()]
    print_table(["compiled for", *found["generic"]], rows)


if __name__ == "__main__":
    print(json.dumps(_times("toy" in sys.argv)))
