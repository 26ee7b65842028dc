"""Warm-up, intervals, novelty and forecasts on the command line."""

# ruff: noqa: F811

import dataclasses
import io
import json
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import blended_model, model_named, random_filters, signal
from test_cli import call, column, rows, write_table  # noqa: F401

from streamrk.io import predictions
from streamrk.io.sensors import Sequencer
from streamrk.io.tables.pipe import PipeReader
from streamrk.model import streams
from streamrk.model.probabilities import Softmax

X, Y = signal(120), signal(120, 1, seed=1)[:, 0]
UNITS = np.random.default_rng(0).choice(["p", "q"], 120)
BLEND = dataclasses.replace(blended_model(), inputs=("a", "b"), targets=("y",), period=1.0)


@pytest.fixture
def saved(tmp_path):
    def saved(model=BLEND, **columns):
        model.save(tmp_path / "m.msgpack")
        return tmp_path / "m.msgpack", write_table(
            tmp_path / "t.csv", **{"a": X[:, 0], "b": X[:, 1]} | columns
        )

    return saved


def warmed(x, y, count):
    return BLEND.stream().push(x, np.where(np.arange(len(y)) < count, y, np.nan))[:, 0]


@pytest.mark.parametrize("piped", [False, True])
def test_a_warm_up_reads_each_group_s_first_targets_and_no_more(call, saved, monkeypatch, piped):
    early = np.where(UNITS == "p", np.cumsum(UNITS == "p"), np.cumsum(UNITS == "q")) <= 10
    model, table = saved(unit=UNITS, y=np.where(early, Y.astype(str), "junk"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(table.read_bytes())))
    output = column(call("run", model, "-" if piped else table, "--group", "unit", "--warm-up", 10), "y")
    for own in UNITS == "p", UNITS == "q":
        assert_allclose(output[own], warmed(X[own], Y[own], 10))
        assert not np.allclose(output[own][10:], BLEND.predict(X[own])[10:, 0])
    scored = json.loads(call("eval", *saved(unit=UNITS, y=Y), "--group", "unit", "--warm-up", 10, "--json"))
    assert (scored["frames"], scored["rmse"]) == (
        100,
        pytest.approx(np.sqrt(np.mean((output - Y)[~early] ** 2))),
    )


def test_only_feedback_needs_the_targets_for_a_warm_up(call, saved):
    assert "a warm-up needs the targets" in call("run", *saved(), "--warm-up", 5, status=1)
    assert "line 4" in call("run", *saved(y=[1, 2, "x", *Y[3:]]), "--warm-up", 5, status=1)
    plain = dataclasses.replace(BLEND, stages=(random_filters(2, 1),))
    assert call("run", *saved(plain), "--warm-up", 5) == call("run", *saved(plain))


def test_intervals_and_novelty(call, saved, tmp_path):
    x = X * np.where(np.arange(120) < 100, 0.1, 30)[:, None]
    files, expected = saved(a=x[:, 0], b=x[:, 1], y=Y), BLEND.monitored(0.8).predict(x)
    output = call("run", *files, "--interval", "80%", "--novelty")
    assert list(rows(output)[0]) == ["y", "y_low", "y_high", "novelty", "held"]
    assert_allclose([column(output, name) for name in ("y", "y_low", "y_high", "novelty")], expected.T)
    assert len({call("run", *files, "--interval", *level) for level in ([], [90], [0.9], ["90%"])}) == 1
    scored = json.loads(call("eval", *files, "--interval", 0.8, "--json", "--plot", tmp_path / "fit.png"))
    assert 0 < scored["coverage"] == np.mean((expected[:, 1] <= Y) & (expected[:, 2] >= Y)) < 1
    assert 0 < scored["novel"] == np.mean(expected[:, 3] > 1) < 1
    assert "coverage" in call("eval", *files)
    with pytest.raises(SystemExit):
        call("run", *files, "--interval", 100)
    assert "no intervals" in call("run", *saved(model_named("feedback")), "--interval", status=1)


