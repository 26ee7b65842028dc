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
from numba.extending import register_jitable

Function = Callable[..., Any]

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}

# Numba only watches the file that defines a function, so a changed helper would leave its cache stale.
_PACKAGE = Path(__file__).parents[1]
_SOURCES = sorted([*_PACKAGE.glob("engine/*.py"), *_PACKAGE.glob("kernels/*.py")])
_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))


def inlined(function: Function) -> Function:
    """Mark a helper of compiled code. It may not allocate, so it counts no references."""
    return register_jitable(forceinline=True, _nrt=False, **_OPTIONS)(function)


def compiled(function: Function, **options: Any) -> Any:
    """Compile on first use, without the GIL, and cache on disk where a folder is writable."""
    function.__qualname__ += f"_{_DIGEST:08x}"
    dispatcher = numba.njit(nogil=True, **_OPTIONS, **options)(function)
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
    return dispatcher


def compiled_in_place(function: Function) -> Any:
    """`compiled`, for a function that allocates nothing. Its arguments then pass faster."""
    return compiled(function, _nrt=False)


def entry_point(function: Function, *examples: Any, sums: bool = False) -> Function:
    """Compile `function` for arguments typed like `examples`, and skip numba's dispatch.

    The caller must keep to those types. That saves a microsecond a call, which is half of a step.
    With `sums`, additions may be reordered, so that a loop of them vectorises.
    """
    return _entry_point(function, tuple(numba.typeof(example) for example in examples), sums)


@functools.cache
def _entry_point(function: Function, signature: tuple[Any, ...], sums: bool) -> Function:
    # A cache file of its own for each signature: processes that share one can overwrite each other.
    variant = zlib.crc32(repr(signature).encode())
    named = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    named.__qualname__ = f"{function.__qualname__}_{variant:08x}"
    dispatcher = compiled(named, _nrt=False, fastmath={"reassoc", "contract"} if sums else False)
    with numba.core.event.install_listener("numba:compile", _Announcer()):
        return dispatcher.compile(signature)


class _Announcer(numba.core.event.Listener):
    def on_start(self, event: Any) -> None:
        _announce()

    def on_end(self, event: Any) -> None:
        pass


@functools.cache
def _announce() -> None:
    logging.getLogger("streamrk").info("compiling for this processor; later runs reuse the result")


@functools.cache
def specialised(loop: Function, formula: Function, readout: Function) -> Function:
    """Bind a loop to a kernel formula and a readout, so that they compile into one function."""

    def run(parameters: Any, state: Any, scratch: Any, frames: Any, out: Any) -> Any:
        return loop(formula, readout, parameters, state, scratch, frames, out)

    run.__qualname__ = "_".join(part.__name__ for part in (loop, formula, readout))
    return run
