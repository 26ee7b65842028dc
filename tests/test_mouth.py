import io
import json

import numpy as np
import pytest

from streamrk.io.annotations import write_mouth_changes, write_rhubarb_json
from streamrk.speech.mouth import VISEMES, mouth_cues, viseme_weights
from streamrk.speech.phones import to_ipa
from streamrk.speech.segments import GAP, Segment

VOWELS = "aa ae ah ao aw ay eh er ey ih iy ow oy uh uw"
CONSONANTS = "b ch d dh f g hh jh k l m n ng p r s sh t th v w y z zh"
PHONES = f"{VOWELS} {CONSONANTS} sil".split()
CUES = [Segment(0, 0.0575, "X"), Segment(0.0575, 0.059, "A"), Segment(0.059, 0.29, "D")]


def spoken(labels):
    return [Segment(i, i + 1, label) for i, label in enumerate(labels)]


def test_ipa():
    assert len(set(map(to_ipa, PHONES))) == 40
    assert "".join(map(to_ipa, ["M", "EH1", "ZH", "ER0"])) == "mɛʒɚ"
    assert "".join(map(to_ipa, ["AH0", "b", "AH1", "v"])) == "əbʌv"
    assert set(map(to_ipa, ["h#", "pau", "epi", "SIL", "sp", GAP])) == {"sil"}


@pytest.mark.parametrize("label", ["meow", "1", "ə"])
def test_other_labels_are_refused(label):
    for call in (to_ipa, lambda x: mouth_cues(spoken([x])), lambda x: viseme_weights(np.ones((1, 1)), [x])):
        with pytest.raises(ValueError, match=f"ARPAbet.*'{label}'"):
            call(label)


def test_visemes_add_up_their_phones():
    (weights,) = viseme_weights(np.array([[0.1, 0.2, 0.3, 0.4]]), ["p", "M", "sil", "OW1"])
    assert dict(zip(VISEMES, weights, strict=True)) == pytest.approx(
        dict.fromkeys(VISEMES, 0) | {"PP": 0.3, "sil": 0.3, "oh": 0.4}
    )
    every = viseme_weights(np.eye(40), PHONES)
    assert every.shape == (40, 15) and every.any(axis=0).all() and (every.sum(axis=1) == 1).all()
    assert viseme_weights(np.empty((0, 40)), PHONES).shape == (0, 15)


def test_the_nine_shapes():
    cues = mouth_cues(spoken(["m", "iy", "eh", "aa", "ao", "uw", "f", "l", "sil"]))
    assert cues == spoken("ABCDEFGHX")
    assert {cue.label for cue in mouth_cues(spoken(PHONES))} == set("ABCDEFGHX")


def test_cues_merge_glide_and_rest_in_gaps():
    segments = [Segment(1, 2, "ay", 0.5), Segment(2, 2.4, "s", 1.0), Segment(3, 3.05, "ay")]
    assert [cue[:3] for cue in mouth_cues(segments)] == [
        (0, 1, "X"),
        (1, 1.6, "D"),
        (1.6, 2.4, "B"),
        (2.4, 3, "X"),
        (3, 3.05, "D"),
    ]
    assert mouth_cues(segments)[2].confidence == pytest.approx(0.75)
    assert mouth_cues([]) == []


def test_rhubarb_tsv_is_written_as_cues_arrive():
    stream = io.StringIO()

    def changes():
        yield 0.0, "X"
        assert stream.getvalue() == "0.00\tX\n"
        yield from [(0.059, "D"), (0.29, "X")]

    write_mouth_changes(changes(), stream)
    assert stream.getvalue() == "0.00\tX\n0.05\tD\n0.29\tX\n"


def test_rhubarb_json():
    write_rhubarb_json(CUES, stream := io.StringIO(), sound_file="C:\\a.wav")
    assert stream.getvalue().splitlines() == [
        "{",
        '  "metadata": {',
        '    "soundFile": "C:\\\\a.wav",',
        '    "duration": 0.29',
        "  },",
        '  "mouthCues": [',
        '    { "start": 0.00, "end": 0.05, "value": "X" },',
        '    { "start": 0.05, "end": 0.29, "value": "D" }',
        "  ]",
        "}",
    ]
    write_rhubarb_json([], stream := io.StringIO())
    assert json.loads(stream.getvalue()) == {"metadata": {"soundFile": "", "duration": 0}, "mouthCues": []}


def test_rhubarb_files_hold_only_shapes():
    with pytest.raises(ValueError, match="mouth_cues"):
        write_rhubarb_json(spoken(["aa"]), io.StringIO())
