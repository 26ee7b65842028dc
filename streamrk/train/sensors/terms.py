"""Terms without feedback: a linear map of low-pass states, and a tape beside it. They are fitted together."""

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from streamrk.engine.stage import Stage
from streamrk.frontend.filters import UNCLIPPED, Filters, Smooth
from streamrk.kernels import Kernel
from streamrk.model.compose import Beside, Chain, Sum
from streamrk.model.tapes import Tape, TapeValues
from streamrk.train.examples import Examples
from streamrk.train.sensors.excerpts import FOLDS, Excerpt, folds
from streamrk.train.sensors.ground import Ground
from streamrk.train.tape.least_squares import NormalEquations
from streamrk.train.tape.past import likely_past
from streamrk.train.tape.selection import Layout, all_runs, spread_runs

_ROOM = 1.15  # a tape's input is clipped at this times the most seen: extrapolating is the linear term's job
_LEAST_RIDGE, _MOST_RIDGE, _RIDGE_STEP = 1e-9, 1e6, 8
_LONGEST_PAST = 1000
_KEPT_VALUES, _PROBES = 30_000_000, 2000


def instant(offset: np.ndarray, weights: np.ndarray, limits: np.ndarray | float = UNCLIPPED) -> Filters:
    """(x - offset) · weights, clipped: filters with no memory."""
    bias = np.zeros(weights.shape[1])
    return Filters(offset, np.zeros(0), np.zeros((0, len(offset))), weights, bias, bias + limits)


def low_passed(
    ground: Ground, examples: Examples, rates: np.ndarray, mixing: np.ndarray, sizes: np.ndarray
) -> Filters:
    """Each column of `mixing` mixes a channel's taps into an output, which has the deviation in `sizes`.

    `sizes` is (mixtures, channels). Where it is 0, there is no output.
    """
    channels, taps, factors = examples.frames.shape[1], 1 + len(rates), np.diag(ground.scale.factor)

    def filters(guess: np.ndarray, weights: np.ndarray) -> Filters:
        bias = np.zeros(weights.shape[1])
        return Filters(ground.scale.offset, rates, guess, weights, bias, bias + UNCLIPPED)

    every_tap = filters(np.zeros((len(rates), channels)), np.kron(np.eye(taps), factors))
    values = every_tap.run(examples.frames[:20_000]).reshape(-1, taps, channels)
    # A slow channel's states start at its first value, and a fast one's at its mean.
    guess = np.einsum("tkc,tc->kc", values[:, 1:], values[:, 0]) / (
        np.sum(values[:, 0] ** 2, axis=0) + 1e-300
    )
    gains = (sizes / np.sqrt(np.mean((mixing.T @ values) ** 2, axis=0) + 1e-6)).ravel()
    return filters(guess, (np.kron(mixing, factors) * gains)[:, gains > 0])


@dataclass(frozen=True)
class TapeDesign:
    front: Filters
    kernel: Kernel
    stride: int
    run_length: int
    smoothing: float  # the rate at which the output is averaged; 1 for not at all
    cells: int

    def lay(self, ground: Ground, excerpt: Excerpt) -> LaidTape:
        examples = ground.washed(excerpt.examples)
        examples = replace(examples, frames=examples.outputs(self.front, np.ones(len(examples), bool)))
        if len(examples) <= self.cells:
            runs = all_runs(examples, self.stride)
        else:
            runs = spread_runs(examples, self.stride, self.cells, self.run_length, ground.seed)
        layout = Layout.of_runs(examples, self.kernel, self.stride, None, runs)
        memory = min(self.stride * min(self.run_length, 4 * self.kernel.time_constant), _LONGEST_PAST)
        fields = {
            "kernel": self.kernel,
            "frames": layout.frames,
            "starts": layout.starts,
            "stride": self.stride,
            "precision": "float64",
            "past": likely_past(examples.frames[:10_000], 0 if ground.examples.has_many else int(memory)),
            "origins": excerpt.rows[layout.rows],
        }
        front = replace(self.front, limits=_ROOM * np.abs(examples.frames).max(axis=0) + 1e-9)
        return LaidTape(
            front, fields, (Smooth(self.smoothing),) if self.smoothing < 1 else (), layout.own_gram()
        )


class LaidTape(NamedTuple):
    front: Filters
    fields: dict[str, Any]
    smoothing: tuple[Stage, ...]
    penalty: np.ndarray

    def values(self) -> Chain:
        return Chain(
            (self.front, TapeValues(bias=np.zeros(len(self.penalty)), **self.fields), *self.smoothing)
        )

    def read_by(self, weights: np.ndarray, bias: np.ndarray) -> Chain:
        return Chain((self.front, Tape(bias=bias, weights=weights, **self.fields), *self.smoothing))


class Score(NamedTuple):
    error: float
    ridge: float
    outputs: np.ndarray
    doubt: float  # a part of the error
    blind_error: float


