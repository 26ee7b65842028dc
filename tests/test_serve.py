"""The protocol, the limits and the guard, against real servers on loopback."""

import asyncio
import base64
import contextlib
import itertools
import json
import logging
import socket as sockets
import threading
import time
from unittest.mock import AsyncMock

import httpx
import numpy as np
import pytest
from samples import DEMO, model_named, signal
from serving import ask, dial, receive, sensor, serving, stream
from websockets.exceptions import ConnectionClosed, InvalidStatus

from streamrk import Model, Stream
from streamrk.io.audio import read_audio
from streamrk.kernels import Gaussian
from streamrk.model.feedback import Feedback
from streamrk.serve import streams
from streamrk.serve.app import App
from streamrk.serve.guard import Access
from streamrk.serve.limits import Limits
from streamrk.serve.server import Server
from streamrk.speech.labeller import Labeller
from streamrk.speech.mouth import viseme_weights

TOKEN = "a-secret-for-the-tests"
FINISH, SNAPSHOT = {"type": "finish"}, {"type": "snapshot"}
web = httpx.Client(trust_env=False, timeout=60)


@pytest.fixture(autouse=True)
def no_errors_are_logged(caplog):
    yield
    errors = [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]
    assert [record for record in errors if record.name != "websockets.client"] == []


@pytest.fixture(scope="module")
def phones():
    with serving(model_named("phones-en")) as server:
        yield server.url


@pytest.fixture(scope="module")
def plant():
    with serving(sensor(), table_bytes=100_000, table_rows=1000) as server:
        yield server.url


@pytest.fixture(scope="module")
def speech():
    return (read_audio(DEMO)[0][:40_000] * 32767).astype("<i2")


def push(frames, **more):
    return {"type": "push", "frames": np.asarray(frames).tolist(), **more}


def joined(replies, field):
    return [item for reply in replies for item in reply[field]]


def assert_closed(socket, reply, code, cause):
    assert (reply["type"], reply["code"]) == ("closed", code) and cause in reply["reason"]
    with pytest.raises(ConnectionClosed) as closed:
        socket.recv(timeout=60)
    assert closed.value.rcvd.code == code and reply["reason"].startswith(closed.value.rcvd.reason)


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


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


def test_a_long_message_does_not_hold_up_other_streams(plant, monkeypatch):
    running, release, real = threading.Event(), threading.Event(), Stream.push

    def held_if_long(self, block, measured):
        if len(block) > 1000:
            running.set()
            release.wait(60)
        return real(self, block, measured)

    monkeypatch.setattr(Stream, "push", held_if_long)
    with stream(plant) as long, stream(plant) as short:
        long.send(signal(3000).tobytes())
        assert running.wait(60)
        assert len(ask(short, push(signal(1)))["outputs"]) == 1
        with pytest.raises(TimeoutError):
            long.recv(timeout=0)
        release.set()
        assert len(receive(long)["outputs"]) == 3000


