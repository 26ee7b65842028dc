"""Fixed points, depths and memory capacity."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import streamrk
from streamrk.frontend.scaling import Scale
from streamrk.kernels import Arcsine, Gaussian, Linear
from streamrk.model.intrinsic import IntrinsicState
from streamrk.model.tapes import Tape
from streamrk.train.analysis import describe, fixed_points, measured_depth, memory_capacity, memory_function
from tools.papers.memory import noise_tape

NOISE = np.random.default_rng(0).standard_normal((1500, 1))


def model_of(*stages, outputs=1):
    return streamrk.Model(stages, ("x",), tuple(f"y{number}" for number in range(outputs)))


def tape_of(kernel, stride=1, cells=400):
    return Tape(kernel, NOISE[:cells], np.array([0]), stride, "float64", np.zeros(1), np.ones((cells, 1)))


@pytest.mark.parametrize(("kind", "rest"), [(Gaussian, 1.0), (Arcsine, 0.0)])
def test_the_resting_point_loses_its_stability_at_a_radius_of_1(kind, rest):
    assert_allclose(fixed_points(kind(1.0, 0.9)), [(rest, 0.81)], atol=1e-5)
    stable, unstable = sorted(fixed_points(kind(1.0, 1.1)), key=lambda point: point.slope)
    assert_allclose(unstable, (rest, 1.21), atol=1e-5)
    assert 0 < stable.value < 1 and stable.slope < 1


@pytest.mark.parametrize("radius", [0.7, 0.95, 1.2, 2.0])
def test_a_silent_stream_settles_on_the_stable_fixed_point(radius):
    x, y = (np.append(first, np.zeros(400)) for first in (1.0, -0.5))
    for kernel, other in (Gaussian(1.0, radius), y), (Arcsine(1.0, radius), x):
        (stable,) = (value for value, slope in fixed_points(kernel) if slope < 1)
        assert kernel.gram(x, other)[-1, -1] == pytest.approx(stable, abs=1e-9)


def test_a_small_change_fades_with_the_time_constant():
    kernel = Gaussian(1.0, 0.9)
    gaps = 1 - kernel.gram(np.append(1e-2, np.zeros(30)), np.zeros(31)).diagonal()
    assert -30 / math.log(gaps[-1] / gaps[0]) == pytest.approx(
        describe(model_of(tape_of(kernel)))[0]["time_constant"], rel=1e-3
    )


@pytest.mark.parametrize("count", [3, 10, 30])
def test_linear_memory_capacity_is_the_number_of_support_vectors(count):
    assert memory_capacity(noise_tape(Linear(1.0, 0.95), count), 150) == pytest.approx(count, rel=0.03)
    assert memory_capacity(noise_tape(Arcsine(1.0, 0.95), count), 150) < 0.95 * count


def test_the_memory_function_matches_the_closed_form():
    tape = noise_tape(Linear(1.0, 0.9), 5)
    faded = tape.frames.reshape(5, -1)[:, ::-1] * 0.81 ** np.arange(150)
    assert_allclose(
        memory_function(tape, 150), np.diag(faded.T @ np.linalg.solve(faded @ faded.T, faded)), atol=0.04
    )


@pytest.mark.parametrize("kernel", [Gaussian(0.3, 0.9), Gaussian(0.3, 1.25), Arcsine(1.0, 2.0)])
def test_the_measured_depth_is_where_the_kernel_comes_within_one_percent(kernel):
    depth, pairs = measured_depth(kernel, NOISE), np.random.default_rng(1).standard_normal((150, 2, 40, 1))
    limits = np.array([reference.kappa(kernel, x, y) for x, y in pairs])

    def deviation(depth):
        return (
            np.abs([reference.kappa(kernel, x, y[-depth:]) for x, y in pairs] - limits).sum()
            / np.abs(limits).sum()
        )

    assert deviation(depth + 1) < 0.01 < deviation(depth - 2)


def test_describe_gives_times_in_frames():
    (record,) = json.loads(
        json.dumps(describe(model_of(tape_of(Linear(2.0, 0.9), stride=3, cells=4))), allow_nan=False)
    )
    assert (record["kernel"], record["parameters"]) == (
        "linear",
        {"input_scale": 2.0, "spectral_radius": 0.9},
    )
    assert record["time_constant"] == pytest.approx(-3 / math.log(0.81))
    assert record["needed_depth"] == 1 + 3 * 21  # 0.81²² is the first power below 1%
    assert record["memory_capacity"] == pytest.approx(4, rel=0.05)


def test_beyond_a_radius_of_1_the_depth_depends_on_the_data():
    model = model_of(Scale(np.zeros(1), np.full(1, 4.0)), tape_of(Arcsine(1.0, 1.5)))
    own, same, quiet = (describe(model, data)[0] for data in (None, NOISE / 4, NOISE / 40))
    assert own["time_constant"] is None
    assert abs(own["needed_depth"] - same["needed_depth"]) <= 1
    assert quiet["needed_depth"] > 2 * own["needed_depth"]
    assert describe(model, np.zeros(5))[0]["needed_depth"] is None


def test_describe_an_intrinsic_state():
    (record,) = describe(model_of(IntrinsicState(np.diag([4.0, 2.0]), np.array([[0.0], [0.8]])), outputs=3))
    assert (record["spectral_radius"], record["time_constant"]) == (0.5, pytest.approx(1 / math.log(2)))
    assert 5 <= record["needed_depth"] <= 7


def test_analysis_does_not_import_scikit_learn():
    subprocess.run(
        [sys.executable, "-c", "import sys, streamrk.train.analysis; assert 'sklearn' not in sys.modules"],
        check=True,
    )


def test_a_model_of_a_constant_has_no_memory_and_its_json_is_clean(tmp_path):
    model = streamrk.LSSVMRegressor(Gaussian(1, 0.9)).fit(NOISE[:60], np.full(60, 3.0)).model_
    assert model.support_vectors == 0 and memory_capacity(model) == 0
    model.save(tmp_path / "m")
    command = [sys.executable, "-m", "streamrk", "inspect", tmp_path / "m", "--json"]
    assert json.loads(subprocess.check_output(command))["support_vectors"] == 0
