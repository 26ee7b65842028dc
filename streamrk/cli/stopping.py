"""Ending live input, which cannot be read again, so that all that has come is still written out."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def on_stop(ask: Callable[[int], None]) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM only calls `ask`, so it cannot land within a row. A second insists."""
    asked = threading.Event()

    def handle(number: int, _: Any) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()
        ask(number)

    is_main = threading.current_thread() is threading.main_thread()  # no other may have signals
    previous = {
        number: signal.signal(number, handle)
        for number in (signal.SIGINT, signal.SIGTERM)
        if is_main and signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def ending_early[Item](items: Iterator[Item]) -> Iterator[Iterator[Item]]:
    """The items, which just end at a stop or a fault. That takes effect once the block is done."""
    signals, faults, is_waiting = list[int](), list[BaseException](), False

    def ask(number: int) -> None:
        signals.append(number)
        if is_waiting:
            raise KeyboardInterrupt

    def arrivals() -> Iterator[Item]:
        nonlocal is_waiting
        has_begun = False
        while True:
            try:
                is_waiting = True
                item = None if signals else next(items, None)
                is_waiting = False
            except (KeyboardInterrupt, ValueError, OSError) as error:
                is_waiting = False
                if not has_begun:
                    raise  # there is nothing to lose, but for an older output
                faults.append(error)
                return
            if item is None:
                return
            has_begun = True
            yield item

    try:
        with on_stop(ask):
            yield arrivals()
    except (KeyboardInterrupt, ValueError) as error:  # such as an input that ended before its first row
        faults.append(error)
    if signal.SIGTERM in signals:
        sys.stdout.flush()
        signal.raise_signal(signal.SIGTERM)
    if signals or faults:
        raise KeyboardInterrupt if signals else faults[0]