def test_a_classifier_has_novelty_and_no_interval(call, saved):
    model = dataclasses.replace(BLEND, stages=(random_filters(2, 2), Softmax(1.0)), labels=("on", "off"))
    x = 30 * X
    labels = np.array(model.labels)[model.predict(x).argmax(axis=1)]
    files = saved(model, a=x[:, 0], b=x[:, 1], y=labels)
    output = rows(call("run", *files, "--novelty", "--probabilities"))
    assert list(output[0]) == ["y", "p_on", "p_off", "novelty", "held"]
    assert [row["y"] for row in output] == labels.tolist()
    scored = json.loads(call("eval", *files, "--json"))
    assert scored["accuracy"] == 1 and scored["novel"] > 0.5
    assert "a classifier has no interval" in call("run", *files, "--interval", status=1)


def test_a_forecast_is_scored_later_in_its_own_sequence(call, saved):
    model, late = dataclasses.replace(BLEND, inputs=("a", "y"), horizon=3), np.arange(120) >= 70
    times = np.where(UNITS == "p", np.cumsum(UNITS == "p"), np.cumsum(UNITS == "q")) + 50 * late
    files, errors, changes = saved(model, y=Y, unit=UNITS, time=times), [], []
    output = column(call("run", *files, "--group", "unit"), "y")
    for own in ((unit == UNITS) & half for unit in "pq" for half in (late, ~late)):
        assert_allclose(output[own], model.predict(np.column_stack([X[own, 0], Y[own]]))[:, 0])
        errors += list(output[own][:-3] - Y[own][3:])
        changes += list(Y[own][:-3] - Y[own][3:])
    scored = json.loads(call("eval", *files, files[1], "--group", "unit", "--json"))
    assert (scored["frames"], scored["rmse"]) == (216, pytest.approx(np.sqrt(np.mean(np.square(errors)))))
    assert scored["latest_value_rmse"] == pytest.approx(np.sqrt(np.mean(np.square(changes))))


def test_a_repeated_target_is_also_scored_where_it_is_new(call, saved, monkeypatch, caplog):
    monkeypatch.setattr("streamrk.io.tables.files.BATCH_ROWS", 7)
    x, y = X.copy(), Y[np.arange(120) // 4]
    x[[50, 60], 0] = -200
    scored = json.loads(call("eval", *saved(a=x[:, 0], y=y), "--json"))
    errors = (BLEND.predict(x)[:, 0] - y)[4::4]
    assert scored["new_value_rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert "--missing=-200" in caplog.text
    assert "new_value_rmse" not in json.loads(call("eval", *saved(y=Y), "--json"))


def test_many_groups_in_turn_need_no_room_but_many_at_once_do(call, saved, monkeypatch):
    monkeypatch.setattr(streams, "MAX_BYTES", 20 * len(BLEND.stream().snapshot()))
    monkeypatch.setattr(predictions, "_ENDS_AT_ONCE", 5)
    output = column(call("run", *saved(unit=np.arange(120) // 2), "--group", "unit"), "y")
    assert_allclose(output, np.concatenate([BLEND.predict(pair)[:, 0] for pair in np.split(X, 60)]))
    assert "too many groups" in call("run", *saved(unit=np.arange(120) % 60), "--group", "unit", status=1)


@pytest.mark.parametrize("size", [1, 5, 40])
def test_sequences_do_not_depend_on_how_a_pipe_is_cut(size):
    def tables(times):
        lines = ["time,a\n", *(f"{time},1\n" for time in times)]
        blocks = ("".join(lines[at : at + size]) for at in range(0, len(lines), size))
        return filter(None, map(PipeReader((), ["a"], print).table, blocks))

    clock = [
        f"{second // 3600 % 24}:{second // 60 % 60:02}:{second % 60:02}" for second in range(86390, 86430)
    ]
    clock[20], sequencer = "oops", Sequencer(["a"], period=1.0)
    found = np.concatenate([sequencer.read(table).sequences for table in tables(clock[:25] + clock[30:])])
    assert found.tolist() == [0] * 25 + [1] * 10
    with pytest.raises(ValueError, match="every 3 s"):
        uneven = tables(np.cumsum([0, 3, 3, 3, 3, 3, 1, 1, *[3] * 5, *[1] * 20]))
        list(map(Sequencer(["a"], period=1.0, live=True).read, uneven))
