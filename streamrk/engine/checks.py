"""Values that are checked once, when they are made, as the compiled loops trust them."""

import dataclasses
import functools
import numbers
import typing
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

Floats = Annotated[np.ndarray, "f"]
Integers = Annotated[np.ndarray, "i"]


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


@dataclasses.dataclass(frozen=True, eq=False)
class Checked:
    """A dataclass whose fields have their declared types, and are finite and read-only."""

    def __post_init__(self) -> None:
        for name, kind in field_types(type(self)).items():
            object.__setattr__(
                self, name, _checked(f"{type(self).__name__}.{name}", getattr(self, name), kind)
            )

    def __reduce__(self) -> tuple[Any, ...]:
        # Cached packings and compiled code belong to one process.
        return functools.partial(
            type(self), **{name: getattr(self, name) for name in field_types(type(self))}
        ), ()


def _field_types(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


field_types: Callable[[Any], dict[str, Any]] = functools.cache(_field_types)


def _checked(name: str, value: Any, kind: Any) -> Any:
    if kind in (Floats, Integers):
        family = kind.__metadata__[0]
        require(isinstance(value, np.ndarray) and value.dtype.kind == family, f"{name} has the wrong type")
        require(np.isfinite(value).all(), f"{name} is not finite")
        value = value.astype(
            np.int64 if family == "i" else np.float32 if value.itemsize == 4 else np.float64, order="C"
        )
        value.flags.writeable = False
        return value
    if typing.get_origin(kind) is tuple:
        require(isinstance(value, tuple | list), f"{name} must be a sequence")
        return tuple(_checked(name, item, typing.get_args(kind)[0]) for item in value)
    if kind in (int, float):
        numeric: Any = numbers.Integral if kind is int else numbers.Real
        require(
            isinstance(value, numeric) and abs(value) < 1e300,
            f"{name} must be a finite {kind.__name__}, not {value!r:.40}",
        )
        return kind(value)
    require(isinstance(value, kind), f"{name} has the wrong type")
    return value
