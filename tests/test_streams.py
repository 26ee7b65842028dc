"""Many streams in one call. Each equals that stream run alone."""

import dataclasses
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import KERNELS, blended_model, model_named, random_filters, random_tape, sensor_model, signal
from test_laws import drain, every_subject

from streamrk.frontend.scaling import Scale

CLOSE = {"rtol": 1e-9, "atol": 1e-9}


def guessing_model(*before):
    tape = random_tape(KERNELS["polynomial"], 300, 2, 1, 3, "float64")
    return sensor_model(*before, dataclasses.replace(tape, past=np.full((4, 2), 0.5)))


def snapshots(streams):
    return {key: streams.snapshot(key) for key in streams}


@every_subject
def test_each_stream_equals_itself_alone(subject):
    """Streams join, leave, and come back under the same key, and any of them gets any amount in a call."""
    random, streams, alone = np.random.default_rng(0), subject.model.streams(subject.rate), {}
    for turn in range(25):
        keys = random.permutation(["a", "b", "c", "d", "e"])[: random.integers(6)].tolist()
        sizes = random.choice([0, 1, subject.unit, 7 * subject.unit + 3], len(keys))
        blocks = {key: signal(size, 2, 1000 * turn + ord(key)) for key, size in zip(keys, sizes, strict=True)}
        given = streams.push(blocks)
        assert list(given) == keys
        for key, block in blocks.items():
            assert_allclose(given[key], alone.setdefault(key, subject.stream()).push(block), **CLOSE)
        if turn % 4 == 3 and keys:
            assert_allclose(streams.finish(keys[0]), alone.pop(keys[0]).finish(), **CLOSE)
        assert set(streams) == set(alone)


@every_subject
def test_snapshots_pass_between_a_stream_and_a_set(subject):
    x, stream, streams = subject.signal(30), subject.stream(), subject.model.streams(subject.rate)
    first, second, third = np.array_split(x[:-1], 3)
    rows = [stream.push(first)]
    streams.push({"other": x})
    streams.add("mine", stream.snapshot())
    rows.append(pickle.loads(pickle.dumps(streams)).push({"mine": second})["mine"])
    streams.push({"mine": second})
    rows.append(drain(subject.model.stream(state=streams.snapshot("mine")), third))
    assert_allclose(np.concatenate(rows), subject.predict(x[:-1]), **CLOSE)


@every_subject
@pytest.mark.parametrize("fault", [np.nan, 1e200, 1e25])
def test_a_refused_call_changes_no_stream_and_names_the_key(subject, fault):
    streams, x, bad = subject.model.streams(subject.rate), subject.signal(9), subject.signal(9)
    streams.push({"a": x, "b": x})
    before, bad[-4] = snapshots(streams), fault
    try:
        streams.push({"a": x, "new": x, "b": bad, "last": x})
        assert fault == 1e25
    except ValueError as error:
        assert "stream 'b'" in str(error)
        assert snapshots(streams) == before


@pytest.mark.parametrize("before", [(), (Scale(np.full(2, 0.1), np.full(2, 0.5)),), (random_filters(2, 2),)])
@pytest.mark.parametrize("form", [list, tuple, np.array])
def test_keys_may_repeat_and_new_streams_get_a_past(before, form):
    model, keys, x = guessing_model(*before), np.random.default_rng(0).integers(40, size=300), signal(300) / 2
    streams = model.streams()
    rows = np.concatenate(
        [streams.step(form(keys[part].tolist()), x[part]) for part in np.split(np.arange(300), 10)]
    )
    for key in set(keys):
        assert_allclose(rows[keys == key], model.predict(x[keys == key]), **CLOSE)
    saved = snapshots(streams)
    for culprit in 3, 99:
        with pytest.raises(ValueError, match=f"stream {culprit} .* diverges"):
            streams.step(form([1, 50, 1, 1, 1, culprit]), [*x[:5], [900, 900]])
        assert snapshots(streams) == saved


@pytest.mark.parametrize("form", [list, np.array])
def test_the_remembered_keys_follow_every_change(form):
    model, keys, x = blended_model(), form(["a", "b"]), signal(2)
    streams, (one, two, three) = model.streams(), model.predict(x[[0, 0, 0]])
    streams.step(keys, x)
    keys[0] = "c"
    assert_allclose([streams.step(keys, x)[0] for _ in range(3)], [one, two, three])
    streams.remove("c")
    assert_allclose(streams.step(keys, x)[0], one)


def test_measured_targets_guide_only_their_own_streams():
    model, keys, x, y = blended_model().monitored(), np.arange(30) % 3, signal(30), signal(30, 1, 1)
    y[(keys == 2) | (np.arange(30) > 15)] = np.nan
    stepped = model.streams().step(keys, x, y)
    pushed = model.streams().push({key: x[keys == key] for key in range(3)}, {0: y[::3], 1: y[1::3]})
    for key in range(3):
        assert_array_equal(stepped[key::3], model.stream().push(x[key::3], y[key::3]))
        assert_array_equal(stepped[key::3], pushed[key])


def test_mistakes_are_named():
    streams = blended_model().streams(limit=2)
    streams.add("a")
    for call, cause in [
        (lambda: streams.step(["a", "b", "c"], signal(3)), "'c' cannot join: the limit is 2"),
        (lambda: streams.step(["a", "b"], signal(3)), "2 keys for 3 frames"),
        (lambda: streams.step("ab", signal(2)), "a key for each frame"),
        (lambda: streams.step(np.array([np.nan]), signal(1)), "NaN cannot be"),
        (lambda: streams.push({"b": signal(3, 5)}), "stream 'b' .* 2 channels"),
        (lambda: streams.add("a"), "already"),
        (lambda: streams.add("b", model_named("feedback").stream().snapshot()), "another model"),
        (lambda: model_named("mfcc").streams().step(["a"], [0.0]), "use push"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
        assert list(streams) == ["a"]
    for call in streams.finish, streams.remove, streams.snapshot:
        with pytest.raises(KeyError):
            call("b")
    assert streams.step([], []).shape == (0, 1)


def test_the_manual_s_example_runs():
    page = (Path(__file__).parents[1] / "docs/streams.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
