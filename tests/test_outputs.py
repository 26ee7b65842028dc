"""Faults while results are written, outputs that would land on inputs, and text that must stay text."""

# ruff: noqa: F811

import contextlib
import csv
import dataclasses
import errno
import io
import json
import os
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
import soundfile
from matplotlib.figure import Figure
from samples import DEMO, random_filters
from test_checkpoints import SMALL_STEPS, Lines, wait_for
from test_cli import call, rows, write_table  # noqa: F401
from test_cli_sensors import BLEND
from test_terminal import unread

from streamrk.cli import main
from streamrk.io import plots
from streamrk.io.annotations import write_audacity, write_textgrid
from streamrk.io.labels import read_labels
from streamrk.io.outputs import check_outputs
from streamrk.io.rows import RowWriter
from streamrk.io.tables import files
from streamrk.model.model import BUNDLED
from streamrk.model.probabilities import Softmax
from streamrk.speech.labeller import Labeller
from streamrk.speech.segments import Segment


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    BLEND.save("m")
    write_table(Path("t.csv"), a=np.arange(900) / 900, b=[0.5] * 900, y=[1] * 900)
    for name in "old.csv", "old.png":
        Path(name).write_text("old")


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@contextlib.contextmanager
def full_after(size):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("victim", ["t.csv", "m"])
@pytest.mark.parametrize("way", ["name", "relative", "symlink", "hard link"])
@pytest.mark.parametrize(
    "command",
    ["run -o", "run --plot", "run -o new --checkpoint", "eval --plot", "run >>", "eval >>", "explain >>"],
)
def test_an_output_never_lands_on_an_input(call, monkeypatch, command, way, victim):
    Path("sub").mkdir()
    path = {"name": victim, "relative": f"sub/../{victim}"}.get(way, "link.png")
    if "link" in way:
        (os.symlink if way == "symlink" else os.link)(victim, path)
    before, (name, *options) = contents(), command.split()
    with Path(path).open("a") as appended, monkeypatch.context() as patched:
        if options == [">>"]:
            patched.setattr(sys, "stdout", appended)
        assert "is an input" in call(
            name, "m", "t.csv", *([] if options == [">>"] else [*options, path]), status=1
        )
    assert contents() == before


def test_nor_on_redirected_input_a_bundled_model_or_another_output(call, monkeypatch):
    with Path("t.csv").open() as redirected:
        monkeypatch.setattr(sys, "stdin", redirected)
        assert "is an input" in call("run", "m", "-", "-o", "t.csv", status=1)
    with pytest.raises(ValueError, match="is an input"):
        check_outputs([BUNDLED / "phones-en.msgpack"], ["phones-en"])
    for name in "new.png", "old.png":
        assert "a file each" in call("run", "phones-en", DEMO, "-o", name, "--plot", f"./{name}", status=1)
    check_outputs([Path(os.devnull)] * 2, [os.devnull])


@pytest.mark.parametrize(
    "command",
    ["run m t.csv -o old.csv", "eval m t.csv --plot old.png", f"run phones-en {DEMO} -o old.csv"],
    ids=range(3),
)
def test_a_full_disk_leaves_the_old_output(call, command):
    call(*command.replace("old.", "new.").split())
    before = contents()
    with full_after(2000):
        message = call(*command.split(), status=1)
    assert f"{command.split()[-1]}: {os.strerror(errno.EFBIG)}" in message
    assert contents() == before


def test_a_pipe_s_output_keeps_its_whole_rows_on_a_full_disk(call, monkeypatch):
    expected = call("run", "m", "t.csv")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Lines(Path("t.csv").read_bytes())))
    with full_after(2000):
        assert "old.csv" in call("run", "m", "-", "-o", "old.csv", status=1)
    kept = Path("old.csv").read_text()
    assert len(kept) > 1950 and kept.endswith("\n") and len(rows(kept)) == kept.count("\n") - 1
    assert float(rows(kept)[-1]["y"]) == pytest.approx(float(rows(expected)[len(rows(kept)) - 1]["y"]))


def test_a_checkpointed_run_carries_on_once_there_is_room(call, monkeypatch):
    monkeypatch.setattr(files, "BATCH_ROWS", 100)
    expected, command = (
        call("run", "m", "t.csv"),
        ["run", "m", "t.csv", "-o", "out", "--checkpoint", "state", "--checkpoint-every", "0"],
    )
    with full_after(9000):
        assert f"out: {os.strerror(errno.EFBIG)}" in call(*command, status=1)
    call(*command)
    assert Path("out").read_text() == expected


def test_ctrl_c_or_a_late_mistake_leaves_the_old_output(call, monkeypatch):
    monkeypatch.setattr(files, "BATCH_ROWS", 100)
    Path("late.csv").write_text(Path("t.csv").read_text() + "x,1,1\n")
    before, write = contents(), RowWriter.write
    assert "line 902" in call("run", "m", "late.csv", "-o", "old.csv", status=1)
    for output in "old.csv", "new.csv":
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Lines(b"p,q\n1,2\n")))
        assert "no column 'a'" in call("run", "m", "-", "-o", output, status=1)
    monkeypatch.setattr(
        RowWriter, "write", lambda *given: (write(*given), signal.raise_signal(signal.SIGINT))
    )
    call("run", "m", "t.csv", "-o", "old.csv", status=130)
    assert contents() == before


