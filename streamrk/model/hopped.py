"""The audio front end on each channel of a fast sensor."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamrk.engine.checks import Floats, require
from streamrk.engine.stage import MAX_WIDTH, Stage
from streamrk.engine.state import State, counter, refusals_at
from streamrk.frontend.spectrum import Spectrum


@dataclass(frozen=True, eq=False)
class Hopped(Stage):
    """`inner` reads the channels' spectra, side by side, once a hop. Rows in between repeat its output."""

    spectrum: Spectrum
    inner: Stage
    resting: Floats  # the output until the first window is full

    def outputs(self, inputs: int) -> int:
        width = inputs * self.spectrum.outputs(1)
        require(width <= MAX_WIDTH and not self.inner.lookahead, "a hopped stage is too wide, or looks ahead")
        require(self.resting.shape == (self.inner.outputs(width),), "the resting output has the wrong width")
        return len(self.resting)

    def parts(self) -> Iterator[Stage]:
        yield self
        yield from self.inner.parts()

    def may_refuse(self, largest: float) -> bool:
        return self.inner.may_refuse(math.inf)

    def start(self, inputs: int) -> State:
        spectra = tuple(self.spectrum.start(1) for _ in range(inputs))
        return (
            spectra,
            self.inner.start(inputs * self.spectrum.outputs(1)),
            self.resting.astype(np.float64),
            counter(),
        )

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        spectra, inner, latest, seen = state
        bands = [self.spectrum.advance(each, frames[:, [at]]) for at, each in enumerate(spectra)]
        # The number of the latest full window before each frame, and after the last.
        counts = seen + np.arange(len(frames) + 1)
        hops = np.maximum((counts - len(self.spectrum.window)) // self.spectrum.hop, -1)
        with refusals_at(np.flatnonzero(np.diff(hops))):
            outputs = np.vstack([latest, self.inner.advance(inner, np.hstack(bands))])
        latest[:] = outputs[-1]
        seen += len(frames)
        return outputs[np.minimum(hops[1:] - hops[0], len(outputs) - 1)]
