"""Stages in one compiled call, and on several cores, give what they give one by one."""

import dataclasses
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import (
    KERNELS,
    MODELS,
    blended_model,
    model_named,
    random_filters,
    random_tape,
    sensor_model,
    signal,
)

from streamrk.engine import threads
from streamrk.engine.state import arrays
from streamrk.frontend.context import Delta
from streamrk.frontend.filters import Smooth
from streamrk.frontend.scaling import Scale
from streamrk.kernels import Polynomial
from streamrk.model.compose import Beside, Chain, Sum
from streamrk.model.moments import explained
from streamrk.model.streams import RefusedStream

SENSORS = [name for name in MODELS if name not in ("mfcc", "phones-en")]


@pytest.fixture
def cores(monkeypatch):
    """Makes any work worth sharing. Call it with a count of cores; it gives the counts that were used."""
    used, together = [], threads.together

    def use(count):
        monkeypatch.setattr(threads, "WORTH_SHARING", 1)
        monkeypatch.setattr(threads, "shares", lambda work: count if work else 1)
        monkeypatch.setattr(
            threads, "together", lambda job, count: used.append(count) or together(job, count)
        )
        return used

    return use


def guessing(kernel, stride=3):
    tape = random_tape(KERNELS[kernel], 300, 2, 2, stride, "float32")
    return dataclasses.replace(tape, past=signal(7, 2, 3))


@pytest.mark.parametrize("name", SENSORS)
def test_a_program_equals_its_stages_in_turn(name):
    model, x = model_named(name), signal(20_000)
    assert_array_equal(model.predict(x), model.chain.run(x))


def test_branches_nest_and_may_be_empty_chains():
    inner = Sum((Chain(()), Smooth(0.5), Beside((random_filters(2, 1), random_filters(2, 1, seed=1)))))
    model, x = sensor_model(Beside((inner, Chain(()), inner))), signal(50)
    assert_array_equal(model.predict(x), model.chain.run(x))
    assert_array_equal(model.predict(x)[:, 2:4], x)


def test_a_guessed_past_is_the_first_frame_times_its_factors():
    tape, x = guessing("fading"), signal(30)
    plain = dataclasses.replace(tape, past=np.zeros((0, 0)))
    assert_array_equal(tape.run(x), plain.run(np.vstack([tape.past * x[0], x]))[7:])


@pytest.mark.parametrize("rows", [1, 5, 20_000])
def test_a_refusal_in_any_chunk_changes_nothing_and_names_its_frame(rows):
    stream, x = sensor_model(Scale(np.zeros(2), np.ones(2)), guessing("polynomial")).stream(), signal(rows)
    x[-1] = 50
    for _ in "fresh", "running":
        before = stream.snapshot()
        with pytest.raises(ValueError, match=f"frame {rows - 1} of this block is too large"):
            stream.push(x)
        with pytest.raises(ValueError, match="frame 0 of this block is too large"):
            stream.step(x[-1])
        assert stream.snapshot() == before
        stream.push(signal(4))


@pytest.mark.parametrize("count", [1, 3])
def test_an_output_that_overflows_is_an_error(cores, count):
    cores(count)
    model = sensor_model(guessing("gaussian"), *[Scale(np.zeros(2), np.full(2, 1e200))] * 2)
    for call, given in (model.stream().step, signal(1)[0]), (model.predict, signal(5_000)):
        with pytest.raises(ValueError, match="frame 0 .* output for it overflows"):
            call(given)


def test_an_overflow_is_an_error_in_held_rows_and_warm_up_too():
    huge = [Scale(np.zeros(2), np.full(2, 1e200))] * 2
    with pytest.raises(ValueError, match="output for it overflows"):
        sensor_model(Delta(1), *huge, channels=1).predict([[1.0]])
    with pytest.raises(ValueError, match="output for it overflows"):
        sensor_model(*model_named("feedback").stages, *huge).stream().push(signal(3), signal(3))


def test_step_takes_a_frame_in_any_usual_form():
    model = dataclasses.replace(model_named("gaussian-float64"), inputs=("flow", "Heat"))
    expected = model.predict([[1.0, -2.0]])[0]
    for frame in (
        [1, -2],
        (1.0, -2.0),
        np.array([1, 9, -2], np.float32)[::2],
        np.array([1, -2], ">f8"),
        [[1, -2]],
        {"heat": -2, "time": "noon", "flow": 1},
        pd.Series({"Heat": -2.0, "flow": 1.0}),
        pd.Series([1.0, -2.0]),
        pd.DataFrame({"Heat": [-2.0], "flow": [1.0]}),
    ):
        assert_array_equal(model.stream().step(frame), expected)
    for frame, cause in (
        ({"flow": 1}, "no column 'Heat'"),
        ([1j, 2], "real"),
        (signal(2), "one frame"),
        (1, "2 channels"),
    ):
        with pytest.raises(ValueError, match=cause):
            model.stream().step(frame)


