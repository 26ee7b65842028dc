"""The default trainer for tables, at quick effort."""

import functools
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from samples import signal
from scipy.signal import lfilter
from sklearn.base import clone

import streamrk
from streamrk import SensorClassifier, SensorRegressor
from streamrk.cli import main
from streamrk.model.compose import Chain
from streamrk.train.examples import Examples
from streamrk.train.novelty import fit_watch
from streamrk.train.sensors import excerpts, ground
from streamrk.train.sensors.feedback.heat import Heat
from tools.sensors.plants import simulate

QUICK = ground.EFFORTS["quick"]


@pytest.fixture(autouse=True)
def shorter_search(monkeypatch):
    monkeypatch.setitem(ground.EFFORTS, "quick", QUICK._replace(seconds=1.0))


def nrmse(predicted, truth):
    return np.sqrt(np.mean((np.ravel(predicted) - np.ravel(truth))[50:] ** 2)) / np.std(truth)


@functools.cache
def duffing():
    logs = simulate("duffing", 2500)
    return SensorRegressor(effort="quick").fit(logs.train_inputs, logs.train_target), logs


def test_feedback_wins_on_a_resonant_plant_and_the_report_is_honest():
    fitted, logs = duffing()
    error = nrmse(fitted.predict(logs.test_inputs), logs.test_target)
    assert fitted.model_.has_feedback and error < 0.03
    assert 0.5 < fitted.held_out_error_[0] / logs.train_target.std() / error < 2
    assert 5 * fitted.held_out_error_ < fitted.linear_error_ < fitted.constant_error_
    assert fitted.held_out_error_ < fitted.expected_error_ < 2 * fitted.held_out_error_


def test_a_feedback_model_comes_back_from_any_shock():
    fitted, logs = duffing()
    calm = fitted.predict(logs.test_inputs)
    for size in 10, -1e4, 1e29:
        shocked = logs.test_inputs.copy()
        shocked[100:130] = size
        outputs = fitted.predict(shocked)
        assert np.abs(outputs[200:]).max() < 1e3 or abs(size) > 1e6
        assert_allclose(outputs[1700:], calm[1700:], atol=1e-3)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_cover_what_they_promise(level):
    fitted, logs = duffing()
    _, low, high, _ = fitted.model_.monitored(level).predict(logs.test_inputs)[50:].T
    truth = logs.test_target[50:]
    assert abs(np.mean((low < truth) & (truth < high)) - level) < 0.08


def test_novelty_rises_with_the_input_s_size_and_with_its_pitch():
    fitted, logs = duffing()
    model, usual = fitted.model_.monitored(), logs.test_inputs
    assert model.outputs == ("y", "y_low", "y_high", "novelty")
    shrill = usual * (-1.0) ** np.arange(len(usual))[:, None]
    flagged = [np.mean(model.predict(each)[200:, 3] > 1) for each in (usual, 2 * usual, shrill)]
    assert flagged[0] < 0.02 and flagged[1] > 0.9 and flagged[2] > 0.05
    widths = [np.mean(np.diff(model.predict(each)[:, 1:3])) for each in (usual, 2 * usual)]
    assert widths[1] > 1.3 * widths[0]


def test_the_same_seed_gives_the_same_file():
    logs = simulate("hammerstein")
    first, second = (SensorRegressor(effort="quick").fit(*logs[:2]).model_.to_bytes() for _ in range(2))
    assert first == second


def test_an_integrator_is_followed_after_a_warm_up():
    def run(seed, start):
        force = lfilter([0.3], [1, -0.7], signal(1500, 1, seed), axis=0)
        return force, start + lfilter([0, 0.01], [1, -1.8, 0.8], force[:, 0])

    model, (force, position) = SensorRegressor(effort="quick").fit(*run(0, 0)).model_, run(1, 0.7)
    measured = np.where(np.arange(1500) < 20, position, np.nan)
    assert nrmse(model.stream().push(force, measured), position) < 0.1 < nrmse(model.predict(force), position)


@pytest.mark.parametrize("feedback", [True, False])
def test_a_linear_plant_is_extrapolated_and_idle_channels_are_ignored(feedback):
    def run(seed, size):
        x = size * signal(700, 3, seed) * [1e-3, 1e4, 0] + [5, 1e6, 2]
        return x, lfilter([0.5, 0.3], [1, -0.6], x[:, 0] - 5) * 1e3 + 0.01 * signal(700, 1, seed + 9)[:, 0]

    fitted, (x, y) = SensorRegressor(effort="quick", feedback=feedback).fit(*run(0, 1)), run(1, 3)
    assert nrmse(fitted.predict(x), y) < 0.05
    assert feedback or not fitted.model_.has_feedback


