"""Trains and scores the contestants on speech."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import streamrk
from streamrk.io.corpus import find_recordings
from streamrk.speech.segments import Segment
from streamrk.train.audio import tuned
from streamrk.train.audio.frames import read_mono
from streamrk.train.evaluation import score_audio
from streamrk.train.gradient.descent import descend
from streamrk.train.gradient.network import Network
from tools.frontier.entries import Entry, Ours, Runner, Shelf, outputs
from tools.frontier.gru import OnnxGru
from tools.frontier.sphinx import Allphone
from tools.phones import rivals
from tools.phones.conditions import RATE
from tools.phones.gru import Gru
from tools.phones.sphinx import Sphinx, tuned_settings


def _stack(strides: tuple[int, ...], cells: int, width: int, channels: int) -> Network:
    return dataclasses.replace(tuned.LARGE, strides=strides, cells=cells, width=width, channels=channels)


class Sizes(NamedTuple):
    """Each network comes with its learning rate, which was chosen on the held-out speakers."""

    short: tuple[tuple[Network | Gru, float], ...] = (
        (_stack((1, 2, 1, 3), 128, 48, 32), 0.028),
        (_stack((1, 1, 2, 1, 3, 2), 192, 64, 32), 0.028),
        (_stack((1, 1, 2, 1, 3, 1, 2, 4), 384, 96, 48), 0.014),
        (tuned.LARGE, 0.014),
        *((Gru(2, units), 0.028) for units in (48, 96, 192, 280)),
    )
    long: tuple[tuple[Gru, float], ...] = ((Gru(2, 280), 0.014),)


_TIMED_FRAMES, _HOP = 1024, 160


class Speech:
    """`checkpoints` is as for `tools.phones`, whose features and trainings it shares."""

    def __init__(self, folder: Path, checkpoints: Path, sizes: Sizes, model: streamrk.Model) -> None:
        self._training, self._tests = (find_recordings([folder / each]) for each in ("train", "dev"))
        self._recipe = tuned.prepare(self._training, checkpoints)
        self._checkpoints, self._sizes, self._model = checkpoints, sizes, model

    def train(self, shelf: Shelf) -> None:
        steps = self._recipe.plan.steps
        shelf.keep("audio", self._from_audio)
        shelf.keep("long-bundled", lambda: [self._ours(self._model, "phones-en", steps)])
        for key, networks, count in (
            ("short", self._sizes.short, min(rivals.SHORT_STEPS, steps)),
            ("long", self._sizes.long, steps),
        ):
            for number, (network, rate) in enumerate(networks):
                shelf.keep(f"{key}-{number}", functools.partial(self._trained, network, rate, count))

    def _trained(self, network: Network | Gru, rate: float, steps: int) -> list[Entry]:
        recipe = self._recipe
        plan = dataclasses.replace(recipe.plan, steps=steps, rate=rate)
        parameters = descend(network, plan, recipe.training, recipe.held_out, self._checkpoints)
        if isinstance(network, Network):
            model = dataclasses.replace(recipe, network=network).model(parameters)
            return [self._ours(model, f"{len(network.strides)} × {network.cells}", steps)]
        gru = OnnxGru(parameters, plan.spacing, plan.window, softmax=True)
        size = f"{network.layers} × {network.units}"
        return [
            self._entry("GRU in ONNX Runtime", size, gru, steps),
            self._entry("int8 GRU in ONNX Runtime", size, dataclasses.replace(gru, int8=True), steps),
        ]

    def _ours(self, model: streamrk.Model, size: str, steps: int) -> Entry:
        # The label delay only says which frame a row is for. It is left out, as it is for the GRU.
        stages = model.stages[len(self._recipe.framing.front_end) + 1 : -1]
        bands = tuple(map(str, range(self._recipe.training.frames.shape[1])))
        runner = Ours(streamrk.Model(stages, bands, model.targets, model.labels).to_bytes())
        return self._entry("streamrk stack", size, runner, steps)

    @functools.cached_property
    def _audio(self) -> Sequence[tuple[np.ndarray, list[Segment]]]:
        return list(map(read_mono, self._tests))

    @functools.cached_property
    def _features(self) -> Sequence[tuple[np.ndarray, np.ndarray]]:
        return [self._recipe.framing(*each) for each in self._audio]

    def _entry(self, family: str, size: str, runner: Runner, steps: int) -> Entry:
        wrong = [
            (outputs(runner, frames, 64).argmax(axis=1) != due)[due >= 0] for frames, due in self._features
        ]
        sample = _timed([frames for frames, _ in self._features], self._features[0][0].shape[1])
        return Entry(family, size, runner, 100 * np.concatenate(wrong).mean(), sample, f"{steps:,} steps")

    def _from_audio(self) -> list[Entry]:
        model, settings = self._model, tuned_settings(self._model, self._training, self._checkpoints)
        sample, sphinx = _timed([samples for samples, _ in self._audio], _HOP), Sphinx(model, *settings)
        ours = [score_audio(model, samples, RATE, labels) for samples, labels in self._audio]
        theirs = [sphinx.score(*each) for each in self._audio]
        return [
            Entry(
                family,
                size,
                runner,
                100 * sum(scores[1:], scores[0]).figures()["frame_error"],
                sample,
                "from audio",
            )
            for family, size, runner, scores in (
                ("streamrk stack", "phones-en", Ours(model.to_bytes()), ours),
                ("PocketSphinx", "allphone", Allphone(*settings), theirs),
            )
        ]


def _timed(recordings: list[np.ndarray], width: int) -> np.ndarray:
    return np.resize(np.concatenate(recordings[:10]), (_TIMED_FRAMES, width))
