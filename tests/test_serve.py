"""The protocol, against real servers on loopback."""

import base64
import itertools

import numpy as np
import pytest
from samples import DEMO, model_named, signal
from serving import (
    FINISH,
    SNAPSHOT,
    ask,
    assert_closed,
    dial,
    joined,
    push,
    sensor,
    serving,
    stream,
    wait_until,
    web,
)
from websockets.exceptions import ConnectionClosed

from streamrk import Model
from streamrk.io.audio import read_audio
from streamrk.kernels import Gaussian
from streamrk.model.feedback import Feedback
from streamrk.speech.labeller import Labeller
from streamrk.speech.mouth import viseme_weights


@pytest.fixture(scope="module")
def phones():
    with serving(model_named("phones-en")) as server:
        yield server.url


@pytest.fixture(scope="module")
def plant():
    with serving(sensor()) as server:
        yield server.url


@pytest.fixture(scope="module")
def speech():
    return (read_audio(DEMO)[0][:40_000] * 32767).astype("<i2")


def test_audio_gives_what_the_library_gives(phones, speech):
    model = model_named("phones-en")
    blocks = np.split(speech, [0, 1, 320, 640, 30_000])
    with stream(phones, segments=True, visemes=True) as socket:
        for _ in range(2):  # finish starts a new sequence
            replies = [ask(socket, message) for message in [*(block.tobytes() for block in blocks), FINISH]]
            updates = list(Labeller(model).run(blocks))
            expected = np.vstack([update.probabilities for update in updates])
            np.testing.assert_array_equal(joined(replies, "outputs"), expected)
            np.testing.assert_allclose(joined(replies, "visemes"), viseme_weights(expected, model.labels))
            assert joined(replies, "times") == model.times(len(expected)).tolist()
            assert joined(replies, "labels") == [label for update in updates for label in update.labels]
            segments = [list(segment) for update in updates for segment in update.segments]
            assert joined(replies, "segments")[:-1] == segments[:-1] and len(segments) > 10
            counts = [len(reply["outputs"]) for reply in replies]
            assert [reply["first"] for reply in replies] == np.cumsum([0, *counts[:-1]]).tolist()
            assert replies[-1]["type"] == "finished"


def test_a_client_reconnects_with_its_snapshot(phones, speech):
    stereo = (np.repeat(speech, 3)[:, None] / [32768, 65536]).astype("<f4")
    settings = {"sample_rate": 48_000, "channels": 2, "encoding": "float32", "segments": True}
    with stream(phones, **settings) as socket:
        before, resume = ask(socket, stereo[:50_001].tobytes()), ask(socket, SNAPSHOT)["resume"]
    with stream(phones, **settings, **resume) as socket:
        after = [ask(socket, stereo[50_001:].tobytes()), ask(socket, FINISH)]
    model = model_named("phones-en")
    expected = model.predict(stereo, 48_000)
    np.testing.assert_allclose(joined([before, *after], "outputs"), expected, atol=1e-5)
    assert joined([before, *after], "times") == model.times(len(expected)).tolist()
    assert after[0]["segments"][0][0] == pytest.approx(after[0]["times"][0], abs=0.02)
    assert model.stream(state=base64.b64decode(resume["snapshot"])).sample_rate == 48_000


def test_sensor_rows_come_as_json_or_binary_with_intervals(plant):
    x = signal(100)
    assert web.get(f"{plant}/model").json()["outputs"] == ["y", "y_low", "y_high", "novelty"]
    with stream(plant) as socket, stream(plant) as other:
        replies = [ask(socket, push(x[:1])), ask(other, push(-x)), ask(socket, push([]))]
        replies.append(ask(socket, x[1:].astype("<f8").tobytes()))
        assert web.get(f"{plant}/health").json() == {"status": "ok", "streams": 2}
    del replies[1]
    np.testing.assert_allclose(joined(replies, "outputs"), sensor().predict(x), atol=1e-5)


