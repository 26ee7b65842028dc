"""WAV and raw samples in pipes, and under headers that are wrong about their length."""

import contextlib
import io
import os
import sys
import threading

import numpy as np
import pytest
import soundfile
from test_audio import SAMPLES, encoded

from streamrk.io.audio import measure, open_audio, read_audio

HEADER, DATA, EXPECTED = encoded("WAV")[:40], SAMPLES.tobytes(), SAMPLES / 32768
SIZES = [0, 1001, 2000, 8000, 0x7FFF0000, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF]


def header(size):
    return HEADER + size.to_bytes(4, "little")


@contextlib.contextmanager
def pipe_to_stdin():
    reader, writer = os.pipe()
    with (
        pytest.MonkeyPatch.context() as patch,
        os.fdopen(writer, "wb", 0) as sink,
        os.fdopen(reader) as source,
    ):
        patch.setattr(sys, "stdin", source)
        yield sink


@contextlib.contextmanager
def piping(data, step=777):
    """Standard input brings `data`, in writes that split its samples."""

    def send():
        with contextlib.suppress(BrokenPipeError), sink:
            for at in range(0, len(data), step):
                sink.write(data[at : at + step])

    with pipe_to_stdin() as sink:
        (sender := threading.Thread(target=send)).start()
        try:
            yield
        finally:
            sys.stdin.close()
            sender.join()


def piped(data, raw_rate=None):
    with piping(data), open_audio("-", raw_rate=raw_rate) as audio:
        return np.concatenate(list(audio.blocks()))


@pytest.fixture(params=["file", "pipe"])
def read(request, tmp_path):
    def read(data, raw_rate=None):
        (tmp_path / "a").write_bytes(data)
        with open_audio(tmp_path / "a", raw_rate=raw_rate) as audio:
            return np.concatenate(list(audio.blocks()))

    return read if request.param == "file" else piped


@pytest.mark.parametrize("size", SIZES)
def test_every_sample_is_read_whatever_the_header_says(read, caplog, size):
    np.testing.assert_array_equal(read(header(size) + DATA), EXPECTED)
    assert caplog.text == ""


def test_a_crashed_recorder_s_file_has_a_length_and_parts(tmp_path):
    (tmp_path / "a").write_bytes(header(0) + DATA)
    assert measure(tmp_path / "a") == (16_000, 0.25)
    np.testing.assert_array_equal(read_audio(tmp_path / "a", 0.1, 0.2)[0], EXPECTED[1600:3200])


def test_a_stream_goes_on_past_the_size_that_stands_for_unknown(monkeypatch):
    monkeypatch.setattr("streamrk.io.wav.UNKNOWN_SIZE", 1000)
    np.testing.assert_array_equal(piped(header(1000) + DATA), EXPECTED)


@pytest.mark.parametrize(
    "trailer", [b"LIST\x04\0\0\0INFO", b"id3 \0\0\x01\0" + bytes(65_536), b"TAG" + b"x" * 125], ids=len
)
def test_chunks_around_the_samples_are_not_samples(read, trailer):
    leader = b"JUNK\x03\0\0\0abc\0"
    data = HEADER[:12] + leader + header(len(DATA))[12:] + DATA + trailer
    np.testing.assert_array_equal(read(data), EXPECTED)


@pytest.mark.parametrize(
    "subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"]
)
@pytest.mark.parametrize(("format", "shape"), [("WAV", (1001,)), ("WAVEX", (333, 3))])
def test_a_pipe_gives_the_samples_that_libsndfile_reads(subtype, format, shape):
    data = encoded(format, subtype, np.random.default_rng(0).uniform(-1, 1, shape))
    expected = soundfile.read(io.BytesIO(data), dtype="float32")[0]
    np.testing.assert_array_equal(piped(data), expected, strict=True)


@pytest.mark.parametrize(("data", "raw_rate"), [(DATA, 8000), (header(0) + DATA, None)], ids=["raw", "wav"])
def test_half_a_sample_at_the_end_is_dropped(read, data, raw_rate):
    np.testing.assert_array_equal(read(data + b"\x7f", raw_rate), EXPECTED)


def test_a_header_is_not_taken_for_raw_samples(read):
    np.testing.assert_array_equal(read(encoded("WAV"), 8000), EXPECTED)


def test_a_cut_stream_says_so(caplog):
    assert len(piped(encoded("WAV")[:-1600])) == 3200
    assert "standard input is cut off after 0.20 s" in caplog.text


@pytest.mark.parametrize(("start", "raw_rate"), [(header(8000), None), (b"", 16_000)], ids=["wav", "raw"])
def test_a_pipe_is_answered_with_all_that_has_arrived(start, raw_rate):
    with pipe_to_stdin() as sink:
        sink.write(start + DATA[:321])
        with open_audio("-", raw_rate=raw_rate) as audio:
            blocks = audio.blocks()
            np.testing.assert_array_equal(next(blocks), EXPECTED[:160])
            sink.write(DATA[321:4000])
            np.testing.assert_array_equal(next(blocks), EXPECTED[160:2000])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        *((encoded(format), "must carry uncompressed WAV") for format in ("RF64", "FLAC", "MP3", "OGG")),
        (encoded("WAV", "IMA_ADPCM"), "must carry uncompressed WAV"),
        (DATA, "raw PCM with its rate given"),
        (HEADER[:30], "must carry"),
        (HEADER[:12] + b"JUNK\xff\xff\xff\xff" + DATA, "must carry"),
        (b"", "it is empty"),
        (2 * encoded("WAV"), "several WAV files"),
    ],
    ids=range(10),
)
def test_what_a_pipe_cannot_carry_is_refused(data, cause):
    with pytest.raises(ValueError, match=f"cannot read standard input as audio: .*{cause}"):
        piped(data)
