"""A trained model: a chain of stages, and the names of what goes in and comes out."""

import functools
import itertools
import os
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamrk.engine.checks import Checked, Floats, require
from streamrk.engine.stage import MAX_FRAMES, Stage
from streamrk.frontend.context import Extend, Skip
from streamrk.frontend.resample import Resample
from streamrk.frontend.spectrum import Spectrum
from streamrk.model import codec, document
from streamrk.model.compose import Beside, Chain
from streamrk.model.demand import require_modest
from streamrk.model.feedback import Feedback
from streamrk.model.stream import Stream
from streamrk.model.streams import Streams
from streamrk.model.trust import Interval

_MOST_FRAMES_A_SECOND = 1000  # of an audio model
_REASON_LETTERS = 300  # a reason can quote the file
_RETIMING = (Spectrum, Resample, Extend, Skip)  # stages that give more or fewer rows than they take

# A wheel holds the models inside the package, and a checkout beside it.
_PACKAGE = Path(__file__).parents[1]
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent / "models"


@dataclass(frozen=True, eq=False, repr=False)
class Model(Checked):
    """Immutable, so threads and streams can share it."""

    stages: tuple[Stage, ...]
    inputs: tuple[str, ...]  # the input columns; an audio model has one
    targets: tuple[str, ...]  # the columns predicted; a classifier has one
    labels: tuple[str, ...] = ()  # a classifier's classes, in the order of its probabilities
    sample_rate: int = 0  # of an audio model, in Hz
    period: float = 0.0  # seconds between the training rows, if they had times
    group: str = ""  # the column that told the training sequences apart
    notes: str = ""  # credit for the data, and the like
    _: KW_ONLY
    horizon: int = 0  # row t forecasts the targets of row t + horizon
    watch: tuple[Stage, ...] = ()  # from the inputs to their novelty
    # Evenly spaced quantiles, from 0 to 1, of each target's absolute error on held-out rows.
    errors: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    extras: tuple[str, ...] = ()  # the outputs that `monitored` adds
    missing: tuple[str, ...] = ()  # the cells that meant no value in its training tables

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.stages and self.inputs and self.targets, "a model needs stages, inputs and targets")
        require(
            self.chain.outputs(len(self.inputs)) == len(self.outputs),
            "the model's outputs do not match their names",
        )
        require(not self.labels or len(self.targets) == 1, "a classifier has one target")
        for names in self.inputs, self.targets, self.labels, self.extras:
            require(len(set(names)) == len(names), f"names must differ: {', '.join(names)}")
        for name in set(self.extras) & set(self.targets):
            raise ValueError(f"a target is named {name!r}, and so is an added output")
        require(self.period >= 0, "the sampling period cannot be negative")
        require(0 <= self.horizon <= MAX_FRAMES, f"the horizon must be from 0 to {MAX_FRAMES} frames")
        require(not self.watch or Chain(self.watch).outputs(len(self.inputs)) == 1, "novelty is one number")
        require(
            self.errors.shape in ((0, 0), (*self.errors.shape[:1], len(self.targets))),
            "the errors do not match the targets",
        )
        require(np.all(self.errors >= 0), "an absolute error cannot be negative")
        self._require_a_row_for_each_frame()
        self._require_modest()

    def _require_modest(self) -> None:
        require_modest(self.stages, len(self.inputs))
        require_modest(self.watch, len(self.inputs))

    def _require_a_row_for_each_frame(self) -> None:
        parts = list(self.chain.parts())
        framed = [part for part in parts if isinstance(part, Spectrum)]
        require(
            framed == list(self.stages[: bool(self.sample_rate)]),
            "an audio model, and no other, starts with a spectrum",
        )
        require(not (self.watch and self.sample_rate), "an audio model has no novelty")
        watching = Chain(self.watch)
        require(
            not watching.lookahead and not any(isinstance(part, _RETIMING) for part in watching.parts()),
            "novelty must give each row its output at once",
        )
        if self.sample_rate:
            Resample(self.sample_rate, self.sample_rate).outputs(1)
            require(self.hop * _MOST_FRAMES_A_SECOND >= 1, "audio frames must be at least 1 ms apart")
        delays = [part for part in parts if isinstance(part, Extend | Skip)]
        spare = [0, *itertools.accumulate(part.frames * (-1) ** isinstance(part, Skip) for part in delays)]
        require(
            min(spare) == spare[-1] == 0
            and delays == [stage for stage in self.stages if isinstance(stage, Extend | Skip)],
            "the label delay would lose rows",
        )

    def __repr__(self) -> str:
        return f"<Model: {', '.join(self.inputs)} -> {', '.join(self.targets)}; {self.cells} cells>"

    @functools.cached_property
    def chain(self) -> Chain:
        return Chain(self.stages)

    @property
    def outputs(self) -> tuple[str, ...]:
        """What each column of the output array is: a class or a target, and then any extras."""
        return (self.labels or self.targets) + self.extras

    @property
    def has_novelty(self) -> bool:
        return bool(self.watch)

    @property
    def has_intervals(self) -> bool:
        return self.has_novelty and self.errors.size > 0

    @functools.cached_property
    def has_feedback(self) -> bool:
        """Whether measured targets can set its state."""
        return any(isinstance(part, Feedback) for part in self.chain.parts())

    def monitored(self, interval: float | None = 0.9, novelty: bool = True) -> Model:
        """This model with more outputs: `y_low` and `y_high` for each target y, and then `novelty`.

        `interval` is the share of targets that should lie between the two. A classifier has none.
        A novelty above 1 means that the input is unlike the training data.
        """
        interval = None if self.labels else interval
        if interval is None and not novelty:
            return self
        require(not self.extras, "this model is monitored already")
        require(self.has_novelty, "this model has no intervals or novelty: only those trained on tables do")
        # The label delay stays outermost, so that the two branches give their rows together.
        delayed = int(isinstance(self.stages[0], Extend))
        core = self.stages[delayed : len(self.stages) - delayed]
        stages: tuple[Stage, ...] = (Beside((Chain(core), Chain(self.watch))),)
        extras = ["novelty"] * bool(novelty)
        if interval is not None:
            require(self.has_intervals, "this model has no intervals: its method keeps no held-out errors")
            require(0 < interval < 1, f"an interval is a share between 0 and 1, such as 0.9, not {interval}")
            levels = np.linspace(0, 1, len(self.errors))
            margins = np.array([np.interp(interval, levels, column) for column in self.errors.T])
            stages += (Interval(margins, bool(novelty)),)
            extras[:0] = [f"{target}_{end}" for target in self.targets for end in ("low", "high")]
        stages = self.stages[:delayed] + stages + self.stages[delayed + len(core) :]
        return replace(self, stages=stages, extras=tuple(extras))

    @property
    def cells(self) -> int:
        """The stored frames that each input frame is compared with: the cost of a step."""
        return sum(getattr(part, "cells", 0) for part in self.chain.parts())

    @property
    def support_vectors(self) -> int:
        """The cells that have a weight. The rest are lead-ins."""
        return sum(getattr(part, "support_vectors", 0) for part in self.chain.parts())

    @property
    def lookahead(self) -> int:
        """The later frames that a frame's output waits for."""
        return self.chain.lookahead

    @property
    def hop(self) -> float:
        """Seconds between the frames of an audio model."""
        return self._spectrum.hop / self.sample_rate

    def times(self, count: int, first: int = 0) -> np.ndarray:
        """The centres, in seconds, of `count` frames of an audio model, from frame `first`."""
        return self._spectrum.centres(np.arange(first, first + count)) / self.sample_rate

    @property
    def _spectrum(self) -> Spectrum:
        if not isinstance(self.stages[0], Spectrum):
            raise ValueError("this model takes sensor rows, not audio")
        return self.stages[0]

    def stream(self, sample_rate: int | None = None, *, state: bytes | None = None) -> Stream:
        """A new stream, or one that carries on from a snapshot. `sample_rate` is that of the audio pushed."""
        return Stream(self, sample_rate, state)

    def streams(self, sample_rate: int | None = None, *, limit: int | None = None) -> Streams:
        """An empty set of keyed streams, which advance together. At most `limit` of them can be open."""
        return Streams(self, sample_rate, limit)

    def predict(self, sequence: ArrayLike, sample_rate: int | None = None) -> np.ndarray:
        """One output row for each frame of a whole sequence."""
        stream = self.stream(sample_rate)
        return np.concatenate([stream.push(sequence), stream.finish()])

    def to_bytes(self) -> bytes:
        return vars(self).get("_old_file") or document.seal("model", codec.encode_fields(self))

    @functools.cached_property
    def checksum(self) -> bytes:
        """That of its file. A snapshot names its model by it."""
        return document.checksum(self.to_bytes())

    def __reduce__(self) -> tuple[Any, ...]:
        kept = {name: vars(self)[name] for name in vars(self).keys() & {"checksum", "_old_file"}}
        return *super().__reduce__(), kept

    def save(self, path: str | os.PathLike[str]) -> None:
        """A failure leaves the file as it was."""
        data = self.to_bytes()
        require(len(data) <= document.MAX_FILE_BYTES, f"cannot save {path}: {document.TOO_LARGE}")
        document.write_atomically(Path(path), data)

    @classmethod
    def from_bytes(cls, data: bytes) -> Model:
        model = codec.decode_fields(cls, document.unseal("model", data, document.MAX_ITEMS))
        model.__dict__["checksum"] = document.checksum(data)
        if not document.is_current(data):
            # Written anew it would have another checksum, and refuse its own snapshots.
            model.__dict__["_old_file"] = bytes(data)
        return model


def load(source: str | os.PathLike[str]) -> Model:
    """Open a model file, or a bundled model by its name, and check all of it."""
    bundled = {path.stem: path for path in BUNDLED.glob("*.msgpack")}
    path = bundled.get(source, Path(source)) if isinstance(source, str) else Path(source)
    if not path.exists():
        raise FileNotFoundError(
            f"no model file {str(source)!r}; the bundled models are: {', '.join(bundled)}"
        )
    try:
        return Model.from_bytes(document.read("model", path))
    except ValueError as error:
        raise ValueError(f"cannot load {source}: {str(error)[:_REASON_LETTERS]}") from error