def test_kill_9_leaves_the_old_output_and_a_closed_pipe_is_quiet(call):
    write_table(Path("t.csv"), a=[0.5] * 60_000, b=[0.5] * 60_000)
    before, command = contents(), [*SMALL_STEPS, "run", "m", "t.csv"]
    with subprocess.Popen([*command, "-o", "old.csv"]) as process:
        try:
            wait_for(lambda: any(path.stat().st_size for path in Path().glob(".*")), process)
        finally:
            process.kill()
    assert Path("old.csv").read_text() == "old"
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"y,held\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    write_table(Path("t.csv"), a=[0.5], b=[0.5])
    call("run", "m", "t.csv", "-o", "old.csv")
    assert contents().keys() == before.keys()


def test_an_output_keeps_its_link_and_its_permissions(call):
    Path("old.csv").chmod(0o600)
    Path("link").symlink_to("old.csv")
    call("run", "m", "t.csv", "-o", "link")
    assert Path("link").is_symlink() and Path("old.csv").read_text() == call("run", "m", "t.csv")
    assert Path("old.csv").stat().st_mode & 0o777 == 0o600


TRICKS = [
    "=1+1",
    "@A1",
    "-1+A1",
    "$\\frac{$",
    "$x^2$",
    "\\$a\\$",
    "<b>&--></b>",
    "\x1b[2J",
    '";=A1',
    "%s{0}",
    "日本",
    "-2.5",
]


def as_written(text):
    return ("'" + text if text[0] in "=@-" and text != "-2.5" else text).replace("\x1b", "\\x1b")


def test_labels_names_and_group_keys_stay_text(call):
    stages = random_filters(2, len(TRICKS)), Softmax(1.0)
    dataclasses.replace(BLEND, stages=stages, labels=tuple(TRICKS), targets=("=y",)).save("m")
    with Path("t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["a", "b", "+k", "=y"], *([1, 2, text, text] for text in TRICKS)])
    command = ["run", "m", "t.csv", "--group", "+k", "--probabilities"]
    output = rows(call(*command))
    assert list(output[0])[:-1] == ["'+k", "'=y", *(as_written(f"p_{text}") for text in TRICKS)]
    assert [row["'+k"] for row in output] == list(map(as_written, TRICKS))
    lines = call(*command, "--format", "jsonl").splitlines()
    assert [json.loads(line)["+k"] for line in lines] == TRICKS and all(map(str.isprintable, lines))
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        call("eval", "m", "t.csv", "--plot", "a.svg")
    drawn = {each.text for each in ElementTree.parse("a.svg").iter()}
    assert drawn >= {text.replace("\x1b", "\\x1b") for text in TRICKS}


def test_a_plot_labels_the_recording_once(call, monkeypatch):
    pushed, push, drawn = [], Labeller.push, []
    monkeypatch.setattr(
        Labeller, "push", lambda self, block: (pushed.append(len(block)), push(self, block))[1]
    )
    monkeypatch.setattr(plots, "MAX_SECONDS", 2)
    monkeypatch.setattr(plots, "draw_recording", lambda *given: drawn.extend(given))
    segments = rows(call("run", "phones-en", DEMO, "--segments", "--plot", "a.png"))
    assert sum(pushed) == soundfile.info(DEMO).frames
    _, samples, rate, _, times, probabilities, shown = drawn
    assert (len(samples), len(times), len(probabilities), shown[-1].end) == (2 * rate, 199, 199, 2)
    assert [each.label for each in shown] == [row["label"] for row in segments if float(row["start"]) < 2]


def test_labels_stay_text_in_a_textgrid_and_an_audacity_track():
    labels = [*TRICKS, 'a" xmin = 9 "', '""', "a\tb", "a\n1\t2\tb"]
    segments = [Segment(at, at + 1, label) for at, label in enumerate(labels)]
    spelled = [label.replace("\x1b", "\\x1b").replace("\t", "\\t").replace("\n", "\\n") for label in labels]
    for name, write in ("a.TextGrid", write_textgrid), ("a.txt", write_audacity):
        with Path(name).open("w", encoding="utf-8") as file:
            write(segments, file)
        read = read_labels(Path(name), 16_000)
        assert [each[:3] for each in read] == [(at, at + 1, text) for at, text in enumerate(spelled)]


@pytest.mark.parametrize("command", ["eval m t.csv --plot old.png", "explain m t.csv"])
def test_ctrl_c_is_quiet_in_eval_and_explain_and_leaves_the_old_plot(call, monkeypatch, command):
    def interrupted(owner, name):
        work = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: (work(*a, **k), signal.raise_signal(signal.SIGINT)))

    before = contents()
    interrupted(RowWriter, "write")
    interrupted(Figure, "savefig")
    assert re.sub("compiling.*\n", "", call(*command.split(), status=130)) == ""
    assert contents() == before


def test_a_closed_pipe_is_quiet_in_eval_and_explain_and_the_plot_is_still_drawn(capsys):
    for command in "eval m t.csv --plot old.png", "explain m t.csv":
        with unread("stdout"):
            sys.stdout.reconfigure(line_buffering=True)
            assert main(command.split()) == 0
    assert re.sub("compiling.*\n", "", capsys.readouterr().err) == ""
    assert Path("old.png").read_bytes().startswith(b"\x89PNG")
