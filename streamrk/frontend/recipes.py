"""The speech front ends. Only training builds them; a model file holds their numbers."""

import numpy as np
import python_speech_features as reference
from scipy.fft import dct

from streamrk.engine.stage import Stage
from streamrk.frontend.affine import Affine
from streamrk.frontend.context import Delta
from streamrk.frontend.scaling import RunningMean
from streamrk.frontend.spectrum import Spectrum

RATE = 16_000
_WINDOW, _HOP, _FFT, _PRE_EMPHASIS = 400, 160, 512, 0.97
_FIVE_SECONDS = 0.998


def cepstral(
    rate: float, window: int, hop: int, bands: int, count: int, floor: float
) -> tuple[Spectrum, Affine]:
    """Log energy and `count` - 1 cepstra, from Hamming frames of `window` samples."""
    filters = reference.get_filterbanks(bands, 1 << (window - 1).bit_length(), rate)
    cepstra = np.zeros((1 + bands, count))
    cepstra[0, 0] = 1
    cepstra[1:, 1:] = reference.lifter(dct(np.eye(bands), norm="ortho")[:, :count], 22)[:, 1:]
    return Spectrum(np.hamming(window), hop, _PRE_EMPHASIS, filters, floor), Affine(cepstra, np.zeros(count))


def mfcc() -> tuple[Stage, ...]:
    """Log energy and 12 cepstra, with Δ and ΔΔ, from 25 ms frames every 10 ms."""
    return *cepstral(RATE, _WINDOW, _HOP, 26, 13, float(np.finfo(float).eps)), Delta(13), Delta(13)


def normalised_mfcc() -> tuple[Stage, ...]:
    return *mfcc(), RunningMean(_FIVE_SECONDS, np.array([-10.0, *[-100.0] * 12]), False)


def normalised_bands() -> tuple[Stage, ...]:
    """Log energy and 40 log mel bands about their running mean, and the shape of that mean."""
    # Resamplers and converters differ above 7.6 kHz, and mains hum lies below 60 Hz.
    filters = reference.get_filterbanks(40, _FFT, RATE, 60, 7600)
    spectrum = Spectrum(np.hamming(_WINDOW), _HOP, _PRE_EMPHASIS, filters, 1e-14)
    return spectrum, RunningMean(_FIVE_SECONDS, np.full(41, -16.0), True)
