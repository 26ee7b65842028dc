"""Uploaded tables. Reading one holds the GIL and can take much memory, so each gets a process of its own."""

import asyncio
import os
import pickle
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from subprocess import PIPE
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from streamrk.model.model import Model
from streamrk.serve import table
from streamrk.serve.guard import refusal
from streamrk.serve.limits import Limits

_AT_ONCE = 2


class Uploads:
    def __init__(self, model: Model, limits: Limits, options: Mapping[str, Any]) -> None:
        self._model, self._limits, self._options = model, limits, dict(options)
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def serve(self, request: Request) -> Response:
        if self._model.sample_rate:
            return refusal(400, "this model takes audio, not tables")
        if self._slots.locked():
            return refusal(503, "the server is busy with other tables: try again shortly")
        try:
            async with self._slots, asyncio.timeout(self._limits.table_seconds):
                with tempfile.TemporaryDirectory() as folder:
                    if await self._save(request, Path(folder, table.NAME)):
                        return await self._predict(folder)
            return refusal(
                413, f"a table may have at most {self._limits.table_bytes} bytes: use streamrk run"
            )
        except TimeoutError, ClientDisconnect:
            return refusal(
                408, f"a table may take at most {self._limits.table_seconds:g} s: use streamrk run"
            )
        except OSError as error:
            return refusal(507, f"the server cannot store the table: {error.strerror}")

    async def _save(self, request: Request, path: Path) -> bool:
        """Whether it fits the limit. The rest is read and dropped, or the client would miss the reply."""
        size = 0
        with path.open("wb") as file:
            async for chunk in request.stream():
                size += len(chunk)
                if size <= self._limits.table_bytes:
                    file.write(chunk)
        return size <= self._limits.table_bytes

    async def _predict(self, folder: str) -> Response:
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path),
            "POLARS_MAX_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", table.__name__, stdin=PIPE, stdout=PIPE, cwd=folder, env=environment
        )
        try:
            reply, _ = await process.communicate(
                pickle.dumps((self._model, self._limits.table_rows, self._options))
            )
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if process.returncode not in (0, table.REFUSED):
            return refusal(422, "the table's reader stopped, perhaps for want of memory: use streamrk run")
        return Response(reply, 422 if process.returncode else 200, media_type="application/json")