def test_a_fast_sender_is_slowed_and_loses_nothing(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(streams, "sleep", sleep)
    monkeypatch.setattr(streams, "monotonic", lambda: 100.0)
    with (
        serving(sensor(), messages_per_second=2, frames_per_second=10) as server,
        stream(server.url) as socket,
    ):
        replies = [ask(socket, push(signal(count))) for count in (1, 1, 1, 20, 0)]
    assert waits == [-0.5, 0, 0.5, 2.5, 3] and replies[-1]["first"] == 23


def test_streams_are_limited_and_a_place_is_given_back():
    with serving(sensor(), streams=1) as server:
        with stream(server.url) as first, dial(server.url) as second:
            assert_closed(second, receive(second), 1013, "limit of 1 streams")
            assert ask(first, push(signal(1)))["type"] == "rows"
        wait_until(lambda: web.get(f"{server.url}/health").json()["streams"] == 0)
        with stream(server.url):
            pass


def test_silent_clients_are_closed():
    with serving(sensor(), idle_seconds=1, table_seconds=0.1) as server:
        address = "127.0.0.1", httpx.URL(server.url).port
        with (
            dial(server.url) as mute,
            stream(server.url) as idle,
            sockets.create_connection(address, 60) as half,
        ):
            half.sendall(b"GET /hea")
            assert_closed(mute, receive(mute), 1008, "no message came for 1 s")
            assert_closed(idle, reply := receive(idle), 1008, "no message came")
            assert reply["resume"]["first"] == 0
            with contextlib.suppress(ConnectionResetError):
                assert half.recv(1) == b""


def test_a_client_that_reads_nothing_is_dropped():
    limits = {"idle_seconds": 1, "table_seconds": 0.1, "frames_per_second": 10**8}
    with (
        serving(model_named("phones-en"), **limits) as server,
        dial(server.url, max_queue=1, close_timeout=0) as deaf,
    ):
        ask(deaf, {"type": "start", "sample_rate": 8000})
        with pytest.raises(ConnectionClosed):
            for _ in range(1000):
                deaf.send(bytes(480_000))
        wait_until(lambda: not server.server_state.connections)


def test_a_slow_reader_is_told_why_and_gets_no_misleading_snapshot():
    sent, socket = [], AsyncMock()

    async def send(message):
        sent.append(message)
        if len(sent) == 2:
            await asyncio.Future()

    socket.send = send
    socket.receive.side_effect = [{"type": "", "text": '{"type": "start"}'}, {"type": "", "bytes": bytes(16)}]
    asyncio.run(streams.Streams(sensor(), Limits(idle_seconds=0.01), {}).serve(socket))
    farewell = {"type": "closed", "code": 1008, "reason": "replies went unread for 0.01 s", "resume": None}
    assert json.loads(sent[2]["text"]) == farewell and sent[3]["code"] == 1008


def test_stopping_hands_each_stream_its_snapshot():
    x = signal(300)
    with (
        serving(sensor(), messages_per_second=50) as server,
        stream(server.url) as waiting,
        stream(server.url) as busy,
    ):
        for row in x:
            busy.send(row.tobytes())
        server.should_exit = True
        assert_closed(waiting, receive(waiting), 1012, "stopping")
        replies = []
        while (last := receive(busy))["type"] == "rows":
            replies.append(last)
    resumed = sensor().stream(state=base64.b64decode(last["resume"]["snapshot"]))
    outputs = joined(replies, "outputs") + resumed.push(x[len(replies) :]).tolist()
    np.testing.assert_allclose(outputs, sensor().predict(x), atol=1e-5)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "LocalHost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "evil.example", "Origin": "http://evil.example"}, 403),
        ({"Host": "localhost.evil.example"}, 403),
        ({"Origin": "http://evil.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_foreign_headers_are_refused(plant, headers, status):
    assert {web.get(plant + path, headers=headers).status_code for path in ("/", "/model")} == {status}


def test_foreign_pages_cannot_open_streams(plant):
    for path, origin, status in ("/stream", "http://evil.example", 403), ("/style.css", None, 404):
        with pytest.raises(InvalidStatus, match=str(status)):
            dial(plant, path, origin=origin)
    assert "default-src 'self'" in web.get(plant).headers["content-security-policy"]
    assert web.get(f"{plant}/%2e%2e/app.py").status_code == 404


def test_a_token_guards_all_but_the_page_and_health():
    access = Access(TOKEN, ["Plant.example"], ["https://app.example"])
    with serving(sensor(), access=access) as server:
        url, bearer = server.url, {"Authorization": f"Bearer {TOKEN}"}
        statuses = {"/": 200, "/health": 200, "/model": 401, "/table": 401, "/model?token=é": 401}
        assert {path: web.get(url + path).status_code for path in statuses} == statuses
        assert web.get(f"{url}/model", headers=bearer | {"Host": "plant.example"}).status_code == 200
        for path in "/stream", f"/stream?token={TOKEN[:-1]}":
            with pytest.raises(InvalidStatus, match="401"):
                dial(url, path)
        for path in "/stream%0A", "/stream/":
            with pytest.raises(InvalidStatus, match="40[14]"):
                dial(url, path)
        assert web.get(f"{url}/model%0A").status_code in (401, 404)
        for path, headers in (
            ("/stream", bearer),
            (f"/stream?token={TOKEN}", {"Origin": "https://app.example"}),
        ):
            with dial(url, path, additional_headers=headers) as socket:
                assert ask(socket, {"type": "start"})["type"] == "ready"


def test_it_listens_beyond_loopback_only_with_a_token(monkeypatch):
    monkeypatch.setattr(sockets, "create_server", lambda *_, **__: pytest.fail("it must not bind"))
    with pytest.raises(ValueError, match="STREAMRK_TOKEN"):
        Server(App(sensor()), "0.0.0.0")
    for settings in {"token": "short"}, {"hosts": ["http://a"]}, {"origins": ["*"]}:
        with pytest.raises(ValueError):
            Access(**settings)


def test_a_messy_table_is_read_like_any_other(plant):
    x = signal(30).round(3)
    lines = [f"{t};{'ab'[t % 2]};{heat};{flow};{t}".replace(".", ",") for t, (flow, heat) in enumerate(x)]
    text = "\r\n".join(["Température du four", "", "Time;Unit;HEAT;Flow;Y", *lines])
    result = web.post(f"{plant}/table", content=text.encode("utf-16")).json()
    for start in 0, 1:
        np.testing.assert_allclose(result["outputs"][start::2], sensor().predict(x[start::2]), atol=1e-5)
    assert (result["groups"][:2], result["times"][:2]) == (["a", "b"], ["0", "1"])
    assert result["measured"] == [list(range(30))]


@pytest.mark.parametrize(
    ("text", "status", "cause"),
    [
        ("flow,heat\n" + "1,2\n" * 1001, 422, "at most 1000 rows"),
        ("1" * 100_001, 413, "at most 100000 bytes"),
    ],
    ids=["rows", "bytes"],
)
def test_a_bad_table_is_refused_with_its_cause(plant, text, status, cause):
    response = web.post(f"{plant}/table", content=text)
    assert response.status_code == status and cause in response.json()["error"]


def test_a_table_that_takes_too_long_is_stopped_and_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with serving(sensor(), table_seconds=0.02) as server:
        assert web.post(f"{server.url}/table", content="flow,heat\n1,2\n").status_code == 408
    assert list(tmp_path.iterdir()) == []
