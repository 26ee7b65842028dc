"""The commands `demo` and `listen`."""

import argparse
import contextlib
import itertools
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

from streamrk.cli import options as shared
from streamrk.cli.stopping import on_stop
from streamrk.io.audio import read_audio
from streamrk.io.listening import listen
from streamrk.io.microphone import list_devices
from streamrk.io.outputs import check_outputs, opened
from streamrk.io.rows import printable
from streamrk.model.model import BUNDLED, Model, load
from streamrk.speech.labeller import Labeller, Update


def register(commands: Any) -> None:
    shared.add_output_options(shared.add_command(commands, "demo", demo, "demo --segments --ipa"))
    parser = shared.add_command(
        commands, "listen", listen_command, "listen --device usb --format jsonl --visemes"
    )
    parser.add_argument("model", nargs="?", default="phones-en", metavar="MODEL", help=shared.MODEL_HELP)
    parser.add_argument("--device", metavar="D", help="a microphone's number, or part of its name")
    parser.add_argument("--list-devices", action="store_true", help="list the microphones and exit")
    parser.add_argument(
        "--seconds", type=float, metavar="S", help="stop after this long; Ctrl-C stops at any time"
    )
    shared.add_output_options(parser)


def demo(options: argparse.Namespace) -> None:
    """Label the phones of a bundled recording with the bundled model."""
    check_outputs([options.output or sys.stdout], BUNDLED.iterdir())
    model, (samples, rate) = load("phones-en"), read_audio(BUNDLED / "demo.flac")

    def blocks() -> Iterator[Any]:
        start = time.monotonic()
        for at in range(0, len(samples), rate // 50):
            if _is_watched(options):
                time.sleep(max(0, start + at / rate - time.monotonic()))
            yield samples[at : at + rate // 50]

    _show(Labeller(model, rate).run(blocks()), model, options, contextlib.nullcontext())


def listen_command(options: argparse.Namespace) -> None:
    """Label a live microphone."""
    if options.list_devices:
        print("\n".join(printable(str(device)) for device in list_devices()) or "no microphone found")
        return
    check_outputs([options.output or sys.stdout], [options.model])
    model, stop = load(options.model), threading.Event()
    with contextlib.closing(listen(model, options.device, options.seconds, stop)) as updates:
        _show(updates, model, options, on_stop(lambda _: stop.set()))


def _is_watched(options: argparse.Namespace) -> bool:
    asked_for_rows = (
        options.format or options.output or options.segments or options.probabilities or options.visemes
    )
    return sys.stdout.isatty() and not asked_for_rows


def _show(
    updates: Iterator[Update], model: Model, options: argparse.Namespace, hearing: AbstractContextManager
) -> None:
    """`hearing` is entered with the first update. Until then there is nothing to lose."""
    output = shared.audio_output(options, model)
    failure: list[OSError] = []

    def until_failure() -> Iterator[Update]:
        # Formats that are written at the end must still get all that was heard.
        try:
            yield from updates
        except OSError as error:
            failure.append(error)

    heard = itertools.chain([next(updates)], until_failure())
    with hearing, opened(options.output, live=True) as stream:
        if _is_watched(options):
            from streamrk.cli.view import watch

            watch(heard, output.name)
        else:
            output.write(heard, stream)
    if failure:
        raise failure[0]
