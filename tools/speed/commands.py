"""The command line beside pandas, and beside the start of numba.

Every figure is the wall time of whole processes, which take turns, and the least of the rounds.
"""

import contextlib
import dataclasses
import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from streamrk.model.inputs import default_names
from tools.speed import models
from tools.timing import print_table, use_one_core

STREAMRK = [sys.executable, "-m", "streamrk"]
WITH_PANDAS = "import sys, pandas, streamrk; streamrk.load(sys.argv[1]).predict(pandas.read_csv(sys.argv[2]))"

Command = list[str | Path]


def save_model(path: Path, cells: int, channels: int) -> Path:
    dataclasses.replace(models.tape(cells, channels, "float32"), period=1.0).save(path)
    return path


def save_table(
    path: Path, rows: int, channels: int, dated: bool = False, groups: int = 1, outputs: int = 1
) -> Path:
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, rows, 250_000):
            ticks, units = np.divmod(np.arange(start, min(start + 250_000, rows)), groups)
            times = pl.Series((1_700_000_000 + ticks) * 1000).cast(pl.Datetime("ms")) if dated else ticks
            columns = {"time": times} | ({"unit": units} if groups > 1 else {})
            for name in [*default_names(channels), *(f"y{number}" for number in range(outputs))]:
                columns[name] = random.normal(size=len(ticks)).round(5)
            pl.DataFrame(columns).write_csv(file, include_header=not start, datetime_format="%F %T")
    return path


@contextlib.contextmanager
def started(command: Command, piped: Path | None = None) -> Iterator[subprocess.Popen[bytes]]:
    """With its output to be read, and the file `piped` coming through a real pipe."""
    copy = "import shutil, sys; shutil.copyfileobj(open(sys.argv[1], 'rb'), sys.stdout.buffer)"
    with contextlib.ExitStack() as stack:
        feed = piped and stack.enter_context(
            subprocess.Popen([sys.executable, "-S", "-c", copy, piped], stdout=subprocess.PIPE)
        )
        stdin = feed.stdout if feed else subprocess.PIPE
        with subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, bufsize=0) as process:
            yield process
            while process.stdout.read(1 << 20):
                pass
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)


def to_the_end(command: Command, piped: Path | None = None) -> float:
    start = time.perf_counter()
    with started(command, piped):
        pass
    return time.perf_counter() - start


def to_first_output(command: Command, piped: Path | None = None) -> float:
    start = time.perf_counter()
    with started(command, piped) as process:
        process.stdout.read(1)
        return time.perf_counter() - start


def round_trip(model: Path, table: Path) -> float:
    """The median seconds from sending one row to reading its answer."""
    header, first, *rows = table.read_bytes().splitlines(keepends=True)
    seconds = []
    with started([*STREAMRK, "run", model, "-"]) as process:
        for row in header + first, *rows:
            start = time.perf_counter()
            process.stdin.write(row)
            while not process.stdout.read(4096).endswith(b"\n"):
                if process.poll() is not None:
                    break
            seconds.append(time.perf_counter() - start)
        process.stdin.close()
    return float(np.median(seconds))


def least(jobs: list[Callable[[], float]], rounds: int) -> list[float]:
    return np.min([[job() for job in jobs] for _ in range(rounds)], axis=0).tolist()


def tables(toy: bool) -> None:
    use_one_core()
    rows = 1000 if toy else 1_000_000
    shapes = [(2048, 1, False), (256, 4, True), (4096, 8, False)]
    with tempfile.TemporaryDirectory() as name:
        folder, lines = Path(name), []
        for cells, channels, dated in shapes[: 1 if toy else None]:
            model = save_model(folder / "model.msgpack", cells, channels)
            table = save_table(folder / "long.csv", rows, channels, dated)
            small = save_table(folder / "small.csv", 100 if toy else 2000, channels, dated)
            per_row = round_trip(model, small)  # this also compiles
            jobs = [
                functools.partial(to_the_end, [sys.executable, "-c", WITH_PANDAS, model, table]),
                functools.partial(to_the_end, [*STREAMRK, "run", model, table]),
                functools.partial(to_the_end, [*STREAMRK, "run", model, "-"], table),
            ]
            peer, *ours = least(jobs, 1 if toy or channels > 4 else 2)
            shape = f"{cells:,} × {channels}, {'dates' if dated else 'seconds'}"
            lines.append(
                [
                    shape,
                    f"{peer:.2f}",
                    *(f"{each:.2f} ({each / peer:.2f}×)" for each in ours),
                    f"{per_row * 1e6:.0f}",
                ]
            )
        print(
            f"Seconds for {rows:,} rows. `run` also writes every row; pandas and `predict` write nothing.\n"
        )
        header = ["model and time column", "pandas and `predict`", "`run` on a file", "`run` on a pipe"]
        print_table([*header, "µs to answer a single row"], lines)

        starts = {
            "`run` on a small file": functools.partial(to_first_output, [*STREAMRK, "run", model, small]),
            "`run` on a pipe": functools.partial(to_first_output, [*STREAMRK, "run", model, "-"], small),
            "`demo`": functools.partial(to_first_output, [*STREAMRK, "demo"]),
        }
        numba = functools.partial(to_the_end, [sys.executable, "-c", "import numba"])
        peer, *ours = least([numba, *starts.values()], 1 if toy else 2)
        print(f'Seconds to the first output, beside {peer:.2f} for `python -c "import numba"`.\n')
        lines = [[name, f"{each:.2f} ({each / peer:.2f}×)"] for name, each in zip(starts, ours, strict=True)]
        print_table(["command", "seconds"], lines)
