"""Label a recording through `streamrk serve`: python examples/client.py FILE [ws://127.0.0.1:8000/stream]

If the server restarts part way, the client carries on from the snapshot that it was handed.
"""

import contextlib
import json
import os
import sys
import time

import soundfile
from websockets.exceptions import ConnectionClosed, InvalidMessage
from websockets.sync.client import connect

RESTART = 1012

audio, rate = soundfile.read(sys.argv[1], dtype="float32", always_2d=True)
url = sys.argv[2] if sys.argv[2:] else "ws://127.0.0.1:8000/stream"
headers = {"Authorization": f"Bearer {os.environ.get('STREAMRK_TOKEN', '')}".strip()}
start = {"type": "start", "sample_rate": rate, "channels": audio.shape[1], "encoding": "float32"}


def ask(socket, message):
    """Every message gets one reply."""
    with contextlib.suppress(ConnectionClosed):  # the server's last message is still there to read
        socket.send(message)
    return json.loads(socket.recv())


def open_socket():
    for _ in range(60):
        with contextlib.suppress(ConnectionError, ConnectionClosed, InvalidMessage):
            return connect(url, additional_headers=headers, max_size=None)
        time.sleep(0.5)
    sys.exit(f"no server at {url}")


def replies(messages):
    resume, answered = {}, 0
    while answered < len(messages):
        with open_socket() as socket:
            reply = ask(socket, json.dumps(start | resume))
            while reply["type"] != "closed" and answered < len(messages):
                reply = ask(socket, messages[answered])
                if reply["type"] != "closed":
                    answered += 1
                    yield reply
        if reply["type"] == "closed":
            if reply["code"] != RESTART:
                sys.exit(reply["reason"])
            resume = reply["resume"] or resume


blocks = [audio[at : at + rate // 10].astype("<f4").tobytes() for at in range(0, len(audio), rate // 10)]
for reply in replies([*blocks, json.dumps({"type": "finish"})]):
    for centre, label in zip(reply["times"], reply["labels"], strict=True):
        print(f"{centre:.4f},{label}", flush=True)
