"""The guide's job, with a recording in place of the microphone."""

import contextlib
import io
import itertools
import json
import re
import shlex
import signal

import numpy as np
import pytest
import soundfile
from samples import DEMO

import streamrk
from streamrk.cli import main
from streamrk.io import listening
from streamrk.io.annotations import write_mouth_changes
from streamrk.io.microphone import Device
from streamrk.speech.labeller import DECODER_LAG, Labeller
from streamrk.speech.mouth import mouth_changes, mouth_cues
from streamrk.speech.phones import look_up

GUIDE = (DEMO.parents[1] / "docs/lip-sync.md").read_text("utf-8")
SPEECH = soundfile.read(DEMO, dtype="float32")[0]


class Playback(contextlib.nullcontext):
    name, rate, samples = "usb", 16_000, SPEECH

    def __iter__(self):
        return ((self.samples[at : at + 160, None], 0) for at in range(0, len(self.samples), 160))


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("talk.wav", SPEECH, 16_000)
    monkeypatch.setattr(listening, "Microphone", Playback)
    monkeypatch.setattr(
        "streamrk.cli.live.list_devices", lambda: [Device(0, "usb\x1b[2J", "ALSA", 1, 1, True)]
    )


def test_the_guide_s_commands_run(capsys, tmp_path):
    said = []
    for command in re.findall(r"^    streamrk (.*)", GUIDE, re.MULTILINE):
        assert main(shlex.split(command)) == 0
        said.append(capsys.readouterr().out)
    assert said[0] == "0: usb\\x1b[2J (ALSA, default)\n"
    assert said[2] == (tmp_path / "mouth.tsv").read_text()
    assert len(said[3].splitlines()) == len((tmp_path / "weights.csv").read_text().splitlines()) - 1 == 596
    cues = json.loads((tmp_path / "mouth.json").read_text())["mouthCues"]
    assert said[2].splitlines()[:-1] == [f"{cue['start']:.2f}\t{cue['value']}" for cue in cues]


def test_the_guide_s_python_runs(capsys):
    exec("\n".join(re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)), names := {})
    live = re.findall(r"^\S+ ([A-HX])$", capsys.readouterr().out, re.MULTILINE)
    assert live[:30] == [cue.label for cue in names["cues"][:30]]
    assert sum(names["mouth"].values()) == pytest.approx(1)


def test_the_guide_s_shapes_are_the_table_s():
    rows = re.findall(r"^\| ([A-H]) \| .* \| (.*?)(?:, and .*)? \|$", GUIDE, re.MULTILINE)
    assert len(rows) == 8
    assert all(look_up(phone).shapes == shape for shape, phones in rows for phone in phones.split(", "))


def test_a_live_shape_comes_when_it_begins_and_the_mouth_closes_in_a_pause():
    model = streamrk.load("phones-en")
    labeller, blocks = Labeller(model), np.split(np.pad(SPEECH, (0, 128_000 - len(SPEECH))), 800)
    updates, kept = itertools.tee(labeller.run(blocks))
    *changes, last = [(time, shape, labeller.seconds - time) for time, shape in mouth_changes(updates)]
    segments = [segment for update in kept for segment in update.segments]
    assert [change[:2] for change in changes] == [(cue.start, cue.label) for cue in mouth_cues(segments)]
    assert (changes[-1][1], last[:2]) == ("X", (8, "X"))
    starts = {segment.start for segment in segments}  # the other changes are within diphthongs
    waits = [wait for time, _, wait in changes if time in starts]
    assert len(waits) > 30
    assert max(waits) < model.lookahead * model.hop + DECODER_LAG + 0.031  # and a frame's own window


def test_live_shapes_rest_where_audio_was_lost():
    labeller = Labeller(streamrk.load("phones-en"))
    updates = [labeller.push(SPEECH[:12_000]), labeller.skip(4000), *labeller.run([SPEECH[16_000:32_000]])]
    write_mouth_changes(mouth_changes(updates), live := io.StringIO())
    cues = mouth_cues(each for update in updates for each in update.segments)
    changes = [(cue.start, cue.label) for cue in cues] + [(cues[-1].end, "X")]
    write_mouth_changes(changes, whole := io.StringIO())
    assert live.getvalue() == whole.getvalue()
    assert "0.74\tX\n0.99\t" in live.getvalue()


@pytest.mark.parametrize(("loudness", "warnings"), [(0, 1), (1e-4, 0)])
def test_a_muted_microphone_is_named_once(monkeypatch, caplog, loudness, warnings):
    monkeypatch.setattr(listening, "MUTED_SECONDS", 0.1)
    monkeypatch.setattr(Playback, "samples", loudness * SPEECH[8000:16_000])
    list(listening.listen(streamrk.load("phones-en")))
    assert caplog.text.count("'usb' sends only zeros") == warnings


@pytest.mark.parametrize(("at", "presses", "status"), [(0, 1, 130), (100, 1, 0), (100, 2, 130)])
def test_ctrl_c_asks_once_audio_is_heard_and_then_insists(monkeypatch, tmp_path, at, presses, status):
    def interrupted(self, blocks=Playback.__iter__):
        for number, block in enumerate(blocks(self)):
            for _ in range(presses * (number == at)):
                signal.raise_signal(signal.SIGINT)
            yield block

    monkeypatch.setattr(Playback, "__iter__", interrupted)
    (path := tmp_path / "mouth.json").write_text('{"metadata": {"duration": "old"}}')
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    assert main(["listen", "-o", "mouth.json"]) == status
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert json.loads(path.read_text())["metadata"]["duration"] == ("old" if status else 1.01)
