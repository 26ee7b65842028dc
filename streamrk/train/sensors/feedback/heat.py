"""One round of a race: its share of the data, the rows that are held out, and how an entry is judged."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import maximum_filter1d

from streamrk.train.examples import Examples
from streamrk.train.parallel import in_parallel
from streamrk.train.sensors.excerpts import FOLDS, Excerpt, folds
from streamrk.train.sensors.feedback.bounds import POINT_ROOMS, bounded, forgets
from streamrk.train.sensors.feedback.descent import Fit, descend, work
from streamrk.train.sensors.feedback.following import warmed_error
from streamrk.train.sensors.feedback.weights import Course
from streamrk.train.sensors.ground import Ground

LOST = 100.0  # an error, where the mean's is 1
_WILD, _PACE_ROWS = 4.0, 23  # times the targets' own movement, over these rows
_DOUBT = 0.15  # few weights memorise little, and the shocks find the worst of them
_ROWS_A_SECOND = 1200  # over all folds
_TOLL = 1.02  # on the error, for each number of the state
_OPENING, _PEAK = FOLDS, FOLDS + 1  # marks beside the folds: always fitted, and always held out
_PEAK_QUANTILE, _PEAK_ROWS, _MOST_PEAKS = 0.998, 31, 0.06


@dataclass(frozen=True)
class Entry:
    fits: tuple[Fit, ...]  # one for each fold that is held out
    family: int  # the design that it descends from
    error: float = np.inf
    doubt: float = 0.0  # a part of the error

    @property
    def size(self) -> int:
        return self.fits[0].weights.size

    @property
    def rank(self) -> float:
        return min(self.error, LOST) * _TOLL**self.size


class Heat:
    def __init__(self, ground: Ground, excerpt: Excerpt) -> None:
        given, first_rows = excerpt.examples, ground.effort.first_rows
        examples = Examples(
            ground.scale.run(given.frames), ground.target_scale.run(given.targets), given.starts
        )
        self.course, self._ground = Course(examples, ground.examples.has_many), ground
        self._unseen = self.course.with_frames(ground.scale.run(excerpt.unseen))
        self._pace = _pace(examples.targets[examples.known])
        self._firsts = excerpt.rows[given.starts]
        # Little data is cheap to fit, and needs more folds to judge by.
        affordable = min(5 * first_rows, _ROWS_A_SECOND * ground.effort.seconds)
        count = int(np.clip(affordable // ground.examples.known.sum(), 1, FOLDS))
        self.held = [(fold + 2) % FOLDS for fold in range(count)]
        self.folds = folds(examples, first_rows / 6)
        if count == 1 and (peaks := _peaks(examples)).mean() < _MOST_PEAKS:
            self.folds[peaks] = _PEAK
        if not ground.examples.has_many:
            # A sequence's own first state can only be found from its first rows.
            opening = examples.positions(np.arange(len(examples))) < max(ground.washout, 10)
            self.folds[opening & examples.known] = _OPENING

    def adopt(self, entry: Entry, earlier: Heat) -> Entry:
        """Stretches that have grown together need only the first one's state."""
        if self.course.learns_guess:
            return entry
        kept = np.isin(earlier._firsts, self._firsts)

        def adopted(fit: Fit) -> Fit:
            parts = fit.weights, fit.centre, fit.leeway
            weights, centre, leeway = (each._replace(starts=each.starts[kept]) for each in parts)
            return replace(fit, weights=weights, centre=centre, leeway=leeway)

        return replace(entry, fits=tuple(map(adopted, entry.fits)))

    def run(self, entries: Iterable[Entry], steps: int, seconds: float, fewest: int) -> list[Entry]:
        """Train entries from the front until the work is spent. Gives the best of each family, best first."""
        taken: list[Entry] = []
        for entry in entries:
            seconds -= steps * len(self.held) * work(entry.fits[0], self.course)
            if seconds < 0 and len(taken) >= fewest and len(taken) % 2 == 0:
                break
            taken.append(entry)
        best: dict[int, Entry] = {}
        trained = in_parallel(functools.partial(self._train, steps=steps), taken, "tuning feedback")
        for entry in sorted(trained, key=lambda entry: entry.rank):
            best.setdefault(entry.family, entry)
        return [entry for entry in best.values() if entry.error < LOST]

    def descend(self, entry: Entry, steps: int) -> Entry:
        fitted = ((self.folds >= 0) & ~np.isin(self.folds, [fold, _PEAK]) for fold in self.held)
        fits = (descend(fit, self.course, rows, steps) for fit, rows in zip(entry.fits, fitted, strict=True))
        return self._judged(replace(entry, fits=tuple(fits)))

    def outputs(self, entry: Entry, with_peaks: bool = False) -> np.ndarray:
        """At the held-out rows, each from the fit that did not see it. NaN at the others."""
        outputs = np.full(self.course.examples.targets.shape, np.nan)
        for fit, fold in zip(entry.fits, self.held, strict=True):
            rows = (self.folds == fold) | (self.folds == _PEAK) & with_peaks
            outputs[rows] = self.course.run(fit.kernel, fit.weights)[0][rows]
        return outputs

    def _train(self, entry: Entry, steps: int) -> Entry:
        """Steps that only overfit are taken back."""
        earlier = [self._judged(entry)] if entry.error < LOST else []
        for best in sorted([self.descend(entry, steps), *earlier], key=lambda each: each.error):
            if best.error < LOST and (checked := self._checked(best)):
                return checked
        return replace(entry, error=np.inf)

    def _checked(self, entry: Entry) -> Entry | None:
        """None unless it recovers from shocks. Leaning on a first state that no warm-up finds counts."""
        stages = [bounded(fit, self.course, POINT_ROOMS[-1:]) for fit in entry.fits]
        if not (stages[0] and all(stages)):
            return None
        is_guided = self._ground.can_warm_up
        if is_guided and forgets(stages[0], self.course):
            return entry
        excess = max(warmed_error(stages[0], self.course, is_guided) - entry.error, 0)
        return replace(entry, error=entry.error + excess, doubt=entry.doubt + excess)

    def _judged(self, entry: Entry) -> Entry:
        errors = self.outputs(entry, with_peaks=True) - self.course.examples.targets
        error = np.mean(errors[np.isin(self.folds, [*self.held, _PEAK])] ** 2)
        guesses = np.array([self._unseen.run(fit.kernel, fit.weights)[0] for fit in entry.fits])
        # An integrator rightly ends up far away, so it is how fast the output moves that must stay in reason.
        is_tame = np.abs(guesses).max() < LOST and max(map(_pace, guesses)) < _WILD * self._pace
        doubt = (
            _DOUBT
            * self._ground.doubt(guesses / self._ground.target_scale.factor)
            / max(np.mean(guesses**2), 1)
        )
        return replace(entry, error=error + doubt if is_tame and error < LOST else np.inf, doubt=doubt)


def _pace(outputs: np.ndarray) -> float:
    return (
        float(np.mean(np.abs(outputs[_PACE_ROWS:] - outputs[:-_PACE_ROWS])))
        if len(outputs) > _PACE_ROWS
        else np.inf
    )


def _peaks(examples: Examples) -> np.ndarray:
    """The rows around and after the targets' extremes. Holding them out favours loops that extrapolate."""
    sizes = np.nan_to_num(np.abs(examples.targets)).max(axis=1)
    extreme = sizes > np.quantile(sizes[examples.known], _PEAK_QUANTILE)
    return maximum_filter1d(extreme, _PEAK_ROWS, origin=_PEAK_ROWS // 3) & examples.known
