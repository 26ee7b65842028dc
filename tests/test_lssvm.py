import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose
from samples import KERNELS, plant, signal
from scipy.signal import lfilter

from streamrk import LSSVMClassifier, LSSVMRegressor
from streamrk.kernels import Gaussian, Linear, Polynomial
from streamrk.train.tape import readouts


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("name", KERNELS)
def test_within_the_budget_it_solves_equation_44(name, stride):
    kernel, inputs = KERNELS[name], [signal(14), signal(9, seed=1)]
    targets = [signal(14, 3, 2) + 5, signal(9, 3, 3) + 5]
    histories = [x[t % stride : t + 1 : stride] for x in inputs for t in range(len(x))]
    gram = np.array([[reference.kappa(kernel, a, b) for b in histories] for a in histories])
    system = np.block([[np.zeros((1, 1)), np.ones((1, 23))], [np.ones((23, 1)), gram + 0.01 * np.eye(23)]])
    bias, *alphas = np.linalg.solve(system, np.vstack([np.zeros(3), *targets]))
    fresh = signal(8, seed=4)
    values = [
        [reference.kappa(kernel, fresh[t % stride : t + 1 : stride], b) for b in histories] for t in range(8)
    ]
    fitted = LSSVMRegressor(kernel=kernel, stride=stride, ridge=0.01).fit(inputs, targets)
    assert_allclose(fitted.predict(fresh), values @ np.array(alphas) + bias, atol=1e-8)


@pytest.mark.parametrize("ridge", [1e-6, 0.1])
def test_an_exact_fit_s_held_out_error_is_that_of_refitting_without_each_block(ridge):
    (x, y), kernel, misses = plant(120), Gaussian(0.8, 0.6), []
    for block in np.split(np.arange(120), 10):
        others = np.where(np.isin(np.arange(120), block), np.nan, y)
        misses.append((LSSVMRegressor(kernel, ridge=ridge).fit(x, others).predict(x) - y)[block])
    fitted = LSSVMRegressor(kernel, ridge=ridge, budget=None).fit(x, y)
    assert_allclose(fitted.held_out_error_, np.sqrt(np.mean(np.square(misses))), rtol=1e-6)


@pytest.mark.parametrize("noise", [0, 0.03, 0.3, 3])
def test_an_exact_fit_finds_the_best_decade_of_the_ridge(noise):
    (x, y), kernel = plant(150), Gaussian(0.3, 0.6)
    y += np.random.default_rng(0).normal(0, noise, 150)
    fitted = LSSVMRegressor(kernel).fit(x, y)
    ridges = 10 * np.finfo(float).eps * 150 * 10.0 ** np.arange(15)
    errors = [LSSVMRegressor(kernel, ridge=ridge).fit(x, y).held_out_error_ for ridge in ridges]
    assert_allclose(fitted.held_out_error_, min(errors), rtol=1e-4)


def test_a_sparing_search_of_ridges_looks_into_both_of_two_dips():
    errors, tried = [5, 4, 5, 9, 9, 8, 7, 6, 6, 3, 4.2, 9, 20, 30, 40], []

    def solutions(ridges):
        tried.extend(ridges)
        return [readouts.Solution(None, None, ridge, None, None, errors[ridge]) for ridge in ridges]

    assert readouts._best(np.arange(15), solutions, sparing=True).ridge == 9
    assert sorted(tried) == [0, 1, 2, 4, 7, 8, 9, 10, 11, 13]


@pytest.mark.parametrize("large_tape", [0, 40])
def test_a_budgeted_fit_s_held_out_error_is_that_of_its_held_out_blocks(large_tape, monkeypatch):
    monkeypatch.setattr(readouts, "_LARGE_TAPE", large_tape)
    x, y = plant(12_000)
    fitted = LSSVMRegressor(Gaussian(0.8, 0.6), budget=40).fit(x, y)
    tape, held = fitted.model_.stages[0], np.arange(12_000) // 600 % 5 == 2
    runs = np.split(tape.frames, tape.starts[1:])
    values = np.hstack([*(tape.kernel.gram(x, run) for run in runs), np.ones((12_000, 1))])
    penalty = fitted.ridge_ * np.pad(np.block([[tape.kernel.gram(a, b) for b in runs] for a in runs]), (0, 1))
    weights = np.linalg.solve(values[~held].T @ values[~held] + penalty, values[~held].T @ y[~held])
    assert_allclose(fitted.held_out_error_, np.sqrt(np.mean((values @ weights - y)[held] ** 2)), rtol=1e-6)


