"""Refusing work that would not fit in memory, before it allocates any."""

from typing import NamedTuple

import psutil

from streamrk.engine.checks import require
from streamrk.engine.stage import MAX_WIDTH
from streamrk.train.examples import Examples

_SAMPLED_FRAMES = 200_000  # the most that a search, a precision check or the watch copies


class Needs(NamedTuple):
    """The float64 numbers that training holds at its peak, by what they grow with."""

    size: float = 0  # the model's
    stride: float = 0
    outputs: float = 0
    channels: float = 0
    depth: float = 0


def available_bytes() -> int:
    return psutil.virtual_memory().available


def require_memory(examples: Examples, needs: Needs, size: str = "budget") -> None:
    """The message names what to lower for the largest need. `size` is the setting behind `needs.size`."""
    channels, outputs = examples.frames.shape[1], examples.classes or examples.targets.shape[1]
    kind = "classes" if examples.classes else "targets"
    for count, name in (channels, "channels"), (outputs, kind):
        require(count <= MAX_WIDTH, f"{count:,} {name} are over the limit of {MAX_WIDTH:,}")
    needs = needs._replace(channels=needs.channels + min(len(examples), _SAMPLED_FRAMES) * channels)
    remedies = f"lower {size}", "lower the stride", f"use fewer {kind}", "use fewer channels", "lower depth"
    needed, available = 8 * sum(needs), available_bytes()
    require(
        needed <= available,
        f"training needs about {needed / 1e6:,.0f} MB of memory, and {available / 1e6:,.0f} MB is available: "
        + remedies[needs.index(max(needs))],
    )
