"""From a method's name and an effort to a trained model, as `streamrk train` does it."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import streamrk
from streamrk.engine.checks import require
from streamrk.io.corpus import Recording
from streamrk.model.model import Model
from streamrk.train import summary
from streamrk.train.audio.single import fit_recordings
from streamrk.train.gradient import require_jax
from streamrk.train.tables import TableData

log = logging.getLogger("streamrk")

_FAMILIES = {
    "auto": "Sensor",
    "lssvm": "LSSVM",
    "hinge": "SquaredHinge",
    "sparse-hinge": "SquaredHinge",
    "irsvm": "IRSVM",
    "stack": "Stacked",
}
_AUDIO_DELAY = 4  # frames; with the Δs, 80 ms of look-ahead


def fit_tables(
    data: TableData,
    method: str | None,
    effort: str,
    seed: int,
    folder: Path,
    settings: dict[str, Any],
    clean: bool = True,
) -> Model:
    """With no method, it is the first that has all the `settings`."""
    method = method or next(
        (name for name in ("auto", "lssvm", "stack") if settings.keys() <= _settings_of(name, True)), "auto"
    )
    if settings.get("features") and data.period:
        settings = {"rate": 1 / data.period} | settings
    if method == "auto":
        settings = {"latest": data.latest, "clean": clean} | settings
    estimator = _estimator(method, data.is_classification, effort, seed, folder, settings)
    estimator.fit(data.X, data.y, inputs=data.inputs)
    model = data.named(estimator.model_)
    log.info("%s", summary.held_out(estimator))
    log.info("%s", summary.size_and_speed(model, max(data.X, key=len)))
    for caution in summary.cautions(estimator, data):
        log.warning("%s", caution)
    return model


def fit_audio(
    recordings: Sequence[Recording],
    method: str | None,
    effort: str,
    seed: int,
    folder: Path,
    settings: dict[str, Any],
) -> Model:
    """High effort tunes a stack on augmented audio. Otherwise one kernel machine reads MFCC features."""
    method = ("stack" if effort == "high" else "lssvm") if method in (None, "auto") else method
    if method == "stack":
        require_jax()
        from streamrk.train.audio.tuned import tune

        _refuse_others(method, settings, {"steps"})
        return tune(recordings, folder, settings.get("steps"), seed)
    classifier = _estimator(method, True, effort, seed, folder, {"delay": _AUDIO_DELAY} | settings)
    model = fit_recordings(classifier, recordings, folder)
    log.info("%s", summary.held_out(classifier))
    return model


def _estimator(
    method: str, classifies: bool, effort: str, seed: int, folder: Path, settings: dict[str, Any]
) -> Any:
    require(
        classifies or "hinge" not in method,
        f"{method} is a classifier: use --classify if the target is a class",
    )
    known = _settings_of(method, classifies)
    if method == "irsvm" and "kernel" in settings:
        settings = {name: value for name, value in settings.items() if name != "kernel"} | dict.fromkeys(
            ("input_kernel", "state_kernel"), settings["kernel"]
        )
    _refuse_others(method, settings, known)
    general = {
        "effort": effort,
        "random_state": seed,
        "checkpoint": folder,
        "sparse": method == "sparse-hinge",
    }
    return _family(method, classifies)(
        **{name: value for name, value in general.items() if name in known}, **settings
    )


def _family(method: str, classifies: bool) -> Any:
    return getattr(streamrk, _FAMILIES[method] + ("Classifier" if classifies else "Regressor"))


def _settings_of(method: str, classifies: bool) -> Any:
    return _family(method, classifies)().get_params().keys()


def _refuse_others(method: str, settings: dict[str, Any], known: Any) -> None:
    for name in settings:
        require(name in known, f"the method {method} has no {name.replace('_', ' ')} to set")
