"""Input that cannot be read again: stops, faults, and groups that fall silent."""

# ruff: noqa: F811

import io
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import DEMO
from test_checkpoints import DELAYED, Lines, run  # noqa: F401
from test_cli import call, column, write_table  # noqa: F401

from streamrk.io import audio, predictions
from streamrk.io.predictions import Predictor
from streamrk.io.tables import read_table
from streamrk.speech.labeller import Labeller

PCM = (audio.read_audio(DEMO, 0, 1.5)[0] * 32767).astype("<i2").tobytes()
HEAR = ["run", "phones-en", "-", "--raw-rate", "16000"]
X = np.random.default_rng(0).normal(size=(400, 2)).round(4)
UNITS = np.where(np.isin(np.arange(400), [*range(0, 20, 2), 150, *range(300, 400, 2)]), "quiet", "busy")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(predictions, "MOST_WAITING", 50)
    monkeypatch.setattr(predictions, "_CHECKED_EVERY", 10)
    Path("heard.raw").write_bytes(PCM)
    write_table(Path("t.csv"), unit=UNITS, a=X[:, 0], b=X[:, 1])
    DELAYED.save("m")


@pytest.mark.parametrize("format", ["textgrid", "rhubarb-json", "rhubarb-tsv", "audacity", "csv"])
@pytest.mark.parametrize("stop", ["waiting", "working", "fault"])
def test_a_stopped_pipe_gives_what_its_end_would(call, monkeypatch, format, stop):
    def hear(name, status):
        with Path("heard.raw").open() as file:
            monkeypatch.setattr(sys, "stdin", file)
            return call(*HEAR, "--format", format, "-o", name, status=status)

    def blocks(self, whole=audio.Audio.blocks):
        yield from whole(self)
        if stop == "fault":
            raise ValueError("it holds NaN")
        signal.raise_signal(signal.SIGINT)

    def push(self, block, plain=Labeller.push):
        if self.seconds + len(block) / 16_000 > 1.4999:
            signal.raise_signal(signal.SIGINT)
        return plain(self, block)

    hear("ended", 0)
    monkeypatch.setattr(audio.Audio, "blocks", blocks)
    if stop == "working":
        monkeypatch.setattr(Labeller, "push", push)
    assert ("NaN" in hear("stopped", 1 if stop == "fault" else 130)) == (stop == "fault")
    assert Path("stopped").read_bytes() == Path("ended").read_bytes()


def test_a_stop_before_any_audio_keeps_the_old_output(call, monkeypatch):
    Path("old.json").write_text("old")
    monkeypatch.setattr(audio.Audio, "blocks", lambda _: map(signal.raise_signal, [signal.SIGINT]))
    with Path("heard.raw").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        call(*HEAR, "-o", "old.json", status=130)
    assert Path("old.json").read_text() == "old"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_releases_the_rows_in_the_look_ahead(call, monkeypatch, number):
    class Stopped(Lines):
        def read1(self, size):
            return super().read1(size) or signal.raise_signal(number)

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Stopped(Path("t.csv").read_bytes())))
    at_the_end = []  # SIGTERM is passed on to whatever handled it before, which by default ends the process
    previous = signal.signal(signal.SIGTERM, lambda *_: at_the_end.append(Path("out").read_text()))
    try:
        call("run", "m", "-", "-o", "out", status=130)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert_allclose(column(Path("out").read_text(), "y"), DELAYED.predict(X)[:, 0], atol=1e-5)
    assert at_the_end == [Path("out").read_text()] * (number == signal.SIGTERM)


@pytest.mark.parametrize("size", [1, 7, 400])
def test_a_silent_group_holds_back_only_so_many_rows(size, caplog):
    table, predictor, results = read_table("t.csv"), Predictor(DELAYED, "unit"), []
    for start in range(0, 400, size):
        results += predictor.push(table[start : start + size])
        assert predictor.done - sum(len(each.table) for each in results) < 60 + size
    outputs = np.vstack([each.outputs for each in results + predictor.finish()])
    quiet, expected = X[UNITS == "quiet"], DELAYED.predict(X[UNITS == "quiet"])
    expected[:11], expected[:10] = DELAYED.predict(quiet[:11]), DELAYED.predict(quiet[:10])
    assert_allclose(outputs[UNITS == "quiet"], expected, atol=1e-5)
    assert_allclose(outputs[UNITS == "busy"], DELAYED.predict(X[UNITS == "busy"]), atol=1e-5)
    assert caplog.text.count("unit 'quiet' has kept 50 rows waiting") == 1


def test_a_run_resumes_while_a_group_is_silent(run):
    arguments = "m", "t.csv", "--group", "unit"
    expected = run(*arguments, saving=False)
    for crash in 9, 9, 9, -1:
        assert (run(*arguments, crash=crash) == expected) == (crash < 0)
