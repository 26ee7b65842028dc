"""What the regression peers share: a ridge readout of features, feedback, and validation in free run."""

import functools
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import numpy as np
import optuna

from tools.sensors.search import Found, Settings, search

Step = Callable[[np.ndarray], float]

_RIDGES = 10.0 ** np.arange(-14, 1.5, 0.5)  # as shares of the features' mean variance
_TRIAL_ROWS = 25_000
_FEW_ROWS = 6_000  # up to here, every row is held out in turn
_LEAD = 200  # rows of free run before a held-out block, so that it does not start from the truth


class Peer:
    """A subclass makes features of the drive: the scaled inputs and, with feedback, the output before."""

    starts: ClassVar[list[Settings]]
    found: Found
    readout: tuple[np.ndarray, float]

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @staticmethod
    def suggest(trial: optuna.Trial, rows: int, feedback: bool) -> Settings:
        """The subclass's own settings. `size` counts its units or centres."""
        raise NotImplementedError

    def _prepare(self, drive: np.ndarray) -> None:
        """Set the features up for the training drive."""
        raise NotImplementedError

    def features(self, drive: np.ndarray) -> np.ndarray:
        """For a whole sequence, after a long rest at `_past(drive)`."""
        raise NotImplementedError

    def stepper(self, past: np.ndarray, weights: np.ndarray) -> Step:
        """From a row of the drive to features · weights, after a long rest at `past`."""
        raise NotImplementedError

    @classmethod
    def searched(
        cls,
        inputs: np.ndarray,
        target: np.ndarray,
        seconds: float,
        warm_up: int = 0,
        *,
        trials: int = 1,
        fixed: Settings | None = None,
        starts: Sequence[Settings] = (),
    ) -> Self:
        """`search`, and then fit all the rows. `warm_up` true targets will begin each test."""
        middle = slice(first := max(0, (len(target) - _TRIAL_ROWS) // 2), first + _TRIAL_ROWS)
        judge = functools.partial(cls._judge, inputs[middle], target[middle], warm_up)
        suggest = functools.partial(cls._suggest_all, *inputs.shape)
        found = search(suggest, judge, [*starts, *cls.starts], seconds, trials, fixed)
        peer = cls(found.settings)
        features, wanted = peer._pose(inputs, target)
        weights, biases = _readouts(_sums(features, wanted, _washout(target), len(target)), peer._ridges)
        peer.readout, peer.found = (weights[:, 0], biases[0]), found
        return peer

    def predict(self, inputs: np.ndarray, measured: np.ndarray) -> np.ndarray:
        """A free run. `measured` holds the true targets of its first rows, and may be empty."""
        weights, bias = self.readout
        known = (measured - self._target_mean) / self._target_scale
        last, outputs = known[0] if len(known) else 0.0, np.empty(len(inputs))
        drive = self._drive(inputs, np.full(len(inputs), last))
        step, feedback = self.stepper(self._past(drive), weights), self.settings["feedback"]
        low, high = self.bounds
        for row, values in enumerate(drive):
            if feedback:
                values[-1] = feedback * last
            outputs[row] = last = min(max(step(values) + bias, low), high)
            if row < len(known):
                last = known[row]
        return self._target_mean + self._target_scale * outputs

    @classmethod
    def _suggest_all(cls, rows: int, channels: int, trial: optuna.Trial) -> Settings:
        settings: Settings = {"feedback": 0.0, "relevance": [1.0] * channels}
        settings["steadiness"] = trial.suggest_float("steadiness", 0, 1)
        if channels > 1 and trial.suggest_categorical("weighs_channels", [False, True]):
            settings["relevance"] = [
                trial.suggest_float(f"relevance_{each}", 0.02, 1, log=True) for each in range(channels)
            ]
        if trial.suggest_categorical("feeds_back", [False, True]):
            # Each ridge needs a free run of its own here. Without feedback, a trial compares them all.
            settings["feedback"] = trial.suggest_float("feedback", 0.05, 10, log=True)
            settings["noise"] = trial.suggest_float("noise", 1e-5, 0.3, log=True)
            settings["ridge"] = trial.suggest_float("ridge", _RIDGES[0], 0.1, log=True)
        return settings | cls.suggest(trial, rows, bool(settings["feedback"]))

    @property
    def _ridges(self) -> np.ndarray:
        return np.array([self.settings["ridge"]]) if "ridge" in self.settings else _RIDGES

    def _drive(self, inputs: np.ndarray, before: np.ndarray) -> np.ndarray:
        drive, feedback = (inputs - self._input_mean) * self._input_factor, self.settings["feedback"]
        return np.column_stack([drive, feedback * before]) if feedback else drive

    def _past(self, drive: np.ndarray) -> np.ndarray:
        """A guess at the drive before a sequence: the inputs lie between their mean and their first row."""
        past = drive[0].copy()
        past[: len(self._input_mean)] *= self.settings["steadiness"]
        return past

    def _pose(self, inputs: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features, with the true output fed back, and the standardised target."""
        deviation = inputs.std(axis=0)
        self._input_mean = inputs.mean(axis=0)
        self._input_factor = self.settings["relevance"] / np.where(deviation > 0, deviation, np.inf)
        self._target_mean, self._target_scale = target.mean(), target.std() or 1.0
        wanted = (target - self._target_mean) / self._target_scale
        # Far enough out to extrapolate, but a loop cannot run away.
        self.bounds = float(wanted.min() - np.ptp(wanted) / 2), float(wanted.max() + np.ptp(wanted) / 2)
        noise = np.random.default_rng(0).normal(0, self.settings.get("noise", 0), len(wanted))
        drive = self._drive(inputs, np.append(wanted[0], wanted[:-1]) + noise)
        self._prepare(drive)
        return self.features(drive), wanted

    @classmethod
    def _judge(
        cls, inputs: np.ndarray, target: np.ndarray, warm_up: int, settings: Settings
    ) -> tuple[float, Settings]:
        """The RMSE on held-out blocks, at the best ridge. Each block starts cold, as a test will."""
        peer, few = cls(settings), len(target) <= _FEW_ROWS
        features, wanted = peer._pose(inputs, target)
        edges = np.linspace(max(_washout(target), warm_up), len(target), 5 if few else 21).astype(int)
        sums = [_sums(features, wanted, *edges[at : at + 2]) for at in range(len(edges) - 1)]
        errors = []
        for fold in [[0], [1], [2], [3]] if few else [[4, 9, 14, 19]]:
            weights, biases = _readouts(
                functools.reduce(np.add, (each for at, each in enumerate(sums) if at not in fold)),
                peer._ridges,
            )
            for first, end in (edges[at : at + 2] for at in fold):
                if settings["feedback"]:
                    start, peer.readout = max(0, first - warm_up - _LEAD), (weights[:, 0], biases[0])
                    run = peer.predict(inputs[start:end], target[start : start + warm_up])
                    errors.append((run[first - start :] - target[first:end])[:, None])
                else:
                    cold = peer.features(peer._drive(inputs[first - warm_up : end], np.empty(0)))[warm_up:]
                    outputs = np.clip(cold @ weights + biases, *peer.bounds)
                    errors.append((outputs - wanted[first:end, None]) * peer._target_scale)
        rmse = np.sqrt(np.mean(np.concatenate(errors) ** 2, axis=0))
        return float(rmse.min()), {"ridge": float(peer._ridges[rmse.argmin()])}


def _washout(target: np.ndarray) -> int:
    return min(100, len(target) // 20)


def _sums(features: np.ndarray, wanted: np.ndarray, first: int, end: int) -> np.ndarray:
    """All products of the features, 1 and the target, summed over these rows."""
    columns = np.column_stack([features[first:end], np.ones(end - first), wanted[first:end]])
    return columns.T @ columns


def _readouts(sums: np.ndarray, ridges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A column of weights and a bias for each ridge."""
    means = sums[-2] / sums[-2, -2]
    covariance = sums / sums[-2, -2] - np.outer(means, means)
    gram, moments = covariance[:-2, :-2], covariance[:-2, -1:]
    ridges = ridges * np.mean(np.diag(gram)) + 1e-100
    if len(ridges) == 1:
        weights = np.linalg.solve(gram + ridges * np.eye(len(gram)), moments)
    else:
        spectrum, basis = np.linalg.eigh(gram)
        weights = basis @ (basis.T @ moments / (np.abs(spectrum)[:, None] + ridges))
    return weights, means[-1] - means[:-2] @ weights


def suggest_size(trial: optuna.Trial, rows: int) -> int:
    """From 25 to 2,263 by factors of √2, and no more than there are rows."""
    return min(rows, round(25 * 2 ** (trial.suggest_int("size", 0, 13) / 2)))
