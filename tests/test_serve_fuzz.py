"""Seeded nonsense. Each message gets a proper reply or a clear close, and a bystander notices nothing."""

import base64
import contextlib
import json
import os
import random
import socket as sockets
from collections import Counter

import numpy as np
import pytest
from samples import model_named
from serving import ask, dial, sensor, serving, stream, wait_until, web

from streamrk.serve import protocol, table
from tools.fuzz.building import Builder
from tools.fuzz.cases import forged

CASES = int(os.environ.get("FUZZ_CASES", 100))  # of each test
MODELS = ["phones-en", "blend-monitored", "lssvm-budgeted-delayed", "hopped"]
ODD = [None, True, -1, 0, 1, 2**40, 2**63, 10**400, 0.5, 1e30, 1e308, "", "\ud800", "int16", [], [[]], {}]


def mangled(rng, message):
    match rng.randrange(6):
        case 0:
            fields = [
                "type",
                "sample_rate",
                "channels",
                "encoding",
                "snapshot",
                "first",
                "frames",
                "measured",
            ]
            return json.dumps(message | {rng.choice(fields): rng.choice(ODD)})
        case 1:
            text = json.dumps(message)
            at = rng.randrange(len(text))
            return text[:at] + rng.choice(["", "\0", '"', "[", "}", "-", "e999", "é"]) + text[at + 1 :]
    return json.dumps(message)


def conversation(rng, model):
    start = {"type": "start", "encoding": rng.choice(["int16", "float32", "float64"])}
    if model.sample_rate:
        start |= {"segments": rng.random() < 0.5, "visemes": rng.random() < 0.5}
    if rng.random() < 0.4:
        builder = Builder(np.random.default_rng(rng.getrandbits(32)), (), ())
        start["snapshot"] = base64.b64encode(forged(builder, model)[:600_000]).decode()  # or it is cut off
    elif model.sample_rate:
        start |= {"sample_rate": rng.choice([8000, 16_000, 48_000]), "channels": rng.choice([1, 2, 64])}
    yield mangled(rng, start)
    for _ in range(6):
        frames = [[rng.choice(ODD) if rng.random() < 0.1 else rng.random() for _ in "xy"] for _ in "ab"]
        measured = [[rng.choice([*ODD, *[0.5, None] * 9])] for _ in frames]
        yield rng.choice(
            [
                rng.randbytes(rng.choice([0, 1, 16, 1024, 8192])),
                np.full(2048, rng.choice([0, 1e-320, 1, -1e30, 1e300, np.inf])).tobytes(),
                mangled(rng, {"type": "push", "frames": frames}),
                mangled(rng, {"type": "push", "frames": [[0.1, 0.2]] * 2, "measured": measured}),
                mangled(rng, {"type": rng.choice(["finish", "snapshot"])}),
            ]
        )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # numpy's, on the way to refusing a NaN
@pytest.mark.parametrize("name", MODELS)
def test_nonsense_harms_no_one(name):
    model = model_named(name)
    rng, seen, alone = random.Random(0), Counter(), model.stream()
    with serving(model) as server, stream(server.url, encoding="float64") as bystander:
        for number in range(CASES):
            with dial(server.url) as socket:
                for message in conversation(rng, model):
                    reply = ask(socket, message)
                    seen[reply["type"]] += 1
                    if reply["type"] == "closed":
                        assert reply["code"] in (1007, 1009) and 0 < len(reply["reason"]) < 500
                        break
                    for row in reply["outputs"] if "first" in reply else ():
                        assert len(row) == len(model.outputs) and None not in row  # None is JSON's NaN
            block = np.random.default_rng(number).uniform(-1, 1, (160, 1) if model.sample_rate else (1, 2))
            assert ask(bystander, block.tobytes())["outputs"] == alone.push(block).tolist()
    print(name, dict(seen))
    assert min(seen[reply] for reply in ("ready", "rows", "finished", "snapshot", "closed")) >= 2


def garbled(rng, data):
    data = bytearray(data)
    odd = [
        b"",
        b"\0",
        b"\xff",
        b'"',
        b"\n",
        b"\r",
        b",",
        b";",
        b"%",
        b"../",
        b"-",
        b"e999",
        b"9" * 30,
        b"<b>",
    ]
    for _ in range(rng.choice([1, 2, 8])):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 1, 1, 5, 40])] = rng.choice([*odd, rng.randbytes(2)])
    return bytes(data)


def test_garbled_requests_and_frames_harm_no_one():
    upgrade = b"GET /stream HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    upgrade += b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
    frames = b'\x81\x90\0\0\0\0{"type":"start"}' + (b"\x82\x90" + bytes(20)) * 3
    page = b"GET /main.js?token=a HTTP/1.1\r\nHost: localhost\r\nRange: bytes=0-9\r\nOrigin: http://localhost\r\n\r\n"
    rng = random.Random(0)
    with serving(sensor()) as server:
        for _ in range(CASES):
            for request, later in (page, b""), (upgrade, b""), (upgrade, frames):
                with (
                    sockets.create_connection(("127.0.0.1", int(server.url.split(":")[-1])), 60) as peer,
                    contextlib.suppress(ConnectionError),
                ):
                    peer.sendall(request if later else garbled(rng, request))
                    if later:
                        assert peer.recv(4096).startswith(b"HTTP/1.1 101")
                        peer.sendall(garbled(rng, later))
                    peer.shutdown(sockets.SHUT_WR)
                    assert not peer.recv(4096).startswith(b"HTTP/1.1 5")
        wait_until(lambda: web.get(f"{server.url}/health").json()["streams"] == 0)


def test_a_garbled_table_gives_a_row_for_each_row_or_its_cause(tmp_path, monkeypatch):
    """In this process: an upload's own takes a second to start."""
    monkeypatch.chdir(tmp_path)
    rows = [f"2024-01-01 10:00:{t:02},{'ab'[t % 2]},0.{t},-0.{t},{t}" for t in range(12)]
    lines = [json.dumps({"flow": t / 9, "heat": 0.5, "unit": "a"}) for t in range(9)]
    text = "\n".join(["time,unit,flow,heat,y", *rows])
    files = text.encode(), text.replace(",", ";").encode("utf-16"), "\n".join(lines).encode()
    rng, seen = random.Random(0), Counter()
    for _ in range(CASES):
        (tmp_path / table.NAME).write_bytes(garbled(rng, rng.choice(files)))
        try:
            result = table.predict(sensor(), 1000)
        except ValueError as error:
            seen["refused"] += 1
            assert protocol.encode(str(error)) != b'""'
        else:
            seen["read"] += 1
            reply = json.loads(protocol.encode(result))
            columns = reply["sequences"], reply["times"], reply["groups"], *reply["measured"]
            assert {len(column) for column in columns if column is not None} == {len(reply["outputs"])}
    print(dict(seen))
    assert min(seen["refused"], seen["read"]) >= 5
