"""The live view on a terminal: the level, the current phone and the recent phones."""

import math
import sys
from collections import deque
from collections.abc import Callable, Iterable

from rich.console import Console
from rich.live import Live
from rich.text import Text

from streamrk.io.rows import printable
from streamrk.speech.labeller import Update
from streamrk.speech.segments import GAP, SILENCE

_METER_WIDTH, _METER_DECIBELS = 30, 60


def watch(updates: Iterable[Update], name: Callable[[str], str]) -> None:
    recent: deque[str] = deque(maxlen=100)
    level, current, console = 0.0, "", Console()
    full, empty, pause = "#-." if console.options.ascii_only else "█░·"

    def spelled(label: str | None) -> str:
        return {SILENCE: pause, GAP: "[gap]"}.get(label or GAP) or printable(name(label or GAP))

    def picture() -> Text:
        decibels = 20 * math.log10(min(max(level, 1e-5), 1))
        filled = max(0, round(_METER_WIDTH * (1 + decibels / _METER_DECIBELS)))
        meter = (full * filled, "red" if level > 0.98 else "green"), (empty * (_METER_WIDTH - filled), "dim")
        phones = ("phone  ", "dim"), (current, "bold cyan"), ("\nrecent ", "dim"), history
        return Text.assemble(("level  ", "dim"), *meter, f" {decibels:4.0f} dB\n", *phones)

    history = ""
    with Live(
        get_renderable=picture, console=console, refresh_per_second=25, redirect_stderr=sys.stderr.isatty()
    ):
        for update in updates:
            if update.segments:
                recent.extend(spelled(segment.label) for segment in update.segments)
                history = " ".join(recent)
            level, current = max(update.level, 0.85 * level), spelled(update.current or SILENCE)
