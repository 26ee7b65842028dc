"""What a caller passes to a stream, checked and as float64 frames."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from streamrk.engine.jit import compiled_in_place
from streamrk.engine.stage import LARGEST_INPUT, require
from streamrk.frontend.samples import mono

if TYPE_CHECKING:
    from streamrk.model.model import Model

UNUSABLE = f"NaN, infinity or a value beyond ±{LARGEST_INPUT:g}"


def default_names(channels: int) -> tuple[str, ...]:
    """For inputs that came without names."""
    return tuple(f"x{number + 1}" for number in range(channels))


def sample_rate(model: "Model", given: int | None) -> int:
    rate = model.sample_rate if given is None else given
    require(model.sample_rate or not rate, "this model takes sensor rows, which have no sample rate")
    require(
        isinstance(rate, int | float | np.integer | np.floating) and rate % 1 == 0,
        f"a sample rate is a whole number of Hz, not {rate!r}",
    )
    return int(rate)


def described(model: "Model") -> str:
    return f"{len(model.inputs)} channel{'s' * (len(model.inputs) > 1)} ({', '.join(model.inputs)})"


def as_frames(model: "Model", block: Any) -> np.ndarray:
    if model.sample_rate:
        return mono(block)
    if hasattr(block, "columns"):
        block = by_name(model.inputs, block)
    require(not np.iscomplexobj(block), "frames must be real numbers")
    frames, width = np.ascontiguousarray(block, np.float64), len(model.inputs)
    if frames.ndim == 1 and (width == 1 or not len(frames)):
        return frames.reshape(-1, width)
    if frames.shape[1:] != (width,):
        raise ValueError(f"a block must be rows of {described(model)}, not the shape {frames.shape}")
    return frames


def by_name(inputs: tuple[str, ...], table: Any) -> Any:
    columns = {str(name).casefold(): name for name in table.columns}
    names = [name if name in table.columns else columns.get(name.casefold()) for name in inputs]
    if None not in names:
        return table[names]
    unnamed = inputs == default_names(len(inputs)) or not any(isinstance(name, str) for name in table.columns)
    require(unnamed, f"the table has no column {inputs[names.index(None)]!r}")
    return table


def as_targets(model: "Model", measured: ArrayLike, rows: int) -> np.ndarray:
    targets, shape = np.asarray(measured, np.float64), (rows, len(model.targets))
    targets = targets[:, None] if targets.ndim == 1 else targets
    require(targets.shape == shape, f"the measured targets must have the shape {shape}, not {targets.shape}")
    require_usable(np.where(np.isnan(targets), 0.0, targets))
    return targets


class UnusableRow(ValueError):
    def __init__(self, frame: int) -> None:
        super().__init__(frame)
        self.frame, self.cause = frame, f"it holds {UNUSABLE}"

    def __str__(self) -> str:
        return f"row {self.frame} of this block holds {UNUSABLE}"


def require_usable(frames: np.ndarray) -> None:
    if (row := _first_unusable(frames)) >= 0:
        raise UnusableRow(row) from None


@compiled_in_place
def _first_unusable(frames: np.ndarray) -> int:
    for row in range(len(frames)):
        for column in range(frames.shape[1]):
            if not abs(frames[row, column]) <= LARGEST_INPUT:
                return row
    return -1
