import io
import tracemalloc

import numpy as np
import pytest
import soundfile

from streamrk.io.audio import measure, open_audio, read_audio

SAMPLES = np.random.default_rng(0).integers(-9000, 9000, 4000).astype("<i2")
LONG = np.tile(SAMPLES, 24)
COMPRESSED = [("FLAC", None), ("OGG", "VORBIS"), ("OGG", "OPUS"), ("MP3", None)]


def encoded(format, subtype=None, samples=SAMPLES):
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, 16_000, subtype, format=format)
    return buffer.getvalue()


@pytest.mark.parametrize("format", ["WAV", "FLAC", "NIST", "RF64", "AIFF"])
@pytest.mark.parametrize(("rate", "shape"), [(8000, (4000,)), (192_000, (500, 8))])
def test_files_are_read_exactly_whatever_their_name(tmp_path, format, rate, shape):
    soundfile.write(tmp_path / "é.wav", SAMPLES.reshape(shape), rate, format=format)
    samples, found_rate = read_audio(tmp_path / "é.wav")
    assert (samples.dtype, found_rate) == (np.float32, rate)
    np.testing.assert_array_equal(samples, SAMPLES.reshape(shape) / 32768)


@pytest.mark.parametrize(("format", "subtype"), [("MP3", None), ("OGG", "OPUS"), ("OGG", "VORBIS")])
def test_blocks_of_lossy_files_join_without_clicks(tmp_path, monkeypatch, format, subtype):
    monkeypatch.setattr("streamrk.io.audio.FILE_BLOCK", 1000)
    soundfile.write(tmp_path / "a", np.tile(SAMPLES, 4), 16_000, subtype, format=format)
    np.testing.assert_allclose(read_audio(tmp_path / "a")[0], soundfile.read(tmp_path / "a")[0], atol=1e-6)


@pytest.mark.parametrize("shape", [(0,), (0, 2)])
def test_a_recording_may_have_no_samples(tmp_path, shape):
    soundfile.write(tmp_path / "a.wav", np.zeros(shape), 16_000)
    assert read_audio(tmp_path / "a.wav")[0].shape == shape


def test_memory_stays_level(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(4_000_000, np.int16), 16_000)
    tracemalloc.start()
    with open_audio(tmp_path / "a.wav") as audio:
        assert sum(map(len, audio.blocks())) == 4_000_000
        assert audio.duration == 250
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000


@pytest.mark.parametrize(("format", "subtype"), [("WAV", None), ("WAVEX", "PCM_24"), *COMPRESSED])
def test_a_cut_file_gives_what_it_has_and_says_so(tmp_path, caplog, format, subtype):
    (path := tmp_path / "a").write_bytes(data := encoded(format, subtype, LONG))
    whole, _ = read_audio(path)
    assert (measure(path), caplog.text) == ((16_000, 6), "")
    path.write_bytes(data[: len(data) * 2 // 3 + 1])
    samples, _ = read_audio(path)
    assert 0.45 * len(whole) < len(samples) < 0.7 * len(whole)
    np.testing.assert_array_equal(samples, whole[: len(samples)])
    assert f"a is cut off after {len(samples) / 16_000:.2f} s" in caplog.text
    assert measure(path) == (16_000, len(samples) / 16_000)


@pytest.mark.parametrize(("format", "subtype"), COMPRESSED)
def test_a_hole_does_not_shift_later_times(tmp_path, format, subtype):
    data = encoded(format, subtype, LONG)
    middle = len(data) // 2
    (tmp_path / "a").write_bytes(data[:middle] + bytes(3000) + data[middle + 3000 :])
    with pytest.raises(ValueError, match="a as audio: it is damaged"):
        read_audio(tmp_path / "a")


@pytest.mark.parametrize("frames", [0, 1000, 2**32 - 1])
def test_a_flac_header_may_be_wrong_about_its_length(tmp_path, frames):
    data = encoded("FLAC", None, LONG)
    (path := tmp_path / "a").write_bytes(data[:22] + frames.to_bytes(4, "big") + data[26:])
    if frames == 1000:
        with pytest.raises(ValueError, match="goes on after the 0.1 s"):
            read_audio(path)
    else:
        np.testing.assert_array_equal(read_audio(path)[0], LONG / 32768)
        assert measure(path) == (16_000, 6)


@pytest.mark.parametrize(("format", "cause"), [("OGG", "goes on after the 6.0 s"), ("WAV", "several WAV")])
def test_the_second_of_two_joined_files_is_not_dropped(tmp_path, format, cause):
    (tmp_path / "a").write_bytes(2 * encoded(format, None, LONG))
    with pytest.raises(ValueError, match=cause):
        read_audio(tmp_path / "a")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_sample_that_is_no_number_is_named_by_its_time(tmp_path, value):
    samples = np.zeros((100_000, 2))
    samples[80_016, 1] = value
    soundfile.write(tmp_path / "a.wav", samples, 16_000, "FLOAT")
    with pytest.raises(ValueError, match="a.wav as audio: it holds NaN or infinity at 5.001 s"):
        read_audio(tmp_path / "a.wav")


@pytest.mark.parametrize("content", [b"", b"u,y\n1,2\n" * 100, encoded("WAV")[:20]], ids=len)
def test_what_is_not_audio_is_refused(tmp_path, content):
    (tmp_path / "a.wav").write_bytes(content)
    with pytest.raises(ValueError, match="cannot read .*a.wav as audio"):
        read_audio(tmp_path / "a.wav")


def test_a_missing_file_and_a_bad_rate_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="gone.wav"):
        read_audio(tmp_path / "gone.wav")
    with pytest.raises(ValueError, match="positive"), open_audio("-", raw_rate=0):
        pass


@pytest.mark.parametrize(
    ("name", "shape", "rate"),
    [
        ("praatIO/bobby.wav", (57_342,), 48_000),
        ("praatIO/bobby_16bit_16khz_2ch.wav", (19_114, 2), 16_000),
        ("praatIO/bobby_32bit_16khz.wav", (19_114,), 16_000),
        ("speech_tools/kdt_001.wav", (56_273,), 16_000),
    ],
)
def test_other_programs_audio(shared, name, shape, rate):
    samples, found_rate = read_audio(shared / "data/files/labels" / name)
    assert (samples.shape, found_rate) == (shape, rate)
    assert 0.3 < abs(samples).max() < 0.5
