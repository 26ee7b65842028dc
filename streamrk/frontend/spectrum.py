"""Samples to frames of log energy and log band energies, as python_speech_features frames them."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from streamrk.engine.checks import Floats, require
from streamrk.engine.jit import REORDERED, compiled
from streamrk.engine.stage import MAX_WIDTH, Stage
from streamrk.engine.state import State, counter

_FRAMES_AT_ONCE = 64  # their spectra stay in cache


@dataclass(frozen=True, eq=False)
class Spectrum(Stage):
    window: Floats  # (samples in a frame,)
    hop: int
    pre_emphasis: float
    filters: Floats  # (bands, FFT size / 2 + 1)
    floor: float  # the least energy, so that digital silence has a logarithm

    resamples = True

    def outputs(self, inputs: int) -> int:
        require(
            inputs == 1 and self.window.ndim == 1 and self.filters.ndim == 2, "a spectrum takes one channel"
        )
        require(
            1 <= self.hop <= len(self.window) <= self._size <= MAX_WIDTH,
            "the hop, window and FFT sizes do not fit",
        )
        require(self.floor > 0 and len(self.filters), "a spectrum needs bands and a positive floor")
        return 1 + len(self.filters)

    def centres(self, frames: np.ndarray) -> np.ndarray:
        """Where the frames with these indices are centred, in samples."""
        return frames * self.hop + len(self.window) / 2

    @functools.cached_property
    def _size(self) -> int:
        return 2 * (self.filters.shape[1] - 1)

    @functools.cached_property
    def _bands(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The filters after one that passes everything, and the bins between which each is not zero."""
        weights = np.vstack([np.ones(self.filters.shape[1]), self.filters]) / self._size
        used = weights != 0
        return weights, used.argmax(axis=1), weights.shape[1] - used[:, ::-1].argmax(axis=1)

    @property
    def cost(self) -> float:
        return 500.0 * self._size / self.hop

    @property
    def memory(self) -> float:
        return len(self.window) + 1

    def start(self, inputs: int) -> State:
        return np.zeros(len(self.window)), np.zeros(1), counter()

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        most = _FRAMES_AT_ONCE * self.hop
        if len(frames) > most:
            return np.concatenate(
                [self.advance(state, frames[at : at + most]) for at in range(0, len(frames), most)]
            )
        return self._energies(_windowed(self.window, self.hop, self.pre_emphasis, self._size, *state, frames))

    def finish(self, state: State, frames: np.ndarray) -> np.ndarray:
        rows = self.advance(state, frames)
        tail, _, (seen,) = state
        missing = len(tail) - seen if seen < len(tail) else (len(tail) - seen) % self.hop
        if seen == 0 or missing == 0:
            return rows
        # The last frame is padded with zeros after pre-emphasis.
        padding = _windowed(self.window, self.hop, 0.0, self._size, *state, np.zeros((missing, 1)))
        return np.concatenate([rows, self._energies(padding)])

    def _energies(self, windowed: np.ndarray) -> np.ndarray:
        spectra = np.empty((len(windowed), self.filters.shape[1]), np.complex128)  # quicker than rfft's own
        return _log_energies(np.fft.rfft(windowed, out=spectra), *self._bands, self.floor)


@compiled
def _windowed(
    window: np.ndarray,
    hop: int,
    pre_emphasis: float,
    size: int,
    tail: np.ndarray,
    previous: np.ndarray,
    count: np.ndarray,
    samples: np.ndarray,
) -> np.ndarray:
    length, seen = len(window), count[0]
    signal = np.empty(length + len(samples))
    for at in range(length):
        signal[at] = tail[at]
    before = previous[0]
    for at in range(len(samples)):
        signal[length + at] = samples[at, 0] - pre_emphasis * before
        before = samples[at, 0]
    first, end = max(0, (seen - length) // hop + 1), max(0, (seen + len(samples) - length) // hop + 1)
    out = np.zeros((end - first, size))
    for row in range(len(out)):
        frame = signal[(first + row) * hop - seen + length :]
        for at in range(length):
            out[row, at] = window[at] * frame[at]
    rest = signal[len(samples) :]
    for at in range(length):
        tail[at] = rest[at]
    previous[0] = before
    count[0] += len(samples)
    return out


@functools.partial(compiled, fastmath=REORDERED)
def _log_energies(
    spectra: np.ndarray, weights: np.ndarray, lows: np.ndarray, highs: np.ndarray, floor: float
) -> np.ndarray:
    out = np.empty((len(spectra), len(weights)))
    power = np.empty(spectra.shape[1])
    for row in range(len(spectra)):
        for at in range(len(power)):
            power[at] = spectra[row, at].real ** 2 + spectra[row, at].imag ** 2
        for band in range(len(weights)):
            energy = 0.0
            for at in range(np.uint64(lows[band]), np.uint64(highs[band])):
                energy += weights[band, at] * power[at]
            out[row, band] = math.log(max(energy, floor))
    return out
