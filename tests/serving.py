"""Real servers on loopback, and their models, for the tests of the server and its page."""

import contextlib
import dataclasses
import functools
import json
import threading

import numpy as np
from samples import plant
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

import streamrk
from streamrk.model.trust import Largest
from streamrk.serve.app import App
from streamrk.serve.limits import Limits
from streamrk.serve.server import Server

MARKUP = "<img src=x onerror=alert(1)>"


@functools.cache
def sensor(target="y"):
    """Intervals of ±0.1, and a novelty that is the largest input."""
    x, y = plant(300)
    model = streamrk.LSSVMRegressor(streamrk.kernels.Gaussian(0.5, 0.7), budget=128).fit(x, y).model_
    names = {"inputs": ("flow", "heat"), "targets": (target,), "group": "unit"}
    return dataclasses.replace(model, **names, watch=(Largest(),), errors=np.full((2, 1), 0.1)).monitored()


@contextlib.contextmanager
def serving(model, name="model", access=None, port=0, **limits):
    server = Server(App(model, name, access, Limits(**limits)), port=port)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        yield server
    finally:
        server.should_exit = True
        thread.join()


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
