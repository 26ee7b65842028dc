"""The standard streams, Ctrl-C and the exit status, alike for every command."""

import errno
import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

_INTERRUPTED = 130


def status_of(command: Callable[[], None]) -> int:
    """Run a command. A user's mistake becomes one line, and a closed pipe or Ctrl-C says nothing."""
    _prepare_streams()
    hook, sys.unraisablehook = sys.unraisablehook, _interrupt_again
    try:
        command()
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:
        if _follows_interrupt(error):
            return _INTERRUPTED
        if _is_closed_pipe(error):
            return 0  # the reader has all that it wants
        if not isinstance(error, ValueError | OSError | ModuleNotFoundError | MemoryError):
            raise
        from streamrk.cli import messages

        messages.say(f"streamrk: {messages.describe(error)}")
        return 1
    finally:
        sys.unraisablehook = hook
        _flush_or_drop(sys.stdout)
        _flush_or_drop(sys.stderr)
    return 0


def _prepare_streams() -> None:
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:  # closed by whoever started this process
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Programs get UTF-8. A terminal keeps its encoding, in which those bytes could be commands.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")


def _flush_or_drop(stream: TextIO) -> None:
    """Python would complain of what cannot be written when it exits, and change the status."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _is_closed_pipe(error: Exception) -> bool:
    on_windows = sys.platform == "win32" and isinstance(error, OSError) and not error.filename
    return isinstance(error, BrokenPipeError) or (on_windows and getattr(error, "errno", 0) == errno.EINVAL)


def _follows_interrupt(error: BaseException | None) -> bool:
    """Imports and the compiler turn Ctrl-C into errors of their own."""
    return error is not None and (
        isinstance(error, KeyboardInterrupt) or _follows_interrupt(error.__context__)
    )


def _interrupt_again(lost: Any) -> None:
    """Python cannot raise Ctrl-C out of a finaliser or a callback from C, and the compiler runs many."""

    def at_the_next_call(frame: Any, *_: object) -> None:
        if frame.f_code is not _interrupt_again.__code__:
            raise KeyboardInterrupt  # which also removes this profiler

    if isinstance(lost.exc_value, KeyboardInterrupt):
        sys.setprofile(at_the_next_call)
    else:
        sys.__unraisablehook__(lost)
