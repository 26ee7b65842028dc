"""The envelope of model files and snapshots: one versioned msgpack map that ends in a checksum."""

import contextlib
import functools
import hashlib
import itertools
import math
import os
import sys
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgpack
import numpy as np

from streamrk.engine.checks import require

VERSION = 2
MAX_FILE_BYTES, TOO_LARGE = 1 << 31, "it is over the limit of 2 GiB"
MAX_ITEMS = 1 << 20  # in a model's or snapshot's lists and maps: a byte on disk can take 80 in memory
_HEAD_BYTES, _DIGEST_BYTES, _READ_BYTES = 64, 32, 1 << 24
_DTYPES = ("float32", "float64", "int64")


def seal(kind: str, content: dict[str, Any]) -> bytes:
    document = {
        "format": f"streamrk-{kind}",
        "version": VERSION,
        kind: content,
        "sha256": bytes(_DIGEST_BYTES),
    }
    body = msgpack.packb(document, default=_pack_array)[:-_DIGEST_BYTES]
    return body + hashlib.sha256(body).digest()


def checksum(data: bytes) -> bytes:
    return data[-_DIGEST_BYTES:]


def is_current(data: bytes) -> bool:
    return msgpack.packb("version") + msgpack.packb(VERSION) in data[:_HEAD_BYTES]


def read(kind: str, path: Path) -> bytes:
    """A file's bytes. It may be a pipe or an endless device, so its start is checked first."""
    require(not path.is_dir(), "it is a folder")
    with path.open("rb") as file:
        pieces = [file.read(_HEAD_BYTES)]
        _require_kind(kind, pieces[0])
        require(os.fstat(file.fileno()).st_size <= MAX_FILE_BYTES, TOO_LARGE)
        while piece := file.read(_READ_BYTES):
            pieces.append(piece)
            require(sum(map(len, pieces)) <= MAX_FILE_BYTES, TOO_LARGE)
    return b"".join(pieces)


def _require_kind(kind: str, data: bytes) -> None:
    head = data[:_HEAD_BYTES]
    require(head, "it is empty")
    require(b"git-lfs" not in head, "it is a Git LFS pointer: fetch the file with git lfs pull")
    require(msgpack.packb(f"streamrk-{kind}") in head, f"it is not a streamrk {kind}")


def unseal(kind: str, data: bytes, most_items: float = math.inf) -> dict[str, Any]:
    _require_kind(kind, data)
    require(
        hashlib.sha256(memoryview(data)[:-_DIGEST_BYTES]).digest() == checksum(data),
        "it is cut short or damaged, as by a copy that was broken off or made in text mode",
    )
    items, malformed = 0, "its content is malformed"

    def counted(part: Any) -> Any:
        nonlocal items
        items += 1 + len(part)
        require(items <= most_items, "too many items")
        return _unpack_array(part) if isinstance(part, dict) else part

    longest = int(min(len(data), most_items))  # room for a list is taken before its items are read
    try:
        document = msgpack.unpackb(
            data, object_hook=counted, list_hook=counted, max_array_len=longest, max_map_len=longest
        )
        version, content = document["version"], document[kind]
    except (ValueError, TypeError, LookupError) as error:
        raise ValueError(f"it has over {most_items:,} items" if items > most_items else malformed) from error
    require(isinstance(version, int) and version >= 1 and isinstance(content, dict), malformed)
    require(
        version <= VERSION,
        f"its format version, {version}, is newer than this streamrk reads: upgrade streamrk",
    )
    return content


def _pack_array(array: np.ndarray) -> dict[str, Any]:
    data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return {"dtype": array.dtype.name, "shape": array.shape, "data": data}


def _unpack_array(fields: dict[str, Any]) -> Any:
    if fields.keys() != {"dtype", "shape", "data"}:
        return fields
    require(fields["dtype"] in _DTYPES, "unknown dtype")
    values = np.frombuffer(fields["data"], np.dtype(fields["dtype"]).newbyteorder("<"))
    require(isinstance(fields["shape"], list) and min(fields["shape"], default=0) >= 0, "wrong shape")
    return values.reshape(fields["shape"])


def remove_drafts(path: Path) -> None:
    """Those that `replacing` left when it was killed."""
    path = path.resolve()
    for draft in path.parent.glob(_draft_name(path, "[0-9a-f]" * 8)):
        with contextlib.suppress(OSError):  # another user's, or open on Windows
            draft.unlink()


def _draft_name(path: Path, token: str) -> str:
    """Short, as the file's own name may be as long as a name can be."""
    return f".streamrk-{zlib.crc32(os.fsencode(path.name)):08x}-{token}.tmp"


def write_atomically(path: Path, data: bytes) -> None:
    """Whatever happens, a file holds all of `data` or what it held before. A pipe or device is written to."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)
            return
        for attempt in itertools.count():
            with contextlib.suppress(Overtaken):
                with replacing(path, tidy=not attempt) as file:  # or two saves could undo each other for ever
                    file.write(data)
                return
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


class Overtaken(OSError):
    """A writer of the same file began meanwhile, and took this one's draft for litter."""


@contextlib.contextmanager
def replacing(path: Path, tidy: bool = True) -> Iterator[BinaryIO]:
    """A draft that takes the file's place if the block ends well, with its owner and permissions."""
    old = None
    with contextlib.suppress(FileNotFoundError):
        os.close(os.open(path, os.O_WRONLY))  # a rename would pass over a write-protected file
        old = path.stat()
    if tidy:
        remove_drafts(path)
    real = path.resolve()
    draft = real.with_name(_draft_name(real, uuid.uuid4().hex[:8]))
    try:
        # A model holds training data, so its draft is never open to more people than the old file.
        with open(draft, "xb", opener=functools.partial(os.open, mode=0o600 if old else 0o666)) as file:
            yield file
            file.flush()
            if old:
                _copy_access(old, file.fileno())
            os.fsync(file.fileno())
        try:
            draft.replace(real)
        except FileNotFoundError:
            raise Overtaken(f"another program began to write {path}") from None
    except OSError as error:
        if error.filename in (draft, str(draft)):
            error.filename = str(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    with contextlib.suppress(OSError):  # Windows cannot open a folder
        folder = os.open(real.parent, os.O_RDONLY)
        try:
            os.fsync(folder)  # or a power cut could bring the old file back
        finally:
            os.close(folder)


def _copy_access(old: os.stat_result, descriptor: int) -> None:
    """As far as this user and this file system allow."""
    if sys.platform != "win32":
        for owner, group in (-1, old.st_gid), (old.st_uid, -1):
            with contextlib.suppress(OSError):
                os.fchown(descriptor, owner, group)
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, old.st_mode & 0o777)
