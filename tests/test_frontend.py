import tracemalloc

import numpy as np
import pytest
import python_speech_features as psf
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import DEMO, mfcc_model, signal

from streamrk.frontend import recipes
from streamrk.frontend.resample import Resample
from streamrk.frontend.samples import mono
from streamrk.io.audio import read_audio
from streamrk.model.compose import Chain


def in_blocks(stage, samples, cuts):
    state = stage.start(1)
    *blocks, last = np.split(samples[:, None], sorted(cuts))
    return np.concatenate([*(stage.advance(state, block) for block in blocks), stage.finish(state, last)])


@given(length=st.integers(1, 30_000), cuts=st.lists(st.integers(0, 3000), max_size=8))
@example(400, [399])
@example(401, [])
@example(560, [400, 400])
def test_mfcc_equals_python_speech_features(length, cuts):
    samples = read_audio(DEMO)[0][:length].astype(float)
    samples[1000:2000] = 0
    cepstra = psf.mfcc(samples, 16_000, winfunc=np.hamming)
    slopes = psf.delta(cepstra, 2)
    expected = np.hstack([cepstra, slopes, psf.delta(slopes, 2)])
    assert_allclose(in_blocks(Chain(recipes.mfcc()), samples, cuts), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("rate", [8000, 11_025, 15_999, 44_100, 48_000, 192_000, 767_999])
def test_resampling_keeps_a_tone_and_its_timing(rate):
    def tone(hertz, rate):
        return np.sin(2 * np.pi * hertz * np.arange(rate // 4) / rate)

    resampled = in_blocks(Resample(rate, 16_000), tone(3000, rate), [1, 2, 90, 1001])[:, 0]
    assert_allclose(resampled[100:-100], tone(3000, 16_000)[100:-100], atol=1e-3)
    if rate > 20_000:
        assert np.abs(Resample(rate, 16_000).run(tone(9000, rate)[:, None])[100:-100]).max() < 1e-3


def test_an_odd_rate_needs_little_memory():
    tracemalloc.start()
    try:
        Resample(767_999, 16_000).start(1)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_interpolated_phases_are_as_good_as_exact_ones(monkeypatch):
    samples = signal(3000, 1)
    interpolated = Resample(12_001, 16_000).run(samples)
    monkeypatch.setattr("streamrk.frontend.resample._PHASES", 16_000)
    assert 0 < np.abs(interpolated - Resample(12_001, 16_000).run(samples)).max() < 1e-7


def test_every_sample_width_means_the_same():
    assert mono(np.array([-32768, 16384], np.int16)).tolist() == [[-1], [0.5]]
    assert mono(np.array([-(2**31), 2**30], np.int32)).tolist() == [[-1], [0.5]]
    assert mono(np.array([0, 192], np.uint8)).tolist() == [[-1], [0.5]]
    assert mono([[-32768, -32768], [0, 32768]]).tolist() == [[-1], [0.5]]


def test_channels_first_audio_is_refused():
    with pytest.raises(ValueError, match=r"\(samples, channels"):
        mfcc_model().predict(np.zeros((2, 16_000)))


@pytest.mark.parametrize("recipe", [recipes.normalised_mfcc, recipes.normalised_bands])
def test_features_ignore_gain_and_leading_digital_silence(recipe):
    chain, noise = Chain(recipe()), signal(16_000, 1) * np.hanning(16_000)[:, None].clip(0.1)
    noise[:400] *= np.hanning(800)[:400, None] ** 2
    features = chain.run(noise)
    assert_allclose(chain.run(0.1 * noise), features, atol=1e-8)
    assert_allclose(chain.run(np.pad(noise, ((160_000, 0), (0, 0))))[1030:], features[30:], atol=0.02)


@pytest.mark.parametrize(("samples", "frames"), [(0, 0), (1, 1), (400, 1), (401, 2), (16_000, 99)])
def test_one_row_for_each_frame(samples, frames):
    assert mfcc_model().predict(np.zeros(samples)).shape == (frames, 3)


@pytest.mark.parametrize("rate", [0, 16, 10**7, 44_100.5, "fast"])
def test_senseless_sample_rates_are_refused(rate):
    with pytest.raises(ValueError, match="sample rate"):
        mfcc_model().stream(sample_rate=rate)
