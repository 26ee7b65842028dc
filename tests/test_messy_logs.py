"""What training makes of a plant's log as it is really kept."""

import io
import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from streamrk import SensorRegressor
from streamrk.cli import main
from streamrk.io.tables import table_of
from streamrk.model.compose import Chain
from streamrk.train.columns import find_markers
from streamrk.train.examples import Examples
from streamrk.train.sensors import cleaning
from streamrk.train.sensors.ground import EFFORTS, Ground
from streamrk.train.tables import table_data

ROWS = np.arange(1500)
NOISE = np.random.default_rng(0).normal(size=(len(ROWS), 4))
X = lfilter([0.44], [1, -0.9], NOISE[:, :2], axis=0)
Y = lfilter([0.3], [1, -0.7], X[:, 0] - X[:, 1]) + 0.02 * NOISE[:, 2]
OTHER = NOISE[:, 3]
SPIKES = np.isin(ROWS, [0, 170, 555, 556, 900, 1310])


def log(**columns):
    return table_of(pd.DataFrame({"flow": X[:, 0], "heat": X[:, 1], "y": Y} | columns))


def ground(x=X, y=Y):
    return Ground(Examples(x, y[:, None], np.zeros(1, int)), EFFORTS["quick"], 0)


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("set_point", 5.0, "constant"),
        ("flow_again", X[:, 0], "a copy of flow"),
        ("record", ROWS + 1000, "a counter or a total"),
        ("energy", np.cumsum(OTHER**2), "a counter or a total"),
        ("Batch No.", ROWS // 200, "a counter or a total"),
        ("operatorId", ROWS % 7, "an id"),
        ("SAMPLE ID", OTHER, "an id"),
        ("fitted_late", np.where(ROWS > 1000, OTHER, np.nan), "absent from most of the log"),
        ("broke_early", np.where(ROWS < 300, OTHER, np.nan), "absent from most of the log"),
        ("remark", [f"note {row}" for row in ROWS], "neither numbers nor a few states"),
    ],
)
def test_a_column_that_would_mislead_is_left_out_and_named(name, values, reason, caplog):
    caplog.set_level("INFO")
    data = table_data([log(**{name: values})])
    assert data.inputs == ("flow", "heat") and f"{name} ({reason})" in caplog.text
    assert_array_equal(data.X, [X])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("staircase", ROWS // 200),
        ("acid", OTHER),
        ("every_tenth", np.where(ROWS % 10, np.nan, OTHER)),
        ("count", (5 * OTHER**2).round()),
        ("valve", ROWS // 100 % 2),
    ],
)
def test_a_real_input_that_looks_like_those_is_kept(name, values):
    assert table_data([log(**{name: values})]).inputs == ("flow", "heat", name)


def test_inputs_can_be_named_or_excluded_and_other_lab_results_are_none():
    assert table_data([log(total=ROWS * 2.5)], inputs=["TOTAL"]).inputs == ("total",)
    assert table_data([log(total=ROWS * 2.5)], exclude=["flow", "heat"]).inputs == ("total",)
    assert table_data([log()], exclude=["Heat"]).inputs == ("flow",)
    lab = {name: np.where(ROWS % 30, np.nan, values) for name, values in (("y", Y), ("sulphur", OTHER))}
    assert table_data([log(**lab)]).inputs == ("flow", "heat")
    with pytest.raises(ValueError, match="both an input and excluded"):
        table_data([log()], inputs=["flow"], exclude=["flow"])


@pytest.mark.parametrize("marker", ["-200", "-999", "-999.25", "-9999", "999.9", "9999", "65535", "9.9e+37"])
@pytest.mark.parametrize("every", [2, 400])
def test_a_customary_marker_is_found(marker, every):
    assert find_markers([log(heat=np.where(ROWS % every, 20 + X[:, 1], float(marker)))]) == [marker]


@pytest.mark.parametrize(
    "values",
    [
        np.where(ROWS % 3, 500 + OTHER, 0),
        np.where(ROWS % 3, OTHER, 3000),
        np.clip(300 * OTHER, -512, 511).round(),
        np.minimum(800 + 100 * OTHER, 999).round(),
        np.where(ROWS % 3, 0, -100),
    ],
    ids=["idle", "set point", "clipped", "saturated", "switch"],
)
def test_a_real_extreme_is_no_marker(values):
    assert find_markers([log(heat=values)]) == []


