"""Stages and kernels as plain maps, each with a "kind" and its fields."""

import dataclasses
from typing import Any

from streamrk.engine.checks import Checked, field_types, require
from streamrk.frontend.affine import Affine
from streamrk.frontend.context import Delta, Extend, Skip, Window
from streamrk.frontend.filters import Filters, Smooth
from streamrk.frontend.scaling import RunningMean, Scale
from streamrk.frontend.spectrum import Spectrum
from streamrk.kernels import KERNELS
from streamrk.model.compose import Beside, Chain, Sum
from streamrk.model.feedback import Feedback
from streamrk.model.hopped import Hopped
from streamrk.model.intrinsic import IntrinsicState
from streamrk.model.probabilities import Softmax, Vote
from streamrk.model.stack import Stack
from streamrk.model.tapes import SparseTape, Tape
from streamrk.model.trust import Interval, Largest, Surprise

KINDS: dict[str, type[Checked]] = {
    **KERNELS,
    "spectrum": Spectrum,
    "delta": Delta,
    "running-mean": RunningMean,
    "scale": Scale,
    "window": Window,
    "affine": Affine,
    "extend": Extend,
    "skip": Skip,
    "tape": Tape,
    "sparse-tape": SparseTape,
    "stack": Stack,
    "intrinsic-state": IntrinsicState,
    "softmax": Softmax,
    "vote": Vote,
    "chain": Chain,
    "sum": Sum,
    "beside": Beside,
    "filters": Filters,
    "smooth": Smooth,
    "feedback": Feedback,
    "hopped": Hopped,
    "surprise": Surprise,
    "largest": Largest,
    "interval": Interval,
}
NAMES = {cls: name for name, cls in KINDS.items()}
_MAX_DEPTH = 32
# Version 1 lacks these fields, and their defaults keep its meaning.
_SINCE_VERSION_2 = {"origins", "horizon", "watch", "errors", "extras"}
_UNLESS_EMPTY = {"missing"}  # so that a model from before these fields keeps its checksum


def encode_fields(value: Checked) -> dict[str, Any]:
    names = [name for name in field_types(type(value)) if name not in _UNLESS_EMPTY or getattr(value, name)]
    return {name: _encode(getattr(value, name)) for name in names}


def _encode(value: Any) -> Any:
    if isinstance(value, Checked):
        return {"kind": NAMES[type(value)], **encode_fields(value)}
    return [_encode(item) for item in value] if isinstance(value, tuple) else value


def decode_fields(cls: Any, fields: dict[str, Any], depth: int = 0) -> Any:
    defaulted = {field.name for field in dataclasses.fields(cls) if field.kw_only} & (
        _SINCE_VERSION_2 | _UNLESS_EMPTY
    )
    require(
        fields.keys() | defaulted == field_types(cls).keys(),
        f"its {cls.__name__} has the wrong fields: if a newer streamrk wrote it, upgrade",
    )
    return cls(**{name: _decode(value, depth + 1) for name, value in fields.items()})


def _decode(value: Any, depth: int) -> Any:
    require(depth <= _MAX_DEPTH, "its stages are nested too deeply")
    if isinstance(value, dict):
        kind = value.pop("kind", None)
        require(isinstance(kind, str), "it has a part with no kind")
        require(kind in KINDS, f"it has a part of the unknown kind {kind[:40]!r}: upgrade streamrk")
        return decode_fields(KINDS[kind], value, depth)
    return [_decode(item, depth + 1) for item in value] if isinstance(value, list) else value
