"""A run that is stopped and resumed writes what an unbroken run writes, byte for byte."""

# ruff: noqa: F811

import contextlib
import dataclasses
import io
import itertools
import signal as signals
import subprocess
import sys
import time

import numpy as np
import pytest
import soundfile
from samples import DEMO, model_named, signal
from test_cli import call, write_table  # noqa: F401
from test_cli_sensors import BLEND

from streamrk.frontend.context import Extend, Skip
from streamrk.io import audio, checkpoints
from streamrk.io.rows import RowWriter
from streamrk.io.tables import files

DELAYED = dataclasses.replace(BLEND, stages=(Extend(3), *BLEND.stages, Skip(3)))
OPTIONS = ["--group", "unit", "--warm-up", "6", "--interval", "--novelty"]
SMALL_STEPS = [
    sys.executable,
    "-c",
    "import streamrk.io.tables.files as f; f.BATCH_ROWS = 20; import streamrk.__main__",
]


def devices(path, size, seed=0):
    """Interleaved devices, with empty cells, a jump in time, a garbled time, and one that falls silent."""
    random, x = np.random.default_rng(seed), signal(size, 3, seed).round(4).astype(str)
    units = random.choice(["p", "q", "é", "s"], size)
    units[size // 2 :][units[size // 2 :] == "s"] = "p"
    x[random.random(x.shape) < 0.1] = ""
    times = sum(np.cumsum(units == unit) * (units == unit) for unit in set(units))
    times = (times + 50 * (np.arange(size) > 0.7 * size)).astype(str)
    times[size // 3] = "2x9"
    return write_table(path, time=times, unit=units, a=x[:, 0], b=x[:, 1], y=x[:, 2])


class Lines(io.BytesIO):
    """A pipe that brings a few lines at a time."""

    def read1(self, size):
        return b"".join(itertools.islice(self, 7))


class Crash(Exception):
    pass


@pytest.fixture
def run(call, tmp_path, monkeypatch):
    """Run with a checkpoint, perhaps crashing in the middle of a write, and give the output."""
    monkeypatch.setattr(files, "BATCH_ROWS", 9)
    monkeypatch.setattr(audio, "FILE_BLOCK", 2500)
    turns, write = itertools.count(), RowWriter.write
    monkeypatch.setattr(checkpoints.Checkpoint, "due", property(lambda _: next(turns) % 3 == 2))

    def run(*arguments, crash=-1, pipe=None, status=0, saving=True):
        writes, output = itertools.count(), tmp_path / ("out" if saving else "unbroken")

        def torn(writer, columns):
            write(writer, columns)
            if next(writes) == crash:
                writer._stream.write("torn,")
                raise Crash

        monkeypatch.setattr(RowWriter, "write", torn)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe or Lines()))
        more = ["-o", output, *(["--checkpoint", tmp_path / "state"] if saving else [])]
        with pytest.raises(Crash) if crash >= 0 else contextlib.nullcontext():
            message = call("run", *arguments, *more, status=status)
        return message if status else output.read_bytes()

    return run


@pytest.fixture(params=[BLEND, DELAYED], ids=["blend", "look-ahead"])
def model(request, tmp_path):
    request.param.save(tmp_path / "m.msgpack")
    return tmp_path / "m.msgpack"


@pytest.mark.parametrize("format", ["csv", "jsonl"])
@pytest.mark.parametrize("source", ["file", "replay", "live"])
def test_a_table_resumes(run, model, tmp_path, source, format):
    table, options = devices(tmp_path / "t.csv", 300), [*OPTIONS, "--format", format]
    expected, live = run(model, table, *options, saving=False), Lines(table.read_bytes())
    assert expected.count(b"\n") == 300 + (format == "csv")
    arguments = [table] if source == "file" else ["-", "--live"] if source == "live" else ["-"]
    for crash in 0, 1, 4, 0, 3, 6, -1, -1:
        pipe = live if source == "live" else Lines(table.read_bytes())
        output = run(model, *arguments, *options, crash=crash, pipe=pipe)
        assert (output == expected) == (crash < 0)


def test_a_live_pipe_that_ended_carries_on_after_a_new_header(run, model, tmp_path):
    table = devices(tmp_path / "t.csv", 100)
    header, *lines = table.read_bytes().splitlines(keepends=True)
    for part in [], lines[:40], [], lines[40:]:
        output = run(model, "-", "--live", *OPTIONS, pipe=Lines(b"".join([header, *part])))
    assert output == run(model, table, *OPTIONS, saving=False)
    assert "same header" in run(model, "-", "--live", *OPTIONS, pipe=Lines(b"b,a,unit,y,time\n"), status=1)


