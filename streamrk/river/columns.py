"""River's dicts of features as frames."""

import math
import warnings
from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from streamrk.engine.stage import LARGEST_INPUT
from streamrk.model.cells import marker_numbers, source_of, state_value
from streamrk.model.inputs import default_names
from streamrk.model.model import Model

Row = dict[Hashable, float]

_MOST_COLUMNS = 256
_MOST_WARNINGS = 20


class Columns:
    """A feature that is missing, None or NaN holds its last value. Without a model, new ones are added."""

    def __init__(self, model: Model | None) -> None:
        self.names = list(model.inputs) if model else []
        self._is_fixed, self._warned = model is not None, set[str]()
        self._places: dict[Hashable, int] = {name: at for at, name in enumerate(self.names)}
        if tuple(self.names) == default_names(len(self.names)):
            self._places |= {at: at for at in range(len(self.names))}  # as `stream.iter_array` numbers them
        self._missing = model.missing if model else ()
        self._markers = marker_numbers(self._missing)
        self._states = dict[str, dict[str, str]]()  # by text column, each state's input
        for name in self.names:
            column, state = source_of(name)
            if state:
                self._states.setdefault(column.casefold(), {})[state] = name
        self._unseen = set(range(len(self.names)))
        self._latest = _usual_frame(model).tolist() if model else []

    def read(self, x: Mapping[Hashable, Any]) -> Row:
        """The features that have a number, and are of use."""
        row = {}
        for key, value in (self._as_in_training(x) if self._missing or self._states else x).items():
            if type(value) is float and key in self._places and -LARGEST_INPUT <= value <= LARGEST_INPUT:
                row[key] = value
                continue
            if self._is_fixed and self._place(key) is None:
                continue
            try:
                number = math.nan if value is None or value == "" else float(value)
            except TypeError, ValueError:
                self._warn(f"the feature {key!r} is ignored where it is no number: encode it, or discard it")
                continue
            if abs(number) <= LARGEST_INPUT:
                row[key] = number
            elif number == number:
                raise ValueError(f"the feature {key!r} must lie within ±{LARGEST_INPUT:g}, not {value!r}")
        return row

    def frame(self, row: Row) -> list[float]:
        if not self._is_fixed and not row.keys() <= self._places.keys():
            # Sorted, so that the order of the keys does not matter.
            for key in sorted(row.keys() - self._places.keys(), key=repr):
                self._add(key)
        frame = self._latest.copy()
        for key, number in row.items():
            if (place := self._places.get(key)) is not None or (place := self._place(key)) is not None:
                frame[place] = number
                self._unseen.discard(place)
        for place in self._unseen:
            self._warn(
                f"the model's input {self.names[place]!r} has had no value: it is taken as {frame[place]:g}"
            )
        return frame

    def is_marker(self, value: Any) -> bool:
        """Whether it meant no value in the model's training tables."""
        return bool(self._missing) and (
            value in self._markers if isinstance(value, Real) else str(value) in self._missing
        )

    def hold(self, frame: list[float]) -> None:
        self._latest = frame

    def _as_in_training(self, x: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """With text columns as their states, and without the model's markers of no value."""
        row: dict[Hashable, Any] = {}
        for key, value in x.items():
            if states := self._states.get(str(key).casefold()):
                row |= {name: state_value(value, state, self._missing) for state, name in states.items()}
            elif not self.is_marker(value):
                row[key] = value
        return row

    def _place(self, key: Hashable) -> int | None:
        if key in self._places or not self._is_fixed:
            return self._places.get(key)
        return next(
            (at for at, name in enumerate(self.names) if name.casefold() == str(key).casefold()), None
        )

    def _add(self, key: Hashable) -> None:
        if len(self.names) == _MOST_COLUMNS:
            self._warn(f"features after the first {_MOST_COLUMNS} are ignored")
            return
        name = str(key)
        while name in self.names:
            name += "_"
        self._places[key], self._latest = len(self.names), [*self._latest, 0.0]
        self.names.append(name)

    def _warn(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(message)
            warnings.warn(message, stacklevel=5)


def _usual_frame(model: Model) -> np.ndarray:
    """The inputs' training means, which a model's first stage takes off, or else zeros."""
    offset = getattr(next(model.chain.parts()), "offset", None)
    return np.zeros(len(model.inputs)) if offset is None else offset.astype(np.float64)
