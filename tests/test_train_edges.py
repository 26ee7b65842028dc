"""Training on next to nothing, on unusual tasks, and when its output cannot be written."""

import errno
import json
import re
import signal as signals
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import blended_model, signal

import streamrk
from streamrk import SensorClassifier, SensorRegressor
from streamrk.cli import main
from streamrk.model import document
from streamrk.train import memory, methods, summary
from streamrk.train.examples import Examples
from streamrk.train.sensors import ground
from streamrk.train.sensors.screening import screen

U = signal(120, 1)[:, 0]
CHEAP = "--kernel", "linear"


@pytest.fixture
def train(tmp_path, capsys, monkeypatch):
    """Gives the exit status and the messages."""
    monkeypatch.chdir(tmp_path)

    def train(*options, output="m.msgpack", **columns):
        pd.DataFrame(columns or {"u": U, "y": 2 * U}).to_csv("log.csv", index=False)
        status = main(["train", "log.csv", "-o", output, "--effort", "quick", *map(str, options)])
        return status, capsys.readouterr().err

    return train


@pytest.mark.parametrize(
    ("options", "columns", "cause"),
    [
        ((), {"u": U, "y": "on"}, "only one class"),
        (("--classify",), {"u": U, "y": 1}, "only one class"),
        ((), {"u": [1.5], "y": [2]}, "at least 4 rows with y, not 1"),
        ((), {"u": U, "y": np.nan}, "'y' has no values"),
        (("--missing=-1",), {"u": U, "y": -1}, "'y' has no values"),
        ((), {"u": 3, "y": U}, "no numeric column left"),
        (("--horizon", 120), {}, "the longest sequence's 120 rows"),
        (("--washout", 500, *CHEAP), {}, "washout"),
        (("--budget", 10**7), {}, "budget"),
    ],
)
def test_data_that_can_give_no_model_is_refused(train, options, columns, cause):
    status, messages = train(*options, **columns)
    assert status == 1 and cause in messages.splitlines()[-1] and list(Path().iterdir()) == [Path("log.csv")]


@pytest.mark.parametrize(
    ("estimator", "x", "y", "cause"),
    [
        (SensorClassifier(), U, ["on"] * 120, "only one class"),
        (SensorClassifier(), U, [None] * 120, "only one class or none"),
        (SensorRegressor(), U[:1], [1.0], "at least 4 rows"),
        (SensorRegressor(), U, np.full(120, np.nan), "at least 4 rows"),
        (SensorRegressor(latest=[3]), U, U, "latest must give"),
    ],
)
def test_so_it_is_in_python(estimator, x, y, cause):
    with pytest.raises(ValueError, match=cause):
        estimator.fit(x, y)


def test_a_budget_too_big_for_memory_is_refused_before_the_search(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 2e9)
    with pytest.raises(ValueError, match="2,000 MB is available: lower budget"):
        SensorRegressor(effort="high", budget=16_000, clean=False).fit(signal(10_000), signal(10_000, 1))


def test_a_constant_target_is_predicted_and_remarked_on(train):
    status, messages = train("--no-feedback", u=U[:20], y=7.3)
    assert status == 0 and "y never changes" in messages
    assert streamrk.load("m.msgpack").predict(5 * U) == pytest.approx(7.3)


def test_a_class_seen_once_is_named_and_spoils_nothing(train):
    labels = np.where(np.arange(120) == 60, "hgih", np.where(U > 0, "high", "low"))
    status, messages = train(u=U, y=labels)
    model = streamrk.load("m.msgpack")
    assert status == 0 and "hardly be recognised: 'hgih'" in messages
    assert np.mean(np.array(model.labels)[model.predict(U).argmax(axis=1)] == labels) > 0.9


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("log.csv", "is an input"),
        ("soft", "is an input"),
        ("hard", "is an input"),
        ("folder/../log.csv", "is an input"),
        ("folder", "is a folder"),
        ("nowhere/m.msgpack", "does not exist"),
        ("dangling", "cannot write dangling"),
        ("m" * 300, "too long"),
    ],
)
def test_a_bad_output_is_refused_before_training(train, monkeypatch, output, cause):
    Path("log.csv").touch()
    Path("folder").mkdir()
    Path("soft").symlink_to("log.csv")
    Path("hard").hardlink_to("log.csv")
    Path("dangling").symlink_to("nowhere/m.msgpack")
    monkeypatch.setattr(methods, "fit_tables", pytest.fail)
    status, messages = train(output=output)
    assert status == 1 and cause in messages and Path("log.csv").read_text().startswith("u,y")


