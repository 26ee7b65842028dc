"""The envelope of model files and snapshots: one versioned msgpack map that ends in a checksum."""

import glob
import hashlib
import math
import os
import uuid
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from streamrk.engine.stage import require

VERSION = 2
_DIGEST_BYTES = 32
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
    return msgpack.packb("version") + msgpack.packb(VERSION) in data[:64]


def unseal(kind: str, data: bytes) -> dict[str, Any]:
    require(msgpack.packb(f"streamrk-{kind}") in data[:64], f"it is not a streamrk {kind}")
    damaged = "it is cut short or damaged"
    try:
        document = msgpack.unpackb(data, object_hook=_unpack_array)
        version, content = document["version"], document[kind]
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(damaged) from error
    require(isinstance(version, int) and version >= 1 and isinstance(content, dict), damaged)
    require(
        version <= VERSION,
        f"its format version, {version}, is newer than this streamrk reads: upgrade streamrk",
    )
    require(hashlib.sha256(memoryview(data)[:-_DIGEST_BYTES]).digest() == checksum(data), damaged)
    return content


def _pack_array(array: np.ndarray) -> dict[str, Any]:
    data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return {"dtype": array.dtype.name, "shape": array.shape, "data": data}


def _unpack_array(fields: dict[str, Any]) -> Any:
    if fields.keys() != {"dtype", "shape", "data"}:
        return fields
    require(fields["dtype"] in _DTYPES, "unknown dtype")
    values = np.frombuffer(fields["data"], np.dtype(fields["dtype"]).newbyteorder("<"))
    require(
        all(isinstance(size, int) for size in fields["shape"]) and math.prod(fields["shape"]) == len(values),
        "wrong shape",
    )
    return values.reshape(fields["shape"])


def remove_drafts(path: Path) -> None:
    """Those that `write_atomically` left when it was killed. No other process may be writing `path`."""
    path = path.resolve()
    for draft in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.tmp"):
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    """Whatever happens, `path` holds either all of `data` or what it held before."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)
