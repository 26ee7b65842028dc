"""What other voices, rooms and microphones would have made of a recording."""

import dataclasses
import functools

import numpy as np
from scipy import fft

from streamrk.frontend.recipes import RATE
from streamrk.frontend.resample import Resample
from streamrk.frontend.spectrum import Spectrum
from streamrk.speech.segments import Segment

_SPEEDS = [Resample(RATE + step * 400, RATE) for step in range(-5, 6) if step]
_KNOTS = np.geomspace(50, RATE / 2, 12)  # Hz, of a random equaliser


def augment(
    samples: np.ndarray, segments: list[Segment], silence: str | None, random: np.random.Generator
) -> tuple[np.ndarray, list[Segment]]:
    """A changed copy of 16 kHz mono audio, and its segments. Added pauses are labelled `silence`."""
    if random.random() < 0.85:
        speed = _SPEEDS[random.integers(len(_SPEEDS))]
        samples, segments = speed.run(samples[:, None])[:, 0], _moved(segments, RATE / speed.source, 0.0)
    power = float(np.mean(samples**2)) + 1e-20
    samples, segments = _with_pauses(samples, segments, silence, random)
    sounding = samples != 0

    size = fft.next_fast_len(len(samples) + RATE, real=True)
    hertz = fft.rfftfreq(size, 1 / RATE).astype(np.float32)
    spectrum = fft.rfft(samples.astype(np.float32), size)
    reverberant, noisy = random.random() < 0.25, random.random() < 0.55
    if reverberant:
        spectrum *= fft.rfft(_room(random), size)
    if noisy:
        spectrum += _noise(hertz, random) * np.float32(
            size * np.sqrt(power / 2) * _amplitude(-random.uniform(5, 30))
        )
    spectrum *= _microphone(hertz, random)
    heard = fft.irfft(spectrum, size)[: len(samples)]
    if not (reverberant or noisy):
        heard *= sounding  # keep digital silence digital
    return _converted(heard / np.sqrt(power) * _amplitude(random.uniform(-55, -14)), random), segments


def warped(spectrum: Spectrum, random: np.random.Generator) -> Spectrum:
    """The filterbank as it would hear a longer or shorter vocal tract."""
    return _warped(spectrum, int(random.integers(-6, 7)))


@functools.lru_cache(64)
def _warped(spectrum: Spectrum, percent: int) -> Spectrum:
    bins = np.linspace(0, 1, spectrum.filters.shape[1])
    moved = np.interp(bins, [0, 0.7, 1], [0, 0.7 * (1 + percent / 100), 1])
    return dataclasses.replace(
        spectrum, filters=np.array([np.interp(moved, bins, band) for band in spectrum.filters])
    )


def _amplitude(decibels: float | np.ndarray) -> np.ndarray:
    return np.asarray(10 ** (decibels / 20), np.float32)


def _moved(segments: list[Segment], stretch: float, shift: float) -> list[Segment]:
    return [
        Segment(start * stretch + shift, end * stretch + shift, label) for start, end, label, _ in segments
    ]


def _with_pauses(
    samples: np.ndarray, segments: list[Segment], silence: str | None, random: np.random.Generator
) -> tuple[np.ndarray, list[Segment]]:
    before, after = (
        int(RATE * random.exponential(1.5)) if random.random() < chance else 0 for chance in (0.25, 0.1)
    )
    if random.random() < 0.003:
        after = 40 * RATE  # long enough for the running mean to forget the voice
    start, end = before / RATE, (before + len(samples)) / RATE
    pauses = [Segment(0, start, silence), Segment(end, end + after / RATE, silence)] if silence else []
    return np.pad(samples, (before, after)), _moved(segments, 1.0, start) + pauses


def _room(random: np.random.Generator) -> np.ndarray:
    """An impulse response of unit energy: the direct sound, then a tail that decays by 60 dB."""
    decay = np.geomspace(1, 1e-3, int(RATE * random.uniform(0.1, 0.7)))
    response = random.normal(size=len(decay)) * decay
    response[: random.integers(16, 160)] = 0
    response[0] = np.linalg.norm(response) * _amplitude(random.uniform(-2, 14))
    return (response / np.linalg.norm(response)).astype(np.float32)


def _equaliser(hertz: np.ndarray, decibels: float, random: np.random.Generator) -> np.ndarray:
    return np.interp(hertz, _KNOTS, _amplitude(random.normal(0, decibels, len(_KNOTS)))).astype(np.float32)


def _noise(hertz: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A spectrum of unit energy: hiss, fans or rumble, sometimes with mains hum or a whine."""
    noise = random.standard_normal(2 * len(hertz), np.float32).view(np.complex64)
    noise *= np.maximum(hertz, 20) ** np.float32(-random.triangular(-0.2, 1, 2.2) / 2)
    noise *= _equaliser(hertz, int(random.choice([0, 3, 8])), random)
    if random.random() < 0.15:
        pitch = random.choice([50, 60, 100, 120, random.uniform(100, 3000)])
        tones = np.searchsorted(hertz, np.arange(pitch, RATE / 2 - 1, pitch)[: random.integers(1, 12)])
        noise[tones] += (
            np.linalg.norm(noise) * random.lognormal(0, 1, len(tones)) / np.arange(1, len(tones) + 1)
        )
    return noise / np.linalg.norm(noise)


def _microphone(hertz: np.ndarray, random: np.random.Generator) -> np.ndarray:
    gain = _equaliser(hertz, random.uniform(0, 5), random)
    kind = random.random()
    if kind < 0.07:  # a telephone, or any audio at 8 kHz
        low, high = float(random.choice([30, 300])), random.uniform(3400, 3900)
    elif kind < 0.3:
        low, high = random.uniform(30, 250), random.uniform(5000, 10_000)
    else:
        return gain
    return gain * np.interp(hertz, [0, low, high, high + 200], [0, 1, 1, 0]).astype(np.float32)


def _converted(samples: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """As a converter would leave it: clipped, often rounded to 16 bits, and sometimes offset."""
    samples = np.clip(samples + (random.normal(0, 0.01) if random.random() < 0.03 else 0), -1, 1)
    return np.round(samples * 32768) / 32768 if random.random() < 0.5 else samples