@pytest.mark.parametrize("name", ["gaussian-float32", "blend-monitored", "irsvm", "stack"])
def test_a_running_sensor_stream_allocates_only_its_output(name):
    stream, x = model_named(name).stream(), signal(5_000)
    stream.push(x)
    for call, given in (stream.step, x[0]), (stream.push, x):
        tracemalloc.start()
        out = call(given)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < out.nbytes + 1_000


@pytest.mark.parametrize("kernel", ["linear", "fading", "rectifier1"])
def test_silence_leaves_no_denormal_and_the_callers_arithmetic_as_it_was(kernel):
    tape = dataclasses.replace(random_tape(KERNELS[kernel], 600, 2, 1, 1, "float32"), starts=np.zeros(1, int))
    stream = sensor_model(Beside((tape, Smooth(0.3)))).stream()
    stream.push(signal(50))
    for _ in range(20):
        stream.push(np.zeros((250, 2)))
        for array in arrays(stream._state):
            assert array.dtype.kind == "i" or not np.any(
                (array != 0) & (abs(array) < np.finfo(array.dtype).tiny)
            )
    assert np.float64(1e-308) / 10 > 0


@pytest.mark.parametrize(
    ("name", "rate"), [("guessing", None), ("blend-monitored", None), ("stack", None), ("phones-en", 44_100)]
)
def test_a_block_on_three_cores_is_the_same_to_the_bit(cores, name, rate):
    model = sensor_model(guessing("arcsine")) if name == "guessing" else model_named(name)
    x, results = signal(1_100_000 if rate else 5_003), []
    for count in 1, 3:
        used, stream = cores(count), model.stream(rate)
        results.append((stream.push(x), stream.push(x[:2_000]), stream.snapshot()))
    assert 3 in used
    for one, three in zip(*results, strict=True):
        assert_array_equal(one, three)


def test_a_refusal_on_another_core_changes_nothing(cores):
    used, model, x = cores(3), sensor_model(guessing("polynomial")), signal(5_000)
    stream, streams, x[4_321] = model.stream(), model.streams(), 50
    streams.step(range(5_000), signal(5_000))
    before = stream.snapshot(), streams.snapshot(7)
    with pytest.raises(ValueError, match="frame 4321 of"):
        stream.push(x)
    with pytest.raises(RefusedStream, match="stream 4321 is"):
        streams.step(range(5_000), x)
    assert (stream.snapshot(), streams.snapshot(7)) == before and used == [3, 3, 3]


def test_many_streams_on_three_cores_equal_lone_streams(cores):
    used, model, x = cores(3), model_named("blend-monitored"), signal(400)
    keys = np.random.default_rng(0).integers(10, size=400)
    out = model.streams().step(keys, x)
    assert used == [3]
    for key in range(10):
        assert_allclose(out[keys == key], model.predict(x[keys == key]), atol=1e-12)


@pytest.mark.parametrize("rate", [7_919, 16_001, 96_000])
def test_resampling_on_three_cores_is_the_same_to_the_bit(cores, rate):
    model, x, results = model_named("mfcc"), signal(rate // 2), []
    for count in 1, 3:
        used, stream = cores(count), model.stream(rate)
        results.append((*map(stream.push, np.split(x, [5, rate // 4])), stream.snapshot()))
    assert 3 in used
    for one, three in zip(*results, strict=True):
        assert_array_equal(one, three)


def test_a_hopped_stage_names_the_row_that_it_refuses():
    (hopped,), x = model_named("hopped").stages, signal(60)
    inner = random_tape(Polynomial(0.01, 0.5, degree=3), 20, 6, 2, 1, "float32")
    stream, x[40] = sensor_model(dataclasses.replace(hopped, inner=inner)).stream(), 1e25
    with pytest.raises(ValueError, match="frame 40 of this block"):
        stream.push(x)


def test_a_masked_value_is_no_value():
    model, x, y = model_named("feedback"), signal(6), signal(6, 2, 1)
    hidden = np.ma.masked_greater(y, 0.5)
    assert hidden.mask.any()
    assert_array_equal(model.stream().push(x, hidden), model.stream().push(x, np.where(y > 0.5, np.nan, y)))
    assert_array_equal(model.predict(np.ma.masked_greater(x, 5)), model.predict(x))
    for call, given in (model.predict, hidden), (model.stream().step, np.ma.masked_equal([1, -999], -999)):
        with pytest.raises(ValueError, match="holds NaN"):
            call(given)


def test_an_explained_model_follows_measured_targets_too():
    model, x, y = blended_model(), signal(20), signal(20, 1, 1)
    y[10:] = np.nan
    guided = model.stream().push(x, y)
    assert np.abs(guided - model.predict(x)).max() > 0.01
    assert_allclose(explained(model).stream().push(x, y)[:, :1], guided, atol=1e-9)
