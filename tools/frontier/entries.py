"""A trained and scored contestant, and the folder that keeps them between training and timing."""

import logging
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

import streamrk
from streamrk.model.document import write_atomically

Job = Callable[[], list[Any]]  # runs a whole sample, and gives the output of each call


class Runner(Protocol):
    def jobs(self, sample: np.ndarray, rows: int) -> dict[str, Job]:
        """Each way to run `sample` from a fresh state, `rows` frames to a call. `rows` divides its length.

        A runner that can only step has none for blocks.
        """


def feeding(call: Callable[[np.ndarray], Any], sample: np.ndarray, rows: int) -> Job:
    blocks = list(sample if rows == 1 else sample.reshape(-1, rows, sample.shape[1]))
    return lambda: list(map(call, blocks))


def outputs(runner: Runner, frames: np.ndarray, rows: int = 256) -> np.ndarray:
    """Errors come from the same code that is timed."""
    padded = np.pad(frames, ((0, -len(frames) % rows), (0, 0)), "edge")
    job, *_ = (runner.jobs(padded, rows) or runner.jobs(padded, 1)).values()
    return np.reshape(job(), (len(padded), -1))[: len(frames)]


@dataclass(frozen=True)
class Ours:
    file: bytes

    def jobs(self, sample: np.ndarray, rows: int) -> dict[str, Job]:
        stream = streamrk.Model.from_bytes(self.file).stream()
        if stream.model.sample_rate:
            return {"`push`": feeding(stream.push, sample.reshape(len(sample) // rows, -1), 1)}
        name = "step" if rows == 1 else "push"
        return {f"`{name}`": feeding(getattr(stream, name), sample, rows)}


@dataclass(frozen=True)
class Entry:
    family: str  # one line of the plot
    size: str
    runner: Runner
    error: float
    sample: np.ndarray  # the frames that it is timed on
    league: str = ""  # only those of one league are compared

    @property
    def is_ours(self) -> bool:
        return isinstance(self.runner, Ours)

    @property
    def name(self) -> str:
        return f"{self.family}, {self.size}"


@dataclass(frozen=True)
class Shelf:
    """The entries of one task. They are pickles, so load only your own."""

    folder: Path

    def keep(self, key: str, make: Callable[[], list[Entry]]) -> list[Entry]:
        """What is there under `key` is not made again."""
        path = self.folder / f"{key}.pickle"
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(path, pickle.dumps(entries := make()))
            for each in entries:
                logging.getLogger("streamrk").info("%s: error %.4g", each.name, each.error)
        return pickle.loads(path.read_bytes())

    def entries(self) -> list[Entry]:
        paths = sorted(self.folder.glob("*.pickle"))
        return [entry for path in paths for entry in pickle.loads(path.read_bytes())]
