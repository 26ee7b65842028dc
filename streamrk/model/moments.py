"""The moments on the tape that weigh most in a prediction."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamrk.engine.checks import Floats, Integers, require
from streamrk.engine.stage import Stage
from streamrk.engine.state import State, refusals_at
from streamrk.model.model import Model
from streamrk.model.readout import NO_CELL, Readout

_VALUES_AT_ONCE = 1 << 19


class Moments(NamedTuple):
    """Each is (frames, top), heaviest first."""

    cells: np.ndarray  # counted over all the model's tapes, in order
    rows: np.ndarray  # the training row in the cell, or -1 if the model does not know it
    shares: np.ndarray  # the cell's term, over the sum of the sizes of all cells' terms


def moments(model: Model, sequence: ArrayLike, top: int = 3, output: str | None = None) -> Moments:
    """The `top` cells in each frame's `output`: by default the first target, or the class predicted.

    A cell's term is its kernel value times its weight. A positive share raises the output.
    """
    return moments_in(explained(model, top, output).predict(sequence), top)


def moments_in(outputs: np.ndarray, top: int) -> Moments:
    """From the rows of an `explained` model. A row of NaN has no cell and no training row: -1."""
    cells, rows, shares = outputs[:, -3 * top :].reshape(len(outputs), top, 3).transpose(2, 0, 1)
    return Moments(np.nan_to_num(cells, nan=-1).astype(int), np.nan_to_num(rows, nan=-1).astype(int), shares)


def explained(model: Model, top: int = 3, output: str | None = None) -> Model:
    """This model with more outputs, for streaming: `cell_1`, `row_1`, `share_1`, `cell_2` and so on."""
    readout = Readout(model)
    cells = np.count_nonzero(readout.origins != NO_CELL)
    require(cells, "this model has no moments: it is linear, or a stack, whose cells are not training rows")
    require(
        isinstance(top, int | np.integer) and 1 <= top <= cells,
        f"top must be from 1 to the model's {cells} cells, not {top!r}",
    )
    require(
        output is None or output in model.outputs,
        f"the model has no output {output!r}; it has {', '.join(model.outputs)}",
    )
    stage = _Heaviest(
        readout.values,
        readout.weights,
        readout.bias,
        readout.ending,
        readout.contrasts @ readout.weights.T,
        readout.origins,
        top,
        model.outputs.index(output) if output is not None else -1 if model.labels else 0,
    )
    names = (f"{name}_{rank + 1}" for rank in range(top) for name in ("cell", "row", "share"))
    return readout.view(stage, extras=tuple(names))


@dataclass(frozen=True, eq=False)
class _Heaviest(Stage):
    values: Stage
    weights: Floats
    bias: Floats
    ending: Stage
    pulls: Floats  # (outputs, values)
    origins: Integers
    top: int
    output: int  # or -1, for each frame's largest

    def outputs(self, inputs: int) -> int:
        return len(self.pulls) + 3 * self.top

    def parts(self) -> Iterator[Stage]:
        yield self
        yield from self.values.parts()

    def may_refuse(self, largest: float) -> bool:
        return self.values.may_refuse(largest)

    def start(self, inputs: int) -> State:
        return self.values.start(inputs)

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        return self._in_blocks(self.values.advance, state, frames)

    def guide(self, state: State, frames: np.ndarray, measured: np.ndarray) -> np.ndarray:
        return self._in_blocks(self.values.guide, state, frames, measured)

    def _in_blocks(self, call: Callable[..., np.ndarray], state: State, *given: np.ndarray) -> np.ndarray:
        count, outputs = len(given[0]), []
        for rows in np.array_split(np.arange(count), 1 + count * len(self.weights) // _VALUES_AT_ONCE):
            with refusals_at(rows):
                outputs.append(self._ranked(call(state, *(each[rows] for each in given))))
        return np.concatenate(outputs)

    def _ranked(self, values: np.ndarray) -> np.ndarray:
        outputs, cells = self.ending.run(values @ self.weights + self.bias), self.origins != NO_CELL
        terms = (values * self.pulls[outputs.argmax(axis=1) if self.output < 0 else self.output])[:, cells]
        sizes, frames = np.abs(terms), np.arange(len(terms))[:, None]
        best = np.argpartition(-sizes, self.top - 1, axis=1)[:, : self.top]
        best = best[frames, np.argsort(-sizes[frames, best], axis=1)]
        shares = terms[frames, best] / np.maximum(sizes.sum(axis=1, keepdims=True), 1e-300)
        found = np.stack([best, self.origins[cells][best], shares], axis=2)
        return np.hstack([outputs, found.reshape(len(terms), 3 * self.top)])
