"""A sensor model taken apart at its last linear step: scores = values · weights + bias."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from streamrk.engine.checks import Checked, field_types, require
from streamrk.engine.program import Loop
from streamrk.engine.stage import Stage
from streamrk.frontend.affine import Affine
from streamrk.frontend.context import Extend, Skip
from streamrk.frontend.filters import UNCLIPPED, Filters, Smooth
from streamrk.model.compose import Beside, Chain, Sum
from streamrk.model.feedback import Feedback
from streamrk.model.hopped import Hopped
from streamrk.model.model import Model
from streamrk.model.probabilities import Softmax, Vote
from streamrk.model.tapes import BaseTape, SparseTape, Tape, TapeValues

# The origins of a cell whose training row was not kept, and of a value that is no cell.
UNKNOWN, NO_CELL = -1, -2


class Opened(NamedTuple):
    """A stage's output is that of `values`, times `weights`, plus `bias`."""

    values: Stage
    weights: np.ndarray  # (values, outputs)
    bias: np.ndarray
    origins: np.ndarray  # each value's training row
    closed: Callable[[np.ndarray, np.ndarray], Stage]  # the stage again, with other weights and bias


def opened(stage: Stage, inputs: int) -> Opened:
    """The cells and linear states that the stage sums. Where it is no such sum, its own outputs."""
    match stage:
        case Tape() | SparseTape():
            return _tape(stage)
        case Feedback():
            return _feedback(stage, inputs)
        case Filters() if stage.limits.min() >= UNCLIPPED:
            count = len(stage.weights)
            return Opened(
                replace(stage, weights=np.eye(count), bias=np.zeros(count), limits=np.full(count, UNCLIPPED)),
                stage.weights,
                stage.bias,
                np.full(count, NO_CELL),
                lambda weights, bias: replace(
                    stage, weights=weights, bias=bias, limits=np.full(len(bias), UNCLIPPED)
                ),
            )
        case Sum():
            return _sum([opened(term, inputs) for term in stage.stages])
        case Hopped():
            width = inputs * stage.spectrum.outputs(1)
            return _hopped(stage, opened(stage.inner, width), width)
        case Chain(stages=(*front, Affine() as last)):
            inner = opened(Chain(tuple(front)), inputs)
            return inner._replace(
                weights=inner.weights @ last.weights, bias=inner.bias @ last.weights + last.bias
            )
        case Chain(stages=(*front, Smooth() as last)):
            # A mean of sums is the sum of the means.
            return _wrapped(opened(Chain(tuple(front)), inputs), lambda inner: _joined(inner, last))
        case Chain(stages=(*front, last)):
            inner = opened(last, Chain(tuple(front)).outputs(inputs))
            return _wrapped(inner, lambda inner: _joined(*front, inner))
    count = stage.outputs(inputs)
    return Opened(
        stage,
        np.eye(count),
        np.zeros(count),
        np.full(count, NO_CELL),
        lambda weights, bias: _joined(stage, Affine(weights, bias)),
    )


def _joined(*stages: Stage) -> Chain:
    return Chain(tuple(each for stage in stages for each in _unchained(stage)))


def _unchained(stage: Stage) -> tuple[Stage, ...]:
    return _joined(*stage.stages).stages if isinstance(stage, Chain) else (stage,)


def _wrapped(inner: Opened, wrap: Callable[[Stage], Stage]) -> Opened:
    return inner._replace(values=wrap(inner.values), closed=lambda *given: wrap(inner.closed(*given)))


def _fields(kind: type[Checked], source: Checked, **changes: Any) -> dict[str, Any]:
    return {name: getattr(source, name) for name in field_types(kind)} | changes


def _origins(stage: BaseTape | Feedback) -> np.ndarray:
    return stage.origins if len(stage.origins) else np.full(stage.cells, UNKNOWN)


def _tape(tape: Tape | SparseTape) -> Opened:
    # float32 was found harmless for the trained weights, and for no others.
    fields, dense = functools.partial(_fields, BaseTape, tape, precision="float64"), tape.weights
    if isinstance(tape, SparseTape):
        dense = np.zeros((tape.cells, len(tape.bias)))
        np.add.at(dense, (tape.sources, tape.sinks), tape.weights)
    return Opened(
        TapeValues(**fields(bias=np.zeros(tape.cells))),
        dense.astype(np.float64),
        tape.bias,
        _origins(tape),
        lambda weights, bias: Tape(**fields(bias=bias), weights=weights),
    )


