"""What every link of a model is: immutable, checked parameters and a small explicit state."""

import dataclasses
import functools
import numbers
import typing
from collections.abc import Callable, Iterator
from typing import Annotated, Any, ClassVar

import numpy as np

Floats = Annotated[np.ndarray, "f"]
Integers = Annotated[np.ndarray, "i"]
State = Any  # arrays in nested tuples, changed in place

MAX_WIDTH = 1 << 16  # channels into or out of a stage
MAX_FRAMES = 1 << 12  # a stride, window or delay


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
            f"{name} must be a finite {kind.__name__}, not {value!r}",
        )
        return kind(value)
    require(isinstance(value, kind), f"{name} has the wrong type")
    return value


@dataclasses.dataclass(frozen=True, eq=False)
class Stage(Checked):
    """Turns float64 frames, (n, channels), into other frames. It never changes or keeps its input."""

    refuses: ClassVar[bool] = False  # whether `advance` can raise on finite frames

    def outputs(self, inputs: int) -> int:
        """The width that comes out for this width in. Raises unless the parameters fit together."""
        return inputs

    @property
    def lookahead(self) -> int:
        return 0

    def start(self, inputs: int) -> State:
        return ()

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def guide(self, state: State, frames: np.ndarray, measured: np.ndarray) -> np.ndarray:
        """`advance`, where the model's targets were measured, or are NaN. Only feedback has a use for them."""
        return self.advance(state, frames)

    def finish(self, state: State, frames: np.ndarray) -> np.ndarray:
        """`advance` for a sequence's last frames, followed by the rows that were held back."""
        return self.advance(state, frames)

    def parts(self) -> Iterator["Stage"]:
        """This stage, or the stages that it is made of."""
        yield self

    def run(self, frames: np.ndarray) -> np.ndarray:
        """One whole sequence, from a fresh state."""
        self.outputs(frames.shape[1])
        return self.finish(self.start(frames.shape[1]), np.ascontiguousarray(frames, np.float64))


def counter() -> np.ndarray:
    """Stages derive every position from a count of what they have seen, so none can overrun a buffer."""
    return np.zeros(1, np.int64)


def arrays(state: State) -> list[np.ndarray]:
    return [state] if isinstance(state, np.ndarray) else [array for part in state for array in arrays(part)]
