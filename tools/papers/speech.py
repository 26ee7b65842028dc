"""Hermans's Table 1 on another corpus: each row tuned on held-out speakers, trained, and scored on dev."""

import dataclasses
import functools
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import minimize

import streamrk
from streamrk.io.corpus import Recording, find_recordings
from streamrk.model.tapes import SparseTape
from streamrk.train.analysis import lead_in_depth
from streamrk.train.audio import timit
from streamrk.train.audio.frames import Framing, hold_out, label_set, read_mono
from streamrk.train.evaluation import evaluate_audio
from streamrk.train.examples import Examples
from streamrk.train.tape.pairs import Scheme
from streamrk.train.tape.sparse import SparseTraining, Windows
from tools.papers.work import Size, Work

# The paper's strides also lengthen the label delay. The last row gives the window the longest delay too.
ROWS = timit.SETTINGS | {"windowed-late": dataclasses.replace(timit.SETTINGS["windowed"], delay=5)}
_LONGEST_WINDOW, _DEEPEST = 25, 40


class _Decoded(Recording):
    """Every row reads the same recordings."""

    def read(self) -> Any:
        return _decode(Recording(*dataclasses.astuple(self)))


_decode = functools.cache(Recording.read)


def _spread(folder: Path, count: int) -> list[Recording]:
    """Recordings from all along the folder, of the speakers that are like dev's if it has two kinds."""
    found = find_recordings(sorted(folder.glob("libri-*")) or [folder])
    chosen = np.unique(np.linspace(0, len(found) - 1, count).astype(int))
    return [_Decoded(*dataclasses.astuple(found[number])) for number in chosen]


def _varied(paper: timit.Setting, point: np.ndarray) -> timit.Setting:
    """Every row has two settings to tune: the input scale, and the window or the spectral radius."""
    scale, memory = np.exp(point)
    kernel = dataclasses.replace(
        paper.kernel,
        input_scale=paper.kernel.input_scale * scale,
        spectral_radius=paper.kernel.spectral_radius * memory,
    )
    window = int(np.clip(round(paper.window * memory), 2, _LONGEST_WINDOW)) if paper.window > 1 else 1
    return dataclasses.replace(paper, kernel=kernel, window=window)


def _tune(paper: timit.Setting, recordings: Sequence[Recording], size: Size) -> timit.Setting:
    """A simplex search from the paper's setting, on a sample of the pairs (Hermans 6.5.3)."""
    kept, held = hold_out(recordings, 0.2, 0)
    widest = _LONGEST_WINDOW if paper.window > 1 else 1
    front_end = timit.front_end(recordings, dataclasses.replace(paper, window=widest))
    framing = Framing(front_end, paper.delay, label_set(recordings))
    frames, labels = [], []
    for features, due in (framing(*read_mono(each)) for each in (*kept, *held)):
        frames.append(features.astype(np.float16))
        labels.append(np.where(due < 0, np.nan, due)[:, None])
    examples = Examples.join(frames, labels, len(framing.labels))
    rows = np.flatnonzero(examples.known)
    kept_rows, held_rows = np.split(rows, [np.searchsorted(rows, examples.starts[len(kept)])])
    contests = Scheme(examples.classes, pairwise=True).sample(0, size.tuning_contests)
    trials = []

    def loss(point: np.ndarray) -> float:
        setting = _varied(paper, point)
        channels = examples.frames.shape[1] // widest * setting.window
        seen = dataclasses.replace(examples, frames=examples.frames[:, :channels])
        depth = min(lead_in_depth(seen, setting.kernel, setting.stride, None), _DEEPEST)
        windows = Windows(seen, setting.kernel, setting.stride, None)
        ridge, value = SparseTraining(windows, depth, kept_rows, held_rows, size.subset, 0).choose_ridge(
            contests
        )
        trials.append((value, dataclasses.replace(setting, depth=depth, ridge=ridge)))
        return value

    options = {"maxfev": size.tuning_steps, "initial_simplex": [[0, 0], [0.7, 0], [0, -0.35]]}
    minimize(loss, np.zeros(2), method="Nelder-Mead", options=options)
    return min(trials, key=lambda trial: trial[0])[1]


def _row(name: str, data: Path, work: Work) -> dict[str, Any]:
    training, test = map(_spread, (data / "train", data / "dev"), work.size.speech_recordings, strict=True)
    setting = _tune(ROWS[name], training, work.size)
    model = timit.fit(training, setting, work.size.subset)
    model.save(work.folder / f"{name}.msgpack")
    tape = next(stage for stage in model.stages if isinstance(stage, SparseTape))
    return (
        dataclasses.asdict(setting)
        | evaluate_audio(model, test).figures()
        | {
            "mean_support": len(tape.weights) / len(tape.bias),
            "support_vectors": tape.support_vectors,
            "cells": tape.cells,
            "precision": tape.precision,
            "minutes": sum(len(each.read()[0]) / each.read()[1] for each in training) / 60,
        }
    )


def _microseconds(path: Path, samples: np.ndarray, frames: int) -> dict[str, float]:
    """From audio to probabilities: the median for a frame that comes alone, and its share of a block."""
    model = streamrk.load(path)
    stream, times = model.stream(), []
    hops = np.resize(samples, (frames, round(model.hop * model.sample_rate)))
    for block in *hops, *[hops.ravel()] * 3:
        began = time.perf_counter()
        stream.push(block)
        times.append(1e6 * (time.perf_counter() - began))
    return {"live": float(np.median(times[:frames])), "block": min(times[frames:]) / frames}


def measure(work: Work, data: Path) -> dict[str, dict[str, Any]]:
    rows = {name: work.once(f"speech {name}", functools.partial(_row, name, data, work)) for name in ROWS}
    samples = read_mono(_spread(data / "dev", 1)[0])[0]
    return {
        name: row | _microseconds(work.folder / f"{name}.msgpack", samples, work.size.timed_frames)
        for name, row in rows.items()
    }
