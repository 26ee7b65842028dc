"""Small files that would take the machine, or lose rows, are refused at load. And the fuzzer, briefly."""

import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from samples import KERNELS, random_feedback, random_tape, sensor_model

from streamrk import Model
from streamrk.frontend.context import Delta, Extend, Skip, Window
from streamrk.frontend.spectrum import Spectrum
from streamrk.model import codec, document
from streamrk.model.compose import Beside, Chain, Sum
from streamrk.model.hopped import Hopped
from streamrk.model.trust import Largest
from tools.fuzz import building


def tape(cells=1, channels=1, stride=1, past=0, outputs=1):
    plain = random_tape(KERNELS["gaussian"], cells, channels, outputs, stride, "float64")
    return dataclasses.replace(plain, past=np.ones((past, channels)))


def spectrum(size, hop=1):
    return Spectrum(np.ones(max(hop, 2)), hop, 0.0, np.ones((1, size // 2 + 1)), 1e-9)


WIDE, ONE = (Window(4096), Window(16)), Largest()


@pytest.mark.parametrize(
    ("stages", "more", "cause"),
    [
        ([tape(16_384, stride=4096)], {}, "cells times stride"),
        ([Sum((tape(stride=4096),) * 40)], {}, "numbers in memory"),
        ([*WIDE, ONE] * 3, {}, "numbers in memory"),
        ([ONE], {"watch": [*WIDE, ONE] * 3}, "numbers in memory"),
        ([Window(4096), Window(4), Hopped(spectrum(2), ONE, np.ones(1))], {}, "numbers in memory"),
        ([Extend(4096), *WIDE, ONE, Skip(4096)], {}, "numbers in memory"),
        ([tape(20_000, past=20_000)], {}, "steps to start"),
        ([Extend(4096), Sum((tape(),) * 100), Skip(4096)], {}, "steps to start"),
        ([Extend(4096), Skip(4096)] * 2, {}, "at most 4096 frames"),
        ([ONE] * 4096, {}, "at most 4,096 stages"),
        ([*WIDE, Chain((ONE, Delta(1))), ONE], {}, "whole blocks"),
        ([*WIDE, ONE, random_feedback(KERNELS["gaussian"], channels=1)], {}, "whole blocks"),
        ([spectrum(65_536), ONE], {"sample_rate": 768_000}, "1 ms apart"),
        ([Skip(2), Extend(2)], {}, "lose rows"),
        ([Chain((Extend(2),))], {}, "lose rows"),
        ([Beside((Extend(2), ONE)), ONE], {}, "lose rows"),
        ([ONE], {"errors": -np.ones((2, 1))}, "negative"),
    ],
)
def test_a_small_file_cannot_ask_for_too_much(stages, more, cause):
    fields = codec.encode_fields(sensor_model(ONE, channels=1)) | more
    for name, parts in ("stages", stages), ("watch", fields["watch"]):
        fields[name] = codec.encode_fields(Chain(parts))["stages"]
    data = document.seal("model", fields)
    assert len(data) < 600_000
    with pytest.raises(ValueError, match=cause):
        Model.from_bytes(data)


def test_large_models_that_users_train_are_within_the_limit():
    sensor_model(tape(50_000, 39, 64, 2000, 39), channels=39)
    sensor_model(Extend(4096), tape(4096, 1, 4096), Skip(4096), channels=1)
    sensor_model(Hopped(spectrum(16_384, 4096), tape(4096, 512), np.ones(1)), channels=256)
    sensor_model(Beside((Sum((tape(1024, 100, 8, 200),) * 4),) * 50), channels=100)


def test_the_fuzzer_knows_every_kind():
    assert {*building.KINDS, *building.KERNELS} == codec.KINDS.keys()


def test_whatever_the_fuzzer_gets_loaded_is_safe_to_use():
    options = ["--cases", "180", "--kernels", "gaussian", "--precisions", "float64"]
    command = [sys.executable, "-m", "tools.fuzz", *options]
    run = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    refused, _, ran, _ = np.array(re.findall(r"(\d+) \| (\d+) \| (\d+) \| (\d+)", run.stdout), int).sum(
        axis=0
    )
    assert refused > 50 and ran > 30
