"""What training has to say when it ends."""

import collections
import itertools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamrk.engine.stage import Stage
from streamrk.model.codec import NAMES
from streamrk.model.compose import Chain, Sum
from streamrk.model.hopped import Hopped
from streamrk.model.model import Model
from streamrk.train.tables import TableData

_TIMED_FRAMES, _ROUNDS = 200, 5
_TERMS = {
    "feedback": "feedback loop",
    "tape": "tape",
    "sparse-tape": "sparse tape",
    "stack": "stack",
    "filters": "linear term",
}
_HARDLY_BETTER, _FEWEST_OF_A_CLASS = 0.9, 4


def held_out(estimator: Any) -> str:
    """Its error, beside a linear model's and a constant's where it measured them."""

    def spelled(error: Any) -> str:
        return ", ".join(f"{each:.4g}" for each in error) if np.ndim(error) else f"{error:.1%}"

    is_rmse = np.ndim(estimator.held_out_error_)
    line = f"held-out {'RMSE' if is_rmse else 'frame error'} {spelled(estimator.held_out_error_)}"
    if hasattr(estimator, "linear_error_"):
        constant = "the mean" if is_rmse else "the commonest class"
        linear, least = spelled(estimator.linear_error_), spelled(estimator.constant_error_)
        latest = (
            f"; the latest value {spelled(estimator.latest_error_)}"
            if hasattr(estimator, "latest_error_")
            else ""
        )
        line += f" (a linear model {linear}{latest}; {constant} {least})"
    if hasattr(estimator, "expected_error_"):
        line += f"; on new data expect about {', '.join(f'{each:.2g}' for each in estimator.expected_error_)}"
    if hasattr(estimator, "stride_"):
        line += f" with {estimator.kernel_}, stride {estimator.stride_}"
    return line


def cautions(estimator: Any, data: TableData) -> Iterator[str]:
    """What a user should know before trusting the model."""
    for at, name in enumerate(data.targets):
        if not data.is_classification and np.ptp(_known(data, at)) == 0:
            yield f"{name} never changes in training, so the model gives a constant"
        elif hasattr(estimator, "constant_error_"):
            error, constant = np.c_[estimator.held_out_error_, estimator.constant_error_][at]
            if error >= _HARDLY_BETTER * constant:
                yield f"the model is hardly better than a constant: these inputs do not explain {name}"
    if data.is_classification:
        counts = collections.Counter(itertools.chain(*data.y))
        if rare := [name for name in estimator.model_.labels if counts[name] < _FEWEST_OF_A_CLASS]:
            shown = ", ".join(map(repr, rare[:5])) + f" and {len(rare) - 5} more" * (len(rare) > 5)
            yield f"classes with under {_FEWEST_OF_A_CLASS} rows will hardly be recognised: {shown}"


def _known(data: TableData, target: int) -> np.ndarray:
    return np.concatenate([each[~np.isnan(each[:, target]), target] for each in data.y])


def size_and_speed(model: Model, frames: np.ndarray) -> str:
    kinds = collections.Counter(_terms(model.chain))
    terms = [f"{count} {name}{'s' * (count > 1)}" for name, count in kinds.items()]
    return f"{', '.join(terms) or 'a linear model'}; {1e6 * seconds_per_frame(model, frames):.1f} µs a frame"


def _terms(stage: Stage) -> list[str]:
    """The kinds of what the output sums. In a chain, filters before a term are only its front."""
    if isinstance(stage, Sum):
        return [kind for term in stage.stages for kind in _terms(term)]
    if isinstance(stage, Chain):
        return next(filter(None, map(_terms, reversed(stage.stages))), [])
    if isinstance(stage, Hopped):
        return _terms(stage.inner)
    return [kind] if (kind := _TERMS.get(NAMES[type(stage)])) else []


def seconds_per_frame(model: Model, frames: np.ndarray) -> float:
    """With one frame in each call, as on a live stream."""
    stream, frames, times = model.stream(), frames[:_TIMED_FRAMES], []
    call, frames = (stream.push, frames[:, None]) if model.lookahead else (stream.step, frames)
    for _ in range(_ROUNDS):
        stream.reset()
        start = time.perf_counter()
        for frame in frames:
            call(frame)
        times.append((time.perf_counter() - start) / len(frames))
    return min(times)
