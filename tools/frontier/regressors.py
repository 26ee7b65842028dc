"""The fitted peers of `tools.sensors`, at their fastest. They take one standardised input."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn import config_context
from sklearn.linear_model import Ridge

from tools.frontier.entries import Job, feeding
from tools.sensors.esn import EchoStateNetwork
from tools.sensors.windowed import WindowedKernel

Call = Callable[[np.ndarray], object]


@dataclass(frozen=True)
class Reservoir:
    peer: EchoStateNetwork

    def jobs(self, sample: np.ndarray, rows: int) -> dict[str, Job]:
        peer, (weights, bias), feedback = self.peer, self.peer.readout, self.peer.settings["feedback"]
        if rows > 1:
            return {} if feedback else {"`run`": lambda: [peer.features(sample) @ weights + bias]}
        drive, (low, high) = np.zeros(1 + bool(feedback)), peer.bounds
        advance = peer.stepper(drive, weights)

        def step(row: np.ndarray) -> float:
            drive[0] = row[0]
            drive[-1] = feedback * (output := min(max(advance(drive) + bias, low), high))
            return output

        return {"`step`": feeding(step, sample, 1)}


@dataclass(frozen=True)
class NumpyRbf:
    """exp(-γ|w - c|²) = exp(-γ|w|²) exp(2γ w·c) exp(-γ|c|²): one product and one exp for each centre."""

    peer: WindowedKernel
    precision: str

    def jobs(self, sample: np.ndarray, rows: int) -> dict[str, Job]:
        settings, (readout, bias), (low, high) = self.peer.settings, self.peer.readout, self.peer.bounds
        centres, gamma = self.peer.map.components_, self.peer.map.gamma
        on_kernel, on_window = self.peer.folded(readout)
        on_kernel = on_kernel * np.exp(-gamma * (centres**2).sum(axis=1))
        slopes, on_kernel, on_window, sample = (
            each.astype(self.precision) for each in (2 * gamma * centres, on_kernel, on_window, sample)
        )
        taps, feedback, window = settings["window"], settings["feedback"], np.zeros_like(on_window)
        newer, older, bias = window[:-1], window[1:], float(bias)

        def step(row: np.ndarray) -> float:
            window[0] = row[0]
            factor = math.exp(-gamma * float(window.dot(window)))
            output = (
                factor * float(np.exp(slopes.dot(window)).dot(on_kernel))
                + float(window.dot(on_window))
                + bias
            )
            older[:] = newer
            if feedback:
                window[taps] = feedback * (output := min(max(output, low), high))
            return output

        def block(windows: np.ndarray) -> np.ndarray:
            kernels = windows @ slopes.T
            factors = np.exp(-gamma * np.einsum("ij,ij->i", windows, windows))
            return factors * (np.exp(kernels, out=kernels) @ on_kernel) + windows @ on_window + bias

        if rows == 1:
            return {self.precision: feeding(step, sample, 1)}
        if feedback:
            return {}
        return {self.precision: feeding(_windowed(block, taps, rows, self.precision), sample, rows)}


@dataclass(frozen=True)
class ScikitLearn:
    """The same model without feedback, through `Nystroem.transform` and `Ridge.predict`."""

    peer: WindowedKernel

    def jobs(self, sample: np.ndarray, rows: int) -> dict[str, Job]:
        (readout, bias), ridge, kernel = self.peer.readout, Ridge(), self.peer.map
        on_window = self.peer.folded(readout)[1]
        ridge.coef_, ridge.intercept_ = readout[: -len(on_window)], bias

        def block(windows: np.ndarray) -> np.ndarray:
            with config_context(assume_finite=True, skip_parameter_validation=True):
                return ridge.predict(kernel.transform(windows)) + windows @ on_window

        return {"`predict`": feeding(_windowed(block, len(on_window), rows, "float64"), sample, rows)}


def _windowed(call: Call, taps: int, rows: int, precision: str) -> Call:
    """`call` gets each row with those before it, newest first."""
    history = np.zeros(rows + taps - 1, precision)
    windows = sliding_window_view(history, taps)[::-1]

    def push(block: np.ndarray) -> object:
        history[rows:] = history[:-rows]
        history[:rows] = block.ravel()[::-1]
        return call(windows.copy())

    return push
