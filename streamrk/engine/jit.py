"""How the package calls numba: the options, the disk cache, and calls without dispatch."""

import contextlib
import functools
import logging
import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.ccallback import CFunc
from numba.extending import register_jitable

from streamrk.engine.cache import DiskCache

Function = Callable[..., Any]

REORDERED = {"reassoc", "contract"}  # a `fastmath` with which a loop of additions vectorises
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def digest(*sources: Path) -> int:
    """Of the files that are there: a zipped or frozen program has none, and no cache that could go stale."""
    return zlib.crc32(b"".join(path.read_bytes() for path in sources if path.is_file()))


# Numba only watches the file that defines a function, so a changed helper would leave its cache stale.
_PACKAGE = Path(__file__).parents[1]
_DIGEST = digest(*sorted([*_PACKAGE.glob("engine/*.py"), *_PACKAGE.glob("kernels/*.py")]))


def inlined(function: Function, **options: Any) -> Function:
    """Mark a helper of compiled code. It may not allocate, so it counts no references."""
    return register_jitable(forceinline=True, _nrt=False, **_OPTIONS, **options)(function)


def compiled(function: Function, **options: Any) -> Any:
    """Compile on first use, without the GIL."""
    return _cached(numba.njit(nogil=True, **_OPTIONS, **options), function)


def callback(function: Function, result: Any, *arguments: Any) -> Any:
    """Compile now, as a C function with an `address`. It may not allocate."""
    options = {"error_model": "numpy", "_nrt": False}
    built = _cached(lambda named: CFunc(named, (arguments, result), {}, options), function)
    built.compile()
    return built


def _cached(build: Callable[[Function], Any], function: Function) -> Any:
    function.__qualname__ += f"_{_DIGEST:08x}"
    built = build(function)
    with contextlib.suppress(RuntimeError):  # no source file, as in a frozen program
        built._cache = DiskCache(function)
    return built


def entry_point(function: Function, *examples: Any) -> Function:
    """Compile `function`, which allocates nothing, for arguments typed like `examples`.

    It skips numba's dispatch, which would cost as much as a step, so the caller must keep to those types.
    """
    return _entry_point(function, tuple(numba.typeof(example) for example in examples))


@functools.cache
def _entry_point(function: Function, signature: tuple[Any, ...]) -> Function:
    # A cache file of its own for each signature: processes that share one can overwrite each other.
    variant = zlib.crc32(repr(signature).encode())
    named = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    named.__qualname__ = f"{function.__qualname__}_{variant:08x}"
    return compiled(named, _nrt=False).compile(signature)


class _Announcer(numba.core.event.Listener):
    def on_start(self, event: Any) -> None:
        # It hears all that the process compiles, and a generated function's module is None.
        if str(event.data["dispatcher"].py_func.__module__).startswith("streamrk."):
            _announce()

    def on_end(self, event: Any) -> None:
        pass


@functools.cache
def _announce() -> None:
    logging.getLogger("streamrk").info("compiling for this processor, which takes some seconds")


numba.core.event.register("numba:compile", _Announcer())
