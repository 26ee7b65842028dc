"""Real servers on loopback, and their models, for the tests of the server and its page."""

import contextlib
import dataclasses
import functools
import json
import logging
import threading
import time
from logging.handlers import BufferingHandler

import httpx
import numpy as np
import pytest
from samples import plant
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

import streamrk
from streamrk.model.trust import Largest
from streamrk.serve.app import App
from streamrk.serve.limits import Limits
from streamrk.serve.server import Server

MARKUP = "<img src=x onerror=alert(1)>"
FINISH, SNAPSHOT = {"type": "finish"}, {"type": "snapshot"}
web = httpx.Client(trust_env=False, timeout=60)


@functools.cache
def sensor(target="y"):
    """Intervals of ±0.1, and a novelty that is the largest input."""
    x, y = plant(300)
    model = streamrk.LSSVMRegressor(streamrk.kernels.Gaussian(0.5, 0.7), budget=128).fit(x, y).model_
    names = {"inputs": ("flow", "heat"), "targets": (target,), "group": "unit"}
    return dataclasses.replace(model, **names, watch=(Largest(),), errors=np.full((2, 1), 0.1)).monitored()


@contextlib.contextmanager
def serving(model, name="model", access=None, port=0, **limits):
    """It must log no error."""
    errors = BufferingHandler(1000)
    errors.addFilter(lambda record: record.levelno >= logging.ERROR and record.name != "websockets.client")
    logging.root.addHandler(errors)
    server = Server(App(model, name, access, Limits(**limits)), port=port)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        yield server
    finally:
        server.should_exit = True
        thread.join()
        logging.root.removeHandler(errors)
    assert errors.buffer == []


def dial(url, path="/stream", **options):
    return connect(url.replace("http", "ws") + path, proxy=None, max_size=None, **options)


def receive(socket):
    return json.loads(socket.recv(timeout=60))


def ask(socket, message):
    with contextlib.suppress(ConnectionClosed):
        socket.send(json.dumps(message) if isinstance(message, dict) else message)
    return receive(socket)


@contextlib.contextmanager
def stream(url, **start):
    with dial(url) as socket:
        assert (ready := ask(socket, {"type": "start", **start}))["type"] == "ready", ready
        yield socket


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
