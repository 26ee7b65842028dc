from pathlib import Path

import numpy as np
import pytest
import soundfile

from streamrk.io import corpus
from streamrk.io.corpus import Recording, find_recordings
from streamrk.io.labels import frame_labels
from streamrk.speech.segments import Segment

PHN = "0 8000 sil\n8000 16000 aa\n"
SEGMENTS = [Segment(0, 0.5, "sil"), Segment(0.5, 1, "aa")]


def record(audio, rate=16_000, **labels):
    """One second of audio, and a label file for each keyword, which is its suffix."""
    audio.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(audio, np.zeros(rate), rate)
    for suffix, text in labels.items():
        audio.with_suffix(f".{suffix}").write_text(text)
    return audio


def test_a_timit_tree(tmp_path, caplog):
    for speaker in ("MB0", "FA0"):
        record(tmp_path / "DR1" / speaker / "SA1.WAV", PHN=PHN, WRD="8000 16000 ah", TXT="0 16000 Ah.")
    (tmp_path / "DR1/FA0/._SA1.WAV").write_bytes(b"resource fork")
    first, second = find_recordings([tmp_path])
    assert first == Recording(tmp_path / "DR1/FA0/SA1.WAV", tmp_path / "DR1/FA0/SA1.PHN", "FA0")
    samples, rate, segments = second.read()
    assert (second.speaker, samples.shape, rate) == ("MB0", (16_000,), 16_000)
    assert segments == second.segments() == SEGMENTS
    assert caplog.text == ""


def test_a_single_file_finds_labels_in_another_case(tmp_path, monkeypatch):
    monkeypatch.chdir(record(tmp_path / "ann" / "Take.1.flac").parent)
    Path("take.1.PHN").write_text(PHN)
    assert find_recordings([Path("Take.1.flac")]) == [
        Recording(Path("Take.1.flac"), Path("take.1.PHN"), "ann")
    ]


def test_no_recording_counts_twice(tmp_path):
    audio = record(tmp_path / "ann" / "a.wav", phn=PHN)
    record(tmp_path / "ann" / "a.ogg")
    (tmp_path / "ann" / "loop").symlink_to(tmp_path)
    assert [found.audio for found in find_recordings([tmp_path, audio, audio.parent])] == [audio]


def test_transcripts_are_not_labels_and_unlabelled_audio_is_reported(tmp_path, caplog):
    record(tmp_path / "a.wav", lab="say ah", txt="0\t0.5\tsil\n0.5\t1\taa\n")
    record(tmp_path / "b.wav", txt="Say ah.")
    assert [found.segments() for found in find_recordings([tmp_path])] == [SEGMENTS]
    assert "left out 1 audio" in caplog.text and "b.wav" in caplog.text


def test_finding_nothing_says_why(tmp_path):
    with pytest.raises(FileNotFoundError, match="gone"):
        find_recordings([tmp_path / "gone"])
    with pytest.raises(ValueError, match="no audio files"):
        find_recordings([tmp_path])
    record(tmp_path / "a.wav")
    with pytest.raises(ValueError, match=r"a.wav needs a \.phn"):
        find_recordings([tmp_path])


@pytest.mark.parametrize("method", [Recording.read, Recording.segments])
def test_labels_that_far_outlast_their_audio_are_refused(tmp_path, method):
    (recording,) = find_recordings([record(tmp_path / "a.wav", 8000, phn=PHN)])
    with pytest.raises(ValueError, match="runs to 2 s, but a.wav lasts 1 s.*samples at 8000 Hz"):
        method(recording)


def test_labels_that_slightly_outlast_their_audio_are_trimmed(tmp_path):
    audio = record(tmp_path / "a.wav", phn="0 8000 sil\n8000 16100 aa\n16100 16400 sil")
    assert find_recordings([audio])[0].segments() == SEGMENTS


def test_labels_for_a_lower_rate_get_a_warning(tmp_path, caplog):
    find_recordings([record(tmp_path / "a.wav", 48_000, phn=PHN)])[0].segments()
    assert "samples at 48000 Hz" in caplog.text


def test_labels_may_overlap_leave_gaps_and_come_in_any_order(tmp_path):
    audio = record(tmp_path / "a.wav", txt="0.8\t1\tc\n-0.2\t0.6\ta\n0.2\t0.4\tb\n")
    segments = find_recordings([audio])[0].segments()
    assert segments == [Segment(0, 0.6, "a"), Segment(0.2, 0.4, "b"), Segment(0.8, 1, "c")]
    assert frame_labels(segments, np.arange(0.1, 1, 0.2), "abc").tolist() == [0, 1, 0, -1, 2]


def test_a_streamed_flac_is_cut_into_clips_by_its_real_length(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "CLIP_SECONDS", 0.5)
    data = (audio := record(tmp_path / "a.flac", phn=PHN)).read_bytes()
    audio.write_bytes(data[:22] + bytes(4) + data[26:])  # a header that gives no length
    clips = [clip.read() for clip in find_recordings([audio])[0].clips()]
    assert [(len(samples), segments[0].label) for samples, _, segments in clips] == [
        (8000, "sil"),
        (8000, "aa"),
    ]


def test_a_folder_is_listed_once_however_many_of_its_files_are_named(tmp_path, monkeypatch):
    files, listed, visible = [record(tmp_path / f"{n}.wav", phn=PHN) for n in range(3)], [], corpus._visible
    monkeypatch.setattr(corpus, "_visible", lambda folder: listed.append(folder) or visible(folder))
    assert (len(find_recordings(files)), listed) == (3, [tmp_path])


def test_a_tier_can_be_chosen(shared):
    (mary,) = find_recordings([shared / "data/files/labels/praatIO/mary.wav"], tier="word")
    assert [segment.label for segment in mary.segments()] == ["sil", "mary", "rolled", "the", "barrel", "sil"]


def test_real_speech(shared):
    recordings = find_recordings([shared / "data/speech/dev"])
    assert (len(recordings), len({recording.speaker for recording in recordings})) == (428, 6)
    assert recordings[0].segments()[1] == Segment(3320 / 16_000, 6360 / 16_000, "ao")