@dataclass(frozen=True, eq=False)
class _FeedbackValues(Feedback):
    def outputs(self, inputs: int) -> int:
        return len(self.weights)

    def loop(self, inputs: int) -> Loop:
        return self._loop.loop(values=True)

    def _predicted(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.weights[:, self.size :]


def _feedback(stage: Feedback, inputs: int) -> Opened:
    """The columns that make the next state stay as they are, so no change can upset the loop."""
    moving, reading = np.hsplit(stage.weights, [stage.size])
    one = stage.size + inputs  # the value that is always 1

    def closed(weights: np.ndarray, bias: np.ndarray) -> Stage:
        weights = weights.copy()
        weights[one] += bias
        return replace(stage, weights=np.hstack([moving, weights]))

    origins = np.append(np.full(one + 1, NO_CELL), _origins(stage))
    values = _FeedbackValues(**_fields(Feedback, stage))
    return Opened(values, reading, np.zeros(reading.shape[1]), origins, closed)


def _sum(terms: list[Opened]) -> Opened:
    values, matrices, biases, origins, closers = zip(*terms, strict=True)

    def closed(weights: np.ndarray, bias: np.ndarray) -> Stage:
        pieces = np.split(weights, np.cumsum(list(map(len, matrices)))[:-1])
        return Sum(tuple(close(pieces[at], bias * (at == 0)) for at, close in enumerate(closers)))

    return Opened(
        Beside(values), np.vstack(matrices), np.sum(biases, axis=0), np.concatenate(origins), closed
    )


def _hopped(stage: Hopped, inner: Opened, width: int) -> Opened:
    """One more value is 1 until the first window is full, and the others are 0 until then."""
    values = Beside((inner.values, Affine(np.zeros((width, 1)), np.zeros(1))))
    return Opened(
        replace(stage, inner=values, resting=np.append(np.zeros(len(inner.weights)), 1.0)),
        np.vstack([inner.weights, stage.resting - inner.bias]),
        inner.bias,
        np.append(inner.origins, NO_CELL),
        lambda weights, bias: replace(
            stage, inner=inner.closed(weights[:-1], bias), resting=weights[-1] + bias
        ),
    )


class _Derived(Model):
    """Its stages may be of kinds that no file holds."""

    def _require_modest(self) -> None:
        """The model that it looks into was checked, and its own rows are as wide as that one's tape."""

    def to_bytes(self) -> bytes:
        raise ValueError("this is a view into a model and cannot be saved: save the model itself")


class Readout:
    """A whole model, opened inside its label delay and before the stage that makes probabilities."""

    def __init__(self, model: Model) -> None:
        require(isinstance(model, Model), f"this takes a Model, as streamrk.load gives, not {model!r}")
        require(not model.sample_rate, "this takes a sensor model, not an audio model")
        require(not model.extras, "this takes the plain model, without intervals, novelty or moments")
        self.model, stages = model, list(_unchained(model.chain))
        self._before = (stages.pop(0),) if isinstance(stages[0], Extend) else ()
        self._after = (stages.pop(),) if isinstance(stages[-1], Skip) else ()
        stages[-1:] = _softmax_outside(stages[-1])
        self.link: Softmax | Vote | None = None  # from a classifier's scores to its probabilities
        if model.labels and isinstance(last := stages.pop(), Softmax | Vote):
            self.link = last
        require(
            self.link or not model.labels,
            "this classifier's readout is out of reach: it does not end in a softmax or a vote",
        )
        self.values, self.weights, self.bias, self.origins, self._closed = opened(
            Chain(tuple(stages)), len(model.inputs)
        )

    @property
    def contrasts(self) -> np.ndarray:
        """(outputs, scores): how much each score speaks for each output."""
        each = np.eye(len(self.model.outputs))
        if isinstance(self.link, Vote):
            first, second = np.triu_indices(len(each), 1)
            return each[:, first] - each[:, second]
        return each - 1 / len(each) if self.link else each

    @property
    def ending(self) -> Chain:
        """From scores to outputs."""
        return Chain((self.link,) if self.link else ())

    def stages(self, weights: np.ndarray, bias: np.ndarray) -> tuple[Stage, ...]:
        """The model's, with another readout."""
        return _joined(*self._before, self._closed(weights, bias), self.ending, *self._after).stages

    def view(self, stage: Stage, **names: tuple[str, ...]) -> Model:
        """The model with `stage` inside its label delay, and these names for the outputs."""
        stages = _joined(*self._before, stage, *self._after).stages
        view = _Derived(
            **_fields(Model, self.model, stages=stages, watch=(), errors=np.zeros((0, 0)), **names)
        )
        vars(view)["checksum"] = self.model.checksum + b" view"  # snapshots need one
        return view


def _softmax_outside(stage: Stage) -> tuple[Stage, ...]:
    if isinstance(stage, Hopped):
        *scoring, last = _unchained(stage.inner)
        if isinstance(last, Softmax):
            resting = np.log(np.maximum(stage.resting, 1e-300)) / last.sharpness
            return replace(stage, inner=Chain(tuple(scoring)), resting=resting), last
    return (stage,)
