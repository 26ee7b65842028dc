"""Who may use the server. Any web page can make a browser call a loopback port, so headers are checked."""

import hmac
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamrk.engine.checks import require

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_PUBLIC_PATH = re.compile(r"/(health|\w+\.(html|css|js|svg))?")
_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
    "connection": "close",  # so that a connection's age is its request's
}


def refusal(status: int, reason: str) -> JSONResponse:
    return JSONResponse({"error": reason}, status)


@dataclass(frozen=True)
class Access:
    token: str = field(default="", repr=False)
    hosts: Sequence[str] = ()  # names for this server, beside loopback and its own address
    origins: Sequence[str] = ()  # other sites whose pages may open streams

    def __post_init__(self) -> None:
        require(
            re.fullmatch(r"|[\w.~-]{16,}", self.token, re.ASCII),
            "a token is 16 or more letters, digits, or any of . _ ~ -",
        )
        for host in self.hosts:
            require(
                re.fullmatch(r"[\w.-]+|[\da-fA-F]*(:[\da-fA-F]*){2,}", host), f"{host!r} is not a host name"
            )
        for origin in self.origins:
            require(
                re.fullmatch(r"[\w-]+://[^/*\s]+", origin),
                f"{origin!r} is not an origin, such as https://example.org:8443",
            )

    def refuse(self, request: HTTPConnection) -> JSONResponse | None:
        host, origin = (request.headers.get(name, "").lower() for name in ("host", "origin"))
        own = *_LOOPBACK, *map(str.lower, self.hosts), request.scope["server"][0]
        if re.sub(r":\d+$", "", host).strip("[]") not in own:
            return refusal(403, "the Host header is not a name of this server; --allow-host adds one")
        if origin not in ("", f"http://{host}", f"https://{host}", *map(str.lower, self.origins)):
            return refusal(403, "the Origin header is another site's; --allow-origin admits one")
        if self.token and not _PUBLIC_PATH.fullmatch(request.scope["path"]):
            # A browser cannot set a WebSocket's headers.
            bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
            if not hmac.compare_digest(
                request.query_params.get("token", bearer).encode(), self.token.encode()
            ):
                return refusal(401, "the token is missing or wrong")
        return None


@dataclass(frozen=True)
class Guard:
    """ASGI middleware that applies an `Access`, and keeps the page from loading anything foreign."""

    app: ASGIApp
    access: Access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self.access.refuse(HTTPConnection(scope)) or self.app
        await app(scope, receive, send_with_headers if scope["type"] == "http" else send)
