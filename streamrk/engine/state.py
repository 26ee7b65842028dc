"""What changes as a stream runs, for one stream or for many along a leading axis."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

State = Any  # arrays in nested tuples, changed in place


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
