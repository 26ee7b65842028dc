"""Where results go. An output never replaces an input, and an old one stays until the new one is whole."""

import contextlib
import errno
import io
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from streamrk.model import document
from streamrk.model.model import BUNDLED

_FULL = errno.ENOSPC, errno.EFBIG, errno.EDQUOT


def check_outputs(outputs: Iterable[Path | TextIO | None], inputs: Iterable[str | Path | None]) -> None:
    """Refuse, before any work, outputs that cannot be written, or would land on an input or each other.

    Give `sys.stdout` among the outputs if results go there. An input may be - or a bundled model's name.
    """
    sources = [sys.stdin if str(each) == "-" else each for each in inputs if each]
    sources += [BUNDLED / f"{each}.msgpack" for each in sources if isinstance(each, str)]
    read, written = set(filter(None, map(_identity, sources))), set()
    for output in filter(None, outputs):
        identity, name = _identity(output), output if isinstance(output, Path) else "standard output"
        if isinstance(output, Path):
            if output.is_dir() or not output.parent.is_dir():
                cause = "it is a folder" if output.is_dir() else "its folder does not exist"
                raise ValueError(f"cannot write {output}: {cause}")
            identity = identity if output.exists() else os.path.realpath(output)
        if identity in read:
            raise ValueError(f"{name} is an input: choose another file for the output")
        if identity and identity in written:
            raise ValueError(f"{name} is named for two outputs, which need a file each")
        written.add(identity)


def _identity(file: Any) -> object:
    """What all the names of a plain file, and the streams open on it, have in common. None for the rest."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        found = os.fstat(file.fileno()) if hasattr(file, "fileno") else Path(file).stat()
        if stat.S_ISREG(found.st_mode):
            return found.st_dev, found.st_ino
    return None


@contextlib.contextmanager
def opened(path: Path | None, live: bool = False) -> Iterator[TextIO]:
    """Standard output, or a file that takes the place of `path` when the block ends well.

    A `live` input cannot be read again, so its results go straight to `path`.
    """
    if path is None or ((own := _identity(path)) and own == _identity(sys.stdout)):
        yield sys.stdout
        return
    in_place = live or (path.exists() and not path.is_file())
    with naming(path), _in_place(path) if in_place else document.replacing(path) as file:
        stream = io.TextIOWrapper(file, encoding="utf-8", newline="", write_through=True)
        yield stream


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """The error for a full disk does not say which file was being written."""
    try:
        yield
    except OSError as error:
        if error.errno in _FULL and not error.filename:
            error.filename = str(path)
        raise


class _KeptUntilWritten(io.FileIO):
    def __init__(self, path: Path) -> None:
        super().__init__(path, "a")
        self.is_untouched = path.is_file()  # a device or a named pipe has nothing to keep

    def write(self, data: Any) -> int:
        if self.is_untouched:
            self.is_untouched = False
            self.truncate(0)
        return super().write(data)


@contextlib.contextmanager
def _in_place(path: Path) -> Iterator[BinaryIO]:
    """Work that fails before it has any output leaves the file as it was, or absent."""
    is_new, raw = not path.exists(), _KeptUntilWritten(path)
    try:
        with io.BufferedWriter(raw) as file:
            yield file
            raw.write(b"")  # an empty result replaces an old one too
    except OSError as error:
        # A line that a full disk has torn is taken back, as a number cut short would pass for a result.
        if error.errno in _FULL and path.is_file() and not raw.is_untouched:
            with path.open("r+b") as torn:
                start = torn.seek(max(path.stat().st_size - (1 << 20), 0))
                torn.truncate(start + torn.read().rfind(b"\n") + 1)
        raise
    finally:
        if is_new and raw.is_untouched:
            path.resolve().unlink()
