"""What 16-bit products do to the bundled model's output."""

import dataclasses

import numpy as np
import soundfile

import streamrk
from streamrk.engine import matmul
from streamrk.engine.stage import Stage
from streamrk.model.model import BUNDLED
from streamrk.model.rebuild import rebuilt
from streamrk.model.stack import Stack
from tools.timing import print_table


def in_float64(model: streamrk.Model, weights: str) -> streamrk.Model:
    """With its stacks' matrices rounded to the precision `weights`."""

    def change(stage: Stage) -> Stage:
        if not isinstance(stage, Stack):
            return stage
        rounded = {
            name: matmul.rounded(getattr(stage, name), weights)
            for name in ("projections", "frames", "readouts")
        }
        return dataclasses.replace(stage, precision="float64", **rounded)

    return dataclasses.replace(model, stages=rebuilt(model.stages, change))


def tables(toy: bool) -> None:
    model, audio, rows = streamrk.load("phones-en"), soundfile.read(BUNDLED / "demo.flac")[0], []
    ours = model.predict(audio)
    for weights, meaning in ("bfloat16", "as rounded in training"), ("float64", "not rounded"):
        exact = in_float64(model, weights).predict(audio)
        moves, changed = np.abs(ours - exact).max(axis=1), np.sum(ours.argmax(axis=1) != exact.argmax(axis=1))
        rows.append([meaning, f"{moves.mean():.1e}", f"{moves.max():.1e}", f"{changed} of {len(ours)}"])
    print("phones-en on the bundled recording, against float64 arithmetic: each frame's largest change\n")
    print_table(["the reference's weights", "mean", "maximum", "labels changed"], rows)
