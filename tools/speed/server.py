"""What a frame costs through the server, beside the model alone and an echo of the same message."""

import asyncio
import functools
import gc
import itertools
import multiprocessing
import threading
import time
from multiprocessing.connection import Connection

import numpy as np
from starlette.applications import Starlette
from starlette.routing import WebSocketRoute
from starlette.websockets import WebSocket
from uvicorn.loops.auto import auto_loop_factory
from websockets.asyncio.client import connect

import streamrk
from streamrk.serve.app import App
from streamrk.serve.guard import Guard
from streamrk.serve.limits import Limits
from streamrk.serve.server import Server
from tools.speed.models import tape
from tools.timing import microseconds, print_table, repeated

_REPEATS = 50  # an audio stream's first pushes finish no frame, so no single one will do


async def echo(socket: WebSocket) -> None:
    await socket.accept()
    while (message := await socket.receive())["type"] == "websocket.receive":
        await socket.send(message | {"type": "websocket.send"})


def serve_all(models: list[streamrk.Model], pipe: Connection) -> None:
    """A server for each model, and then an echo, with no limit on a stream's rate."""
    limits = Limits(messages_per_second=10**8, frames_per_second=10**8)
    apps = [App(model, limits=limits) for model in (*models, models[0])]
    apps[-1].asgi = Guard(Starlette(routes=[WebSocketRoute("/stream", echo)]), apps[-1].access)
    servers = [Server(app, port=0) for app in apps]
    gc.freeze()
    for server in servers:
        threading.Thread(target=server.run, daemon=True).start()
    pipe.send([f"{server.url.replace('http', 'ws')}/stream" for server in servers])
    while pipe.recv():
        pipe.send(time.process_time())


async def converse(url: str, message: bytes, pipe: Connection, seconds: float) -> np.ndarray:
    """The median round trip and the server's mean CPU time, in µs, with one message in flight."""

    def server_cpu() -> float:
        pipe.send(True)
        return pipe.recv()

    async with connect(url, compression=None, ping_interval=None, max_size=None, proxy=None) as socket:
        for first in '{"type": "start"}', message, message:
            await socket.send(first)
            await socket.recv()
        cpu, times = server_cpu(), [time.perf_counter()]
        while times[-1] - times[0] < seconds:
            await socket.send(message)
            await socket.recv(decode=False)
            times.append(time.perf_counter())
        return 1e6 * np.array([np.median(np.diff(times)), (server_cpu() - cpu) / (len(times) - 1)])


def tables(toy: bool) -> None:
    models = {
        "2,048 × 1": tape(2048, 1, "float32"),
        "8,192 × 39": tape(8192, 39, "float32"),
        "`phones-en`": streamrk.load("phones-en"),
    }
    rounds, seconds = (1, 0.01) if toy else (5, 0.15)
    pipe, far_end = multiprocessing.Pipe()
    child = multiprocessing.get_context("spawn").Process(
        target=serve_all, args=(list(models.values()), far_end), daemon=True
    )
    child.start()
    far_end.close()
    (*urls, echo_url), rows, random = pipe.recv(), [], np.random.default_rng(0)
    served = zip(urls, models.items(), strict=True)
    with asyncio.Runner(loop_factory=auto_loop_factory()) as runner:
        for (url, (name, model)), frames in itertools.product(served, (1, 256)):
            if model.sample_rate:
                block = random.integers(-3000, 3000, round(frames * model.hop * model.sample_rate), "<i2")
            else:
                block = random.normal(size=(frames, len(model.inputs)))
            trials = [
                [runner.run(converse(each, block.tobytes(), pipe, seconds)) for each in (url, echo_url)]
                for _ in range(rounds)
            ]
            (trip, cpu), (echo_trip, echo_cpu) = np.min(trials, axis=0) / frames
            push = functools.partial(model.stream().push, block)
            alone = microseconds({name: repeated(push, frames, _REPEATS)}, rounds)[name]
            rows.append([name, frames, *(f"{each:.3g}" for each in (trip, echo_trip, cpu, echo_cpu, alone))])
    pipe.send(False)
    child.join()
    header = ["µs a frame, through the server", "frames a message", "round trip", "an echo's"]
    print_table([*header, "server's CPU", "an echo's", "`push` alone"], rows)
