"""A historian's export: a status in words, words in place of numbers, and commas in names."""

# ruff: noqa: F811

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from test_cli import call, column  # noqa: F401

import streamrk
from streamrk.cli import main
from streamrk.cli.train_options import column_list
from streamrk.io.predictions import predict_tables
from streamrk.io.tables import table_of
from streamrk.river import Regressor
from streamrk.train.columns import find_words

ROWS = np.arange(600)
FLOW, IS_ON = np.random.default_rng(0).normal(size=600).round(4), ROWS // 70 % 2
FLAWS = {50: "I/O Timeout", 90: "#DIV/0!", 130: -9999, 170: -9999}
FLOW[list(FLAWS)] = FLOW[[row - 1 for row in FLAWS]]
Y = FLOW + 5 * IS_ON
CLEAN = pd.DataFrame({"Pump": np.where(IS_ON, "Running", "Stopped"), "flow, in": FLOW})
LOG = CLEAN.assign(**{"flow, in": [FLAWS.get(row, value) for row, value in enumerate(FLOW)]})
LOG["Moisture, lab"] = ["no sample" if row == 7 else value for row, value in enumerate(Y)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("historian")
    LOG.to_csv(folder / "log.csv", index=False)
    columns = ["--target", "Moisture, lab", "--inputs", "flow, in,Pump"]
    method = ["--kernel", "linear", "--spectral-radius", "0", "--budget", "200"]
    assert main(["train", str(folder / "log.csv"), "-o", str(folder / "m"), *columns, *method]) == 0
    return folder


def test_it_is_trained_on_run_and_scored_with_no_options(call, folder):
    assert streamrk.load(folder / "m").missing == ("-9999", "#DIV/0!", "I/O Timeout", "no sample")
    output = call("run", folder / "m", folder / "log.csv")
    assert_allclose(column(output, "Moisture, lab"), Y, atol=0.01)
    assert np.flatnonzero(column(output, "held")).tolist() == list(FLAWS)
    score = json.loads(call("eval", folder / "m", folder / "log.csv", "--json"))
    assert score["targets"]["Moisture, lab"]["rmse"] < 0.01


def test_a_new_word_is_refused_with_its_cure(call, folder):
    LOG.replace("I/O Timeout", "Comm Fail").to_csv(path := folder / "new.csv", index=False)
    assert "name it with --missing" in call("run", folder / "m", path, status=1)
    assert call("run", folder / "m", path, "--missing", "Comm Fail") == call(
        "run", folder / "m", folder / "log.csv"
    )


def test_python_s_tables_and_river_read_it_alike(folder):
    model = streamrk.load(folder / "m")
    (result,) = predict_tables(model, [table_of(LOG)])
    assert_allclose(result.outputs[:, 0], Y, atol=0.01)
    learner = Regressor(model)
    for row, x in enumerate(LOG.to_dict("records")[:200]):
        assert learner.predict_one(x) == pytest.approx(Y[row], abs=0.01)
        learner.learn_one(x, -9999)


@pytest.mark.parametrize("table", [CLEAN, pl.DataFrame(CLEAN.to_dict("list"))], ids=["pandas", "polars"])
def test_a_stream_reads_a_status_from_its_text(folder, table):
    model = streamrk.load(folder / "m")
    assert_allclose(model.predict(table)[:, 0], Y, atol=0.01)
    stream = model.stream()
    assert_allclose([stream.step(row)[0] for row in CLEAN.to_dict("records")], Y, atol=0.01)


def test_a_stream_refuses_a_remembered_marker_and_stays_as_it_was(folder):
    model = streamrk.load(folder / "m")
    stream, streams = model.stream(), model.streams()
    frame, before = [-9999.0] + [0.0] * (len(model.inputs) - 1), stream.snapshot()
    for call_it in (
        lambda: stream.step(frame),
        lambda: stream.step({"flow, in": -9999, "Pump": "Running"}),
        lambda: stream.push([np.zeros_like(frame), frame]),
        lambda: streams.step(["a", "b"], [np.zeros_like(frame), frame]),
    ):
        with pytest.raises(ValueError, match="-9999 for 'flow, in', which meant no value"):
            call_it()
    assert stream.snapshot() == before and not streams
    assert stream.step([-10_000.0, *frame[1:]])[0] < -9000


@pytest.mark.parametrize("cell", ["1.o", "<0.01", "2.5 V", "inf", "Stopped", "idle"])
def test_a_typo_a_state_or_a_class_is_no_marker(cell):
    table = table_of(LOG.replace("#DIV/0!", cell).assign(mode="idle"))
    assert find_words([table], ["Pump", "flow, in"], ["mode"]) == ["I/O Timeout"]


def test_a_list_of_columns_is_split_around_names():
    assert column_list("a,B, c,d,,", ["a", "b, c", "d"]) == ["a", "B, c", "d"]
