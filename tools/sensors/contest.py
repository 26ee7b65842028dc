"""Train and score each contestant on one task."""

import contextlib
import io
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import streamrk
from streamrk import cli
from tools.sensors.esn import EchoStateNetwork
from tools.sensors.forest import Forest, features
from tools.sensors.regression import Peer
from tools.sensors.tasks import Task
from tools.sensors.windowed import WindowedKernel
from tools.timing import microseconds

OURS, ESN, KERNEL, FOREST = "streamrk", "ReservoirPy", "windowed kernel", "random forest"

_REGRESSORS: dict[str, type[Peer]] = {ESN: EchoStateNetwork, KERNEL: WindowedKernel}
_TIMED_ROWS, _ARROW_END = 300, 2_000


@dataclass(frozen=True)
class Result:
    scores: dict[str, float]  # by test file: the RMSE in the file's unit, or the accuracy
    rows: dict[str, int]  # that were scored
    seconds: float  # of all the training, a peer's final fit included
    size: int  # cells, units, centres or trees
    step: float  # µs
    details: dict[str, Any] = field(default_factory=dict)  # our trust figures, or a peer's search


def ours(task: Task, files: dict[str, Path], effort: str, saved: Path) -> Result:
    """Through the command line, as a user would."""
    meaning = ["--target", task.target, "--inputs", ",".join(task.inputs)]
    meaning += ["--classify"] * task.classify + ["--group", task.group] * bool(task.group)
    start = time.perf_counter()
    _command("train", files["train"], "-o", saved, "--effort", effort, *meaning)
    seconds, model = time.perf_counter() - start, streamrk.load(saved)
    figures = {
        test: json.loads(_command("eval", saved, files[test], "--json", "--warm-up", task.warm_up))
        for test in task.tests
    }
    frames, stream = task.read(files["train"])[0][0][:_TIMED_ROWS], model.stream()
    # A model that looks ahead has no `step`.
    step, rows = (stream.push, list(frames[:, None])) if model.lookahead else (stream.step, list(frames))
    return Result(
        {test: each["accuracy" if task.classify else "rmse"] for test, each in figures.items()},
        {test: each["frames"] for test, each in figures.items()},
        seconds,
        model.cells,
        _step_time(lambda: list(map(step, rows)), len(rows)),
        {test: _trust(model, task, files[test]) for test in task.tests if model.has_intervals},
    )


def peer(name: str, task: Task, files: dict[str, Path], seconds: float) -> Result:
    """It searches for `seconds`, and sees no test file until it has finished."""
    recordings, start = task.read(files["train"]), time.perf_counter()
    sample = recordings[0][0][:_TIMED_ROWS]
    if name == FOREST:
        forest = Forest.searched(recordings, seconds)
        seconds, found, size = time.perf_counter() - start, forest.found, len(forest.trees)
        row = features(sample, found.settings)[-1:]
        step = _step_time(lambda: forest.trees.predict(row), 1)

        def predict(inputs: np.ndarray, measured: np.ndarray) -> np.ndarray:
            return forest.predict(inputs)
    else:
        regressor = _REGRESSORS[name].searched(*recordings[0], seconds, task.warm_up)
        seconds, found, predict = time.perf_counter() - start, regressor.found, regressor.predict
        size, step = found.settings["size"], _step_time(lambda: predict(sample, np.empty(0)), len(sample))
    scores, rows = {}, {}
    for test in task.tests:
        errors = np.concatenate(
            [
                (predict(inputs, truth[: task.warm_up]) - truth)[task.warm_up :]
                for inputs, truth in task.read(files[test])
            ]
        )
        errors = errors[~np.isnan(errors)]
        scores[test] = float(np.mean(errors == 0) if task.classify else np.sqrt(np.mean(errors**2)))
        rows[test] = len(errors)
    return Result(scores, rows, seconds, size, step, found._asdict())


def _command(*arguments: object) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if cli.main(list(map(str, arguments))):
            raise ValueError(f"streamrk {arguments[0]} failed on {arguments[1]}")
    return output.getvalue()


def _step_time(job: Callable[[], object], rows: int) -> float:
    return microseconds({"step": (job, rows)}, 5)["step"]


def _trust(model: streamrk.Model, task: Task, path: Path) -> dict[str, float]:
    """The share of targets inside their 90% intervals, and the shares of rows that are flagged as novel."""
    ((inputs, truth),) = task.read(path)
    scored = np.arange(len(truth)) >= task.warm_up
    stream = model.monitored(interval=0.9, novelty=True).stream()
    outputs = [stream.push(inputs, np.where(scored, np.nan, truth)[:, None]), stream.finish()]
    _, low, high, novelty = np.concatenate(outputs).T
    # The Silverbox arrow is followed by some 80 rows of silence, which are not its end.
    end = np.flatnonzero(np.abs(inputs[:, 0] - inputs[-1, 0]) >= inputs[:, 0].std() / 10).max(initial=0) + 1
    return {
        "covered": float(np.mean(((low <= truth) & (truth <= high))[scored])),
        "novel": float(np.mean(novelty[scored] > 1)),
        "novel at the end": float(np.mean(novelty[:end][-_ARROW_END:] > 1)),
    }
