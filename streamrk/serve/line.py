"""One client's WebSocket, which waits only so long for it."""

import asyncio
import math
from time import monotonic
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect

from streamrk.serve import protocol

_REASON_BYTES = 123  # all that a close frame holds


class Line:
    """A wait of over `seconds` raises TimeoutError. Use it from the task that made it, and then `drop` it.

    All waits share one timer: an `asyncio.timeout` around each would cost more than a small model's step.
    """

    def __init__(self, socket: WebSocket, seconds: float) -> None:
        self._socket, self._seconds = socket, seconds
        self._deadline, self._listening, self._ran_out = math.inf, False, False
        self._task: Any = asyncio.current_task()
        self._check()

    async def receive(self) -> str | bytes:
        self._listening = True
        message = await self._wait(self._socket.receive())
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        return message["bytes"] if message.get("text") is None else message["text"]

    async def send(self, reply: dict[str, Any]) -> None:
        text = protocol.encode(reply).decode()
        await self._wait(self._socket.send({"type": "websocket.send", "text": text}))

    async def close(self, code: int, reason: str) -> None:
        reason = reason.encode()[:_REASON_BYTES].decode(errors="ignore")
        await self._wait(self._socket.send({"type": "websocket.close", "code": code, "reason": reason}))

    def stop_listening(self) -> None:
        """Time out a `receive` that is under way."""
        if self._listening:
            self._run_out()

    def drop(self) -> None:
        self._timer.cancel()

    async def _wait(self, call: Any) -> Any:
        self._deadline = monotonic() + self._seconds
        try:
            return await call
        except RuntimeError:  # uvicorn has closed the connection itself, over a broken frame
            raise WebSocketDisconnect from None
        except asyncio.CancelledError:
            if self._ran_out and not self._task.uncancel():
                raise TimeoutError from None
            raise
        finally:
            self._deadline, self._listening, self._ran_out = math.inf, False, False

    def _run_out(self) -> None:
        self._deadline, self._ran_out = math.inf, self._ran_out or self._task.cancel()

    def _check(self) -> None:
        if self._deadline <= monotonic():
            self._run_out()
        left = min(self._deadline - monotonic(), self._seconds)
        self._timer = asyncio.get_running_loop().call_later(left, self._check)
