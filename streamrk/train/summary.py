"""What training has to say when it ends."""

import collections
import time
from typing import Any

import numpy as np

from streamrk.model.codec import NAMES
from streamrk.model.model import Model

_TIMED_FRAMES, _ROUNDS = 200, 5
_TERMS = {"feedback": "feedback loop", "tape": "tape", "sparse-tape": "sparse tape", "stack": "stack"}


def held_out(estimator: Any) -> str:
    """Its error, beside a linear model's and a constant's where it measured them."""

    def spelled(error: Any) -> str:
        return ", ".join(f"{each:.4g}" for each in error) if np.ndim(error) else f"{error:.1%}"

    is_rmse = np.ndim(estimator.held_out_error_)
    line = f"held-out {'RMSE' if is_rmse else 'frame error'} {spelled(estimator.held_out_error_)}"
    if hasattr(estimator, "linear_error_"):
        constant = "the mean" if is_rmse else "the commonest class"
        linear, least = spelled(estimator.linear_error_), spelled(estimator.constant_error_)
        line += f" (a linear model {linear}; {constant} {least})"
    if hasattr(estimator, "stride_"):
        line += f" with {estimator.kernel_}, stride {estimator.stride_}"
    return line


def size_and_speed(model: Model, frames: np.ndarray) -> str:
    kinds = collections.Counter(_TERMS.get(NAMES[type(part)]) for part in model.chain.parts())
    terms = [f"{count} {name}{'s' * (count > 1)}" for name, count in kinds.items() if name]
    return f"{', '.join(terms) or 'a linear model'}; {1e6 * seconds_per_frame(model, frames):.1f} µs a frame"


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
