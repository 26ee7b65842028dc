import dataclasses

import numpy as np
import pytest
from samples import mfcc_model, signal

from streamrk.speech.labeller import DECODER_LAG, Labeller, segmenter_for
from streamrk.speech.segments import GAP


@pytest.mark.parametrize(
    ("audio", "level"),
    [
        (np.array([0, -32768], np.int16), 1),
        (np.array([128, 128], np.uint8), 0),
        ([0, 16384], 0.5),
        (np.array([[0.5, -0.5]]), 0.5),
        (np.zeros(0), 0),
    ],
)
def test_the_level_is_a_share_of_full_scale(audio, level):
    assert Labeller(mfcc_model()).push(audio).level == level


def test_a_restored_labeller_carries_on_even_within_a_gap():
    model, audio = mfcc_model(), signal(16_000, 1)[:, 0]
    first, second = Labeller(model, 8000), Labeller(model, 8000)
    first.push(audio[:5000])
    first.skip(700)
    saved = first.snapshot()
    expected = list(first.run([audio[5000:]]))
    assert GAP in expected[0].labels
    for _ in range(2):  # running must not change the snapshot
        second.restore(saved)
        for ours, theirs in zip(second.run([audio[5000:]]), expected, strict=True):
            np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize("rate", [11_025, 16_000])
def test_the_decoder_waits_as_long_as_it_may(rate):
    model = dataclasses.replace(mfcc_model(), sample_rate=rate)
    assert DECODER_LAG - model.hop < segmenter_for(model).lag * model.hop <= DECODER_LAG
