"""What every link of a model is: immutable, checked parameters and a small explicit state."""

import contextlib
import dataclasses
import functools
import math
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
LARGEST_INPUT = 1e30


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


class RefusedFrame(ValueError):
    """A frame would set the state diverging, or overflow it."""

    def __init__(self, frame: int, cause: str) -> None:
        super().__init__(frame, cause)
        self.frame, self.cause = frame, cause

    def __str__(self) -> str:
        return f"frame {self.frame} of this block is too large: {self.cause}"


@contextlib.contextmanager
def refusals_at(rows: Any) -> Iterator[None]:
    """For work on these rows of a block, so that a refusal counts its frame in the whole block."""
    try:
        yield
    except RefusedFrame as error:
        raise RefusedFrame(int(rows[min(error.frame, len(rows) - 1)]), error.cause) from None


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


@dataclasses.dataclass(frozen=True, eq=False)
class Stage(Checked):
    """Turns float64 frames, (n, channels), into other frames. It never changes or keeps its input."""

    resamples: ClassVar[bool] = False  # whether its rows come at another rate than its frames

    @property
    def compiles(self) -> bool:
        """Whether it is a `Compiled` stage, made of no other kind."""
        return False

    def may_refuse(self, largest: float) -> bool:
        """Whether `advance` can raise on values up to ±largest. Then only a composite has moved."""
        return False

    def reach(self, largest: float) -> float:
        """A bound on the output for a frame up to ±largest, whatever frames came before it."""
        return math.inf

    @property
    def cost(self) -> float:
        """A frame's time, in multiply-adds, where it is enough to share among cores."""
        return 0.0

    @property
    def memory(self) -> float:
        """If `leap` takes a sequence up to this many frames from its end, `advance` then ends it exactly."""
        return math.inf

    def leap(self, state: State, frames: np.ndarray) -> None:
        """Pass over frames at little cost. For most stages that can, it is enough to count them."""
        state[-1][0] += len(frames)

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

    def advance_each(self, states: State, slots: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """`advance` for many streams, if each frame gives one row: frame i moves the stream slots[i].

        Each array in `states` has a leading axis of streams. `slots` is contiguous int64, and may repeat.
        """
        if isinstance(states, tuple) and not states:
            return self.advance(states, frames)
        return one_by_one(self.advance, states, slots, frames)[1]

    def guide(self, state: State, frames: np.ndarray, measured: np.ndarray) -> np.ndarray:
        """`advance`, where the model's targets were measured, or are NaN. Only feedback uses them."""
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


def mapped(change: Callable[[np.ndarray], np.ndarray], state: State) -> State:
    """A state of the same form, with each array changed."""
    if isinstance(state, np.ndarray):
        return change(state)
    return getattr(state, "_make", tuple)([mapped(change, part) for part in state])


def overwrite(state: State, source: State) -> None:
    for array, new in zip(arrays(state), arrays(source), strict=True):
        array[...] = new


def state_of(states: State, slot: int) -> State:
    """A view of one stream's state."""
    return mapped(lambda array: array[slot], states)


def members(numbers: np.ndarray) -> list[np.ndarray]:
    """For each different number, in rising order, the places where it stands."""
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(order) else []


def one_by_one(
    call: Callable[..., np.ndarray], states: State, slots: np.ndarray, *blocks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Call a stage's method on each stream in turn. Gives the rows that come out, after each one's slot."""
    places, outputs = members(slots), []
    for rows in places:
        with refusals_at(rows):
            outputs.append(call(state_of(states, slots[rows[0]]), *(block[rows] for block in blocks)))
    if not places:
        return slots, blocks[0]
    if (counts := list(map(len, outputs))) == list(map(len, places)):
        return slots, np.concatenate(outputs)[np.argsort(np.concatenate(places))]
    return np.repeat([slots[rows[0]] for rows in places], counts), np.concatenate(outputs)
