"""One stream's state as bytes."""

from typing import TYPE_CHECKING

import numpy as np

from streamrk.engine.checks import require
from streamrk.engine.state import State, arrays
from streamrk.model import document

if TYPE_CHECKING:
    from streamrk.model.model import Model

_FIELDS = {"model": bytes, "sample_rate": int, "state": list}


def seal(model: Model, sample_rate: int, state: State) -> bytes:
    return document.seal(
        "snapshot", {"model": model.checksum, "sample_rate": sample_rate, "state": arrays(state)}
    )


def unseal(model: Model, data: bytes, sample_rate: int | None) -> tuple[int, list[np.ndarray]]:
    """The sample rate and the arrays of a snapshot of this model."""
    try:
        saved = document.unseal("snapshot", bytes(memoryview(data)), document.MAX_ITEMS)
        require(
            {name: type(value) for name, value in saved.items()} == _FIELDS,
            "it has the wrong fields",
        )
        require(
            saved["model"] == model.checksum,
            "it was taken from another model",
        )
        require(
            sample_rate in (None, saved["sample_rate"]),
            f"it was taken at {saved['sample_rate']} Hz",
        )
        for array in saved["state"]:
            require(isinstance(array, np.ndarray) and np.isfinite(array).all(), "its state is not finite")
            require(
                array.dtype.kind == "f" or np.all((array >= 0) & (array < 2**62)), "a count is out of range"
            )
    except ValueError as error:
        raise ValueError(f"cannot resume from this snapshot: {error}") from error
    return saved["sample_rate"], saved["state"]


def restore(state: State, saved: list[np.ndarray]) -> None:
    current = arrays(state)
    require(
        [(each.shape, each.dtype) for each in saved] == [(each.shape, each.dtype) for each in current],
        "cannot resume: the snapshot does not fit the model",
    )
    for array, old in zip(current, saved, strict=True):
        array[...] = old
