"""The benchmark of error against time, at toy size."""

# ruff: noqa: E402

import dataclasses
import re
from importlib.util import find_spec

import jax
import numpy as np
import pandas as pd
import pytest
import soundfile
from conftest import require
from numpy.testing import assert_allclose
from scipy.special import softmax

require(find_spec("onnxruntime"), "ONNX Runtime has no build for this Python")

import streamrk
from streamrk.model.model import BUNDLED
from streamrk.speech.segments import Segmenter
from streamrk.train.audio import tuned
from streamrk.train.examples import Examples
from streamrk.train.gradient.crops import cut
from tools.frontier import __main__ as command
from tools.frontier import plant, report, speech
from tools.frontier.entries import Entry, Ours, Shelf, outputs
from tools.frontier.gru import OnnxGru
from tools.frontier.regressors import NumpyRbf, Reservoir, ScikitLearn
from tools.phones import sphinx
from tools.phones.gru import ExactGru, Gru
from tools.sensors.esn import EchoStateNetwork
from tools.sensors.plants import simulate
from tools.sensors.windowed import WindowedKernel


@pytest.mark.parametrize(("spacing", "window"), [(1, 1), (2, 3)])
def test_every_form_of_the_exported_gru_is_the_trained_one(spacing, window):
    random, network = np.random.default_rng(0), ExactGru(2, 8)
    parameters = jax.tree.map(
        lambda values: values + random.normal(0, 0.2, values.shape), network.initial(5 * window, 4, random)
    )
    frames = random.normal(size=(48, 5))
    examples = Examples(frames, np.zeros((48, 1)), np.zeros(1, int))
    batch = cut(examples, np.arange(spacing), 48 // spacing, spacing, window, 0)
    wanted = softmax(np.reshape(jax.jit(network)(parameters, batch.frames, batch.ages), (48, 4)), axis=1)
    for int8, forms, tolerance in (False, 2, 1e-5), (True, 1, 0.02):
        for rows in 1, 16:
            jobs = OnnxGru(parameters, spacing, window, True, int8).jobs(frames, rows)
            assert len(jobs) == forms
            for job in jobs.values():
                assert_allclose(np.concatenate(job()), wanted, atol=tolerance)


@pytest.mark.parametrize("feeds_back", [False, True])
@pytest.mark.parametrize("kind", [EchoStateNetwork, WindowedKernel])
def test_the_timed_regressors_are_the_fitted_ones(kind, feeds_back):
    inputs, target = ((each - each.mean()) / each.std() for each in simulate("hammerstein", 512)[:2])
    fixed = {"size": 0, "feeds_back": feeds_back, "feedback": 0.5, "noise": 0.01, "ridge": 1e-4, "outputs": 3}
    peer = kind.searched(inputs, target, 0, trials=1, fixed=fixed)
    assert (peer.found.trials, peer.settings["size"], peer.settings["feedback"]) == (1, 25, feeds_back / 2)
    runners = [Reservoir(peer)] if kind is EchoStateNetwork else [NumpyRbf(peer, "float64")]
    runners += [ScikitLearn(peer)] * (kind is WindowedKernel and not feeds_back)
    wanted = peer.predict(inputs[:128], np.empty(0))
    for runner in runners:
        for rows in 1, 32:
            assert_allclose(outputs(runner, inputs[:128], rows)[100:, 0], wanted[100:], atol=1e-6)


def test_a_speed_up_is_that_of_our_fastest_model_that_is_as_accurate(capsys):
    def point(runner, error, times, league="short"):
        return report.Timed(Entry("model", error, runner, error, None, league), times, ("", ""))

    ours = Ours(b"")
    field = [point(ours, 5.0, (1, 1)), point(ours, 3.0, (4, 2)), point(ours, 2.0, (9, 9))]
    field += [point(ours, 0.5, (1, 1), "long"), point(None, 3.0, (7.9, 6)), point(None, 1.0, (50, 50))]
    report.print_tables(field, "error")
    tables = capsys.readouterr().out
    assert "| 3.00 | 7.90 | **1.9×** | 6.00 | 3.0× |" in tables
    assert "| 1.00 | 50.0 | **none as accurate** | 50.0 | **none as accurate** |" in tables


def timed_errors(work, capsys, monkeypatch):
    monkeypatch.setattr(command, "use_one_core", lambda: None)
    command.main([str(work), "time", "--rounds", "1", "--figures", str(work)])
    (figure,) = work.glob("frontier-*.png")
    assert figure.read_bytes().startswith(b"\x89PNG")
    rows = re.findall(r"^\| ([^|]+), [^|]+ \| ([\d.]+) \| [\d.]+ \|", capsys.readouterr().out, re.MULTILINE)
    return [(family, float(error)) for family, error in rows]


def test_a_plant_s_contestants_are_trained_once_and_then_timed(tmp_path, capsys, monkeypatch):
    logs = simulate("hammerstein", 300)
    for split, (inputs, target) in ("train", logs[:2]), ("test", logs[2:]):
        table = pd.DataFrame({"u": inputs[:, 0], "y": target})[:512]
        table.to_csv(tmp_path / f"{split}.csv", index=False)
    sizes = plant.Sizes(("quick",), (25,), ((0, 1),), (4,), 0.03, 50)
    monkeypatch.setattr(
        streamrk, "SensorRegressor", lambda effort: streamrk.LSSVMRegressor(budget=9, effort=effort)
    )
    shelf = Shelf(tmp_path / "wiener-hammerstein")
    plant.Plant(tmp_path, sizes).train(shelf)
    monkeypatch.setattr(plant.Plant, "_entry", None)
    plant.Plant(tmp_path, sizes).train(shelf)
    errors = dict(timed_errors(tmp_path, capsys, monkeypatch))
    assert len(errors) == 7 and errors["scikit-learn"] == pytest.approx(errors["NumPy RBF"], rel=0.02)
    assert max(errors.values()) < 1000 * logs.test_target.std()


def test_speech_contestants_are_trained_and_timed(tmp_path, capsys, monkeypatch):
    model, (samples, rate) = streamrk.load("phones-en"), soundfile.read(BUNDLED / "demo.flac")
    segmenter = Segmenter(model.labels)
    segments = segmenter.push(model.predict(samples, rate)) + segmenter.finish()
    for split in "train", "dev":
        (folder := tmp_path / split / "speaker").mkdir(parents=True)
        soundfile.write(folder / "a.wav", samples, rate)
        lines = [f"{round(each.start * rate)} {round(each.end * rate)} {each.label}\n" for each in segments]
        (folder / "a.phn").write_text("".join(lines))
    monkeypatch.setattr(tuned, "label_set", lambda _: model.labels)
    monkeypatch.setattr(tuned, "PLAN", dataclasses.replace(tuned.PLAN, steps=50, crops=4, crop_steps=32))
    monkeypatch.setattr(tuned, "_COPIES", 0)
    monkeypatch.setattr(speech, "_TIMED_FRAMES", 32)
    (tmp_path / "pocketsphinx.json").write_text("[2.0, 1e-10]")
    monkeypatch.setattr(sphinx, "_SETTINGS", [])
    stack = dataclasses.replace(tuned.SMALL, strides=(1,), cells=32, width=16, channels=16)
    sizes = speech.Sizes(((stack, 0.03),), ((Gru(1, 16), 0.03),))
    speech.Speech(tmp_path, tmp_path, sizes, model).train(Shelf(tmp_path / "speech"))
    from_audio, pocketsphinx, *rest = timed_errors(tmp_path, capsys, monkeypatch)
    assert from_audio[1] < 10 and 10 < pocketsphinx[1] < 90 and from_audio in rest
    assert len(rest) == 4 and all(error < 90 for _, error in rest)


def test_a_folder_without_contestants_is_named(tmp_path, capsys):
    with pytest.raises(SystemExit):
        command.main([str(tmp_path), "time"])
    assert f"{tmp_path} holds no contestants" in capsys.readouterr().err
