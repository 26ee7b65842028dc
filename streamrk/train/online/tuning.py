"""The search for a tape's settings, one trial at a time, so that no row waits for all of it."""

from dataclasses import replace

import numpy as np
from scipy.stats import qmc

from streamrk.kernels import FadingGaussian
from streamrk.train.examples import Examples
from streamrk.train.online.refit import Fit, Prepared
from streamrk.train.tape.search import Settings, Space

_SCOUTS, _SCOUT_CELLS = 12, 128
_TRIALS, _TRIAL_CELLS = 16, 512
_MOVES = {"run_length": 2.0, "spectral_radius": 2.0, "input_scale": 1.8, "stride": 1.6}
_WORTH_MOVING = 0.9  # a few hundred held-out rows prove no smaller gain


class Tuning:
    """Random settings on a small tape, and then steps downhill from the best of them and of a few others."""

    def __init__(self, history: Examples, before: Settings | None, seed: int) -> None:
        _, _, self._sample, self._bank = Prepared.of(history)
        channels = history.frames.shape[1]
        self._space = Space(channels, int(np.clip(len(self._sample) // 100, 1, 32)), 0)
        points = qmc.LatinHypercube(Space.dimensions, seed=seed).random(_SCOUTS)
        self._scouts, self._scouted = list(map(self._space.settings, points)), dict[Settings, float]()
        # Smooth, with a long memory: small trials undervalue such kernels.
        usual = [Settings(FadingGaussian(0.07 / channels**0.5, 0.95), stride, 0, 48) for stride in (1, 3)]
        self._starts = [before, *usual] if before else usual
        self._moves = [(name, step) for name, factor in _MOVES.items() for step in (factor, 1 / factor)]
        self.best, self._errors = self._starts[0], dict[Settings, float]()

    def advance(self) -> bool:
        """Make one trial. False if none is left."""
        if self._scouts:
            scout = self._scouts.pop()
            self._scouted[scout] = self._error(scout, _SCOUT_CELLS)
            return True
        trials = [(each, None) for each in (*self._starts, min(self._scouted, key=self._scouted.__getitem__))]
        for trial, move in [*trials, *((_moved(self.best, *move), move) for move in self._moves)]:
            if trial in self._errors or trial.stride > self._space.longest_stride:
                continue
            error = self._error(trial, _TRIAL_CELLS)
            if error < _WORTH_MOVING * self._errors.get(self.best, np.inf):
                self.best = trial
            elif move:  # a move that failed waits for the others' turns
                self._moves.append(self._moves.pop(self._moves.index(move)))
            self._errors[trial] = error
            return len(self._errors) < _TRIALS
        return False

    def _error(self, settings: Settings, cells: int) -> float:
        cells = min(cells, int(self._sample.known.sum()) // 3)
        return Fit(self._sample, self._bank, settings, cells).error


def _moved(settings: Settings, name: str, factor: float) -> Settings:
    kernel = settings.kernel
    if name == "input_scale":
        return replace(settings, kernel=replace(kernel, input_scale=kernel.input_scale * factor))
    if name == "spectral_radius":  # the time constant is what grows by the factor
        return replace(
            settings, kernel=replace(kernel, spectral_radius=kernel.spectral_radius ** (1 / factor))
        )
    return replace(settings, **{name: min(max(round(getattr(settings, name) * factor), 1), 128)})  # type: ignore[arg-type]
