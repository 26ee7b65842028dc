"""Audio of any width and channel count, as one channel of floats."""

import numpy as np
from numpy.typing import ArrayLike

MAX_CHANNELS = 64


def mono(audio: ArrayLike) -> np.ndarray:
    """(samples, 1) float64 in ±1, from (samples,) or (samples, channels), as floats or integers."""
    samples = np.asarray(audio)
    kind = samples.dtype.kind
    if kind not in "fiu":
        raise ValueError(f"audio must be floats or integers, not {samples.dtype}")
    if samples.ndim == 1:
        mixed = samples.astype(np.float64)
    elif samples.ndim == 2 and 1 <= samples.shape[1] <= MAX_CHANNELS:
        mixed = np.einsum("ij->i", samples, dtype=np.float64, casting="same_kind") / samples.shape[1]
    else:
        raise ValueError(
            f"audio must be (samples,) or (samples, channels ≤ {MAX_CHANNELS}), not {samples.shape}"
        )
    if kind != "f":
        # No audio format has 64-bit integers: they are 16-bit samples that passed through a Python list.
        full_scale = 2.0 ** (8 * samples.itemsize - 1 if samples.itemsize < 8 else 15)
        mixed = mixed / full_scale - (kind == "u")
    return mixed[:, None]
