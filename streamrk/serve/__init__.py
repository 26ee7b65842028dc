"""A model behind a WebSocket and a live page. docs/server.md gives the protocol and the limits."""

from importlib.util import find_spec

if not all(map(find_spec, ("msgspec", "starlette", "uvicorn", "websockets"))):
    raise ModuleNotFoundError(
        'the server needs its extra: in the streamrk folder, run pip install ".[serve]"'
    )
