"""The routes."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.websockets import WebSocket

from streamrk.model.model import Model
from streamrk.serve import protocol
from streamrk.serve.guard import Access, Guard, refusal
from streamrk.serve.limits import Limits
from streamrk.serve.streams import Streams
from streamrk.serve.uploads import Uploads

_PAGE = Path(__file__).parent / "page"


class App:
    """Serves `model` as it is: pass `model.monitored()` for intervals and novelty.

    `table_options` are the keyword arguments of `streamrk.serve.table.predict`.
    """

    def __init__(
        self,
        model: Model,
        name: str = "model",
        access: Access | None = None,
        limits: Limits | None = None,
        table_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.access, self.limits = access or Access(), limits or Limits()
        self._description = {"name": name, **protocol.describe(model), "limits": asdict(self.limits)}
        self.streams = Streams(model, self.limits, self._description)
        routes = [
            WebSocketRoute("/stream", self.streams.serve),
            WebSocketRoute("/{elsewhere:path}", _decline),
            Route("/health", self._health),
            Route("/model", self._model),
            Route("/table", Uploads(model, self.limits, table_options or {}).serve, methods=["POST"]),
            Mount("/", StaticFiles(directory=_PAGE, html=True)),
        ]
        self.asgi = Guard(Starlette(routes=routes), self.access)

    async def _health(self, request: Request) -> Response:
        return JSONResponse({"status": "ok", "streams": self.streams.count})

    async def _model(self, request: Request) -> Response:
        return JSONResponse(self._description)


async def _decline(socket: WebSocket) -> None:
    await socket.send_denial_response(refusal(404, "streams are at /stream"))
