"""Stages that turn a classifier's scores into one probability per class."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrk.engine import simd
from streamrk.engine.checks import require
from streamrk.engine.elementary import exp
from streamrk.engine.jit import REORDERED, inlined
from streamrk.engine.program import DONE, Compiled, Loop

_SPARE = simd.REGISTER_BYTES // 8  # so that the last register of a row fits


@dataclass(frozen=True, eq=False)
class Softmax(Compiled):
    """From one score per class."""

    sharpness: float

    def outputs(self, inputs: int) -> int:
        require(self.sharpness >= 0, "a softmax's sharpness cannot be negative")
        return inputs

    def loop(self, inputs: int) -> Loop:
        return Loop(_softmax, self.sharpness, lambda: np.zeros(inputs + _SPARE))


@inlined
def _exponentiate(values: np.ndarray) -> None:
    zero = simd.zeros(values, 1)
    for at in range(0, len(values) - _SPARE, simd.width(zero)):
        simd.store(values, (at,), exp(simd.load(values, (at,), zero)))


@inlined
def _softmax(scores: np.ndarray, out: np.ndarray, sharpness: float, odds: np.ndarray, *_: Any) -> int:
    for row in range(len(scores)):
        best, total = -math.inf, 0.0
        for label in range(scores.shape[1]):
            best = max(best, scores[row, label])
        for label in range(scores.shape[1]):
            odds[label] = sharpness * (scores[row, label] - best)
        _exponentiate(odds)
        for label in range(scores.shape[1]):
            total += odds[label]
        for label in range(scores.shape[1]):
            out[row, label] = odds[label] / total
    return DONE


@dataclass(frozen=True, eq=False)
class Vote(Compiled):
    """From one margin per pair of classes, (0, 1), (0, 2) … (1, 2) …, positive for the pair's first.

    The pairs' odds are coupled into probabilities, and the class with most votes is given the largest.
    """

    classes: int
    sharpness: float

    def outputs(self, inputs: int) -> int:
        require(self.classes > 1 and inputs == math.comb(self.classes, 2), "a vote needs one margin per pair")
        return self.classes

    def loop(self, inputs: int) -> Loop:
        return Loop(_vote, self.sharpness, lambda: (np.zeros(inputs + _SPARE), np.zeros(self.classes)))


@functools.partial(inlined, fastmath=REORDERED)
def _vote(margins: np.ndarray, out: np.ndarray, sharpness: float, scratch: Any, *_: Any) -> int:
    (odds, votes), classes = scratch, out.shape[1]
    for row in range(len(margins)):
        for pair in range(margins.shape[1]):
            odds[pair] = min(max(sharpness * margins[row, pair], -50.0), 50.0)
        _exponentiate(odds)
        against, pair, total = out[row], 0, 0.0
        for label in range(classes):
            votes[label], against[label] = 0.0, 1.0
        for first in range(classes):
            own_odds, own_margins = odds[pair:], margins[row, pair:]
            later_votes, later_against, wins, doubt = votes[first + 1 :], against[first + 1 :], 0.0, 0.0
            for second in range(len(later_votes)):
                won = 1.0 if own_margins[second] >= 0 else 0.0
                wins, doubt = wins + won, doubt + 1 / own_odds[second]
                later_votes[second] += 1 - won
                later_against[second] += own_odds[second]
            votes[first], against[first] = votes[first] + wins, against[first] + doubt
            pair, total = pair + len(later_votes), total + 1 / against[first]
        chances, winner, likeliest = against, 0, 0
        for label in range(classes):
            chances[label] = 1 / against[label] / total
            votes[label] += chances[label] / 2
            winner = label if votes[label] > votes[winner] else winner
            likeliest = label if chances[label] > chances[likeliest] else likeliest
        chances[winner], chances[likeliest] = chances[likeliest], chances[winner]
    return DONE