def test_measured_targets_set_a_feedback_model_s_state():
    random, one = np.random.default_rng(0), np.eye(1)
    parts = [random.normal(0, 0.3, shape) for shape in [(2,), (3, 1), (4, 2), (5, 2), (9, 2)]]
    loop = Feedback(Gaussian(), *parts, np.full(3, 9.0), one, one, one[0], np.zeros(0, int))
    model, x = Model((loop,), ("a", "b"), ("y",)), signal(4)
    with serving(model) as server, stream(server.url) as socket:
        outputs = ask(socket, push(x, measured=[[1], [None], [2], [None]]))["outputs"]
    np.testing.assert_allclose(outputs, model.stream().push(x, [1, np.nan, 2, np.nan]))
    assert not np.allclose(outputs, model.predict(x))


def test_a_classifier_with_a_delay_gives_every_label():
    model, x = model_named("lssvm-budgeted-delayed"), signal(9)
    with serving(model) as server, stream(server.url) as socket:
        replies = [ask(socket, push(x)), ask(socket, FINISH)]
    assert [len(reply["labels"]) for reply in replies] == [7, 2]
    assert joined(replies, "labels") == [model.labels[best] for best in model.predict(x).argmax(axis=1)]


@pytest.mark.parametrize(
    ("message", "code", "cause"),
    [
        ("{", 1007, "truncated"),
        ('{"a":' + "[" * 100_000, 1007, "not a start, push"),
        ({"type": "é" * 500}, 1007, "not a start, push"),
        ({"type": "start"}, 1007, "started already"),
        ({"type": "push", "frames": [[1, "2"]]}, 1007, "$.frames[0][1]"),
        ({"type": "push", "frames": [[1, 2], [3]]}, 1007, "flow, heat"),
        (push([[1, 2]], measured=[]), 1007, "one row for each frame"),
        (push([[1, 2], [1e31, 0]]), 1007, "row 1"),
        (np.array([0.0] * 999 + [np.nan]).tobytes(), 1007, "row 499"),
        (bytes(17), 1007, "17 bytes are not whole rows of 2 × float64"),
        (bytes(16 * 3001), 1009, "3000 frames"),
        (" " * (2**20 + 1), 1009, "1048576 bytes"),
    ],
    ids=itertools.count(),
)
def test_a_bad_message_closes_its_stream_and_loses_nothing(plant, message, code, cause):
    x = signal(20)
    with stream(plant) as socket:
        before, reply = ask(socket, push(x[:10])), ask(socket, message)
        assert_closed(socket, reply, code, cause)
    with stream(plant, **reply["resume"]) as socket:
        after = ask(socket, push(x[10:]))
    assert after["first"] == 10
    np.testing.assert_allclose(joined([before, after], "outputs"), sensor().predict(x), atol=1e-5)


def test_a_bad_start_names_its_cause(phones, plant):
    def snapshot(model, rate=None):
        return base64.b64encode(model.stream(rate).snapshot()).decode()

    for url, start, cause in [
        (phones, {"type": "finish"}, "first message"),
        (phones, {"rate": 8000}, "unknown field `rate`"),
        (phones, {"sample_rate": 191_999}, "one of 8000, 11025"),
        (phones, {"sample_rate": 0}, "one of 8000, 11025"),
        (phones, {"channels": 0}, "$.channels"),
        (phones, {"snapshot": snapshot(model_named("phones-en"), 15_000)}, "taken at 15000 Hz"),
        (phones, {"snapshot": snapshot(sensor())}, "another model"),
        (plant, {"snapshot": "AAAA"}, "not a streamrk snapshot"),
        (plant, {"sample_rate": 16_000}, "no sample rate"),
        (plant, {"channels": 2}, "sensor rows"),
        (plant, {"visemes": True}, "does not label audio"),
    ]:
        with dial(url) as socket:
            assert_closed(socket, ask(socket, {"type": "start"} | start), 1007, cause)


def test_broken_frames_are_cut_off_by_the_transport(plant):
    for data, text, code in (b"\xff", True, 1007), (bytes(3 << 20), False, 1009):
        with stream(plant) as socket, pytest.raises(ConnectionClosed) as closed:
            socket.send(data, text=text)
            socket.recv(timeout=60)
        assert closed.value.rcvd is None or closed.value.rcvd.code == code  # None: reset while still sending
    wait_until(lambda: web.get(f"{plant}/health").json()["streams"] == 0)
