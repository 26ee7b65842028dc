"""The open WebSockets: each gets its turn, keeps to the limits, and is told why it ends."""

import asyncio
import contextlib
from asyncio import sleep
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import NoReturn

import msgspec
import numpy as np
from starlette.websockets import WebSocket, WebSocketDisconnect

from streamrk.model.model import Model
from streamrk.serve import protocol
from streamrk.serve.limits import Limits
from streamrk.serve.protocol import Close, Closing, Start
from streamrk.serve.session import Reply, Session

_SHORT_FRAMES = 32  # up to here, the work costs less than handing it to a thread
_BURST_SECONDS = 1.0
_REASON_BYTES = 123  # all that a close frame holds
_STOPPING = Close.RESTART, "the server is stopping"


class Streams:
    def __init__(self, model: Model, limits: Limits, description: Reply) -> None:
        self._model, self._limits = model, limits
        self._ready = {"type": "ready", **description}
        self.count, self._stopping = 0, False
        self._listening: set[asyncio.Timeout] = set()
        # The engine releases the GIL, so long messages run here beside the short ones, on one core at most.
        self._worker = ThreadPoolExecutor(1)
        self.snapshot_bytes = self._warm_up()

    def _warm_up(self) -> int:
        """Compile all that a client can reach before one waits for it. Gives the largest snapshot's size."""
        model = self._model
        rate = protocol.sample_rates(model)[-1] if model.sample_rate else None
        session = Session(model, Start(rate, segments=bool(rate and model.labels)), self._limits)
        for data in b"", '{"type": "finish"}':
            session.plan(data).run()
        return len(protocol.encode(session.resume()))

    def stop(self) -> None:
        """End each stream once it has answered the message in hand."""
        self._stopping = True
        for timeout in self._listening:
            if not timeout.expired():
                timeout.reschedule(0)

    async def serve(self, socket: WebSocket) -> None:
        with contextlib.suppress(WebSocketDisconnect):
            await socket.accept()
            farewell = await self._converse(socket)
            with contextlib.suppress(TimeoutError):
                await self._send(socket, farewell)
                reason = farewell["reason"].encode()[:_REASON_BYTES].decode(errors="ignore")
                await self._transmit(
                    socket, {"type": "websocket.close", "code": farewell["code"], "reason": reason}
                )

    async def _converse(self, socket: WebSocket) -> Reply:
        """Answer messages until there is a cause to close, and give the last message."""
        session, limits = None, self._limits
        self.count += 1
        try:
            if self.count > limits.streams:
                raise Closing(Close.FULL, f"the server is at its limit of {limits.streams} streams")
            session = await self._start(await self._receive(socket))
            await self._send(socket, self._ready)
            await self._answer(socket, session)
        except Closing as closing:
            code, reason = closing.code, closing.reason
        except ValueError as error:
            code, reason = Close.BAD_MESSAGE, str(error)
        except TimeoutError:
            # A reply was dropped, so the client could not tell where a snapshot stands.
            session, code, reason = None, Close.IDLE, f"replies went unread for {limits.idle_seconds:g} s"
        finally:
            self.count -= 1
        return {"type": "closed", "code": int(code), "reason": reason, "resume": session and session.resume()}

    async def _start(self, data: str | bytes) -> Session:
        start = protocol.decode(data) if isinstance(data, str) else None
        if not isinstance(start, Start):
            raise ValueError('the first message must be {"type": "start"}')
        return await asyncio.wrap_future(self._worker.submit(Session, self._model, start, self._limits))

    async def _answer(self, socket: WebSocket, session: Session) -> NoReturn:
        limits, paid_until = self._limits, 0.0
        while True:
            frames, run = session.plan(await self._receive(socket))
            reply = run() if frames <= _SHORT_FRAMES else await self._run_long(run)
            await self._send(socket, reply)
            # Even a sleep of 0 matters: a client with a backlog would otherwise never give up its turn.
            now, cost = (
                monotonic(),
                max(1 / limits.messages_per_second, frames / limits.frames_per_second),
            )
            paid_until = max(paid_until, now - _BURST_SECONDS) + cost
            await sleep(paid_until - now)

    async def _run_long(self, run: Callable[[], Reply]) -> Reply:
        reply = await asyncio.wrap_future(self._worker.submit(run))
        # Writing numbers holds the GIL, so a thread is no help: other streams get a turn between the pieces.
        for field, rows in reply.items():
            if isinstance(rows, np.ndarray):
                pieces = []
                for at in range(0, len(rows), _SHORT_FRAMES):
                    pieces.append(protocol.encode(rows[at : at + _SHORT_FRAMES])[1:-1])
                    await sleep(0)
                reply[field] = msgspec.Raw(b"[%b]" % b",".join(pieces))
        return reply

    async def _receive(self, socket: WebSocket) -> str | bytes:
        if self._stopping:
            raise Closing(*_STOPPING)
        timeout = asyncio.timeout(self._limits.idle_seconds)
        try:
            async with timeout:
                self._listening.add(timeout)
                message = await socket.receive()
        except TimeoutError:
            idle = Close.IDLE, f"no message came for {self._limits.idle_seconds:g} s"
            raise Closing(*(_STOPPING if self._stopping else idle)) from None
        finally:
            self._listening.discard(timeout)
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        return message["bytes"] if message.get("text") is None else message["text"]

    async def _send(self, socket: WebSocket, reply: Reply) -> None:
        await self._transmit(socket, {"type": "websocket.send", "text": protocol.encode(reply).decode()})

    async def _transmit(self, socket: WebSocket, message: Reply) -> None:
        try:
            async with asyncio.timeout(self._limits.idle_seconds):
                await socket.send(message)
        except RuntimeError:  # uvicorn has closed the connection itself, over a broken frame
            raise WebSocketDisconnect from None
