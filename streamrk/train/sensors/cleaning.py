"""Glitches that least squares would chase: spikes, and a lab value that is repeated until the next one.

Either may be the plant's true behaviour, so each is left alone if a linear model shows that it is.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import binary_dilation

from streamrk.engine.stage import Stage
from streamrk.frontend.affine import Affine
from streamrk.frontend.filters import UNCLIPPED
from streamrk.model.compose import Beside, Chain
from streamrk.model.trust import Largest
from streamrk.train.columns import fresh_results
from streamrk.train.sensors.ground import Ground
from streamrk.train.sensors.terms import instant, plain_linear

log = logging.getLogger("streamrk")

_BULK, _SAMPLE = 0.02, 200_000  # the share of rows at each end that lies outside the bulk
_FAR_INPUT, _FAR_TARGET = 3.0, 2.0  # beyond the bulk, in its widths
_LONGEST_SPIKE, _AFTERMATH = 3, 5  # rows
_RAMP = 0.01  # of a guard's reach: over this, its output returns to the centre
_RATES = 1, 1, 0.5, 0.25, 0.1, 0.03  # the memory of the linear model that judges


@dataclass(frozen=True)
class Guard:
    """Puts a channel's centre in place of a value that is further from it than `reach`."""

    centre: np.ndarray
    reach: np.ndarray  # UNCLIPPED for a channel without spikes

    @property
    def stages(self) -> tuple[Stage, ...]:
        """Each channel, less the steep difference of two clipped copies."""
        each, spiky = np.eye(len(self.centre)), self.reach < UNCLIPPED
        limits = np.append(self.reach, (1 + _RAMP) * self.reach[spiky])
        weights = np.vstack([each * (1 + spiky / _RAMP), -each[spiky] / _RAMP])
        return instant(self.centre, np.hstack([each, each[:, spiky]]), limits), Affine(weights, self.centre)

    def watching(self, watch: tuple[Stage, ...]) -> tuple[Stage, ...]:
        """A replaced value is novel in its own row, and no longer."""
        shares = np.diag(1 / self.reach)[:, self.reach < UNCLIPPED]
        excess = instant(self.centre, np.hstack([shares, -shares]), 2.0)
        return Beside((Chain((*self.stages, *watch)), excess)), Largest()


def without_input_spikes(ground: Ground, names: Sequence[str]) -> tuple[Ground, Guard | None]:
    examples, centres, reaches = ground.examples, [], []
    for name, values in zip(names, examples.frames.T, strict=True):
        centre, reach, spikes = _spikes(values, _FAR_INPUT)
        # A real impulse, such as a dose, moves the targets.
        if is_spiky := spikes.any() and not _is_followed(ground, values, spikes):
            log.warning(
                "%s has %d spike(s): the model takes values outside %.4g to %.4g as %.4g",
                *(name, spikes.sum(), centre - reach, centre + reach, centre),
            )
        centres.append(centre)
        reaches.append(reach if is_spiky else UNCLIPPED)
    if min(reaches) == UNCLIPPED:
        return ground, None
    guard = Guard(np.array(centres), np.array(reaches))
    return ground.with_frames(Chain(guard.stages).run(examples.frames)), guard


def without_target_spikes(ground: Ground) -> Ground:
    examples, known = ground.examples, ground.examples.known
    spikes = np.zeros(len(examples), bool)
    for values in examples.targets.T:
        spikes[known] |= _spikes(values[known], _FAR_TARGET)[2]
    if not spikes.any() or _unexplained(ground, spikes) < 0.8:
        return ground
    log.warning(
        "%d row(s) are not fitted: the target spikes there, and the inputs show no cause", spikes.sum()
    )
    return replace(ground, examples=examples.without(spikes))


def without_repeats(ground: Ground) -> Ground:
    examples = ground.examples
    if (fresh := fresh_results(examples.targets)) is None:
        return ground
    sparse = replace(ground, examples=examples.without(~fresh))
    if _unexplained(sparse, fresh) > 0.9 * _unexplained(ground, examples.known):
        return ground
    log.warning("the target is repeated between its %d new values, so only those are fitted", fresh.sum())
    return sparse


def _spikes(values: np.ndarray, far: float) -> tuple[float, float, np.ndarray]:
    """The centre, the reach, and the rows beyond it: none unless nearly all are brief and abrupt."""
    sample = values[:: len(values) // _SAMPLE + 1]
    low, high = np.quantile(sample, _BULK, method="higher"), np.quantile(sample, 1 - _BULK, method="lower")
    centre, reach = float(low + high) / 2, float(high - low) * (0.5 + far)
    wild = ((values < centre - reach) | (values > centre + reach)) & (high > low)
    rows = np.flatnonzero(wild)
    around = values[
        np.clip(rows[:, None] + np.arange(-_LONGEST_SPIKE, _LONGEST_SPIKE + 1), 0, len(values) - 1)
    ]
    is_brief = np.abs(np.median(around, axis=1) - centre) < high - low
    is_brief |= (rows == 0) | (rows == len(values) - 1)  # its copies fill half of its own window
    return centre, reach, wild & (is_brief.sum() >= 0.9 * len(rows))


def _is_followed(ground: Ground, values: np.ndarray, spikes: np.ndarray) -> bool:
    after = binary_dilation(spikes, np.arange(-_AFTERMATH, _AFTERMATH + 1) >= 0)
    return _unexplained(ground.with_frames(values[:, None]), after) < 0.5


def _unexplained(ground: Ground, among: np.ndarray) -> float:
    """A linear model's held-out error in these rows, over that of the mean."""
    outputs = plain_linear(ground, _RATES).outputs
    rows = np.flatnonzero(among[ground.last.rows] & ~np.isnan(outputs[:, 0]))
    mean = np.broadcast_to(ground.target_scale.offset, outputs.shape)
    linear, constant = (float(np.sum(ground.residuals(each, rows) ** 2)) for each in (outputs, mean))
    return linear / constant if constant else 1.0
