"""What every link of a model is: immutable, checked parameters and a small explicit state."""

import dataclasses
import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from streamrk.engine.checks import Checked
from streamrk.engine.state import State, one_by_one

MAX_WIDTH = 1 << 16  # channels into or out of a stage
MAX_FRAMES = 1 << 12  # a stride, window or delay
LARGEST_INPUT = 1e30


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
        """The later frames that a frame's row waits for."""
        return 0

    def start(self, inputs: int) -> State:
        """A new sequence's state, in contiguous arrays of its own."""
        return ()

    def advance(self, state: State, frames: np.ndarray) -> np.ndarray:
        """Move the state, in place, and give the rows that these frames complete."""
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

    def parts(self) -> Iterator[Stage]:
        """This stage, or the stages that it is made of."""
        yield self

    def run(self, frames: np.ndarray) -> np.ndarray:
        """One whole sequence, from a fresh state."""
        self.outputs(frames.shape[1])
        return self.finish(self.start(frames.shape[1]), np.ascontiguousarray(frames, np.float64))
