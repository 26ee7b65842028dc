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
from streamrk.serve.line import Line
from streamrk.serve.protocol import Close, Closing, Start
from streamrk.serve.session import Reply, Session

# A short message takes under a millisecond, and is not worth handing to a thread. Work is in multiplications.
_SHORT_FRAMES, _SHORT_WORK, _KERNEL_WORK = (32, 512), 1 << 24, 16
_PIECE_NUMBERS = 4096
_BURST_SECONDS = 1.0


class Streams:
    def __init__(self, model: Model, limits: Limits, description: Reply) -> None:
        self._model, self._limits = model, limits
        self._ready = {"type": "ready", **description}
        self.count, self._stopping = 0, False
        self._lines: set[Line] = set()
        work = max(model.cells, 1) * (len(model.inputs) + len(model.outputs) + _KERNEL_WORK)
        self._short_frames = np.clip(_SHORT_WORK // work, *_SHORT_FRAMES).item()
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
        for line in self._lines:
            line.stop_listening()

    async def serve(self, socket: WebSocket) -> None:
        self._lines.add(line := Line(socket, self._limits.idle_seconds))
        try:
            with contextlib.suppress(WebSocketDisconnect, TimeoutError):
                await socket.accept()
                await line.send(farewell := await self._converse(line))
                await line.close(farewell["code"], farewell["reason"])
        finally:
            self._lines.remove(line)
            line.drop()

    async def _converse(self, line: Line) -> Reply:
        """Answer messages until there is a cause to close, and give the last message."""
        session, limits = None, self._limits
        self.count += 1
        try:
            if self.count > limits.streams:
                raise Closing(Close.FULL, f"the server is at its limit of {limits.streams} streams")
            session = await self._start(await self._receive(line))
            await line.send(self._ready)
            await self._answer(line, session)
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

    async def _answer(self, line: Line, session: Session) -> NoReturn:
        limits, paid_until = self._limits, 0.0
        while True:
            frames, run = session.plan(await self._receive(line))
            reply = run() if frames <= self._short_frames else await self._run_long(run)
            await line.send(reply)
            # Even a sleep of 0 matters: a client with a backlog would otherwise never give up its turn.
            cost = max(1 / limits.messages_per_second, frames / limits.frames_per_second)
            now = monotonic()
            paid_until = max(paid_until, now - _BURST_SECONDS) + cost
            await sleep(paid_until - now)

    async def _run_long(self, run: Callable[[], Reply]) -> Reply:
        reply = await asyncio.wrap_future(self._worker.submit(run))
        # Writing numbers holds the GIL, so a thread is no help: other streams get a turn between the pieces.
        for field, rows in reply.items():
            if isinstance(rows, np.ndarray) and rows.size > _PIECE_NUMBERS:
                pieces = []
                for piece in np.array_split(rows, min(len(rows), -(-rows.size // _PIECE_NUMBERS))):
                    pieces.append(protocol.encode(piece)[1:-1])
                    await sleep(0)
                reply[field] = msgspec.Raw(b"[%b]" % b",".join(pieces))
        return reply

    async def _receive(self, line: Line) -> str | bytes:
        if not self._stopping:
            try:
                return await line.receive()
            except TimeoutError:
                if not self._stopping:
                    reason = f"no message came for {self._limits.idle_seconds:g} s"
                    raise Closing(Close.IDLE, reason) from None
        raise Closing(Close.RESTART, "the server is stopping")
