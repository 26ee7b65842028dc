"""Undo two faults of cables and converters: a reversed channel, and a large constant offset.

Audio with neither comes out as the plain mean of its channels, which is what a stream makes of it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamrk.engine.jit import compiled, inlined
from streamrk.frontend.samples import mono

_MEMORY = 0.25  # seconds over which energies and the mean fade
# The sum of unrelated channels has their total energy. It has cancelled below the first share of that,
# and is trusted again above the second.
_CANCELLED, _RECOVERED = 0.2, 0.5
# A mean is an offset if it is this large, and has this share of the energy, after this part of the memory.
_LEAST_OFFSET, _OFFSET_SHARE, _SETTLING = 0.005, 0.8, 0.125
_FAINT = 1e-30  # keeps digital silence clear of denormals

# The state: the channel that is used alone, counted from 1; the mix's samples so far, its mean and mean
# square, and the share of that mean being removed; then a pair for each channel, and one for their sum.
_ALONE, _SEEN, _MEAN, _SQUARE, _REMOVED, _PAIRS = range(6)


class Mixer(NamedTuple):
    """Immutable, so that a block which the stream refuses leaves no trace."""

    rate: int
    state: np.ndarray = np.zeros(0)

    def mixed(self, audio: ArrayLike) -> tuple[np.ndarray, float, Mixer]:
        """(samples, 1) in ±1, the largest sample of any channel, and the mixer for what follows."""
        samples = np.asarray(audio)
        channels = samples.shape[1] if samples.ndim == 2 else 1
        size = _PAIRS + 2 * (channels + 1)
        if samples.ndim in (1, 2) and self.state.shape == (size,):
            state = self.state.copy()
        else:
            mono(samples)  # refuses what is not audio
            state = np.zeros(size)
        signal = np.empty((len(samples), 1))
        scaled = mono(samples) if samples.ndim == 1 else mono(samples.ravel()).reshape(samples.shape)
        level = _mix(scaled, _MEMORY * self.rate, state, signal)
        return signal, level, Mixer(self.rate, state)


@compiled
def _mix(samples: np.ndarray, memory: float, state: np.ndarray, out: np.ndarray) -> float:
    """Each loop gives its input's largest sample too, which costs nothing beside the fading sums."""
    if samples.shape[1] == 1:
        return _without_offset(samples, memory, state, out)
    level = _mean_or_loudest(samples, 1 - 1 / memory, state, out)
    _without_offset(out, memory, state, out)
    return level


@inlined
def _mean_or_loudest(samples: np.ndarray, decay: float, state: np.ndarray, out: np.ndarray) -> float:
    """The mean of the channels, or the loudest for as long as they cancel in the mean."""
    channels = samples.shape[1]
    alone, level = min(int(state[_ALONE]), channels), 0.0
    for at in range(len(samples)):
        total = separate = most = 0.0
        loudest = 0
        for channel in range(channels):
            energy = _energy(state, channel, samples[at, channel], decay, _FAINT)
            total, separate = total + samples[at, channel], separate + energy
            level = max(level, abs(samples[at, channel]))
            if energy > most:
                loudest, most = channel, energy
        together = _energy(state, channels, total, decay, channels * _FAINT)
        if together > _RECOVERED * separate:
            alone = 0
        elif together < _CANCELLED * separate and not alone:
            alone = loudest + 1
        out[at, 0] = samples[at, alone - 1] if alone > 0 else total / channels
    state[_ALONE] = alone
    return level


@inlined
def _energy(state: np.ndarray, pair: int, sample: float, decay: float, floor: float) -> float:
    """A pair is the last sample, and the fading energy of the steps between samples, which has no offset."""
    at = np.uint64(_PAIRS + 2 * pair)
    energy = decay * state[at + np.uint64(1)] + ((sample - state[at]) ** 2 + floor)
    state[at], state[at + np.uint64(1)] = sample, energy
    return energy


@inlined
def _without_offset(signal: np.ndarray, memory: float, state: np.ndarray, out: np.ndarray) -> float:
    """Once the mean has outweighed the sound it is taken off for good, and gradually, so as not to click."""
    seen, mean, square, removed = state[_SEEN], state[_MEAN], state[_SQUARE], state[_REMOVED]
    share, ramp, level = 1 / max(seen, 1), 1 / (_SETTLING * memory), 0.0
    for at in range(len(signal)):
        sample = signal[at, 0]
        if seen < memory:
            seen += 1
            share = 1 / seen
        mean = (1 - share) * mean + share * (sample + _FAINT)
        square = (1 - share) * square + share * (sample**2 + _FAINT)
        if removed or (abs(mean) > _LEAST_OFFSET and mean**2 > _OFFSET_SHARE * square and seen * ramp > 1):
            removed = min(removed + ramp, 1.0)
        out[at, 0], level = sample - removed * mean if removed else sample, max(level, abs(sample))
    state[_SEEN], state[_MEAN], state[_SQUARE], state[_REMOVED] = seen, mean, square, removed
    return level