def test_many_short_runs_two_targets_and_rare_measurements():
    def run(seed):
        x = signal(60, 1, seed)
        return x, np.column_stack([lfilter([0.2], [1, -0.8], x[:, 0] ** 2), 100 * np.tanh(2 * x[:, 0])])

    X, Y = zip(*map(run, range(30)), strict=True)
    sparse = [np.where(np.arange(60)[:, None] % 3, np.nan, y) for y in Y]
    x, y = run(99)
    errors = SensorRegressor(effort="quick").fit(list(X), sparse).predict(x) - y
    assert np.all(np.sqrt(np.mean(errors**2, axis=0)) < 0.25 * y.std(axis=0))


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (signal(4), np.arange(4.0)),
        (signal(30), signal(30)[:, 0]),
        (signal(300), np.full(300, 7.3)),
        (np.ones((300, 2)), signal(300)[:, 0]),
        (signal(300), np.where(np.arange(300) > 290, 1.0 + np.arange(300) % 2, np.nan)),
    ],
    ids=["four rows", "thirty rows", "constant target", "constant inputs", "targets at the end"],
)
def test_poor_data_gives_a_modest_model(x, y):
    outputs = SensorRegressor(effort="quick").fit(x, y).model_.monitored().predict(x)
    assert np.isfinite(outputs).all()
    assert np.abs(outputs[:, 0] - np.nanmean(y)).max() <= 3 * np.nanstd(y) + 1e-6


def test_a_classifier_pools_over_time_and_takes_data_frames():
    def run(seed):
        loud = np.arange(3000) // 150 % 2
        x = np.random.default_rng(seed).normal(size=(3000, 2)) * np.column_stack(
            [1 + 1.5 * loud, 1 + 0 * loud]
        )
        return {"shake": x[:, 0], "other": x[:, 1]}, np.array(["calm", "rough"])[loud]

    (x, y), (later, truth) = run(0), run(1)
    fitted = SensorClassifier(effort="quick").fit(pd.DataFrame(x), pd.Series(y, name="sea"))
    probabilities = fitted.model_.predict(pl.DataFrame(later).select("other", "shake"))
    assert np.mean(np.array(fitted.model_.labels)[probabilities.argmax(axis=1)] == truth) > 0.88
    assert fitted.model_.monitored().outputs == ("calm", "rough", "novelty")


