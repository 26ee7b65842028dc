"""Recurrent kernel machines for live audio and sensor streams."""

import importlib
from typing import TYPE_CHECKING, Any

# Loaded on first use, so that running a model imports no training code, and the command line
# catches Ctrl-C from its start.
_LAZY = {
    "Model": "model.model",
    "load": "model.model",
    "Stream": "model.stream",
    "Streams": "model.streams",
    "SensorRegressor": "train.sensors.estimators",
    "SensorClassifier": "train.sensors.estimators",
    "OnlineLearner": "train.online.learner",
    "LSSVMRegressor": "train.tape.lssvm",
    "LSSVMClassifier": "train.tape.lssvm",
    "SquaredHingeClassifier": "train.tape.hinge",
    "IRSVMClassifier": "train.irsvm.estimators",
    "IRSVMRegressor": "train.irsvm.estimators",
    "StackedClassifier": "train.gradient.estimators",
    "StackedRegressor": "train.gradient.estimators",
}

__all__ = [
    "IRSVMClassifier",
    "IRSVMRegressor",
    "LSSVMClassifier",
    "LSSVMRegressor",
    "Model",
    "OnlineLearner",
    "SensorClassifier",
    "SensorRegressor",
    "SquaredHingeClassifier",
    "StackedClassifier",
    "StackedRegressor",
    "Stream",
    "Streams",
    "kernels",
    "load",
]

if TYPE_CHECKING:
    from streamrk import kernels
    from streamrk.model.model import Model, load
    from streamrk.model.stream import Stream
    from streamrk.model.streams import Streams
    from streamrk.train.gradient.estimators import StackedClassifier, StackedRegressor
    from streamrk.train.irsvm.estimators import IRSVMClassifier, IRSVMRegressor
    from streamrk.train.online.learner import OnlineLearner
    from streamrk.train.sensors.estimators import SensorClassifier, SensorRegressor
    from streamrk.train.tape.hinge import SquaredHingeClassifier
    from streamrk.train.tape.lssvm import LSSVMClassifier, LSSVMRegressor
else:  # hidden from a type checker, which would then accept any misspelt name

    def __getattr__(name: str) -> Any:
        if name == "kernels":
            return importlib.import_module("streamrk.kernels")
        if name not in _LAZY:
            raise AttributeError(f"module 'streamrk' has no attribute {name!r}")
        return getattr(importlib.import_module(f"streamrk.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
