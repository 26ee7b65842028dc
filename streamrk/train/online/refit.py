"""A quick fit to recent history: a linear term and a tape, solved together."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import linalg

from streamrk.engine.stage import Stage
from streamrk.frontend.filters import UNCLIPPED, Filters
from streamrk.kernels import FadingGaussian
from streamrk.model.compose import Sum
from streamrk.model.probabilities import Softmax
from streamrk.model.readout import opened
from streamrk.train.calibration import calibrated
from streamrk.train.examples import Examples
from streamrk.train.online.polish import polished
from streamrk.train.tape import search
from streamrk.train.tape.least_squares import NormalEquations
from streamrk.train.tape.selection import Layout, spread_runs

_CELLS, _POLISH_CELLS, _SEARCH_CELLS, _TRIAL_ROWS = 1024, 512, 192, 3000
_BANKS = (1.0, 0), (1.0, 3), (1.0, 16), (1.0, 64), (0.3, 12), (0.1, 10), (0.03, 8)  # rate and sections
_MOST_TAPS = 160
_RIDGES = 10.0 ** np.arange(-8, 3, 2)
_FARTHEST = 12.0  # deviations, at which an input is clipped


class Fit(NamedTuple):
    error: float
    stage: Stage
    held_outputs: np.ndarray


def refit(
    examples: Examples, settings: search.Settings | None, seed: int | None
) -> tuple[tuple[Stage, ...], search.Settings | None]:
    """The stages, and their tape's settings. With a seed, these are searched for; with neither, no tape."""
    front = _standardiser(examples.frames)
    targets = examples.targets
    if not examples.classes:
        targets = np.where(_is_wild(targets), np.nan, targets)
    examples = Examples(front.run(examples.frames), targets, examples.starts, examples.classes)
    # The state before the history is unknown.
    examples = examples.washed_out(min(100, int(np.percentile(np.flatnonzero(examples.known), 10))))
    count, channels = int(examples.known.sum()), examples.frames.shape[1]
    sample = examples.excerpt(_TRIAL_ROWS * len(examples) // count, 3)

    taps = max(min(_MOST_TAPS, count // 4) // channels, 1)
    banks = [_bank(rate, sections, channels) for rate, sections in _BANKS if sections < taps]
    bank = min(banks, key=lambda bank: _fit(sample, bank).error)
    if seed is not None:
        settings = _searched(sample, bank, settings, seed)
    fit = _fit(examples, bank, settings, min(_CELLS, count // 2))
    if not examples.classes:
        return (front, fit.stage), settings
    labels = examples.targets[examples.held_out(), 0].astype(int)
    return (front, fit.stage, calibrated(Softmax, fit.held_outputs, labels)), settings


def _searched(sample: Examples, bank: Filters, before: search.Settings | None, seed: int) -> search.Settings:
    count, channels = int(sample.known.sum()), sample.frames.shape[1]

    def error(settings: search.Settings, cells: int) -> float:
        return _fit(sample, bank, settings, min(cells, count // 3)).error

    space = search.Space(channels, int(np.clip(len(sample) // 100, 1, 32)), 0)
    found = search.search(space, functools.partial(error, cells=_SEARCH_CELLS), "quick", seed)
    # Smooth, with a long memory: small trials undervalue such kernels.
    usual = [search.Settings(FadingGaussian(0.07 / channels**0.5, 0.95), stride, 0, 48) for stride in (1, 3)]
    starts = [found, *usual, *([before] if before else [])]
    return polished(starts, functools.partial(error, cells=_POLISH_CELLS), space.longest_stride)


def _is_wild(values: np.ndarray) -> np.ndarray:
    """Which lie further outside the bulk of their column than the bulk is wide."""
    low = np.nanquantile(values, 0.005, axis=0, method="higher")
    high = np.nanquantile(values, 0.995, axis=0, method="lower")
    return (high > low) & ((values < 2 * low - high) | (values > 2 * high - low))


def _standardiser(frames: np.ndarray) -> Filters:
    tame = np.where(_is_wild(frames), np.nan, frames)
    varies, channels = np.ptp(frames, axis=0) > 0, frames.shape[1]
    factors = np.diag(varies / np.maximum(np.nanstd(tame, axis=0), 1e-100))
    sections = np.zeros(0), np.zeros((0, channels))
    return Filters(
        np.nanmean(tame, axis=0), *sections, factors, np.zeros(channels), np.full(channels, _FARTHEST)
    )


def _bank(rate: float, sections: int, channels: int) -> Filters:
    weights = np.zeros(((1 + sections) * channels, 1))
    guess = np.zeros((sections, channels))
    return Filters(
        np.zeros(channels), np.full(sections, rate), guess, weights, np.zeros(1), np.full(1, UNCLIPPED)
    )


def _fit(examples: Examples, bank: Filters, settings: search.Settings | None = None, cells: int = 0) -> Fit:
    """With the ridge that is best on held-out blocks."""
    terms: tuple[Stage, ...] = (bank,)
    penalty, channels = np.eye(len(bank.weights)), examples.frames.shape[1]
    if settings:
        runs = spread_runs(examples, settings.stride, cells, settings.run_length, 0)
        layout = Layout.of_runs(examples, settings.kernel, settings.stride, None, runs)
        terms += layout.stages(np.zeros((len(layout.rows), 1)), np.zeros(1))
        penalty = linalg.block_diag(penalty, layout.own_gram())
    readout, held = opened(Sum(terms), channels), examples.held_out()
    wanted, held_values = examples.wanted(np.flatnonzero(held)), []
    kept_sums, held_sums = (NormalEquations.empty(len(penalty), wanted.shape[1]) for _ in range(2))
    stage = readout.values
    for rows, values in examples.through(lambda: stage.start(channels), stage.advance, examples.known):
        kept_sums.add(values[~held[rows]], examples.wanted(rows[~held[rows]]))
        held_values.append(values[held[rows]])
    values = np.concatenate(held_values)
    held_sums.add(values, wanted)
    outputs = [
        values @ weights + bias for weights, bias in (kept_sums.solve(each * penalty) for each in _RIDGES)
    ]
    errors = [float(np.mean((each - wanted) ** 2)) for each in outputs]
    best = int(np.argmin(errors))
    solution = (kept_sums + held_sums).solve(_RIDGES[best] * penalty)
    return Fit(errors[best], readout.closed(*solution), outputs[best])