def test_a_delay_lets_outputs_use_later_frames_also_when_monitored():
    x = signal(500, 1)
    model = SensorRegressor(effort="quick", delay=2).fit(x, np.roll(x[:, 0], -2)).model_
    assert nrmse(model.predict(x)[:-2], x[2:]) < 0.1
    assert_allclose(model.monitored().predict(x)[:, :1], model.predict(x))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"effort": "slow"}, "effort"),
        ({"budget": 10**6}, "budget"),
        ({"features": "fft"}, "features"),
        ({"window": 64}, "for the features mfcc"),
        ({"features": "mfcc", "window": 16, "hop": 32}, "hop"),
        ({"features": "mfcc", "window": 512}, "too few rows"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        clone(SensorRegressor(**settings)).fit(signal(200), signal(200)[:, 0])


def command(capsys, *words):
    assert main([str(word) for word in words]) == 0, capsys.readouterr().err
    return capsys.readouterr()


def test_train_forecasts_from_the_measured_past_and_ends_with_a_report(tmp_path, capsys):
    for seed, name in enumerate(["train", "test"]):
        tide = (
            np.sin(np.arange(700) / 5 + seed)
            + np.sin(np.arange(700) / 13)
            + 0.01 * signal(700, 1, seed)[:, 0]
        )
        pd.DataFrame({"level": tide}).to_csv(tmp_path / f"{name}.csv", index=False)
    model = tmp_path / "tide.msgpack"
    options = "--target", "level", "--horizon", 7, "--effort", "quick", "-o", model
    report = command(capsys, "train", tmp_path / "train.csv", *options).err
    assert all(
        words in report for words in ("held-out RMSE", "a linear model", "the mean", "µs a frame", "kB")
    )
    assert nrmse(streamrk.load(model).predict(tide)[:-7], tide[7:]) < 0.1
    assert (
        json.loads(command(capsys, "eval", model, tmp_path / "test.csv", "--json", "--warm-up", 50).out)[
            "rmse"
        ]
        < 0.1
    )
    assert json.loads(command(capsys, "inspect", model, "--json").out)["horizon"] == 7


def test_mfcc_features_hear_a_fault_that_has_the_same_power(tmp_path, capsys):
    for seed, name in enumerate(["train", "test"]):
        time, random = np.arange(24_000) / 4000, np.random.default_rng(seed)
        worn = (time // 1 % 2).astype(int)
        shake = (
            9.8 + np.sin(2 * np.pi * np.where(worn, 730, 610) * time) + random.normal(0, 1.5, (2, len(time)))
        )
        columns = {"time": time, "ax": shake[0], "ay": shake[1], "state": np.array(["good", "worn"])[worn]}
        pd.DataFrame(columns).to_csv(tmp_path / f"{name}.csv", index=False)
    model = tmp_path / "bearing.msgpack"
    options = "--target", "state", "--features", "mfcc", "--effort", "quick", "-o", model
    command(capsys, "train", tmp_path / "train.csv", *options)
    figures = json.loads(command(capsys, "eval", model, tmp_path / "test.csv", "--json").out)
    assert figures["frames"] == 24_000 and figures["accuracy"] > 0.9 and figures["novel"] < 0.1


def test_cells_know_their_rows_in_a_table_of_interleaved_groups(tmp_path, capsys):
    x = signal(400, 1)[:, 0]
    pd.DataFrame({"unit": np.arange(400) % 2, "x": x, "y": x**2}).to_csv(tmp_path / "log.csv", index=False)
    options = "--group", "unit", "--kernel", "gaussian", "--budget", 50, "-o", tmp_path / "m.msgpack"
    command(capsys, "train", tmp_path / "log.csv", *options)
    (tape,) = streamrk.load(tmp_path / "m.msgpack").stages
    assert_allclose(tape.frames[:, 0], x[tape.origins])


@pytest.mark.parametrize("rows", [100, 3751, 9000, 21_334, 65_062])
def test_every_heat_holds_every_fold_whatever_the_length(rows):
    examples = Examples(signal(rows, 1), signal(rows, 1, 1), np.zeros(1, int))
    for effort in ground.EFFORTS.values():
        tried = ground.Ground(examples, effort, 0)
        assert set(Heat(tried, tried.excerpt(effort.first_rows)).folds) >= {0, 1, 2, 3}


def test_classes_recorded_one_after_another_are_in_every_fold():
    labels = np.repeat([0.0, 1, 2], [500, 40, 300])[:, None]
    folds = excerpts.folds(Examples(signal(840), labels, np.array([0, 500, 540]), 3))
    assert len(set(zip(folds, labels[:, 0], strict=True))) == 12


@pytest.mark.parametrize("labelled", [slice(57_000, 58_000), slice(4500, None, 900), slice(0, 600)])
def test_targets_are_found_wherever_they_lie_in_a_long_log(labelled):
    x, y = signal(60_000, 1), np.full(60_000, np.nan)
    y[labelled] = 3 * x[labelled, 0]
    assert nrmse(SensorRegressor(effort="quick").fit(x, y).predict(x[:300]), 3 * x[:300]) < 0.05


def test_classes_that_are_each_seen_once_give_a_model():
    assert SensorClassifier(effort="quick").fit(signal(5), list("abcde")).model_.labels == tuple("abcde")


@pytest.mark.parametrize("library", [pd, pl])
def test_a_data_frame_s_clock_is_no_input_and_is_checked(library):
    def frame(seconds, **columns):
        times = np.datetime64("2026-01-01", "ms") + (1000 * seconds).astype("timedelta64[ms]")
        return library.DataFrame({"logged": times, "row": np.arange(80), **columns})

    (a, b), ticks = signal(80).T, 2 * np.arange(80)
    fitted = streamrk.LSSVMRegressor(streamrk.kernels.Linear(1, 0)).fit(frame(ticks, a=a, b=b), a - b)
    assert (fitted.model_.inputs, fitted.model_.period) == (("a", "b"), 2)
    assert_allclose(fitted.predict(frame(ticks, B=b, note=["ok"] * 80, a=a)), a - b, atol=1e-4)
    with pytest.warns(match="were 2 s apart"):
        fitted.predict(frame(5 * ticks, a=a, b=b))
    with pytest.warns(match="time jumps after row 39"):
        fitted.predict(frame(ticks + 60 * (ticks >= 80), a=a, b=b))
    with pytest.raises(ValueError, match="no column 'b'"):
        fitted.predict(frame(ticks, a=a))


@pytest.mark.parametrize("seed", range(4))
def test_a_short_log_does_not_make_more_of_the_same_look_novel(seed):
    logs = simulate("hammerstein", 400, seed)
    watch = Chain(fit_watch(Examples(logs.train_inputs, logs.train_target[:, None], np.zeros(1, int))))
    assert np.mean(watch.run(logs.test_inputs) > 1) < 0.05 < np.mean(watch.run(3 * logs.test_inputs) > 1)
