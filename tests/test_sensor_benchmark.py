"""The sensor benchmark, at toy size."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blended_model, signal

from streamrk.io.tables import read_table
from streamrk.train.table_scores import evaluate_tables
from tools.sensors import contest, forest, regression, report
from tools.sensors.__main__ import main
from tools.sensors.esn import EchoStateNetwork
from tools.sensors.plants import PLANTS, simulate
from tools.sensors.search import Found
from tools.sensors.tasks import Task
from tools.sensors.windowed import WindowedKernel

SHARED = {"size": 60, "relevance": [1.0], "steadiness": 0.5, "ridge": 1e-8}
PEERS = {
    EchoStateNetwork: {"leak": 0.8, "radius": 0.7, "input_scaling": 0.1, "input_share": 1.0, "bias": 0.5},
    WindowedKernel: {"window": 6, "stride": 2, "gamma": 0.1, "linear": 1.0},
}


@pytest.mark.parametrize("name", PLANTS)
def test_a_plant_is_seeded_and_its_test_is_another_run(name):
    logs = simulate(name, 400, seed=1)
    assert [len(each) for each in logs] == [400, 400, 2000, 2000]
    assert all(np.isfinite(each).all() and np.all(each.std(axis=0) > 0) for each in logs)
    assert_array_equal(logs.train_target, simulate(name, 400, seed=1).train_target)
    for other in logs.test_target[:400], simulate(name, 400, seed=2).train_target:
        assert not np.allclose(logs.train_target, other)


@pytest.mark.parametrize("feedback", [0.0, 1.0])
@pytest.mark.parametrize("kind", PEERS)
def test_a_peer_steps_through_the_features_that_it_fitted(kind, feedback, monkeypatch):
    settings = SHARED | PEERS[kind] | {"feedback": feedback, "outputs": 4 * bool(feedback)}
    monkeypatch.setattr(regression, "search", lambda *_: Found(settings, 0.0, 0))
    inputs, target, *_ = simulate("duffing", 500)
    peer = kind.searched(inputs, target, 0)
    weights, bias = peer.readout
    fitted = target.mean() + target.std() * (peer._pose(inputs, target)[0] @ weights + bias)
    assert_allclose(peer.predict(inputs, target), fitted, atol=1e-6)
    free = peer.predict(inputs, target[:50])
    assert_allclose(free[:51], fitted[:51], atol=1e-6)
    assert np.allclose(free, fitted, atol=1e-6) == (not feedback)


def test_the_forest_s_features_are_causal():
    inputs, settings = np.random.default_rng(0).normal(size=(90, 3)), {"window": 20, "scales": 3}
    assert_allclose(forest.features(inputs[:50], settings), forest.features(inputs, settings)[:50])


@pytest.fixture
def data(tmp_path):
    random = np.random.default_rng(0)
    for name in "silverbox", "hapt_imu":
        (tmp_path / name).mkdir()
    for seed, split in enumerate(["train", "test", "test_arrow_full"]):
        inputs, target, *_ = simulate("hammerstein", 250, seed)
        pd.DataFrame({"u": inputs[:, 0], "y": target}).to_csv(
            tmp_path / f"silverbox/{split}.csv", index=False
        )
        label = np.arange(180) // 15 % 3
        table = pd.DataFrame(random.normal(label, 0.05, (3, 180)).T, columns=["ax", "ay", "az"])
        table = table.assign(experiment=np.arange(180) // 90, label=label)
        table.to_csv(tmp_path / f"hapt_imu/{split}.csv", index=False)
    return tmp_path


def test_the_benchmark_runs_and_resumes(data, capsys, monkeypatch):
    allowed, peer = [], contest.peer
    monkeypatch.setattr(contest, "peer", lambda *call: allowed.append(call[-1]) or peer(*call[:-1], 0))
    path = data / "results.jsonl"
    command = [str(data), "--effort", "quick", "--results", str(path), "--only", "silverbox", "hapt_imu"]
    main([*command, "--no-peers"])
    assert "ReservoirPy" not in capsys.readouterr().out
    main(command)
    tables = capsys.readouterr().out
    entries = list(map(json.loads, path.read_text().splitlines()))
    assert [entry["model"] for entry in entries[:3]] == ["streamrk", "streamrk", "ReservoirPy"]
    plant, activity, *peers = (entry["result"] for entry in entries)
    assert allowed == [plant["seconds"], plant["seconds"], activity["seconds"]]
    assert plant["rows"] == {"test": 200, "test_arrow_full": 200} and activity["rows"] == {"test": 120}
    assert activity["scores"]["test"] > 0.9
    spread = pd.read_csv(data / "silverbox/test.csv").y.std()
    assert all(result["scores"]["test"] < spread for result in [plant, *peers[:2]])
    assert re.search(r"\| silverbox `test_arrow_full`, mV( \| [\d.]+){3} \|", tables)
    assert re.search(r"\| hapt_imu( \| [\d.]+%){2} \|", tables)


def test_coverage_is_that_of_eval_and_the_arrow_ends_before_its_silence(tmp_path, monkeypatch, capsys):
    model, inputs, path = blended_model(), signal(400), tmp_path / "arrow.csv"
    inputs[200:320], inputs[320:] = 50 * np.sign(inputs[200:320]), 0
    truth = model.predict(inputs)[:, 0] + np.random.default_rng(0).normal(size=400)
    pd.DataFrame(inputs, columns=model.inputs).assign(y0=truth).to_csv(path, index=False)
    monkeypatch.setattr(contest, "_ARROW_END", 100)
    figures = contest._trust(model, Task(model.inputs, "y0", warm_up=50), path)
    score = evaluate_tables(model.monitored(), [read_table(path)], warm_up=50).figures()
    assert 0 < figures["covered"] == pytest.approx(score["targets"]["y0"]["coverage"])
    assert figures["novel"] < figures["novel at the end"] == 1
    each = dict.fromkeys(["test", "test_arrow_full"], 1)
    report.show(
        {"silverbox": {contest.OURS: contest.Result(each, each, 1, 1, 1, dict.fromkeys(each, figures))}}
    )
    assert "| silverbox `test_arrow_full` | 100.0% |" in capsys.readouterr().out


def test_a_folder_without_the_data_is_named(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main([str(tmp_path), "--only", "sru"])
    assert "must hold sru/train.csv" in capsys.readouterr().err
