"""The command line beside pandas, and beside the start of numba: python -m tools.commands [--toy | --scale]

Every figure is the wall time of whole processes, which take turns, and the least of the rounds.
"""

import argparse
import contextlib
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
import psutil

import streamrk
from streamrk.kernels import Gaussian
from streamrk.model.tapes import Tape
from tools.timing import print_table, use_one_core

STREAMRK = [sys.executable, "-m", "streamrk"]
WITH_PANDAS = "import sys, pandas, streamrk; streamrk.load(sys.argv[1]).predict(pandas.read_csv(sys.argv[2]))"

Command = list[str | Path]


def save_model(path: Path, cells: int, channels: int, outputs: int) -> Path:
    """Its numbers are random, as the speed does not depend on them."""
    random = np.random.default_rng(0)
    frames, weights = random.normal(size=(cells, channels)), random.normal(size=(cells, outputs))
    kernel, runs = Gaussian(0.5 / channels**0.5, 0.9), np.arange(0, cells, 32)
    tape = Tape(kernel, frames, runs, 1, "float32", np.zeros(outputs), weights)
    inputs, targets = (
        tuple(f"{kind}{n}" for n in range(count)) for kind, count in (("u", channels), ("y", outputs))
    )
    streamrk.Model((tape,), inputs, targets, period=1.0).save(path)
    return path


def save_table(path: Path, rows: int, channels: int, dated: bool = False, groups: int = 1) -> Path:
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, rows, 250_000):
            ticks, units = np.divmod(np.arange(start, min(start + 250_000, rows)), groups)
            times = pl.Series((1_700_000_000 + ticks) * 1000).cast(pl.Datetime("ms")) if dated else ticks
            columns = {"time": times} | ({"unit": units} if groups > 1 else {})
            for name in [*(f"u{n}" for n in range(channels)), "y0"]:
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
    rows = 1000 if toy else 1_000_000
    shapes = [(2048, 1, 1, False), (256, 4, 1, True), (4096, 16, 4, False)]
    with tempfile.TemporaryDirectory() as name:
        folder, lines = Path(name), []
        for cells, channels, outputs, dated in shapes[: 1 if toy else None]:
            model = save_model(folder / "model.msgpack", cells, channels, outputs)
            table = save_table(folder / "long.csv", rows, channels, dated)
            small = save_table(folder / "small.csv", 100 if toy else 2000, channels, dated)
            per_row = round_trip(model, small)  # this also compiles
            jobs = [
                functools.partial(to_the_end, [sys.executable, "-c", WITH_PANDAS, model, table]),
                functools.partial(to_the_end, [*STREAMRK, "run", model, table]),
                functools.partial(to_the_end, [*STREAMRK, "run", model, "-"], table),
            ]
            peer, *ours = least(jobs, 1 if toy or channels > 4 else 2)
            shape = f"{cells:,} cells, {channels} in, {outputs} out, {'dates' if dated else 'seconds'}"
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


def cost(command: Command, piped: Path | None = None) -> str:
    """CPU time and peak memory, which are looked at every 10 ms."""
    seconds = peak = 0.0
    with started([*STREAMRK, *command], piped) as process, contextlib.suppress(psutil.NoSuchProcess):
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            seconds, peak = sum(watched.cpu_times()[:2]), max(peak, watched.memory_info().rss)
            time.sleep(0.01)
    return f"{seconds:.1f} s, {peak / 1e6:.0f} MB"


def scale() -> None:
    counts, lines = (1_000_000, 10_000_000), {}
    with tempfile.TemporaryDirectory() as name:
        model = save_model(Path(name, "model.msgpack"), 256, 2, 1)
        for rows in counts:
            for groups in 1, 1000:
                table, grouped = (
                    save_table(Path(name, "long.csv"), rows, 2, groups=groups),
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
    print("CPU time and peak resident memory, with 256 cells and two inputs.\n")
    print_table(["command", *(f"{rows:,} rows" for rows in counts)], list(lines.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true", help="tiny sizes, to check that it runs")
    parser.add_argument(
        "--scale", action="store_true", help="instead, time and memory on 1 and 10 million rows"
    )
    options = parser.parse_args()
    use_one_core()
    if options.scale:
        scale()
    else:
        tables(options.toy)


if __name__ == "__main__":
    main()
