"""The cases, which run in a process of their own under a cap on memory and time."""

import argparse
import contextlib
import ctypes
import functools
import math
import mmap
import resource
import signal
import sys
import time
import traceback
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from streamrk import Model
from streamrk.engine import simd
from streamrk.engine.checks import field_types
from streamrk.model import codec, document
from tools.fuzz import building, spoiling, using

MEMORY_BYTES, CASE_SECONDS = 3 << 30, 60  # a case's time includes compiling
FAMILIES = ("awkward sizes", "one field", "one field", "rearranged stages", "snapshot", "damaged bytes")
OUTCOMES = ("refused at load", "refused in use", "ran", "fault")
_CLASSES = codec.KINDS | {"model": Model}


def guarded(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """`simd.aligned` between two pages that cannot be touched, as vector loads have no bounds checks."""
    count, page = math.prod(shape), mmap.PAGESIZE
    size = -(-count * np.dtype(dtype).itemsize // 64) * 64
    room = size + -size % page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page, mmap.MAP_PRIVATE), np.uint8)
    for offset in 0, page + room:
        assert not _protect(ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(page), 0)
    return memory[page + room - size : page + room].view(dtype)[:count].reshape(shape)


_protect = ctypes.CDLL(None).mprotect


def content(number: int, builder: building.Builder, fields: list[tuple[str, str]]) -> building.Fields:
    """A case's model. The cases take every kind of stage, and every field of each, in turn."""
    turn, place = divmod(number, len(FAMILIES))
    if FAMILIES[place] != "one field":
        model = builder.model(building.KINDS[turn % len(building.KINDS)])
        if FAMILIES[place] == "rearranged stages":
            spoiling.rearrange(builder, model)
        return model
    kind, field = fields[(2 * turn + place % 2) % len(fields)]
    while True:
        model = builder.model(kind)
        if parts := [each for each in spoiling.maps(model) if each.get("kind", "model") == kind]:
            part = builder.pick(parts)
            part[field] = spoiling.spoiled(builder, part.get(field, ["1", "x"]))  # if optional
            return model


def forged(builder: building.Builder, model: Model) -> bytes:
    stream = model.stream()
    stream.push(np.ones((builder.pick((0, 1, 500 if model.sample_rate else 5)), len(model.inputs))))
    saved = document.unseal("snapshot", stream.snapshot())
    if saved["state"] and builder.random.random() < 0.85:
        for at in builder.random.permutation(len(saved["state"]))[: builder.pick((1, 1, 3))]:
            saved["state"][at] = spoiling.spoiled(builder, saved["state"][at])
    else:
        field = builder.pick(list(saved))
        saved[field] = spoiling.spoiled(builder, saved[field])
    data = document.seal("snapshot", saved)
    return spoiling.damaged(builder, data) if builder.random.random() < 0.15 else data


def attempt(number: int, options: argparse.Namespace, folder: Path) -> str:
    random, family = np.random.default_rng(number), FAMILIES[number % len(FAMILIES)]
    builder = building.Builder(random, options.kernels, options.precisions)
    absent = building.KERNELS.keys() - options.kernels
    fields = [
        (kind, name) for kind, cls in _CLASSES.items() if kind not in absent for name in field_types(cls)
    ]
    data, state = document.seal("model", content(number, builder, fields)), None
    try:
        model = Model.from_bytes(data := spoiling.damaged(builder, data) if "bytes" in family else data)
        if family == "snapshot":
            model.stream(state=(state := forged(builder, model)))
    except ValueError:
        return "refused at load"
    uses = [functools.partial(use, model, random, state) for use in using.USES]
    if not state and random.random() < 0.25:
        (folder / "model").write_bytes(data)
        uses.append(functools.partial(using.inspected, folder / "model"))
    finished = 0
    for use in uses:
        with contextlib.suppress(ValueError):
            use()
            finished += 1
    return "ran" if finished == len(uses) else "refused in use"


def work(numbers: range, options: argparse.Namespace, folder: Path, results: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    warnings.simplefilter("ignore", RuntimeWarning)  # numpy's, on the way to a refusal
    simd.aligned = guarded
    for number in numbers:
        signal.setitimer(signal.ITIMER_PROF, CASE_SECONDS)  # its signal ends the process
        began = time.process_time()
        try:
            outcome = attempt(number, options, folder)
        except Exception:
            outcome = "fault"
            print(f"case {number}: {traceback.format_exc(-4)}", file=sys.stderr)
        results.send((outcome, time.process_time() - began))
