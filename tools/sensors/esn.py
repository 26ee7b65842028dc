"""The peer from ReservoirPy: a sparse, leaky echo state network whose readout sees the inputs too."""

import numpy as np
import optuna
from reservoirpy import mat_gen
from reservoirpy.nodes import Reservoir

from tools.sensors.regression import Peer, Step, suggest_size
from tools.sensors.search import Settings

_CONNECTIONS = 10  # into each unit
_REST = 50  # steps before a sequence begins

_USUAL = {
    "size": 6,
    "radius": 0.9,
    "bias": 0.5,
    "input_share": 1.0,
    "weighs_channels": False,
    "steadiness": 0.5,
}
_OPEN = _USUAL | {"feeds_back": False}
_CLOSED = _USUAL | {"feeds_back": True, "feedback": 1.0}


class EchoStateNetwork(Peer):
    """`EchoStateNetwork.searched(inputs, target, seconds).predict(test_inputs, first_targets)`"""

    starts = [
        _OPEN | {"leak": 1.0, "input_scaling": 0.1},
        _OPEN | {"leak": 0.3, "input_scaling": 0.3},
        _OPEN | {"leak": 0.05, "input_scaling": 0.3},
        _CLOSED | {"leak": 1.0, "input_scaling": 0.05, "radius": 0.6, "noise": 1e-4, "ridge": 1e-10},
        _CLOSED | {"leak": 0.3, "input_scaling": 0.2, "noise": 0.02, "ridge": 1e-5},
    ]

    @staticmethod
    def suggest(trial: optuna.Trial, rows: int, feedback: bool) -> Settings:
        return {
            "size": suggest_size(trial, rows),
            "leak": trial.suggest_float("leak", 0.003, 1, log=True),
            "radius": trial.suggest_float("radius", 0.1, 1.4),
            "input_scaling": trial.suggest_float("input_scaling", 0.003, 3, log=True),
            "input_share": trial.suggest_float("input_share", 0.1, 1),
            "bias": trial.suggest_float("bias", 0.02, 2, log=True),
        }

    def _prepare(self, drive: np.ndarray) -> None:
        settings = self.settings
        self._reservoir = Reservoir(
            settings["size"],
            lr=settings["leak"],
            # The circular law gives the spectral radius, which saves a trial its search for eigenvalues.
            sr=None,
            W=mat_gen.normal(scale=settings["radius"] / _CONNECTIONS**0.5),
            rc_connectivity=_CONNECTIONS / settings["size"],
            Win=mat_gen.uniform,
            input_scaling=settings["input_scaling"],
            input_connectivity=settings["input_share"],
            bias=mat_gen.uniform(low=-settings["bias"], high=settings["bias"]),
            seed=0,
        )
        self._reservoir.initialize(drive)

    def features(self, drive: np.ndarray) -> np.ndarray:
        self._rest(self._past(drive))
        return np.hstack([self._reservoir.run(drive), self.settings["input_scaling"] * drive])

    def stepper(self, past: np.ndarray, weights: np.ndarray) -> Step:
        self._rest(past)
        on_states, on_drive = np.split(weights, [self.settings["size"]])
        on_drive = on_drive * self.settings["input_scaling"]
        return lambda row: self._reservoir.step(row) @ on_states + row @ on_drive

    def _rest(self, row: np.ndarray) -> None:
        """The leak does not move the state of rest, so without it the reservoir gets there sooner."""
        self._reservoir.reset()
        self._reservoir.lr = 1.0
        self._reservoir.run(np.tile(row, (_REST, 1)))
        self._reservoir.lr = self.settings["leak"]
