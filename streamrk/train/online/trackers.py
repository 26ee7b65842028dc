"""The fast part of online learning: gains and offsets at several speeds, and the choice among them."""

import numpy as np

from streamrk.engine.jit import compiled

_REMEMBERED = 0.985  # of a tracker's loss, at each truth
_HANDICAP = 0.02  # on the loss, for each step away from the trained model
_PROOF = 3  # truths, after which a tracker leads if it has half the trained model's loss
_OUTLIER = 5.0  # times the usual error
_LATEST = 7  # errors. If most of them are large, the plant has changed, and they are no outliers.
_GAIN, _OFFSET, _MEAN = range(3)
_LEVEL, _VARIANCE, _USUAL = range(3)


class Trackers:
    """One tracker for each readout and rate. The first is the trained model, which never changes.

    The leader has the least recent loss on what it said when the frames came. So a tracker that is too fast
    for late or rare truths does not lead.
    """

    def __init__(self, readouts: int, rates: tuple[float, ...], outputs: int, is_bounded: bool) -> None:
        self.sources, self._rates = np.repeat(np.arange(readouts), len(rates)), np.tile(rates, readouts)
        self._handicaps = 1 + _HANDICAP * (self.sources + np.tile(np.arange(len(rates)), readouts))
        self._lines = np.zeros((3, len(self.sources), outputs))
        self._lines[_GAIN] = 1
        self._losses, self._spreads = np.zeros(len(self.sources)), np.zeros((3, outputs))
        self._latest, self._counts = np.zeros((outputs, _LATEST)), np.zeros(outputs, np.int64)
        self._is_bounded, self.leader = is_bounded, 0

    @property
    def line(self) -> tuple[np.ndarray, np.ndarray]:
        """The leader's gain and offset."""
        return self._lines[_GAIN, self.leader], self._lines[_OFFSET, self.leader]

    def scores(self, values: np.ndarray, weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
        """(frames, trackers, outputs), from weights of shape (readouts, outputs, values)."""
        return _scores(values, weights, biases, self.sources, self._lines)

    def follow(self, scores: np.ndarray, misses: np.ndarray) -> None:
        """Learn from one frame's `scores`, and from what they lacked: misses[0] then, and misses[1] now."""
        judging = self._losses, self._handicaps, self._latest, self._counts, self._spreads
        self.leader = _follow(
            scores, misses, self._rates, self._lines, self.leader, self._is_bounded, *judging
        )


@compiled
def _scores(
    values: np.ndarray, weights: np.ndarray, biases: np.ndarray, sources: np.ndarray, lines: np.ndarray
) -> np.ndarray:
    out = np.empty((len(values), len(sources), weights.shape[1]))
    for row in range(len(values)):
        for readout in range(len(weights)):
            for output in range(weights.shape[1]):
                score = np.dot(values[row], weights[readout, output]) + biases[readout, output]
                for at in range(len(sources)):
                    if sources[at] == readout:
                        out[row, at, output] = lines[_GAIN, at, output] * score + lines[_OFFSET, at, output]
    return out


@compiled
def _follow(
    scores: np.ndarray,
    misses: np.ndarray,
    rates: np.ndarray,
    lines: np.ndarray,
    leader: int,
    is_bounded: bool,
    losses: np.ndarray,
    handicaps: np.ndarray,
    latest: np.ndarray,
    counts: np.ndarray,
    spreads: np.ndarray,
) -> int:
    losses *= _REMEMBERED
    for output in range(scores.shape[1]):
        error, spread = misses[0, leader, output], spreads[:, output]
        if np.isnan(error):
            continue
        latest[output, counts[output] % _LATEST] = abs(error)
        counts[output] += 1
        known = min(counts[output], _LATEST)
        usual = max(spread[_USUAL], np.sort(latest[output, :known])[(known - 1) // 2], 1e-100)
        limit = np.inf if is_bounded else _OUTLIER * usual
        # An outlier is moved to the limit, for all trackers alike.
        believed = min(max(error, -limit), limit)
        spread[_USUAL] += 0.05 * (abs(believed) - spread[_USUAL])
        share, away = max(1 / counts[output], 1e-3), scores[0, output] - spread[_LEVEL]
        spread[_LEVEL] += share * away
        spread[_VARIANCE] = (1 - share) * (spread[_VARIANCE] + share * away**2)

        source = 0.0
        for at in range(len(rates)):
            then = misses[0, at, output] - error + believed
            losses[at] += then**2 if is_bounded else min((then / limit) ** 2, 4.0)
            if rates[at] == 0:
                source = scores[at, output]
                continue
            line, now = lines[:, at, output], misses[1, at, output] - error + believed
            line[_MEAN] += max(rates[at], 1 / counts[output]) * (source - line[_MEAN])
            # The gain turns about the recent mean, so steady input leaves it alone.
            away = source - line[_MEAN]
            turn = rates[at] * now * away / (spread[_VARIANCE] + rates[at] * away**2 + usual**2)
            line[_GAIN] += turn
            line[_OFFSET] += rates[at] * now - turn * line[_MEAN]
    # A few truths prove little, so at first the trained model is hard to beat.
    best = int(np.argmin(losses * handicaps))
    return best if losses[best] * (1 + _PROOF / counts.max()) < losses[0] else 0
