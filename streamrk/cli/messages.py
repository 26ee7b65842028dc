"""Messages and progress, which go to stderr."""

import contextlib
import logging
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from streamrk.io.rows import printable
from streamrk.train.progress import watched

_SECONDS_BETWEEN_LINES = 15


def say(text: str) -> None:
    """One line of plain text. The work goes on if nobody reads it."""
    # sys.stderr is looked up each time, as a progress bar replaces it.
    with contextlib.suppress(OSError):
        print(printable(" ".join(text.split("\n"))), file=sys.stderr)


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or "out of memory"


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say("warning: " * (record.levelno >= logging.WARNING) + record.getMessage())


@contextlib.contextmanager
def shown() -> Iterator[None]:
    log, handler = logging.getLogger("streamrk"), _Handler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        with watched(_bar if sys.stderr.isatty() else _lines), warnings.catch_warnings():
            # A library's warning may quote a user's text too.
            warnings.showwarning = lambda message, *_: say(f"warning: {message}")
            yield
    finally:
        log.removeHandler(handler)


def _bar(items: Iterable[Any], description: str, total: int) -> Iterator[Any]:
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    columns = TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:]
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        yield from progress.track(items, total, description=printable(description))


def _lines(items: Iterable[Any], description: str, total: int) -> Iterator[Any]:
    last = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - last > _SECONDS_BETWEEN_LINES:
            say(f"{description}: {min(done / max(total, 1), 1):.0%}")
            last = time.monotonic()
        yield item
