"""Small steps downhill from a tape's settings. A quick search often stops at twice the error of their end."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace

from streamrk.train.tape.search import Settings

_TRIALS = 22
_MOVES = {"run_length": 2.0, "spectral_radius": 2.0, "input_scale": 1.8, "stride": 1.6}


def polished(starts: Iterable[Settings], error: Callable[[Settings], float], longest_stride: int) -> Settings:
    error = tried = functools.cache(error)
    best, before = min(starts, key=error), None
    while best != before:
        before = best
        for name, factor in _MOVES.items():
            for step in factor, 1 / factor:
                while tried.cache_info().currsize < _TRIALS:
                    trial = _moved(best, name, step)
                    if trial.stride > longest_stride or error(trial) >= 0.98 * error(best):
                        break
                    best = trial
    return best


def _moved(settings: Settings, name: str, factor: float) -> Settings:
    kernel = settings.kernel
    if name == "input_scale":
        return replace(settings, kernel=replace(kernel, input_scale=kernel.input_scale * factor))
    if name == "spectral_radius":  # the time constant is what grows by the factor
        return replace(
            settings, kernel=replace(kernel, spectral_radius=kernel.spectral_radius ** (1 / factor))
        )
    return replace(settings, **{name: min(max(round(getattr(settings, name) * factor), 1), 128)})  # type: ignore[arg-type]
