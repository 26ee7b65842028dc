"""A polyphase resampler whose state is a tail of samples, so it can be saved."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from streamrk.engine import matmul, simd
from streamrk.engine.checks import require
from streamrk.engine.jit import compiled
from streamrk.engine.stage import Stage
from streamrk.engine.state import State, counter

LOWEST_RATE, HIGHEST_RATE = 1_000, 768_000
_REACH = 32  # periods of the lower rate on each side: 2 ms at 16 kHz
_CUTOFF, _KAISER_BETA = 0.985, 7.0
# The most phases in a period of the lower rate: all that 11,025 Hz and 768 kHz need. An odd rate would need
# hundreds of megabytes of them, so its outputs are interpolated between two, to about 1e-8.
_PHASES = 10_240
_SLACK = 32  # a whole number of the loop's vectors on any processor


@dataclass(frozen=True, eq=False)
class Resample(Stage):
    """Output sample m is the signal at the time m / target, so nothing is shifted."""

    source: int
    target: int

    resamples = True

    def outputs(self, inputs: int) -> int:
        for rate in (self.source, self.target):
            require(
                LOWEST_RATE <= rate <= HIGHEST_RATE,
                f"a sample rate must be from {LOWEST_RATE} to {HIGHEST_RATE} Hz, not {rate}",
            )
        return 1

    @functools.cached_property
    def _filter(self) -> tuple[int, int, int, np.ndarray]:
        """The ratio of the rates, up over down, the samples read on each side, and each phase's taps."""
        common = math.gcd(self.source, self.target)
        up, down = self.target // common, self.source // common
        band = min(1.0, up / down)
        reach = math.ceil(_REACH / band)
        phases = min(up, math.ceil(_PHASES * band))
        distance = np.arange(1 - reach, reach + 1) - np.arange(phases + 1)[:, None] / phases
        taps = np.sinc(_CUTOFF * band * distance) * np.i0(_KAISER_BETA * np.sqrt(1 - (distance / reach) ** 2))
        taps = matmul.padded(taps / taps.sum(axis=1, keepdims=True), _SLACK)
        return up, down, reach, matmul.stored(taps, "float64")

    @property
    def cost(self) -> float:
        return 500.0

    @property
    def memory(self) -> float:
        return 2 * self._filter[2]

    def start(self, inputs: int) -> State:
        return np.zeros(2 * self._filter[2]), counter()

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        return _resample(*self._filter, *state, frames)

    def finish(self, state: State, frames: np.ndarray) -> np.ndarray:
        return self.advance(state, np.concatenate([frames, np.zeros((self._filter[2], 1))]))


@compiled
def _resample(
    up: int, down: int, reach: int, taps: np.ndarray, tail: np.ndarray, count: np.ndarray, samples: np.ndarray
) -> np.ndarray:
    signal = np.concatenate((tail, samples.ravel(), np.zeros(_SLACK)))
    # The pattern repeats every `down` samples, so dropping whole periods keeps the products small.
    seen = count[0] if count[0] < reach else reach + (count[0] - reach) % down
    first = -(-max(seen - reach, 0) * up // down)
    end = -(-max(seen + len(samples) - reach, 0) * up // down)
    out = np.empty((end - first, 1))
    zero = simd.zeros(signal, 4)
    at, phase = divmod(first * down, up)
    at, phases = at + 1 + reach - seen, len(taps) - 1
    for index in range(len(out)):
        row, beyond = (phase, 0) if phases == up else divmod(phase * phases, up)
        for side in range(2 if beyond else 1):
            sums = zero
            for tap in range(0, taps.shape[1], simd.width(zero)):
                sums += simd.load(taps, (row + side, tap), zero) * simd.load(signal, (at + tap,), zero)
            total = simd.total(sums)
            out[index, 0] = out[index, 0] + (total - out[index, 0]) * beyond / up if side else total
        at, phase = at + down // up, phase + down % up
        if phase >= up:
            at, phase = at + 1, phase - up
    tail[:] = signal[len(samples) : len(samples) + len(tail)]
    count[0] += len(samples)
    return out
