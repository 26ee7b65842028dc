"""Turns, rates, idle clients, and stopping."""

import asyncio
import base64
import contextlib
import json
import socket as sockets
import threading
from unittest.mock import AsyncMock

import httpx
import numpy as np
import pytest
from samples import model_named, signal
from serving import (
    ask,
    assert_closed,
    dial,
    joined,
    push,
    receive,
    sensor,
    serving,
    stream,
    wait_until,
    web,
)
from websockets.exceptions import ConnectionClosed

from streamrk import Stream
from streamrk.serve import line, streams
from streamrk.serve.limits import Limits


def test_a_long_message_does_not_hold_up_other_streams(monkeypatch):
    running, release, real = threading.Event(), threading.Event(), Stream.push

    def held_if_long(self, block, measured):
        if len(block) > 1000:
            running.set()
            release.wait(60)
        return real(self, block, measured)

    monkeypatch.setattr(Stream, "push", held_if_long)
    with serving(sensor()) as server, stream(server.url) as long, stream(server.url) as short:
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


def test_the_idle_time_counts_from_each_message(monkeypatch):
    async def talk():
        async def receive():
            now[0] += 0.009
            await asyncio.sleep(0.02)  # the timer fires meanwhile
            return {"type": "", "bytes": b"x"}

        talker = line.Line(AsyncMock(receive=receive), 0.01)
        assert [await talker.receive() for _ in range(4)] == [b"x"] * 4
        talker.stop_listening()  # no wait is under way, so nothing happens
        await asyncio.sleep(0)
        talker.drop()

    now = [0.0]
    monkeypatch.setattr(line, "monotonic", lambda: now[0])
    asyncio.run(talk())
