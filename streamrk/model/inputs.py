"""What a caller passes to a stream, checked and as float64 frames."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from streamrk.engine.checks import require
from streamrk.engine.program import first_beyond
from streamrk.engine.stage import LARGEST_INPUT
from streamrk.frontend.samples import mono
from streamrk.model.cells import marker_numbers, source_of, state_value

if TYPE_CHECKING:
    from streamrk.model.model import Model

UNUSABLE = f"NaN, infinity or a value beyond ±{LARGEST_INPUT:g}"


def default_names(channels: int) -> tuple[str, ...]:
    """For inputs that came without names."""
    return tuple(f"x{number + 1}" for number in range(channels))


def sample_rate(model: Model, given: int | None) -> int:
    rate = model.sample_rate if given is None else given
    require(model.sample_rate or not rate, "this model takes sensor rows, which have no sample rate")
    require(
        isinstance(rate, int | float | np.integer | np.floating) and rate % 1 == 0,
        f"a sample rate is a whole number of Hz, not {rate!r}",
    )
    return int(rate)


def described(model: Model) -> str:
    return f"{len(model.inputs)} channel{'s' * (len(model.inputs) > 1)} ({', '.join(model.inputs)})"


def as_frames(model: Model, block: Any) -> np.ndarray:
    if model.sample_rate:
        return mono(block)
    if hasattr(block, "columns"):
        block = _table_frames(model, block)
    frames, width = _floats(block, "frames"), len(model.inputs)
    if frames.ndim == 1 and (width == 1 or not len(frames)):
        return frames.reshape(-1, width)
    if frames.shape[1:] != (width,):
        raise ValueError(f"a block must be rows of {described(model)}, not the shape {frames.shape}")
    return frames


def _floats(given: Any, what: str) -> np.ndarray:
    """A masked value, which is how netCDF and genfromtxt say that there is none, becomes NaN."""
    if np.iscomplexobj(given):
        raise ValueError(f"{what} must be real numbers")
    if type(given) is not np.ndarray and isinstance(given, np.ndarray):  # naming np.ma would import it
        given = np.ma.filled(given.astype(np.float64), np.nan)
    return np.ascontiguousarray(given, np.float64)


def as_frame(model: Model, frame: Any) -> np.ndarray:
    """A block of one frame, from numbers in order, or by name from a dict or a row of a data frame."""
    if hasattr(frame, "keys") and not hasattr(frame, "columns"):
        names, states = _sources(model.inputs, list(frame.keys()))
        frame = [frame[name] for name in names or frame.keys()]
        for at, state in states.items():
            frame[at] = state_value(frame[at], state, model.missing)
    frames = as_frames(model, frame if np.ndim(frame) > 1 else np.reshape(frame, (1, -1)))
    require(len(frames) == 1, f"step takes one frame, not {len(frames)}: use push")
    return frames


def _table_frames(model: Model, table: Any) -> Any:
    names, states = _sources(model.inputs, list(table.columns))
    if not (names and states):
        return table[names] if names else table
    columns = [table[name] for name in names]
    for at, state in states.items():
        columns[at] = [state_value(cell, state, model.missing) for cell in columns[at]]
    return np.column_stack([_floats(column, "frames") for column in columns])


def _sources(inputs: tuple[str, ...], columns: list[Any]) -> tuple[list[Any] | None, dict[int, str]]:
    """Each input's column, and by their places the inputs that are a state of theirs."""
    sources, states = zip(*(source_of(name, columns) for name in inputs), strict=True)
    names = _named(sources, columns)
    return names, {at: state for at, state in enumerate(states) if state and names}


def by_name(inputs: tuple[str, ...], table: Any) -> Any:
    names = _named(inputs, list(table.columns))
    return table[names] if names else table


def _named(inputs: tuple[str, ...], columns: list[Any]) -> list[Any] | None:
    """Each input's column, or None if one side has no names, so that the order decides."""
    folded = {str(name).casefold(): name for name in columns}
    names = [name if name in columns else folded.get(name.casefold()) for name in inputs]
    if None not in names:
        return names
    unnamed = inputs == default_names(len(inputs)) or not any(isinstance(name, str) for name in columns)
    require(unnamed, f"the table has no column {inputs[names.index(None)]!r}")
    return None


def as_targets(model: Model, measured: ArrayLike, rows: int) -> np.ndarray:
    targets, shape = _floats(measured, "the measured targets"), (rows, len(model.targets))
    targets = targets[:, None] if targets.ndim == 1 else targets
    require(targets.shape == shape, f"the measured targets must have the shape {shape}, not {targets.shape}")
    if markers := marker_numbers(model.missing):
        targets = np.where(np.isin(targets, list(markers)), np.nan, targets)
    require_usable(np.where(np.isnan(targets), 0.0, targets))
    return targets


class UnusableRow(ValueError):
    def __init__(self, frame: int, held: str = UNUSABLE) -> None:
        super().__init__(frame, held)
        self.frame, self.cause, self._held = frame, f"it holds {held}", held

    def __str__(self) -> str:
        return f"row {self.frame} of this block holds {self._held}"


def require_usable(frames: np.ndarray) -> None:
    if (at := first_beyond(frames, LARGEST_INPUT)) >= 0:
        raise UnusableRow(at // frames.shape[1]) from None


class Markers:
    """The numbers, such as -9999, that meant no value in a model's training tables."""

    def __init__(self, model: Model) -> None:
        self._inputs, self.numbers = model.inputs, list(marker_numbers(model.missing))
        self._is_number = np.array([not source_of(name)[1] for name in model.inputs])
        # No value up to this size is one.
        self.clear = math.nextafter(min(map(abs, self.numbers), default=math.inf), -1)

    def refuse(self, frames: np.ndarray) -> None:
        if self.numbers and first_beyond(frames, self.clear) >= 0:
            for row, column in np.argwhere(np.isin(frames, self.numbers) & self._is_number)[:1].tolist():
                value, name = frames[row, column], self._inputs[column]
                raise UnusableRow(row, f"{value:g} for {name!r}, which meant no value in training")
