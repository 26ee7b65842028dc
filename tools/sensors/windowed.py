"""The peer from scikit-learn: Nystroem's Gaussian kernel and a linear term, on a window of the past."""

import numpy as np
import optuna
from scipy.signal import lfilter
from sklearn.kernel_approximation import Nystroem

from tools.sensors.regression import Peer, Step, suggest_size
from tools.sensors.search import Settings

_USUAL = {"size": 7, "linear": 1.0, "weighs_channels": False, "steadiness": 0.5}
_OPEN = _USUAL | {"feeds_back": False, "gamma": 0.1}
_CLOSED = _USUAL | {"feeds_back": True, "feedback": 1.0, "gamma": 0.03, "stride": 1}


class WindowedKernel(Peer):
    """Each tap is the mean of `stride` rows. With feedback, the last outputs join them: a NARX model."""

    starts = [
        _OPEN | {"window": 12, "stride": 1},
        _OPEN | {"window": 40, "stride": 1},
        _OPEN | {"window": 12, "stride": 6},
        _CLOSED | {"window": 8, "outputs": 8, "noise": 1e-5, "ridge": 1e-10},
        _CLOSED | {"window": 4, "outputs": 3, "noise": 0.01, "ridge": 1e-5},
    ]

    @staticmethod
    def suggest(trial: optuna.Trial, rows: int, feedback: bool) -> Settings:
        return {
            "size": suggest_size(trial, rows),
            "window": trial.suggest_int("window", 1, 100, log=True),
            "stride": trial.suggest_int("stride", 1, max(6, min(64, rows // 100)), log=True),
            "outputs": trial.suggest_int("outputs", 1, 30, log=True) if feedback else 0,
            "gamma": trial.suggest_float("gamma", 1e-3, 10, log=True),
            "linear": trial.suggest_float("linear", 1e-3, 10, log=True),
        }

    def _prepare(self, drive: np.ndarray) -> None:
        window, stride, outputs = (self.settings[name] for name in ("window", "stride", "outputs"))
        inputs = drive.shape[1] - bool(outputs)
        taps = [(stride * tap, channel) for tap in range(window) for channel in range(inputs)]
        self._ages, self._channels = np.transpose(taps + [(age, inputs) for age in range(outputs)])
        self._reach, self._inputs = self._ages.max() + stride, inputs
        self._gamma = self.settings["gamma"] / len(self._ages)
        self._linear = self.settings["linear"] / len(self._ages) ** 0.5
        size = min(self.settings["size"], len(drive))
        self.map = Nystroem(gamma=self._gamma, n_components=size, random_state=0).fit(self._windows(drive))

    def _windows(self, drive: np.ndarray) -> np.ndarray:
        rows, stride = (
            np.vstack([np.tile(self._past(drive), (self._reach, 1)), drive]),
            self.settings["stride"],
        )
        rows[:, : self._inputs] = lfilter(np.ones(stride) / stride, 1, rows[:, : self._inputs], axis=0)
        return rows[np.arange(self._reach, len(rows))[:, None] - self._ages, self._channels]

    def features(self, drive: np.ndarray) -> np.ndarray:
        windows = self._windows(drive)
        return np.hstack([self.map.transform(windows), self._linear * windows])

    def folded(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights on the kernel values and on the window. They save Nystroem's slow `transform`."""
        on_map, on_window = np.split(weights, [len(self.map.components_)])
        return self.map.normalization_.T @ on_map, self._linear * on_window

    def stepper(self, past: np.ndarray, weights: np.ndarray) -> Step:
        centres, stride = self.map.components_, self.settings["stride"]
        (on_kernel, on_window), norms = self.folded(weights), (centres**2).sum(axis=1)
        rows, recent = np.tile(past, (self._reach, 1)), np.tile(past[: self._inputs], (stride, 1))

        def step(row: np.ndarray) -> float:
            rows[1:], recent[1:] = rows[:-1], recent[:-1]
            rows[0], recent[0] = row, row[: self._inputs]
            rows[0, : self._inputs] = recent.sum(axis=0) / stride
            window = rows[self._ages, self._channels]
            kernel = np.exp(self._gamma * (2 * (centres @ window) - norms - window @ window))
            return kernel @ on_kernel + window @ on_window

        return step
