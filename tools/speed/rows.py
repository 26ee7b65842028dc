"""`run` and `eval` on ten times the rows: time grows linearly, and memory stays level."""

import contextlib
import os
import tempfile
import time
from pathlib import Path

import psutil

from tools.speed.commands import STREAMRK, Command, save_model, save_table, started
from tools.timing import print_table, use_one_core


def cost(command: Command, piped: Path | None = None) -> str:
    """CPU time and peak memory, which are looked at every 10 ms."""
    seconds = peak = 0.0
    with started([*STREAMRK, *command], piped) as process, contextlib.suppress(psutil.NoSuchProcess):
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            seconds, peak = sum(watched.cpu_times()[:2]), max(peak, watched.memory_info().rss)
            time.sleep(0.01)
    return f"{seconds:.1f} s, {peak / 1e6:.0f} MB"


def tables(toy: bool) -> None:
    use_one_core()
    counts, lines = [2000] if toy else [1_000_000, 10_000_000], {}
    with tempfile.TemporaryDirectory() as name:
        model = save_model(Path(name, "model.msgpack"), 256, 2)
        for rows in counts:
            for groups in [1000] if toy else [1, 1000]:
                table, grouped = (
                    save_table(Path(name, "long.csv"), rows, 2, groups=groups, outputs=2),
                    ["--group", "unit"] * (groups > 1),
                )
                for command, *options in ["run", "-o", os.devnull], ["eval"]:
                    for source, piped in (table, None), ("-", table):
                        title = f"`{command}` on a {'pipe' if piped else 'file'}" + ", 1,000 groups" * (
                            groups > 1
                        )
                        lines.setdefault(title, [title]).append(
                            cost([command, model, source, *options, *grouped], piped)
                        )
    print("CPU time and peak resident memory, with 256 cells and two channels.\n")
    print_table(["command", *(f"{rows:,} rows" for rows in counts)], list(lines.values()))
