"""Trains and scores the contestants on Wiener-Hammerstein."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import streamrk
from streamrk.train.examples import Examples
from streamrk.train.gradient.descent import Plan, descend
from tools.frontier.entries import Entry, Ours, Runner, Shelf, outputs
from tools.frontier.gru import OnnxGru
from tools.frontier.regressors import NumpyRbf, Reservoir, ScikitLearn
from tools.phones.gru import ExactGru
from tools.sensors.esn import EchoStateNetwork
from tools.sensors.regression import Peer
from tools.sensors.search import Settings
from tools.sensors.tasks import DATA_SETS
from tools.sensors.windowed import WindowedKernel


class Sizes(NamedTuple):
    efforts: tuple[str, ...] = "quick", "normal"
    budgets: tuple[int, ...] = 25, 100, 400, 1600
    trials: tuple[tuple[int, int], ...] = (0, 60), (4, 60), (8, 30), (12, 5)  # for 25 × √2ⁿ units, by n
    units: tuple[int, ...] = 4, 8, 16
    rate: float = 0.03  # of 0.003, 0.01 and 0.03, the best on held-out rows at 8 and at 16 units
    steps: int = 6000


# The winners of `python -m tools.sensors`, which were chosen on the training file. Searches begin from them.
_WINNERS: dict[type[Peer], Settings] = {
    EchoStateNetwork: {"feedback": 0.19, "noise": 0.07, "ridge": 5.6e-11, "steadiness": 0.17}
    | {"leak": 0.62, "radius": 0.86, "input_scaling": 0.024, "input_share": 0.99, "bias": 0.25},
    WindowedKernel: {"feedback": 2.5, "noise": 5e-4, "ridge": 2.9e-11, "steadiness": 0.33}
    | {"window": 17, "outputs": 2, "gamma": 0.018, "linear": 0.33},
}
_TIMED_ROWS = 4096


class Plant:
    """No contestant sees a test target, so the first hundredth of the test rows is not scored."""

    def __init__(self, folder: Path, sizes: Sizes) -> None:
        task, self._sizes = DATA_SETS["wiener_hammerstein"], sizes
        ((inputs, target),), ((tried, truth),) = (
            task.read(folder / f"{each}.csv") for each in ("train", "test")
        )
        self._inputs, self._tried = ((each - inputs.mean()) / inputs.std() for each in (inputs, tried))
        self._target, self._truth = ((each - target.mean()) / target.std() for each in (target, truth))
        self._millivolts, self._first_held = task.scale * target.std(), len(target) * 9 // 10

    def train(self, shelf: Shelf) -> None:
        for effort in self._sizes.efforts:
            fitter = streamrk.SensorRegressor(effort=effort)
            shelf.keep(f"search-{effort}", functools.partial(self._ours, "streamrk search", fitter))
        for budget in self._sizes.budgets:
            fitter = streamrk.LSSVMRegressor(budget=budget, effort=self._sizes.efforts[-1])
            shelf.keep(f"tape-{budget:04}", functools.partial(self._ours, "streamrk LS-SVM", fitter))
        for key, kind, fixed in (
            ("reservoir", EchoStateNetwork, {}),
            ("rbf", WindowedKernel, {"stride": 1, "feeds_back": False}),
            ("narx", WindowedKernel, {"stride": 1, "feeds_back": True}),
        ):
            starts = [_WINNERS[kind]]
            for size, trials in self._sizes.trials:
                search = functools.partial(self._peers, kind, trials, fixed | {"size": size}, starts)
                starts = [shelf.keep(f"{key}-{size:02}", search)[0].runner.peer.settings, _WINNERS[kind]]
        for units in self._sizes.units:
            shelf.keep(f"gru-{units:03}", functools.partial(self._gru, units))

    def _entry(self, family: str, size: str, runner: Runner) -> Entry:
        errors = (outputs(runner, self._tried)[:, 0] - self._truth)[len(self._truth) // 100 :]
        return Entry(family, size, runner, self._millivolts * _rms(errors), self._tried[-_TIMED_ROWS:])

    def _held_error(self, runner: Runner) -> float:
        """On the last tenth of the training rows."""
        errors = outputs(runner, self._inputs[self._first_held :])[:, 0] - self._target[self._first_held :]
        return _rms(errors[len(errors) // 10 :])

    def _ours(self, family: str, fitter: Any) -> list[Entry]:
        model = fitter.fit(self._inputs, self._target).model_
        size = f"{model.cells:,} cells" if fitter.budget else f"{fitter.effort}, {model.cells} cells"
        return [self._entry(family, size, Ours(model.to_bytes()))]

    def _peers(self, kind: type[Peer], trials: int, fixed: Settings, starts: list[Settings]) -> list[Entry]:
        starts = [each | {"feeds_back": bool(each["feedback"])} for each in starts]
        if "feeds_back" in fixed:
            starts = [each for each in starts if each["feeds_back"] == fixed["feeds_back"]]
        peer = kind.searched(self._inputs, self._target, 0, 50, trials=trials, fixed=fixed, starts=starts)
        size = f"{peer.settings['size']:,}"
        if kind is EchoStateNetwork:
            return [self._entry("ReservoirPy", f"{size} units", Reservoir(peer))]
        single, double = NumpyRbf(peer, "float32"), NumpyRbf(peer, "float64")
        with np.errstate(over="ignore", invalid="ignore"):
            fastest = single if self._held_error(single) < 1.01 * self._held_error(double) else double
        runners = {"NumPy RBF with feedback": fastest}
        if not peer.settings["feedback"]:
            runners = {"NumPy RBF": fastest, "scikit-learn": ScikitLearn(peer)}
        return [self._entry(family, f"{size} centres", runner) for family, runner in runners.items()]

    def _gru(self, units: int) -> list[Entry]:
        examples, first = Examples(self._inputs, self._target[:, None], np.zeros(1, int)), self._first_held
        plan = Plan(
            self._sizes.steps, 16, crop_steps=192, warm_up=64, rate=self._sizes.rate, weight_decay=0.0
        )
        parts = examples.between(0, first), examples.between(first, len(examples))
        gru = OnnxGru(descend(ExactGru(1, units), plan, *parts))
        return [self._entry("GRU in ONNX Runtime", f"{units} units", gru)]


def _rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(errors**2)))
