"""What a user could run in our place, at the same size. Each has `step` and `push`."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from reservoirpy.nodes import Reservoir, Ridge
from sklearn.kernel_ridge import KernelRidge

from tools.speed.models import signal

CONNECTIONS = 10  # into each reservoir unit; ReservoirPy's default of 10% of the units is far slower
_CACHED_VALUES = 1 << 17


class EchoState:
    def __init__(self, units: int, channels: int, precision: str) -> None:
        node = Reservoir(
            units, sr=None, rc_connectivity=CONNECTIONS / units, dtype=np.dtype(precision).type, seed=0
        )
        rows = signal(50, channels).astype(precision)
        model = (node >> Ridge(ridge=1.0)).fit(rows, rows)
        self.step, self.push = model.step, model.run


class WindowedRbf:
    """In float32 and in place. The centres carry the kernel's width and their own norms."""

    def __init__(self, centres: int, channels: int, window: int) -> None:
        points = signal(centres, window * channels)
        self._centres = np.vstack([points.T, -0.5 * (points**2).sum(axis=1)]).astype(np.float32, order="C")
        self._weights = signal(channels, centres).astype(np.float32)
        self._window, self._values = (
            np.zeros(window * channels + 1, np.float32),
            np.empty(centres, np.float32),
        )
        self._window[-1] = 1
        self._taps, self._older, self._newer = (
            self._window[:-1],
            self._window[: -1 - channels],
            self._window[channels:-1],
        )
        self._newest = self._taps[-channels:]

    def step(self, frame: np.ndarray) -> np.ndarray:
        self._older[:] = self._newer
        self._newest[:] = frame
        values = np.dot(self._window, self._centres, out=self._values)
        values -= 0.5 * self._taps.dot(self._taps)
        return self._weights.dot(np.exp(values, out=values))

    def windows(self, frames: np.ndarray) -> np.ndarray:
        flat = np.concatenate([self._newer, frames.ravel()], dtype=np.float32)
        self._taps[:] = flat[-len(self._taps) :]
        return sliding_window_view(flat, len(self._taps))[:: frames.shape[1]]

    def push(self, frames: np.ndarray) -> np.ndarray:
        windows, out = self.windows(frames), []
        for part in np.array_split(windows, 1 + len(frames) // max(96, _CACHED_VALUES // len(self._values))):
            values = np.column_stack([part, np.ones(len(part), np.float32)]) @ self._centres
            values -= 0.5 * np.einsum("ij,ij->i", part, part)[:, None]
            out.append(np.exp(values, out=values) @ self._weights.T)
        return np.concatenate(out)


class KernelRidgeOnWindows:
    def __init__(self, centres: int, channels: int, window: int) -> None:
        self._windows = WindowedRbf(1, channels, window).windows
        points = signal(centres, window * channels).astype(np.float32)
        self._model = KernelRidge(kernel="rbf", gamma=0.5).fit(points[:2], points[:2, :channels])
        self._model.X_fit_, self._model.dual_coef_ = points, signal(centres, channels).astype(np.float32)

    def step(self, frame: np.ndarray) -> np.ndarray:
        return self.push(frame[None])[0]

    def push(self, frames: np.ndarray) -> np.ndarray:
        return self._model.predict(self._windows(frames))
