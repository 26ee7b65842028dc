"""The fast part of online learning: gains and offsets at several speeds, and the choice among them."""

import functools

import numpy as np

from streamrk.engine.jit import compiled, inlined

_REMEMBERED = 0.985  # of a tracker's loss, at each truth
_HANDICAP = 0.02  # on the loss, for each step away from the trained model
_PROOF = 3  # truths, after which a tracker leads if it has half the trained model's loss
_OUTLIER = 5.0  # times the usual error
_LATEST = 7  # errors. If most of them are large, the plant has changed, and they are no outliers.
GAIN, OFFSET, _MEAN = range(3)
_RATE, _HANDICAPS, _LOSS = range(3)
_LEVEL, _VARIANCE, _USUAL, _COUNT, _ERRORS = range(5)  # the latest errors come last


class Trackers:
    """A tracker for each rate on the trained readout, and then on the corrected one. The first never changes.

    The leader has the least recent loss on what it said when the frames came. So a tracker that is too fast
    for late or rare truths does not lead.
    """

    def __init__(self, rates: tuple[float, ...], outputs: int, is_bounded: bool) -> None:
        self.count = 2 * len(rates)
        self.lines = np.zeros((3, self.count, outputs))
        self.lines[GAIN] = 1
        self._ranking = np.zeros((3, self.count))
        self._ranking[_RATE] = np.tile(rates, 2)
        self._ranking[_HANDICAPS] = 1 + _HANDICAP * np.add.outer([0, 1], np.arange(len(rates))).ravel()
        self._spreads = np.zeros((outputs, _ERRORS + _LATEST))
        self._is_bounded, self.leader = is_bounded, 0

    @property
    def line(self) -> tuple[np.ndarray, np.ndarray]:
        """The leader's gain and offset."""
        return self.lines[GAIN, self.leader], self.lines[OFFSET, self.leader]

    def follow(self, scores: np.ndarray, misses: np.ndarray) -> None:
        """Learn from one frame's `scores` and what they lacked. Each has [0] from then, and [1] from now."""
        self.leader = _follow(
            scores, misses, self.lines, self._ranking, self._spreads, self.leader, self._is_bounded
        )


@inlined
def _low_median(values: np.ndarray) -> float:
    median = np.inf
    for value in values:
        reached = 0
        for other in values:
            reached += other <= value
        if 2 * reached >= len(values):
            median = min(median, value)
    return median


@functools.partial(compiled, _nrt=False)
def _follow(
    scores: np.ndarray,
    misses: np.ndarray,
    lines: np.ndarray,
    ranking: np.ndarray,
    spreads: np.ndarray,
    leader: int,
    is_bounded: bool,
) -> int:
    rates, handicaps, losses, truths = ranking[_RATE], ranking[_HANDICAPS], ranking[_LOSS], 1.0
    for at in range(len(losses)):
        losses[at] *= _REMEMBERED
    for output in range(len(spreads)):
        error, spread = misses[0, leader, output], spreads[output]
        if np.isnan(error):
            continue
        spread[_ERRORS + int(spread[_COUNT]) % _LATEST] = abs(error)
        spread[_COUNT] += 1
        count, truths = spread[_COUNT], max(truths, spread[_COUNT])
        usual = max(spread[_USUAL], _low_median(spread[_ERRORS : _ERRORS + int(count)]), 1e-100)
        limit = np.inf if is_bounded else _OUTLIER * usual
        # An outlier is moved to the limit, for all trackers alike.
        believed = min(max(error, -limit), limit)
        spread[_USUAL] += 0.05 * (abs(believed) - spread[_USUAL])
        share, away = max(1 / count, 1e-3), scores[1, 0, output] - spread[_LEVEL]
        spread[_LEVEL] += share * away
        spread[_VARIANCE] = (1 - share) * (spread[_VARIANCE] + share * away**2)

        source = 0.0
        for at in range(len(rates)):
            then = misses[0, at, output] - error + believed
            losses[at] += then**2 if is_bounded else min((then / limit) ** 2, 4.0)
            if rates[at] == 0:
                source = scores[1, at, output]
                continue
            line, now = lines[:, at, output], misses[1, at, output] - error + believed
            line[_MEAN] += max(rates[at], 1 / count) * (source - line[_MEAN])
            # The gain turns about the recent mean, so steady input leaves it alone.
            away = source - line[_MEAN]
            turn = rates[at] * now * away / (spread[_VARIANCE] + rates[at] * away**2 + usual**2)
            line[GAIN] += turn
            line[OFFSET] += rates[at] * now - turn * line[_MEAN]
    best = 0
    for at in range(len(losses)):
        if losses[at] * handicaps[at] < losses[best] * handicaps[best]:
            best = at
    # A few truths prove little, so at first the trained model is hard to beat.
    return best if losses[best] * (1 + _PROOF / truths) < losses[0] else 0
