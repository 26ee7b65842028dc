"""The command `serve`."""

import argparse
import gc
import os
import signal
from pathlib import Path
from typing import Any

from streamrk.cli import options as shared
from streamrk.model.model import load


def register(commands: Any) -> None:
    parser = shared.add_command(commands, "serve", serve, "serve plant.msgpack --port 8080")
    parser.add_argument("model", nargs="?", default="phones-en", metavar="MODEL", help=shared.MODEL_HELP)
    parser.add_argument(
        "--port", type=shared.count, default=8000, metavar="P", help="8000 by default; 0 takes a free one"
    )
    shared.add_interval_option(
        parser, f"the share of targets that a sensor model's intervals hold (default: {shared.USUAL_LEVEL})"
    )
    access = parser.add_argument_group("access")
    access.add_argument(
        "--host",
        default="127.0.0.1",
        metavar="ADDRESS",
        help="where to listen; beyond loopback, the environment variable STREAMRK_TOKEN must hold a secret",
    )
    access.add_argument(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="a name that clients use for this server",
    )
    access.add_argument(
        "--allow-origin",
        action="append",
        default=[],
        metavar="URL",
        help="a site whose pages may open streams",
    )
    access.add_argument("--max-streams", type=shared.count, metavar="N", help="the most streams open at once")
    access.add_argument("--idle", type=float, metavar="S", help="close a stream that is silent for this long")
    shared.add_table_options(parser).add_argument(
        "--warm-up",
        type=shared.count,
        default=0,
        metavar="N",
        help="the targets of a dropped table's first N rows set a feedback model's state",
    )


def serve(options: argparse.Namespace) -> None:
    """Serve a model over a WebSocket, with a live page."""
    from streamrk.serve.app import App
    from streamrk.serve.guard import Access
    from streamrk.serve.limits import Limits
    from streamrk.serve.server import Server

    token = os.environ.get("STREAMRK_TOKEN", "")
    access = Access(token, [*options.allow_host, options.host], options.allow_origin)
    chosen = {"streams": options.max_streams, "idle_seconds": options.idle}
    limits = Limits(**{name: limit for name, limit in chosen.items() if limit is not None})
    model = shared.fully_monitored(load(options.model), options.interval)
    table_options = {name: getattr(options, name) for name in ("group", "missing", "ignore_time", "warm_up")}
    app = App(model, Path(options.model).stem, access, limits, table_options)
    server = Server(app, options.host, options.port)
    # uvicorn raises the signal again once it has stopped, which would make a clean stop look like a crash.
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    gc.freeze()  # a full collection of numba's objects would pause every stream
    server.run()
