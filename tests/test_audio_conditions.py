"""Audio as users bring it, through `streamrk run`."""

import functools
import io

import numpy as np
import pytest
import soundfile
from samples import DEMO, mfcc_model
from scipy.signal import resample_poly
from test_cli import call, rows  # noqa: F401
from test_wav import piping

import streamrk
from streamrk.io import checkpoints
from streamrk.io.corpus import Recording
from streamrk.io.results import FORMATS
from streamrk.speech.labeller import Labeller
from streamrk.speech.wiring import Mixer
from streamrk.train.audio.frames import read_mono

SPEECH = soundfile.read(DEMO)[0][:48_000]
HISS = np.random.default_rng(0).normal(0, 1e-4, (len(SPEECH), 8))
CONDITIONS = {
    **{f"{rate}-hz": (resample_poly(SPEECH, rate, 16_000), rate) for rate in (8000, 11_025, 44_100, 192_000)},
    "clipped": (np.clip(SPEECH / abs(SPEECH).max() * 3, -1, 1), 16_000),
    "offset": (SPEECH / 2 + 0.2, 16_000),
    "offset-over-faint-speech": (SPEECH / 50 - 0.05, 16_000),
    "beyond-full-scale": (SPEECH * 32_768, 16_000),
    "one-of-eight-channels": (np.outer(SPEECH, np.arange(8) == 5) + HISS, 16_000),
    "opposite-phase": (np.outer(SPEECH, [1, -1]), 16_000),
    "opposite-phase-with-hiss": (np.outer(SPEECH, [0.9, -1]) + HISS[:, :2], 16_000),
}


@functools.cache
def clean_labels():
    model = streamrk.load("phones-en")
    return np.array(model.labels)[model.predict(SPEECH).argmax(axis=1)]


@pytest.mark.parametrize("condition", CONDITIONS)
def test_the_labels_are_those_of_the_clean_recording(call, tmp_path, condition):  # noqa: F811
    soundfile.write(tmp_path / "a.wav", *CONDITIONS[condition], "FLOAT")
    labels = [row["label"] for row in rows(call("run", "phones-en", tmp_path / "a.wav"))]
    # The running mean settles in the first second.
    assert np.mean((labels == clean_labels())[100:]) > (
        0.85 if condition in ("8000-hz", "11025-hz", "clipped") else 0.93
    )


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("samples", [0, 1, 399])
def test_audio_that_is_empty_or_shorter_than_a_frame(call, tmp_path, format, samples):  # noqa: F811
    soundfile.write(tmp_path / "a.wav", np.zeros(samples), 16_000)
    (output := tmp_path / "out").write_text("old")
    command = "run", "phones-en", tmp_path / "a.wav", "--format", format, "-o", output
    if (format, samples) == ("textgrid", 0):
        assert "no segments" in call(*command, status=1)
        assert output.read_text() == "old"
        return
    call(*command)
    end = samples / 16_000
    expected = {
        "csv": "time,label\n" + "0.0125,sil\n" * bool(samples),
        "jsonl": '{"time": 0.0125, "label": "sil"}\n' * bool(samples),
        "audacity": f"0.000000\t{end:.6f}\tsil\n" * bool(samples),
        "rhubarb-tsv": "0.00\tX\n0.02\tX\n" if samples == 399 else None,
    }.get(format)
    text = output.read_text()
    if expected is not None:
        assert text.replace(" ", "") == expected.replace(" ", "")
    else:
        part = {"textgrid": '"sil"', "rhubarb-tsv": "0.00\tX\n"}.get(format, f'"duration": {end:.2f}')
        assert part in text and "old" not in text


def test_sound_channels_are_only_averaged():
    for channels in np.outer(SPEECH, [1, 0.5]), np.outer(SPEECH, [1, -0.2]), HISS[:, :2], HISS + 0.004:
        np.testing.assert_allclose(
            Mixer(16_000).mixed(channels)[0][160:, 0], channels.mean(axis=1)[160:], atol=1e-15
        )


def test_cancelling_channels_are_mixed_alike_in_any_blocks_and_after_a_refusal_or_a_snapshot():
    audio, model = np.outer(SPEECH, [0.9, -1]) + HISS[:, :2] + 0.1, mfcc_model()
    expected, labeller, heard = Labeller(model).push(audio).probabilities, Labeller(model), []
    for block in np.split(audio, [0, 1, 8, 5000, 20_000]):
        with pytest.raises(ValueError, match="NaN"):
            labeller.push(np.full((5, 2), np.nan))
        saved, labeller = labeller.snapshot(), Labeller(model)
        labeller.restore(saved)
        heard.append(labeller.push(block).probabilities)
    np.testing.assert_allclose(np.concatenate(heard), expected, atol=1e-9)


def test_training_hears_cancelling_channels_too(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.outer(SPEECH, [1, -1]), 16_000, "FLOAT")
    (tmp_path / "a.txt").write_text("0\t3\taa\n")
    samples, _ = read_mono(Recording(tmp_path / "a.wav", tmp_path / "a.txt", ""))
    np.testing.assert_array_equal(samples[160:], SPEECH[160:])


@pytest.mark.parametrize("shape", [(), (2, 100), (2, 2, 2), (5, 0)])
def test_other_shapes_are_refused(shape):
    with pytest.raises(ValueError, match=r"must be \(samples,\)"):
        Mixer(16_000).mixed(np.zeros(shape))


@pytest.mark.parametrize("raw", [False, True], ids=["wav", "raw"])
def test_piped_audio_resumes_from_a_checkpoint(call, tmp_path, monkeypatch, raw):  # noqa: F811
    monkeypatch.setattr(checkpoints.Checkpoint, "due", True)
    monkeypatch.setattr("streamrk.io.audio.FILE_BLOCK", 1 << 14)
    samples = SPEECH if raw else np.outer(SPEECH, [1, -1])
    soundfile.write(buffer := io.BytesIO(), samples, 16_000, "PCM_16", format="RAW" if raw else "WAV")
    data, output = buffer.getvalue(), tmp_path / "out.csv"
    command = "run", "phones-en", "-", "--segments", *["--raw-rate", 16_000] * raw

    def run(data, step, status=0):
        with piping(data, step):
            return call(*command, "-o", output, "--checkpoint", tmp_path / "state", status=status)

    for stop, step in (10_001, 3001), (50_003, 20_000), (None, 1 << 16):
        run(data[:stop], step)
    resumed = output.read_text()
    assert "another input" in run(data[:44] + data[48:], 1 << 16, status=1)
    assert output.read_text() == resumed
    with piping(data, 1 << 16):
        for ours, unbroken in zip(rows(resumed), rows(call(*command)), strict=True):
            assert float(ours.pop("confidence")) == pytest.approx(float(unbroken.pop("confidence")), abs=2e-4)
            assert ours == unbroken
