"""Progress of long work. The library is silent unless a caller, such as the command line, watches it."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

Watcher = Callable[[Iterable[Any], str, int], Iterable[Any]]

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def track[Item](items: Iterable[Item], description: str, total: int) -> Iterable[Item]:
    watcher = _watcher.get()
    return watcher(items, description, total) if watcher else items


@contextlib.contextmanager
def watched(watcher: Watcher | None) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)