def test_so_is_a_folder_that_takes_no_file(train, monkeypatch):
    def refuse(dir):  # permissions do not bind root, who may be running the tests
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    assert train() == (1, "streamrk: cannot write m.msgpack: Permission denied\n")


def test_a_finished_model_outlives_a_full_disk(train, monkeypatch, tmp_path):
    def write(path, data, real=document.write_atomically):
        if path.name == "m.msgpack":
            raise OSError(errno.ENOSPC, "No space left on device")
        real(path, data)

    monkeypatch.setattr(document, "write_atomically", write)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    status, messages = train(*CHEAP)
    spare = re.search("No space left on device; the model is in (.*)", messages)[1]
    assert status == 1 and streamrk.load(spare).predict(U)[:, 0] == pytest.approx(2 * U, abs=1e-3)


def test_ctrl_c_in_the_search_leaves_the_old_model_whole(train, monkeypatch):
    Path("m.msgpack").write_bytes(b"the old model")
    monkeypatch.setattr(ground.Ground, "excerpt", lambda *given: signals.raise_signal(signals.SIGINT))
    assert train()[0] == 130
    assert Path("m.msgpack").read_bytes() == b"the old model"
    assert sorted(path.name for path in Path().iterdir()) == ["log.csv", "m.msgpack"]


def test_a_forecast_of_a_random_walk_is_its_latest_value_even_far_away(train, capsys):
    walk = np.cumsum(np.random.default_rng(1).normal(size=1200))
    assert "the latest value" in train("--horizon", 10, "--no-feedback", "--budget", 32, y=walk[:600])[1]
    pd.DataFrame({"y": walk[600:] + 100}).to_csv("later.csv", index=False)
    assert main(["eval", "m.msgpack", "later.csv", "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["latest_value_rmse"] == pytest.approx(np.sqrt(np.mean((walk[610:] - walk[600:-10]) ** 2)))
    assert figures["rmse"] < 1.1 * figures["latest_value_rmse"]


def test_three_channels_are_found_among_a_hundred():
    x = np.random.default_rng(0).normal(size=(1500, 100))
    y = np.tanh(2 * x[:, 7]) * np.roll(x[:, 40], 1) + 0.5 * x[:, 77] ** 2
    front = screen(ground.Ground(Examples(x, y[:, None], np.zeros(1, int)), ground.EFFORTS["quick"], 0))
    assert {7, 40, 77} <= set(front.weights.argmax(axis=0).tolist())


def test_a_wide_table_gives_a_model_that_is_not_linear():
    x = np.random.default_rng(0).normal(size=(800, 40))
    y = x[:, 7] ** 2 - np.abs(x[:, 30])
    fitted = SensorRegressor(effort="quick", feedback=False, budget=64).fit(x[:500], y[:500])
    assert fitted.score(x[500:], y[500:]) > 0.8


def test_many_classes_along_a_scale_are_told_apart():
    x = np.random.default_rng(0).uniform(-1, 1, (900, 2))
    y = np.round(15 * (x[:, 0] + x[:, 1])).astype(int).astype(str)
    fitted = SensorClassifier(effort="quick", budget=32).fit(x[:600], y[:600])
    assert fitted.score(x[600:], y[600:]) > 0.8
    assert fitted.predict_proba(x[600:]).max(axis=1).mean() > 0.7


def test_the_report_counts_linear_terms_but_not_a_tape_s_filters():
    assert summary.size_and_speed(blended_model(), signal(10)).startswith(
        "1 feedback loop, 1 linear term, 1 tape;"
    )
