"""Listening, and stopping without losing anyone's place."""

import asyncio
import contextlib
import ipaddress
import logging
import socket
import time
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from streamrk.engine.checks import require
from streamrk.serve.app import App

log = logging.getLogger("streamrk")

_GRACE_SECONDS = 5


class Server(uvicorn.Server):
    """Binds when it is made; port 0 takes a free one. `run` serves until a signal, or `should_exit`."""

    def __init__(self, app: App, host: str = "127.0.0.1", port: int = 8000) -> None:
        self._app, self._listener = app, _listen(host, port, bool(app.access.token))
        self._deadlines: dict[Any, float] = {}
        address, port = self._listener.getsockname()[:2]
        address = "localhost" if ipaddress.ip_address(address).is_unspecified else address
        self.url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        config = uvicorn.Config(
            app.asgi,
            interface="asgi3",
            http="h11",
            ws="websockets-sansio",
            # Past this the connection is cut at once. Short of it, the client gets an explanation.
            ws_max_size=2 * app.limits.message_bytes + app.streams.snapshot_bytes,
            ws_per_message_deflate=False,
            ws_ping_interval=None,  # a pong would wait behind a fast sender's backlog
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            log_config=None,
            log_level="error",
            access_log=False,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        logging.getLogger("uvicorn.error").addFilter(_is_our_fault)
        super().__init__(config)

    async def startup(self, sockets: Any = None) -> None:
        await super().startup([self._listener])
        log.info("serving at %s%s", self.url, "/#token=YOUR_TOKEN" if self._app.access.token else "")

    async def on_tick(self, counter: int) -> bool:
        """Drop half-sent requests, and closed connections whose peer reads nothing. uvicorn keeps both."""
        now, limits = time.monotonic(), self._app.limits
        patience = limits.idle_seconds + limits.table_seconds
        self._deadlines = {
            connection: self._deadlines.get(connection, now + patience)
            for connection in self.server_state.connections
            if isinstance(connection, H11Protocol) or connection.transport.is_closing()
        }
        for connection, deadline in self._deadlines.items():
            if now > deadline:
                connection.transport.abort()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: Any = None) -> None:
        """uvicorn would close the WebSockets at once, before they have their snapshots."""
        for listener in self.servers:
            listener.close()
        self._app.streams.stop()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GRACE_SECONDS):
                while self._websockets() and not self.force_exit:
                    await asyncio.sleep(0.02)
        for connection in self._websockets():
            connection.transport.abort()
        await super().shutdown(sockets)

    def _websockets(self) -> list[Any]:
        return [each for each in self.server_state.connections if not isinstance(each, H11Protocol)]


def _listen(host: str, port: int, has_token: bool) -> socket.socket:
    require(0 <= port < 1 << 16, f"a port is from 0 to 65535, not {port}")
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 first
        require(
            has_token or ipaddress.ip_address(address[0]).is_loopback,
            f"other machines can reach {host}: set STREAMRK_TOKEN to a secret of 16 or more characters",
        )
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise OSError(
            f"cannot listen on {host}, port {port}: {str(error.strerror).partition(' (')[0]}"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _is_our_fault(record: logging.LogRecord) -> bool:
    """uvicorn logs a traceback when a client's text is not UTF-8, and when stopping cuts an upload short."""
    return not (record.exc_info and record.exc_info[0] in (UnicodeDecodeError, asyncio.CancelledError))
