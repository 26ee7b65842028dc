"""The messages that a client sends as JSON, and the description of the model that it gets."""

from enum import IntEnum
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from streamrk.frontend.samples import MAX_CHANNELS
from streamrk.model.model import Model
from streamrk.speech.mouth import VISEMES
from streamrk.speech.phones import look_up

VERSION = 1
# Each stream has its own filter, which for an odd rate, such as 191,999 Hz, is megabytes and slow to design.
_USUAL_RATES = (
    8_000,
    11_025,
    12_000,
    16_000,
    22_050,
    24_000,
    32_000,
    44_100,
    48_000,
    88_200,
    96_000,
    192_000,
)


class Close(IntEnum):
    BAD_MESSAGE = 1007
    IDLE = 1008
    TOO_BIG = 1009
    RESTART = 1012
    FULL = 1013


class Closing(Exception):
    """Ends one stream, and tells its client why."""

    def __init__(self, code: Close, reason: str) -> None:
        self.code, self.reason = code, reason


class _Message(msgspec.Struct, tag=str.lower, forbid_unknown_fields=True):
    pass


class Start(_Message):
    sample_rate: int | None = None
    channels: Annotated[int, Meta(ge=1, le=MAX_CHANNELS)] = 1
    encoding: Literal["int16", "float32", "float64"] | None = None
    segments: bool = False
    visemes: bool = False
    snapshot: bytes | None = None
    first: Annotated[int, Meta(ge=0, le=2**40)] = 0


class Push(_Message):
    frames: list[list[float]]
    measured: list[list[float | None]] | None = None


class Finish(_Message):
    pass


class Snapshot(_Message):
    pass


_decoder = msgspec.json.Decoder(Start | Push | Finish | Snapshot)
encode = msgspec.json.Encoder(enc_hook=lambda array: array.tolist()).encode


def decode(text: str) -> Start | Push | Finish | Snapshot:
    try:
        return _decoder.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"not a start, push, finish or snapshot message: {str(error)[:200]}") from None


def sample_rates(model: Model) -> list[int]:
    return sorted({model.sample_rate, *_USUAL_RATES})


def describe(model: Model) -> dict[str, Any]:
    facts = {"protocol": VERSION, "kind": "audio" if model.sample_rate else "sensor"} | {
        name: getattr(model, name)
        for name in ("inputs", "targets", "labels", "outputs", "lookahead", "horizon", "cells")
    }
    if model.sample_rate:
        facts |= {"sample_rate": model.sample_rate, "sample_rates": sample_rates(model), "hop": model.hop}
        facts["visemes"] = VISEMES if _labels_phones(model) else ()
    return facts


def _labels_phones(model: Model) -> bool:
    try:
        return bool([look_up(label) for label in model.labels])
    except ValueError:
        return False
