"""A checkpoint file, and the output file that it keeps in step with.

The file is a length, a sealed document of that length, and a journal. The document holds a run's state,
and how much output that had made. The journal has a line for each batch that a pipe has brought since.
"""

import contextlib
import io
import json
import os
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np

from streamrk.engine.checks import require
from streamrk.io.outputs import naming
from streamrk.model import document

_VERSION = 3  # of what the jobs save
_LENGTH_BYTES = 8
_READ_BYTES = 1 << 20
_WORK_TO_SAVING = 9  # a large state is saved less often, so that saving takes at most a tenth of the time


class Checkpoint:
    """Nothing is changed until `recording` or `open`, so a refusal loses nothing."""

    def __init__(self, path: Path, output: Path, run: dict[str, Any], seconds: float) -> None:
        """`run` names all that must be the same to resume. `seconds` is the time between saves."""
        for each in path, output:
            require(each.is_file() or not each.exists(), f"{each} is not a plain file, as a checkpoint needs")
        self._path, self.output, self._run = (
            path,
            output,
            json.loads(json.dumps({"version of streamrk": _VERSION} | run)),
        )
        self._seconds, self._due = seconds, time.monotonic() + seconds
        self._file = _locked(output) if output.exists() else None
        self._written = self._crc = 0
        self._sealed: bytes | None = self._seal(None)  # until the file is known to hold it, and no torn line
        self.state: Any = None
        self.journal: list[Any] = []
        try:
            if path.exists():
                self._load()
        except ValueError as error:
            self.close()
            raise self.refusal(str(error)) from None

    def refusal(self, cause: str) -> ValueError:
        return ValueError(
            f"cannot resume from {self._path}: {cause}. Nothing was changed; "
            f"to start again and replace {self.output}, remove it or name another checkpoint"
        )

    @contextlib.contextmanager
    def recording(self, batch: Any) -> Iterator[None]:
        """Keep input that cannot be read again, unless the block refuses it: every resume would then fail."""
        if self._sealed is not None:
            yield
            self._replace(self._sealed, [*self.journal, batch])
            return
        with naming(self._path), self._path.open("ab") as file:
            size = file.tell()
            file.write(_line(batch))
        try:
            yield
        except ValueError:
            os.truncate(self._path, size)
            raise

    def open(self) -> TextIO:
        """The output, cut back to what the saved state had made."""
        self._file = self._file or _locked(self.output)
        document.remove_drafts(self._path)
        self._file.truncate(self._written)
        self._file.seek(self._written)
        return io.TextIOWrapper(self._file, encoding="utf-8", newline="")  # type: ignore[type-var]

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, state: Any) -> None:
        """Note that the output, as far as it is flushed, is the work of `state()`."""
        assert self._file is not None
        started = time.monotonic()
        os.fsync(self._file.fileno())
        self._written, self._crc = self._checked(self._written, self._file.tell(), self._crc)
        self._replace(self._seal(state()), [])
        now = time.monotonic()
        self._due = now + max(self._seconds, _WORK_TO_SAVING * (now - started))

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _load(self) -> None:
        data = self._path.read_bytes()
        end = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
        self._sealed = data[_LENGTH_BYTES:end]
        saved = document.unseal("checkpoint", self._sealed)
        run, self._written, self._crc, self.state = _decoded(saved)
        for name, value in self._run.items():
            require(run.get(name) == value, f"it was made with another {name}")
        require(
            not self._written
            or (self._file and self._checked(0, self._written, 0) == (self._written, self._crc)),
            f"{self.output} no longer holds the output that went with it",
        )
        try:
            # A crash can tear the last line. That batch had no output yet.
            self.journal = [json.loads(line) for line in data[end:].split(b"\n")[:-1]]
        except ValueError:
            raise ValueError("its journal is damaged") from None

    def _seal(self, state: Any) -> bytes:
        return document.seal("checkpoint", _encoded([self._run, self._written, self._crc, state]))

    def _replace(self, sealed: bytes, journal: list[Any]) -> None:
        length = len(sealed).to_bytes(_LENGTH_BYTES, "little")
        document.write_atomically(self._path, b"".join([length, sealed, *map(_line, journal)]))
        self._sealed, self.state, self.journal = None, None, []

    def _checked(self, start: int, stop: int, crc: int) -> tuple[int, int]:
        """How far the output reaches up to `stop`, and the CRC carried on to there."""
        assert self._file is not None
        self._file.seek(start)
        while data := self._file.read(min(_READ_BYTES, stop - start)):
            start, crc = start + len(data), zlib.crc32(data, crc)
        return start, crc


def _line(batch: Any) -> bytes:
    return json.dumps(batch).encode() + b"\n"


def _locked(path: Path) -> BinaryIO:
    path.open("ab").close()  # make it, if it is missing
    file = path.open("r+b")
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise ValueError(f"another run is writing {path}") from None
        except OSError:
            pass  # this file system has no locks
    return file


def _encoded(content: Any) -> dict[str, Any]:
    """JSON, which takes any text that a table can hold, with the arrays and bytes set aside."""
    parts: list[Any] = []

    def set_aside(part: Any) -> dict[str, Any]:
        is_flags = isinstance(part, np.ndarray) and part.dtype == bool
        parts.append(part.astype(np.int64) if is_flags else part)
        return {"part": len(parts) - 1, "is_flags": is_flags}

    return {"json": json.dumps(content, default=set_aside), "parts": parts}


def _decoded(saved: dict[str, Any]) -> Any:
    def put_back(fields: dict[str, Any]) -> Any:
        if not isinstance(fields.get("is_flags"), bool):
            return fields
        part = saved["parts"][fields["part"]]
        return part.astype(bool) if fields["is_flags"] else part

    return json.loads(saved["json"], object_hook=put_back)
