"""Model files and snapshots."""

import contextlib
import hashlib
import os
import re
import threading
import tracemalloc
from pathlib import Path

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import model_named

import streamrk
from streamrk import Model
from streamrk.engine.checks import field_types
from streamrk.model import codec

GOLDEN = Path(__file__).parent / "golden"
MANUAL = Path(__file__).parents[1] / "docs" / "format.md"


def resealed(document):
    body = msgpack.packb(document)[:-32]
    return body + hashlib.sha256(body).digest()


@pytest.mark.parametrize("name", ["v1-audio", "v1-sensor", "v2-sensor"])
def test_golden_files_open_and_give_their_recorded_outputs(name):
    model, record = streamrk.load(GOLDEN / f"{name}.msgpack"), np.load(GOLDEN / f"{name}.npz")
    stream = model.stream(state=(GOLDEN / f"{name}.snapshot").read_bytes())
    assert_allclose(model.predict(record["input"], stream.sample_rate or None), record["output"], atol=1e-4)
    rest = np.concatenate([stream.push(record["input"][record["cut"] :]), stream.finish()])
    assert len(rest) > 5
    assert_allclose(rest, record["output"][-len(rest) :], atol=1e-4)


def test_the_golden_files_and_the_manual_cover_every_kind_and_field():
    golden, manual = (
        b"".join(path.read_bytes() for path in GOLDEN.glob("*.msgpack")),
        MANUAL.read_text("utf-8"),
    )
    for kind, cls in codec.KINDS.items():
        assert msgpack.packb("kind") + msgpack.packb(kind) in golden, kind
        assert all(f"`{word}`" in manual for word in (kind, *field_types(cls))), kind


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-1], "cut short or damaged"),
        (lambda data: data[:40], "cut short or damaged"),
        (lambda data: data + b"\0", "cut short or damaged"),
        (lambda data: data.replace(b"\n", b"\r\n"), "damaged.*text mode"),
        (lambda data: data.replace(b"\r", b"\n"), "damaged.*text mode"),
        (lambda data: data.decode(errors="replace").encode(), "not a streamrk model"),
        (lambda data: b"", "it is empty"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\n", "git lfs pull"),
        (lambda data: resealed({"format": "streamrk-model", "sha256": bytes(32)}), "malformed"),
        (lambda data: resealed({"format": "streamrk-model", "x": [[[]] * 999] * 999, "y": data}), "items"),
        (lambda data: b"u,y\n1,2\n", "not a streamrk model"),
        (lambda data: msgpack.packb({"weights": [1, 2]}), "not a streamrk model"),
        (lambda data: Model.from_bytes(data).stream().snapshot(), "not a streamrk model"),
        (lambda data: resealed(msgpack.unpackb(data) | {"version": 99}), "newer.*upgrade"),
    ],
)
def test_a_bad_file_gets_one_clear_error(tmp_path, spoil, cause):
    path = tmp_path / "plant.msgpack"
    path.write_bytes(spoil((GOLDEN / "v1-sensor.msgpack").read_bytes()))
    with pytest.raises(ValueError, match=f"cannot load .*plant.msgpack: .*{cause}"):
        streamrk.load(path)


def test_a_model_comes_through_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=model_named("phones-en").save, args=[pipe])
    writer.start()
    assert streamrk.load(pipe).checksum == model_named("phones-en").checksum
    writer.join()
    assert pipe.is_fifo()


def test_what_is_no_file_or_too_large_is_refused_unread(tmp_path):
    (huge := tmp_path / "huge").write_bytes(model_named("stack").to_bytes())
    os.truncate(huge, 2**31 + 1)
    tracemalloc.start()
    for path, cause in (tmp_path, "a folder"), ("/dev/zero", "not a streamrk model"), (huge, "2 GiB"):
        with pytest.raises(ValueError, match=cause):
            streamrk.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_an_endless_pipe_is_cut_off(tmp_path, monkeypatch):
    def pour():
        with contextlib.suppress(BrokenPipeError), pipe.open("wb", 0) as file:
            while True:
                file.write(model_named("phones-en").to_bytes())

    monkeypatch.setattr("streamrk.model.document.MAX_FILE_BYTES", 1 << 20)
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pour).start()
    with pytest.raises(ValueError, match="over the limit"):
        streamrk.load(pipe)


@settings(max_examples=300)
@given(st.data())
def test_any_flipped_bit_is_noticed(data):
    damaged = bytearray(model_named("stack").to_bytes())
    damaged[data.draw(st.integers(0, len(damaged) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    with pytest.raises(ValueError):
        Model.from_bytes(bytes(damaged))


def test_a_snapshot_from_another_model_or_rate_is_refused():
    with pytest.raises(ValueError, match="another model"):
        model_named("linear-float64").stream(state=model_named("gaussian-float64").stream().snapshot())
    with pytest.raises(ValueError, match="taken at 48000 Hz"):
        model_named("mfcc").stream(44_100, state=model_named("mfcc").stream(48_000).snapshot())


def test_a_model_cannot_be_changed():
    model = model_named("gaussian-float64")
    with pytest.raises(AttributeError):
        model.labels = ("a",)
    with pytest.raises(ValueError, match="read-only"):
        model.stages[0].weights[0] = 0


def test_the_bundled_model_is_small_and_holds_no_paths():
    data = streamrk.load("phones-en").to_bytes()
    assert len(data) < 10e6
    assert not re.search(rb"/(home|tmp|work|Users)/", data)
