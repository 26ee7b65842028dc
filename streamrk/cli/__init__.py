"""The command line. Each command parses, calls the library, and shows the result."""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from streamrk.cli.process import status_of


def main(arguments: Sequence[str] | None = None) -> int:
    return status_of(lambda: _run(sys.argv[1:] if arguments is None else arguments))


def _run(arguments: Sequence[str]) -> None:
    # Imported here, as that is most of the start, and Ctrl-C is to be quiet then too.
    from streamrk.cli import evaluate, explain, inspect, live, messages, run, serve, train

    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            messages.say(f"{self.prog}: {message} (see {self.prog} --help)")
            self.exit(2)

    parser = Parser(
        prog="streamrk", description="Recurrent kernel machines for live audio and sensor streams."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in live, train, run, evaluate, explain, inspect, serve:
        module.register(commands)
    options = parser.parse_args(arguments or ["--help"])
    with messages.shown():
        options.command(options)