def test_beyond_the_budget_it_fits_all_frames_on_the_tape_it_chose():
    x, y = plant(9000)
    tape = LSSVMRegressor(Gaussian(0.8, 0.6), budget=40, ridge=0.5).fit(x, y).model_.stages[0]
    runs = np.split(tape.frames, tape.starts[1:])
    values = np.hstack([tape.kernel.gram(x, run) for run in runs])
    own = np.block([[tape.kernel.gram(a, b) for b in runs] for a in runs])
    residuals = y - values @ tape.weights[:, 0] - tape.bias
    assert tape.cells == 40
    assert_allclose(values.T @ residuals, 0.5 * own @ tape.weights[:, 0], atol=1e-6)
    assert abs(residuals.sum()) < 1e-7


def test_the_search_finds_a_good_model_whatever_the_units():
    (x, y), (fresh, truth) = plant(600), plant(500, 1)
    units = np.array([1e4, 1e-3])
    fitted = LSSVMRegressor(effort="quick").fit(x * units + 7, y)
    assert fitted.score(fresh * units + 7, truth) > 0.95


def test_a_stream_s_first_outputs_are_usable_after_a_washout():
    def tank(seed):
        pump = 5 + np.repeat(signal(40, 1, seed)[:, 0], 25)
        return pump, lfilter([0.1], [1, -0.9], pump - pump[0]) + pump[0]

    fitted = LSSVMRegressor(effort="quick", washout=80, budget=256).fit(*tank(0))
    errors = [np.abs(fitted.predict(pump) - level)[:30].max() for pump, level in map(tank, range(1, 6))]
    assert max(errors) < 0.4


def test_precision_follows_the_measured_error():
    def precision(kernel, ridge):
        return LSSVMRegressor(kernel, ridge=ridge).fit(*plant(700)).model_.stages[0].precision

    assert precision(Gaussian(0.8), 1.0) == "float32"
    assert precision(Gaussian(0.05), 1e-11) == "float64"


def test_a_classifier_gives_calibrated_probabilities_in_label_order():
    (x, y), (fresh, truth) = plant(1500), plant(3000, 1)
    noise = np.random.default_rng(0).normal(0, 0.3, 3000)
    names = np.array(["low", "middle", "high"])
    fitted = LSSVMClassifier(Gaussian(0.7, 0.7), budget=256).fit(
        x, names[np.digitize(y + noise[:1500], [-0.4, 0.4])]
    )
    chances = fitted.model_.predict(fresh)
    right = (
        np.array(fitted.model_.labels)[chances.argmax(axis=1)]
        == names[np.digitize(truth + noise, [-0.4, 0.4])]
    )
    assert_allclose(chances.sum(axis=1), 1)
    assert right.mean() > 0.7
    assert abs(chances.max(axis=1).mean() - right.mean()) < 0.05


def test_rows_without_a_target_advance_the_state():
    x, y = plant(900)
    y[np.arange(900) % 3 > 0] = np.nan
    assert LSSVMRegressor(Gaussian(0.4, 0.7), washout=5).fit(x, y).score(*plant(300, 1)) > 0.9


def test_data_frames_name_the_model_and_match_by_name():
    x, y = plant(100)
    table = pd.DataFrame(x, columns=["flow", "heat"])
    model = LSSVMRegressor(Gaussian(0.5)).fit(table, pd.Series(y, name="level")).model_
    assert (model.inputs, model.targets) == (("flow", "heat"), ("level",))
    assert_allclose(model.predict(table[["heat", "flow"]].rename(columns=str.upper)), model.predict(x))
    with pytest.raises(ValueError, match="no column 'flow'"):
        model.predict(table.set_axis(["heat", "speed"], axis=1))


def test_a_constant_target_and_a_constant_input_are_harmless():
    x = np.c_[signal(80, 1), np.full(80, 3.0)]
    assert_allclose(LSSVMRegressor(effort="quick").fit(x, np.full(80, 2.5)).predict(x + [0, 1]), 2.5)


@pytest.mark.parametrize(
    ("settings", "frames", "cause"),
    [
        ({"kernel": Linear(1, 1.0)}, 50, "spectral_radius must be below 1"),
        ({"kernel": Polynomial(3, 0.9)}, 50, "diverges"),
        ({"kernel": "rbf"}, 50, "streamrk.kernels"),
        ({"kernel": Gaussian(), "washout": 60}, 50, "washout"),
        ({"budget": 10**6}, 20_000, "lower budget"),
        ({"budget": None}, 20_000, "lower budget"),
        ({"stride": 0}, 50, "stride"),
        ({}, 2, "at least"),
    ],
)
def test_training_refuses_with_the_cause(settings, frames, cause):
    with pytest.raises(ValueError, match=cause):
        LSSVMRegressor(**settings).fit(*plant(frames))


def test_a_kernel_without_a_constant_fits_exact_data_exactly():
    x = signal(80)
    y = x[:, 0] - x[:, 1] + 3
    fitted = LSSVMRegressor(Linear(1, 0)).fit(x, y)
    assert_allclose(fitted.predict(x), y, atol=1e-10)
