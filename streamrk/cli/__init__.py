"""The command line. Each command parses, calls the library, and shows the result."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from streamrk.cli import evaluate, explain, inspect, live, messages, run, serve, train


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {messages.one_line(message)} (see {self.prog} --help)\n")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog="streamrk", description="Recurrent kernel machines for live audio and sensor streams."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in live, train, run, evaluate, explain, inspect, serve:
        module.register(commands)
    arguments = sys.argv[1:] if arguments is None else arguments
    options = parser.parse_args(arguments or ["--help"])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with messages.shown():
            options.command(options)
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader has all that it wants. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    except (ValueError, OSError, ModuleNotFoundError, MemoryError) as error:
        print(f"streamrk: {messages.describe(error)}", file=sys.stderr)
        return 1
    return 0
