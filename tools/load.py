"""Real-time audio streams against a new server on loopback: python -m tools.load [--saturate]"""

import argparse
import asyncio
import contextlib
import gc
import json
import os
import subprocess
import sys
import time
from array import array
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import numpy as np
import psutil
from uvicorn.loops.auto import auto_loop_factory
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed

import streamrk
from streamrk.io.audio import read_audio
from streamrk.model.model import BUNDLED
from tools.timing import print_table

MESSAGE_SECONDS = 0.02
DEADLINE_MS = 50
MOST_GROWTH_MB = 5
PATIENCE_SECONDS = 5  # for replies still owed when the audio ends
HEADER = ["streams", "frames", "lost", "median ms", "99% ms", "worst ms", "within 50 ms"]
HEADER += ["server µs a message", "server CPU", "client CPU", "memory MB", "held"]


class Reply(msgspec.Struct):
    """Only what is checked: parsing the rest would take the server's CPU time."""

    first: int = -1
    labels: list[str] = []


decode = msgspec.json.Decoder(Reply).decode


@dataclass
class Client:
    socket: ClientConnection
    begins: float = 0.0
    frames: int = 0  # that came, in order

    async def listen(self, messages: int, delays: array) -> None:
        with contextlib.suppress(ConnectionClosed):
            for number in range(messages + 1):
                reply = decode(await self.socket.recv(decode=False))
                # From when the message was due, so a client that falls behind cannot flatter the server.
                delays.append(time.perf_counter() - self.begins - number * MESSAGE_SECONDS)
                self.frames += len(reply.labels) * (reply.first == self.frames)


async def speak(clients: list[Client], blocks: list[bytes], messages: int) -> None:
    for number in range(messages + 1):
        for place, client in enumerate(clients):
            if (early := client.begins + number * MESSAGE_SECONDS - time.perf_counter()) > 0:
                await asyncio.sleep(max(early, 0.001))  # the event loop's clock has no finer tick
            elif place == 0:
                await asyncio.sleep(0)
            block = blocks[(number + 7 * place) % len(blocks)]
            with contextlib.suppress(ConnectionClosed):
                await client.socket.send(block if number < messages else '{"type": "finish"}')


async def sample_memory(server: psutil.Process, megabytes: list[float], seconds: float) -> None:
    """While the audio flows. At its end every stream allocates the state of a new sequence, once."""
    end = time.perf_counter() + 0.99 * seconds
    while time.perf_counter() < end:
        megabytes.append(server.memory_info().rss / 1e6)
        await asyncio.sleep(seconds / 50)


async def trial(url: str, server: psutil.Process, streams: int, seconds: float) -> tuple[bool, list[object]]:
    samples, rate = read_audio(BUNDLED / "demo.flac")
    size, messages = round(rate * MESSAGE_SECONDS), round(seconds / MESSAGE_SECONDS)
    pcm = (samples * 32767).astype("<i2")
    blocks = [pcm[at : at + size].tobytes() for at in range(0, len(pcm) - size, size)]
    expected = streams * len(streamrk.load("phones-en").predict(np.zeros(messages * size), rate))

    clients, delays, memory = [], array("f"), []
    for _ in range(streams):
        clients.append(
            Client(await connect(url, compression=None, ping_interval=None, close_timeout=1, proxy=None))
        )
        await clients[-1].socket.send(json.dumps({"type": "start", "sample_rate": rate}))
        await clients[-1].socket.recv()
    gc.collect()
    gc.freeze()
    began, server_cpu, client_cpu = time.perf_counter(), sum(server.cpu_times()[:2]), time.process_time()
    for place, client in enumerate(clients):
        client.begins = began + MESSAGE_SECONDS * place / streams
    sampler = asyncio.create_task(sample_memory(server, memory, seconds))
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds + PATIENCE_SECONDS):
            await asyncio.gather(
                speak(clients, blocks, messages), *(each.listen(messages, delays) for each in clients)
            )
    sampler.cancel()
    elapsed, client_cpu = time.perf_counter() - began, time.process_time() - client_cpu
    server_cpu = sum(server.cpu_times()[:2]) - server_cpu
    for client in clients:
        client.socket.transport.abort()

    milliseconds, lost = 1000 * np.asarray(delays), expected - sum(client.frames for client in clients)
    prompt = np.sum(milliseconds <= DEADLINE_MS) / (streams * (messages + 1))
    settled, last = memory[len(memory) // 5], memory[-1]
    held = lost == 0 and prompt >= 0.99 and last - settled <= MOST_GROWTH_MB
    return held, [
        streams,
        expected,
        lost,
        *(f"{delay:.1f}" for delay in np.percentile(milliseconds, [50, 99, 100])),
        f"{prompt:.2%}",
        f"{1e6 * server_cpu / len(delays):.0f}",
        f"{server_cpu / elapsed:.0%}",
        f"{client_cpu / elapsed:.0%}",
        f"{settled:.1f} to {last:.1f}",
        "yes" if held else "no",
    ]


@contextlib.contextmanager
def new_server(streams: int) -> Iterator[tuple[str, psutil.Process]]:
    command = [sys.executable, "-m", "streamrk", "serve", "--port", "0", "--max-streams", str(streams)]
    environment = os.environ | {"STREAMRK_TOKEN": ""}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            for line in process.stderr:
                if line.startswith("serving at"):
                    yield f"{line.split()[-1].replace('http', 'ws')}/stream", psutil.Process(process.pid)
                    return
                print(line, end="", file=sys.stderr)
            sys.exit("the server did not start")
        finally:
            process.terminate()
            print(process.stderr.read(), end="", file=sys.stderr)


def measure(streams: int, seconds: float) -> tuple[bool, list[object]]:
    print(f"{streams} streams for {seconds:g} s", file=sys.stderr)
    with new_server(streams) as (url, server), asyncio.Runner(loop_factory=auto_loop_factory()) as runner:
        return runner.run(trial(url, server, streams, seconds))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=100)
    parser.add_argument("--seconds", type=float, help="of each trial: 300, or 15 with --saturate")
    parser.add_argument("--saturate", action="store_true", help="find the most streams that are held, to 5%%")
    options = parser.parse_args()
    seconds = options.seconds or (15 if options.saturate else 300)
    rows, streams, most_held, least_failed = [], options.streams, 0, 0
    while True:
        held, row = measure(streams, seconds)
        rows.append(row)
        most_held, least_failed = (streams, least_failed) if held else (most_held, streams)
        if not options.saturate or 0 < least_failed <= max(1.05 * most_held, most_held + 1):
            break
        streams = (most_held + least_failed) // 2 if least_failed else streams * 3 // 2 + 1
    print_table(HEADER, sorted(rows))
    if options.saturate:
        print(f"It holds {most_held} streams, and not {least_failed}.")
    return 0 if most_held else 1


if __name__ == "__main__":
    sys.exit(main())