@dataclass(frozen=True)
class Term:
    """Its columns are the outputs of `basis`, and then the tape's kernel values."""

    ground: Ground
    excerpt: Excerpt
    basis: Filters | None
    design: TapeDesign | None = None

    def score(self, ridge: float, blind: int = -1) -> Score:
        """The error on held-out folds other than `blind`, at the best ridge downhill from this one."""
        examples = self.ground.washed(self.excerpt.examples)
        (values, penalty, _), fold_of = self._columns(), folds(examples)
        width = len(self.ground.target_scale.offset)
        # A small table is kept. A large one costs less to compute again than its normal equations did.
        kept = list(_blocks(values, examples)) if examples.known.sum() * len(penalty) < _KEPT_VALUES else None
        sums = [NormalEquations.empty(len(penalty), width) for _ in range(FOLDS)]
        for rows, block in kept or _blocks(values, examples):
            for fold in np.unique(fold_of[rows]):
                own = fold_of[rows] == fold
                sums[fold].add(block[own], examples.wanted(rows[own]))
        others = [functools.reduce(operator.add, sums[:at] + sums[at + 1 :]) for at in range(FOLDS)]
        skipped = np.cumsum(examples.known) % max(examples.known.sum() // _PROBES, 4) != 1
        unseen = replace(examples, frames=self.excerpt.unseen).without(skipped)
        probes = np.concatenate([block for _, block in _blocks(values, unseen)])
        seen, hidden = (
            np.flatnonzero(examples.known & rows) for rows in (fold_of != blind, fold_of == blind)
        )

        def at(ridge: float) -> Score:
            weights, biases = map(
                np.array, zip(*(each.solve(ridge * penalty) for each in others), strict=True)
            )

            def by_every_fold(block: np.ndarray) -> np.ndarray:
                return (block @ np.hstack(list(weights))).reshape(len(block), FOLDS, width) + biases

            outputs = np.full((len(examples), width), np.nan)
            for rows, block in kept or _blocks(values, examples):
                outputs[rows] = by_every_fold(block)[np.arange(len(rows)), fold_of[rows]]
            doubt = self.ground.doubt(by_every_fold(probes).swapaxes(0, 1))
            error, blind_error = (
                self.ground.error(outputs[rows], examples.wanted(rows)) if len(rows) else 0.0
                for rows in (seen, hidden)
            )
            return Score(error + doubt, ridge, outputs, doubt, blind_error)

        best = at(ridge)
        for factor in _RIDGE_STEP, 1 / _RIDGE_STEP:
            while _LEAST_RIDGE < best.ridge * factor < _MOST_RIDGE:
                if (trial := at(best.ridge * factor)).error >= 0.998 * best.error:
                    break
                best = trial
            if best.ridge != ridge:
                break
        return best

    def finished(self, ridge: float, share: float) -> Stage:
        """Fitted on all folds, and on more rows if there are more."""
        excerpt, (values, penalty, tape) = self.ground.widest, self._columns()
        examples, ridge = (
            self.ground.washed(excerpt.examples),
            ridge * self.excerpt.thinning / excerpt.thinning,
        )
        sums = NormalEquations.empty(len(penalty), len(self.ground.target_scale.offset))
        for rows, block in _blocks(values, examples):
            sums.add(block, examples.wanted(rows))
        weights, bias = (share * each for each in sums.solve(ridge * penalty))
        terms: list[Stage] = []
        if self.basis:
            linear, weights = np.split(weights, [len(self.basis.bias)])
            limits = np.full(len(bias), UNCLIPPED)
            terms.append(replace(self.basis, weights=self.basis.weights @ linear, bias=bias, limits=limits))
        if tape:
            terms.append(tape.read_by(weights, 0 * bias if self.basis else bias))
        return Sum(tuple(terms))

    def _columns(self) -> tuple[Stage, np.ndarray, LaidTape | None]:
        """The stage that gives them, the penalty on their weights, and the tape."""
        tape = self.design.lay(self.ground, self.excerpt) if self.design else None
        parts: list[tuple[Stage, np.ndarray]] = (
            [(self.basis, np.eye(len(self.basis.bias)))] if self.basis else []
        )
        parts += [(tape.values(), tape.penalty)] if tape else []
        stages, penalties = zip(*parts, strict=True)
        return Beside(stages) if len(stages) > 1 else stages[0], block_diag(*penalties), tape


def plain_linear(ground: Ground, rates: Sequence[float] = ()) -> Score:
    """Of a linear model on each frame alone, or on its low-pass states too."""
    sizes = np.full((1 + len(rates), ground.examples.frames.shape[1]), 0.1)
    basis = low_passed(ground, ground.last.examples, np.array(rates, float), np.eye(len(sizes)), sizes)
    return Term(ground, ground.last, basis).score(1.0)


def _blocks(stage: Stage, examples: Examples) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    return examples.through(lambda: stage.start(examples.frames.shape[1]), stage.advance, examples.known)
