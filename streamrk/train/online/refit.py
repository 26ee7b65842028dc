"""A quick fit to recent history: a linear term and a tape, solved together."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from streamrk.engine.stage import Stage
from streamrk.frontend.filters import UNCLIPPED, Filters
from streamrk.model.compose import Sum
from streamrk.model.probabilities import Softmax
from streamrk.model.readout import opened
from streamrk.train.calibration import calibrated
from streamrk.train.examples import Examples
from streamrk.train.sensors.terms import instant
from streamrk.train.tape.least_squares import NormalEquations
from streamrk.train.tape.search import Settings
from streamrk.train.tape.selection import Layout, spread_runs

_CELLS, _TRIAL_ROWS = 1024, 3000
_BANKS = (1.0, 0), (1.0, 3), (1.0, 16), (1.0, 64), (0.3, 12), (0.1, 10), (0.03, 8)  # rate and sections
_MOST_TAPS = 160
_RIDGES, _USUAL_RIDGE = 10.0 ** np.arange(-8, 3, 2), 2
_FARTHEST = 12.0  # deviations, at which an input is clipped


class Prepared(NamedTuple):
    front: Filters
    examples: Examples  # after it
    sample: Examples  # of those, for trials
    bank: Filters  # of the linear term

    @classmethod
    def of(cls, examples: Examples) -> Prepared:
        front, targets = _standardiser(examples.frames), examples.targets
        if not examples.classes:
            targets = np.where(_is_wild(targets), np.nan, targets)
        examples = Examples(front.run(examples.frames), targets, examples.starts, examples.classes)
        # The state before the history is unknown.
        examples = examples.washed_out(min(100, int(np.percentile(np.flatnonzero(examples.known), 10))))
        count, channels = int(examples.known.sum()), examples.frames.shape[1]
        sample = examples.excerpt(_TRIAL_ROWS * len(examples) // count, 3)
        taps = max(min(_MOST_TAPS, count // 4) // channels, 1)
        banks = [_bank(rate, sections, channels) for rate, sections in _BANKS if sections < taps]
        return cls(front, examples, sample, min(banks, key=lambda bank: Fit(sample, bank).error))


class Fit:
    """Its ridge is the best on held-out blocks, downhill from a usual one."""

    def __init__(
        self, examples: Examples, bank: Filters, settings: Settings | None = None, cells: int = 0
    ) -> None:
        terms: tuple[Stage, ...] = (bank,)
        self._penalty, channels = np.eye(len(bank.weights)), examples.frames.shape[1]
        if settings:
            runs = spread_runs(examples, settings.stride, cells, settings.run_length, 0)
            layout = Layout.of_runs(examples, settings.kernel, settings.stride, None, runs)
            terms += layout.stages(np.zeros((len(layout.rows), 1)), np.zeros(1))
            self._penalty = linalg.block_diag(self._penalty, layout.own_gram())
        self._readout, held = opened(Sum(terms), channels), examples.held_out()
        self._wanted, stage, held_values = examples.wanted(np.flatnonzero(held)), self._readout.values, []
        self._sums = NormalEquations.empty(len(self._penalty), self._wanted.shape[1])
        for rows, values in examples.through(lambda: stage.start(channels), stage.advance, examples.known):
            self._sums.add(values[~held[rows]], examples.wanted(rows[~held[rows]]))
            held_values.append(values[held[rows]])
        self._values = np.concatenate(held_values)
        self.error, self._level, self.held_outputs = self._at(_USUAL_RIDGE)
        for step in 1, -1:
            while (
                0 <= self._level + step < len(_RIDGES)
                and (trial := self._at(self._level + step))[0] < self.error
            ):
                self.error, self._level, self.held_outputs = trial
            if self._level != _USUAL_RIDGE:
                break

    def _at(self, level: int) -> tuple[float, int, np.ndarray]:
        weights, bias = self._sums.solve(_RIDGES[level] * self._penalty)
        outputs = self._values @ weights + bias
        return float(np.mean((outputs - self._wanted) ** 2)), level, outputs

    def finished(self) -> Stage:
        """On the held-out rows too. Call it once."""
        self._sums.add(self._values, self._wanted)
        return self._readout.closed(*self._sums.solve(_RIDGES[self._level] * self._penalty))


def refit(history: Examples, settings: Settings | None) -> tuple[Stage, ...]:
    """With no settings, there is no tape."""
    front, examples, _, bank = Prepared.of(history)
    fit = Fit(examples, bank, settings, min(_CELLS, int(examples.known.sum()) // 2))
    if not examples.classes:
        return front, fit.finished()
    labels = examples.targets[examples.held_out(), 0].astype(int)
    return front, fit.finished(), calibrated(Softmax, fit.held_outputs, labels)


def _is_wild(values: np.ndarray) -> np.ndarray:
    """Which lie further outside the bulk of their column than the bulk is wide."""
    low = np.nanquantile(values, 0.005, axis=0, method="higher")
    high = np.nanquantile(values, 0.995, axis=0, method="lower")
    return (high > low) & ((values < 2 * low - high) | (values > 2 * high - low))


def _standardiser(frames: np.ndarray) -> Filters:
    tame = np.where(_is_wild(frames), np.nan, frames)
    varies = np.ptp(frames, axis=0) > 0
    factors = np.diag(varies / np.maximum(np.nanstd(tame, axis=0), 1e-100))
    return instant(np.nanmean(tame, axis=0), factors, _FARTHEST)


def _bank(rate: float, sections: int, channels: int) -> Filters:
    weights = np.zeros(((1 + sections) * channels, 1))
    guess = np.zeros((sections, channels))
    return Filters(
        np.zeros(channels), np.full(sections, rate), guess, weights, np.zeros(1), np.full(1, UNCLIPPED)
    )
