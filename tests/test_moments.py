import argparse
import csv
import dataclasses
import io
import pickle

import numpy as np
import pytest
from samples import MODELS, blended_model, model_named, plant, random_tape, sensor_model, signal

import streamrk
from streamrk.cli import explain
from streamrk.kernels import Gaussian
from streamrk.model.moments import explained, moments, moments_in
from streamrk.model.readout import Readout
from tools.speed import models

SENSOR_MODELS = [
    name
    for name in MODELS
    if name not in ("mfcc", "phones-en", "blend-monitored") and not name.endswith(("float32", "float64"))
]


def rounding(name):
    """Fitted to data without noise, "lssvm" has huge cancelling weights."""
    return 1e-3 if name == "lssvm" else 1e-6


def tape_model(outputs=1):
    tape = dataclasses.replace(random_tape(Gaussian(0.6), 30, 2, outputs, 1, "float64"), starts=np.array([0]))
    return sensor_model(dataclasses.replace(tape, origins=np.arange(100, 130)))


@pytest.mark.parametrize("name", [*SENSOR_MODELS, "blend"])
def test_a_readout_gives_the_model_s_outputs_and_closes_again(name):
    model, x = blended_model() if name == "blend" else model_named(name), signal(60)
    readout = Readout(model)
    names = tuple(map(str, range(len(readout.weights))))
    scores = (
        readout.view(readout.values, targets=names, labels=()).predict(x) @ readout.weights + readout.bias
    )
    assert np.allclose(readout.ending.run(scores), model.predict(x), atol=rounding(name))
    closed = dataclasses.replace(model, stages=readout.stages(readout.weights, readout.bias))
    assert np.allclose(closed.predict(x), model.predict(x), atol=rounding(name))


def test_shares_are_kernel_values_times_weights():
    model, x = tape_model(2), signal(40)
    (tape,) = model.stages
    terms = tape.kernel.gram(x, tape.frames) * tape.weights[:, 1]
    found = moments(model, x, top=4, output="y1")
    assert np.array_equal(found.cells, np.argsort(-np.abs(terms))[:, :4])
    assert np.array_equal(found.rows, found.cells + 100)
    shares = terms / np.abs(terms).sum(axis=1, keepdims=True)
    assert np.allclose(found.shares, np.take_along_axis(shares, found.cells, axis=1))


def test_a_replayed_training_row_is_its_own_heaviest_moment_and_speaks_for_its_class():
    x, y = plant(80)
    model = streamrk.LSSVMClassifier(Gaussian(30, 0.5), ridge=1e-3, delay=1).fit(x, y > 0).model_
    found = moments(model, x, top=1)
    assert np.mean(found.cells[:, 0] == np.arange(1, 81)) > 0.9
    assert np.median(found.shares) > 0.9


def test_an_explained_model_streams_in_any_blocks_and_resumes():
    model, x = explained(blended_model(), 51), signal(50)
    whole, stream = model.predict(x), model.stream()
    first = [stream.step(frame) for frame in x[:7]]
    assert np.allclose(np.vstack([*first, pickle.loads(pickle.dumps(stream)).push(x[7:])]), whole)
    assert np.allclose(whole[:, :1], blended_model().predict(x))
    found = moments_in(whole, 51)
    assert np.allclose(np.abs(found.shares).sum(axis=1), 1)
    # The feedback's 11 cells know their rows, and the tape's do not.
    assert np.array_equal(found.rows, np.where(found.cells < 11, found.cells, -1))


def test_refusals_name_their_cause(tmp_path):
    for call, cause in [
        (lambda: explained(model_named("stack")), "no moments"),
        (lambda: explained(model_named("mfcc")), "not an audio model"),
        (lambda: explained(blended_model().monitored()), "plain model"),
        (lambda: explained(tape_model(), 31), "from 1 to the model's 30 cells"),
        (lambda: explained(tape_model(), 0), "from 1 to"),
        (lambda: explained(tape_model(), output="z"), "no output 'z'; it has y0"),
        (lambda: explained(tape_model()).save(tmp_path / "m.msgpack"), "cannot be saved"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


def test_the_command_follows_groups_and_held_cells(tmp_path, capsys):
    model, x = tape_model(), signal(6).round(3)
    model.save(tmp_path / "m.msgpack")
    lines = [f"{'ab'[at % 2]},{second},{first}" for at, (first, second) in enumerate(x)]
    lines[4] = f"a,,{x[4, 0]}"
    (tmp_path / "log.csv").write_text("\n".join(["unit,x1,x0", "c,,1", *lines]) + "\n")
    parser = argparse.ArgumentParser()
    explain.register(parser.add_subparsers())
    files = str(tmp_path / "m.msgpack"), str(tmp_path / "log.csv")
    options = parser.parse_args(["explain", *files, "--top", "2", "--group", "unit"])
    options.command(options)

    empty, *rows = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert empty["y0"] == empty["row_1"] == empty["share_2"] == ""
    assert [row["held"] for row in rows] == list("000010")
    x[4, 1] = x[2, 1]
    for phase in range(2):
        found, own = moments(model, x[phase::2], 2), rows[phase::2]
        assert [[int(row["row_1"]), int(row["row_2"])] for row in own] == found.rows.tolist()
        assert np.allclose([float(row["share_1"]) for row in own], found.shares[:, 0], atol=1e-6)
        assert np.allclose([float(row["y0"]) for row in own], model.predict(x[phase::2])[:, 0])


def test_a_large_blend_can_be_explained_and_adapted():
    model, x = models.blend(8192, 2), models.signal(20, 2)
    assert moments(model, x).cells.shape == (20, 3)
    np.testing.assert_allclose(streamrk.OnlineLearner(model).step(x[0]), model.predict(x)[0], atol=1e-4)
