"""examples/reader.py follows docs/format.md alone, so agreeing with it shows that the page is enough."""

import ast
import runpy
import sys

import numpy as np
import pytest
from samples import MODELS, model_named, plant, sensor_model, signal
from test_examples import EXAMPLES, run

import streamrk
from streamrk.model.probabilities import Vote

READER = runpy.run_path(str(EXAMPLES / "reader.py"))
load, run_stages = READER["load"], READER["run"]
GOLDEN = EXAMPLES.parent / "tests" / "golden"


def agree(path, x, tolerance=1e-3):
    """The library may work in float32, where that moves no output by 0.1% of their spread."""
    expected = streamrk.load(path).predict(x)
    found = run_stages(load(path).stages, x)
    np.testing.assert_allclose(found, expected.reshape(len(x), -1), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("hopped", "mfcc", "phones-en")])
def test_it_agrees_with_the_library(name, tmp_path):
    model_named(name).save(tmp_path / "model")
    agree(tmp_path / "model", signal(60, seed=1), 1e-7 if name.endswith("float64") else 1e-3)


def test_a_margin_of_zero_is_a_vote_for_the_first_class(tmp_path):
    sensor_model(Vote(3, 1.0), channels=3).save(tmp_path / "model")
    agree(tmp_path / "model", np.array([[0.0, 0.0, 5.0], [0.0, 0.0, 0.0], [900.0, -900.0, 1.0]]), 1e-12)


def test_it_runs_a_version_1_file():
    path = GOLDEN / "v1-sensor.msgpack"
    agree(path, signal(60, len(load(path).inputs)))


def test_it_runs_a_trained_sensor_model(tmp_path):
    model = streamrk.SensorRegressor(effort="quick").fit(*plant(300)).model_
    model.monitored().save(tmp_path / "model")
    agree(tmp_path / "model", signal(60, seed=1))


def test_it_refuses_a_damaged_file(tmp_path):
    data = bytearray((GOLDEN / "v1-sensor.msgpack").read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "model").write_bytes(data)
    with pytest.raises(ValueError, match="checksum"):
        load(tmp_path / "model")


def test_the_command_matches_columns_by_name(tmp_path):
    model, x = model_named("blend-monitored"), signal(20)
    model.save(tmp_path / "model")
    (tmp_path / "in.csv").write_text("x1,note,x0\n" + "".join(f"{b},text,{a}\n" for a, b in x))
    header, *rows = run("reader.py", tmp_path / "model", tmp_path / "in.csv").splitlines()
    assert header.split(",") == [*model.targets, *model.extras]
    np.testing.assert_allclose(np.loadtxt(rows, delimiter=","), model.predict(x), atol=1e-7)


def test_it_needs_only_numpy_and_msgpack():
    nodes = list(ast.walk(ast.parse((EXAMPLES / "reader.py").read_text())))
    modules = {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert modules - sys.stdlib_module_names == {"numpy", "msgpack"}
