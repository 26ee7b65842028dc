"""What every command shows on a terminal, and how it ends."""

import argparse
import contextlib
import dataclasses
import errno
import io
import logging
import os
import re
import signal
import sys
import warnings

import numpy as np
import pytest
from samples import DEMO, sensor_model

from streamrk import load
from streamrk.cli import main, messages
from streamrk.cli.process import status_of
from streamrk.cli.view import watch
from streamrk.frontend.filters import Smooth
from streamrk.speech.labeller import Update
from streamrk.speech.segments import Segment
from streamrk.train.progress import track

# Each as it is, and as it must be shown.
TEXTS = {
    "[bold red]a[/bold red][/]": "[bold red]a[/bold red][/]",
    ":smile: {x} %s": ":smile: {x} %s",
    "a\x1b[2Jb\x9b2J": r"a\x1b[2Jb\x9b2J",
    "\x1b]52;c;eA==\x07": r"\x1b]52;c;eA==\x07",
    "a\u202eb\u2066c": r"a\u202eb\u2066c",
    "a\rb\x08c": r"a\rb\x08c",
}


class Screen(io.BytesIO):
    def isatty(self):
        return True


@contextlib.contextmanager
def terminal(encoding="utf-8"):
    """Stdout and stderr on one terminal. Gives a function that reads it."""
    stream = io.TextIOWrapper(Screen(), encoding, write_through=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", {"TERM": "xterm", "COLUMNS": "200"})
        patch.setattr(sys, "stdout", stream)
        patch.setattr(sys, "stderr", stream)
        yield lambda: stream.buffer.getvalue().decode(encoding)


def updates(label):
    return [
        Update(np.zeros(0), [], np.zeros((0, 1)), [Segment(0, 1, "sil"), Segment(1, 2, label)], label, 0.1)
    ]


def test_names_labels_and_notes_stay_text(tmp_path):
    text, shown = "".join(TEXTS), "".join(TEXTS.values())
    sensor, audio = tmp_path / "sensor.msgpack", tmp_path / "audio.msgpack"
    names = {"inputs": (text, "b"), "targets": (f"y{text}", "z"), "group": text, "notes": f"{text}\nmore"}
    dataclasses.replace(sensor_model(Smooth(0.5)), **names).save(sensor)
    dataclasses.replace(load("phones-en"), labels=tuple(f"{text}{n}" for n in range(40))).save(audio)
    (tmp_path / "t.csv").write_text("p,q\n1,2\n")
    for command, status in (
        (["inspect", audio], 0),
        (["inspect", sensor], 0),
        (["run", audio, DEMO, "--format", "audacity"], 0),
        (["run", audio, tmp_path / text], 1),
        (["run", sensor, tmp_path / "t.csv"], 1),
        (["inspect", "phones-en", text], 2),
    ):
        with terminal() as read, pytest.raises(SystemExit) if status == 2 else contextlib.nullcontext():
            assert main(list(map(str, command))) == status
        assert shown in read() and re.sub("[\n\t]", "", read()).isprintable()


@pytest.mark.parametrize(("text", "shown"), TEXTS.items(), ids=range(len(TEXTS)))
def test_progress_warnings_and_the_live_view_stay_text(text, shown):
    with terminal() as read, messages.shown():
        warnings.simplefilter("always")
        for _ in track([1], f"one {text}", 1):
            logging.getLogger("streamrk").warning("two %s", text)
            warnings.warn(f"three {text}", stacklevel=1)
        watch(updates(f"four {text}"), str)
    for number in "one", "two", "three", "four":
        assert f"{number} {shown}" in read()
    assert text == shown or text not in read()


@pytest.mark.parametrize("encoding", ["ascii", "latin-1", "cp437", "cp1252"])
def test_a_terminal_keeps_its_encoding(encoding):
    with terminal(encoding) as read:
        assert main(["demo", "--ipa", "--segments"]) == 0
        assert status_of(lambda: watch(updates("ʃ"), str)) == 0
    assert r",\u025b," in read() and r". \u0283" in read() and "###" in read()


def test_a_pipe_gets_utf_8_whatever_the_locale(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    assert main(["demo", "--ipa", "--segments"]) == 0
    assert ",ɛ," in written.getvalue().decode()


@contextlib.contextmanager
def unread(name):
    """A standard stream is a pipe whose reader has gone. Closing it would raise if anything still waited."""
    reader, writer = os.pipe()
    os.close(reader)
    with (
        os.fdopen(writer, "w", 1 if name == "stderr" else -1) as stream,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(sys, name, stream)
        yield


@pytest.mark.parametrize("command", ["--help", "demo", "inspect phones-en", "demo --format textgrid"])
def test_a_closed_pipe_ends_quietly(capsys, command):
    with unread("stdout"), pytest.raises(SystemExit, match="^0$"):
        sys.exit(main(command.split()))
    assert re.sub("compiling.*\n", "", capsys.readouterr().err) == ""


def test_a_closed_pipe_as_windows_reports_it(monkeypatch):
    def write():
        raise OSError(errno.EINVAL, "Invalid argument")

    assert status_of(write) == 1
    monkeypatch.setattr(sys, "platform", "win32")
    assert status_of(write) == 0


def test_work_goes_on_when_nobody_reads_its_messages():
    done = []

    def work():
        with messages.shown():
            logging.getLogger("streamrk").info("half way")
        done.append(True)

    with unread("stderr"):
        assert (status_of(work), done) == (0, [True])
    with unread("stderr"):
        assert main(["inspect", "nowhere"]) == 1


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", ["stdout", "stderr"])
def test_a_standard_stream_may_be_absent(monkeypatch, name):
    monkeypatch.setattr(sys, name, None)
    assert main(["inspect", "phones-en"]) == 0


def test_ctrl_c_ends_quietly_even_where_python_would_lose_it(capsys):
    class Finalised:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    def in_a_finaliser():
        Finalised()
        print("not interrupted", file=sys.stderr)

    def in_an_import():
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt as error:
            raise ImportError("initialisation failed") from error

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    statuses = list(map(status_of, [in_a_finaliser, in_an_import]))
    signal.signal(signal.SIGINT, before)
    assert (statuses, capsys.readouterr().err) == ([130, 130], "")


def test_the_reference_has_every_option_and_no_other(monkeypatch):
    def parsed(parser, arguments):
        raise LookupError(parser._subparsers._group_actions[0].choices)

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parsed)
    with pytest.raises(LookupError) as found:
        main([])
    commands, page = found.value.args[0], (DEMO.parents[1] / "docs/commands.md").read_text("utf-8")
    offered = {
        name for parser in commands.values() for name in parser._option_string_actions if name[1] == "-"
    }
    assert offered == set(re.findall(r"(?<![\w-])--[a-z][\w-]*", page))
    assert set(commands) == set(re.findall(r"^    streamrk (\w+)", page, re.MULTILINE))
