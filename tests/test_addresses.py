"""Compiled loops are given bare addresses. What they point to must fit, stay alive, and then be freed."""

import gc
import os
import subprocess
import sys
import weakref
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import KERNELS, blended_model, model_named, random_filters, signal

import streamrk
from streamrk.model.plan import plan_of


def _unaligned(x):
    return np.frombuffer(b"." + x.tobytes(), offset=1).reshape(x.shape)


FORMS = {
    "unaligned and read-only": _unaligned,
    "by columns": np.asfortranarray,
    "strided": lambda x: np.repeat(x[::-1], 2, axis=1)[::-1, ::2],
    "big-endian": lambda x: x.astype(">f8"),
    "long double": lambda x: x.astype(np.longdouble),
}


@pytest.mark.parametrize("name", ["blend-monitored", "hopped", "mfcc"])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_the_layout_of_a_block_does_not_matter(name, form):
    model, x = model_named(name), signal(900).astype(np.float32).astype(np.float64)
    assert_array_equal(model.predict(form(x)), model.predict(x))
    assert_array_equal(model.streams().push({0: form(x), 1: form(x[:0])})[0], model.stream().push(x))
    if not model.sample_rate:
        assert_array_equal(model.stream().step(form(x)[0]), model.stream().step(x[0]))


def test_what_does_not_fit_is_refused_without_an_assert():
    """python -O drops those."""
    machine, filters = KERNELS["gaussian"].rows(signal(9), np.zeros(1, int), 1), random_filters(2, 1)
    states = np.zeros((3, 7))
    for call, cause in [
        (lambda: machine(signal(5, 3)), "take 2 channels, not 3"),
        (lambda: filters.advance(np.zeros(3), signal(5)), "does not fit"),
        (lambda: filters.advance(np.zeros(14)[::2], signal(5)), "contiguous"),
        (lambda: filters.advance_each(states, np.arange(3), signal(5)), "slot"),
        (lambda: filters.advance_each(states, np.arange(3, dtype=np.int32), signal(3)), "slot"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


def test_a_bound_call_keeps_its_state_alive():
    plan = plan_of(blended_model(), 0)
    for bind in plan.bound, plan.stepper:
        state = plan.chain.start(2)
        call, filters = bind(state), weakref.ref(state[0][1])
        del state
        assert filters() is not None
        del call
        assert filters() is None


def test_a_model_is_freed_while_a_thread_that_ran_it_lives_on():
    model = blended_model()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(model.predict, signal(50)).result()
        program = plan_of(model, 0).links[0][0].program(2)
        memory = pool.submit(lambda each: weakref.ref(each._memory.value), program).result()
        gone = weakref.ref(model)
        del model, program
        pool.submit(gc.collect).result()  # by now, the worker has dropped its earlier jobs
        assert gone() is memory() is None


def test_other_code_can_still_compile_a_function_that_has_no_module():
    generated = {}
    exec("def after(x): return x + 1", generated)
    assert numba.njit(generated["after"])(1) == 2


ZIPPED = """
import numpy as np, streamrk
from streamrk.frontend.scaling import Scale
assert ".zip" in streamrk.__file__
assert streamrk.Model((Scale(np.ones(1), np.full(1, 2.0)),), ("x",), ("y",)).predict([4.0]) == 6
"""


def test_a_model_runs_from_a_zipped_package(tmp_path):
    package = Path(streamrk.__file__).parent
    with zipfile.ZipFile(tmp_path / "program.zip", "w") as zipped:
        for path in package.rglob("*.py"):
            zipped.write(path, path.relative_to(package.parent))
    settings = os.environ | {"PYTHONPATH": str(tmp_path / "program.zip")}
    subprocess.run([sys.executable, "-c", ZIPPED], env=settings, cwd=tmp_path, check=True)