def test_a_status_column_is_an_input_in_files_and_on_a_pipe(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    is_on = ROWS // 70 % 2
    pump = np.where(ROWS % 70 == 9, "", np.where(is_on, np.where(ROWS % 3, "ON", "On"), "off"))
    pd.DataFrame({"Pump": pump, "flow": X[:, 0], "y": X[:, 0] + 5 * is_on}).to_csv("log.csv", index=False)
    assert (
        main(shlex.split("train log.csv --kernel linear --spectral-radius 0 --budget 200 -o m.msgpack")) == 0
    )
    assert "Pump = off, Pump = on, flow -> y" in capsys.readouterr().err
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("log.csv").read_bytes())))
    for source in "log.csv", "-":
        assert main(["run", "m.msgpack", source]) == 0
        assert_allclose(pd.read_csv(io.StringIO(capsys.readouterr().out)).y, X[:, 0] + 5 * is_on, atol=0.01)


def test_rows_in_an_outage_are_not_fitted():
    gone = (ROWS == 50) | (ROWS >= 100) & (ROWS < 300)
    (y,) = table_data([log(flow=np.where(gone, np.nan, X[:, 0]))]).y
    assert np.flatnonzero(np.isnan(y)).tolist() == list(range(102, 300))


def test_spikes_give_the_model_of_a_clean_log_and_do_no_harm_live():
    x = np.where(SPIKES[:, None] & [True, False], 3e4 * OTHER[:, None], X)
    fitted = SensorRegressor(effort="quick", feedback=False, budget=32)
    fitted.fit(x, np.where(np.roll(SPIKES, 40), 500, Y))
    assert np.std((fitted.predict(X) - Y)[20:]) < 0.03
    outputs = fitted.model_.monitored().predict(x)
    assert np.abs(outputs[:, 0] - Y).max() < 1.5
    assert (outputs[SPIKES, 3] > 1).all() and np.mean(outputs[:, 3] > 1) < 0.03


def test_a_guard_passes_all_but_far_values():
    guard = cleaning.Guard(np.array([5.0, 1]), np.array([2, cleaning.UNCLIPPED]))
    frames = np.array([[3.1, 1e9], [7, -4], [7.1, 0], [-1e30, 2]])
    assert_allclose(Chain(guard.stages).run(frames), [[3.1, 1e9], [7, -4], [5, 0], [5, 2]], atol=1e-9)


def test_real_impulses_and_long_excursions_are_kept():
    dose = 0.01 * OTHER + (ROWS % 150 == 20)
    dosed = ground(np.column_stack([dose, X[:, 0]]), lfilter([0, 1], [1, -0.2], dose) + 0.01 * X[:, 0])
    assert cleaning.without_input_spikes(dosed, "ab") == (dosed, None)
    assert cleaning.without_target_spikes(dosed) is dosed
    surge = ground(X + 100 * (np.abs(ROWS - 700) < 8)[:, None])
    assert cleaning.without_input_spikes(surge, "ab") == (surge, None)


def test_a_repeated_lab_value_is_fitted_where_it_is_new():
    held = Y[ROWS // 30 * 30]
    known = cleaning.without_repeats(ground(y=held)).examples.known
    assert np.flatnonzero(known).tolist() == list(range(30, 1500, 30))


def test_a_target_that_really_moves_in_steps_is_fitted_in_every_row():
    steps = Y[ROWS // 30 * 30]
    response = lfilter([0, 0.3], [1, -0.7], steps)[:, None] + 0.05 * NOISE[:, :1]
    slow = lfilter([0.02], [1, -0.98], X[:, 0])
    for real in ground(response, steps), ground(X, (4 * slow).round()):
        assert cleaning.without_repeats(real) is real


def test_the_guide_s_commands_work(tmp_path, monkeypatch, capsys):
    guide = (Path(__file__).parents[1] / "docs/soft-sensor.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(EFFORTS, "quick", EFFORTS["quick"]._replace(seconds=0.5, cells=64))
    making, using = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)
    exec(making, {})
    results = {}
    for line in re.findall(r"^    (?:.*\| )?streamrk (.*)", guide, re.MULTILINE):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("february.csv").read_bytes())))
        assert main(shlex.split(line) + ["--json"] * line.startswith("eval")) == 0, capsys.readouterr().err
        results[line.split()[0]] = capsys.readouterr()
    exec(using, {})
    shown = re.search(r"```text\n(.*?)held-out", guide, re.DOTALL)[1]
    assert shown in results["train"].err
    assert json.loads(results["eval"].out)["targets"]["purity"]["nrmse"] < 0.25
    assert [line[-1] for line in results["run"].out.splitlines()[400:404]] == list("0110")  # held
    assert results["run"].out.count("\n") == Path("february.csv").read_text("utf-8").count("\n")