@pytest.mark.parametrize("options", [["--probabilities"], ["--segments", "--format", "jsonl"]])
def test_audio_resumes(run, tmp_path, options):
    samples = soundfile.read(DEMO)[0]
    soundfile.write(path := tmp_path / "a.wav", samples, 17_000)
    for crash in 0, 4, 7, 3, -1, -1:
        output = run("phones-en", path, *options, crash=crash)
    assert output == run("phones-en", path, *options, saving=False)
    for other in (samples, 16_000), (samples[:-5], 17_000), (samples[::-1], 17_000):
        soundfile.write(path, *other)
        assert "another input" in run("phones-en", path, *options, status=1)
    assert (tmp_path / "out").read_bytes() == output


def test_another_run_s_checkpoint_is_refused_and_nothing_is_lost(run, model, tmp_path):
    table, other = devices(tmp_path / "t.csv", 200), devices(tmp_path / "o.csv", 200, 1)
    files, text = [tmp_path / "out", tmp_path / "state"], table.read_bytes()
    dataclasses.replace(BLEND, notes="another").save(tmp_path / "o.msgpack")

    def refused(cause, *arguments, pipe=b""):
        before = [file.read_bytes() for file in files]
        assert cause in run(*arguments, pipe=Lines(pipe), status=1)
        assert [file.read_bytes() for file in files] == before

    run(model, table, *OPTIONS, crash=5)
    refused("another model", tmp_path / "o.msgpack", table, *OPTIONS)
    refused("another input", model, other, *OPTIONS)
    refused("another input", model, "-", *OPTIONS, pipe=text)
    refused("another --novelty", model, table, *OPTIONS[:-1])
    refused("another --format", model, table, *OPTIONS, "--format", "jsonl")
    files[0].write_bytes(files[0].read_bytes().replace(b"p", b"q"))
    refused("no longer holds", model, table, *OPTIONS)
    files[1].write_bytes(files[1].read_bytes()[:-9])
    refused("damaged", model, table, *OPTIONS)
    files[1].write_bytes(text)
    refused("not a streamrk checkpoint", model, table, *OPTIONS)
    files[1].unlink()
    run(model, "-", *OPTIONS, pipe=Lines(text), crash=6)
    for pipe in other.read_bytes(), text[:400], text[:400] + text[400:].replace(b"0.1", b"0.2"), b"":
        refused("add --live", model, "-", *OPTIONS, pipe=pipe)
    with files[1].open("ab") as journal:
        journal.write(b'"a torn li')
    run(model, "-", *OPTIONS, pipe=Lines(text), crash=4)
    assert run(model, "-", *OPTIONS, pipe=Lines(text)) == run(model, table, *OPTIONS, saving=False)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("{model} {table} --checkpoint {new}", "needs an output file"),
        ("{model} {table} --checkpoint {new} -o {new}", "a file each"),
        ("{model} {table} --checkpoint {table} -o {new}", "is an input"),
        ("{model} {table} --live", "is for a pipe"),
        ("{model} {table} --checkpoint {new} -o {new}.csv", "no column 'x0'"),
        ("phones-en {demo} --checkpoint {new} -o {new}.TextGrid", "csv or jsonl"),
    ],
)
def test_a_mistake_leaves_no_file(call, tmp_path, arguments, cause):
    model_named("feedback").save(tmp_path / "m")
    paths = {
        "model": tmp_path / "m",
        "table": devices(tmp_path / "t", 9),
        "new": tmp_path / "n",
        "demo": DEMO,
    }
    assert cause in call("run", *(word.format(**paths) for word in arguments.split()), status=1)
    assert len(list(tmp_path.iterdir())) == 2


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.002)


@pytest.mark.parametrize("source", ["file", "live"])
def test_after_kill_9_no_row_is_lost_or_repeated(call, tmp_path, source):
    size, output = 12_000 if source == "file" else 3000, tmp_path / "out.csv"
    (DELAYED if source == "file" else BLEND).save(tmp_path / "m")
    table = devices(tmp_path / "t.csv", size)
    expected = call("run", tmp_path / "m", table, *OPTIONS).encode()
    command = [
        *SMALL_STEPS,
        "run",
        tmp_path / "m",
        *([table] if source == "file" else ["-", "--live"]),
        *OPTIONS,
    ]
    command += ["-o", output, "--checkpoint", tmp_path / "state", "--checkpoint-every", "0"]
    lines, ends, sent = (
        table.read_bytes().splitlines(True),
        np.cumsum(list(map(len, expected.splitlines(True)))),
        0,
    )
    for stop in size // 50, size // 4, size // 2:
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0
        ) as process:
            try:
                for line in lines[sent : stop + 1] if source == "live" else []:
                    process.stdin.write(line)
                wait_for(lambda end=ends[stop]: output.exists() and output.stat().st_size >= end, process)
                if source == "live" and not sent:
                    assert "another run is writing" in call(*command[len(SMALL_STEPS) :], status=1)
            finally:
                process.kill()
        assert process.returncode == -signals.SIGKILL
        sent = stop + 1
    subprocess.run(command, input=b"".join(lines[sent:]) if source == "live" else b"", check=True)
    assert output.read_bytes() == expected
    assert {path.name for path in tmp_path.iterdir()} == {"m", "t.csv", "out.csv", "state"}
