"""Seeded nonsense. Each message gets a proper reply or a clear close, and a bystander notices nothing."""

import base64
import json
import logging
import random
from collections import Counter

import numpy as np
import pytest
from samples import model_named
from serving import ask, dial, sensor, serving, stream

from streamrk.model import document

CONVERSATIONS = 250
ODD = [None, True, -1, 0, 1, 2**40, 2**63, 10**400, 0.5, 1e30, 1e308, "", "\ud800", "int16", [], [[]], {}]


def forged_snapshot(rng, model):
    """With a valid checksum, so that it gets as far as a snapshot can."""
    content = document.unseal("snapshot", model.stream().snapshot())
    state, at = content["state"], rng.randrange(len(content["state"]))
    match rng.randrange(5):
        case 0:
            content[rng.choice(list(content))] = rng.choice([None, -1, 767_999, "", [], [1], {}])
        case 1:
            state[at] = rng.choice([state[at].ravel()[1:], state[at].astype("int64"), 3])
        case 2:
            del state[at]
        case _:
            values = [-1, 1, 399, 2**31, 2**62 - 1] + [3e38, -3e38] * (state[at].dtype.kind == "f")
            state[at] = np.full_like(state[at], rng.choice(values))
    return base64.b64encode(document.seal("snapshot", content)).decode()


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
        start["snapshot"] = forged_snapshot(rng, model)
    elif model.sample_rate:
        start |= {"sample_rate": rng.choice([8000, 16_000, 48_000]), "channels": rng.choice([1, 2, 64])}
    yield mangled(rng, start)
    for _ in range(6):
        frames = [[rng.choice(ODD) if rng.random() < 0.1 else rng.random() for _ in "xy"] for _ in "ab"]
        yield rng.choice(
            [
                rng.randbytes(rng.choice([0, 1, 16, 1024, 8192])),
                np.full(2048, rng.choice([0, 1e-320, 1, -1e30, 1e300, np.inf])).tobytes(),
                mangled(rng, {"type": "push", "frames": frames}),
                mangled(rng, {"type": rng.choice(["finish", "snapshot"])}),
            ]
        )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # numpy's, on the way to refusing a NaN
@pytest.mark.parametrize("kind", ["audio", "sensor"])
def test_nonsense_harms_no_one(kind, caplog):
    model = model_named("phones-en") if kind == "audio" else sensor()
    rng, seen, alone = random.Random(0), Counter(), model.stream()
    with serving(model) as server, stream(server.url, encoding="float64") as bystander:
        for number in range(CONVERSATIONS):
            with dial(server.url) as socket:
                for message in conversation(rng, model):
                    reply = ask(socket, message)
                    seen[reply["type"]] += 1
                    if reply["type"] == "closed":
                        assert reply["code"] in (1007, 1009) and reply["reason"]
                        break
                    assert all(
                        len(row) == len(model.outputs) for row in reply.get("outputs", []) if "first" in reply
                    )
            block = np.random.default_rng(number).uniform(-1, 1, (160, 1) if model.sample_rate else (1, 2))
            assert ask(bystander, block.tobytes())["outputs"] == alone.push(block).tolist()
    assert min(seen[reply] for reply in ("ready", "rows", "finished", "snapshot", "closed")) >= 10
    assert [record for record in caplog.records if record.levelno >= logging.ERROR] == []
