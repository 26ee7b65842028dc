"""Run a sensor model with numpy and msgpack alone: docs/format.md as code, to guide a port.

    python examples/reader.py MODEL INPUT.csv

All rows are one sequence, with no gaps. Every stage takes it whole, as (frames, channels), and works in
float64 whatever its precision. Audio stages are left out.
"""

import csv
import hashlib
import sys
from pathlib import Path
from types import SimpleNamespace

import msgpack
import numpy as np


def decode(fields):
    if fields.keys() == {"dtype", "shape", "data"}:
        values = np.frombuffer(fields["data"], np.dtype(fields["dtype"]).newbyteorder("<"))
        return values.reshape(fields["shape"]).astype(int if fields["dtype"] == "int64" else float)
    return SimpleNamespace(**fields)


def load(path):
    data = Path(path).read_bytes()
    if hashlib.sha256(data[:-32]).digest() != data[-32:]:
        raise ValueError(f"{path} is damaged: its checksum is wrong")
    file = msgpack.unpackb(data, object_hook=decode)
    if file.format != "streamrk-model" or file.version > 2:
        raise ValueError(f"{path} is not a model of version 1 or 2")
    return file.model


def late(x, frames):
    return np.pad(x, ((frames, 0), (0, 0)))[: len(x)]


def kernel(k, xy, xx, yy):
    match k.kind:
        case "linear":
            return xy
        case "polynomial":
            return xy**k.degree
        case "gaussian" | "fading-gaussian":
            return np.exp(xy - xx / 2 - yy / 2)
        case "arcsine":
            b = k.bias**2
            return 2 / np.pi * np.arcsin(2 * (xy + b) / np.sqrt((1 + 2 * (xx + b)) * (1 + 2 * (yy + b))))
        case "rectifier":
            norm = np.sqrt(xx * yy)
            cos = np.clip(xy / np.maximum(norm, 1e-300), -1, 1)
            sin, rest = np.sqrt(1 - cos**2), np.pi - np.arccos(cos)
            j = sin + rest * cos if k.order == 1 else 3 * sin * cos + rest * (1 + 2 * cos**2)
            return norm**k.order * j / np.pi


def tape(s, x):
    """Every frame's kernel value with every cell."""
    k, cells = s.kernel, s.kernel.input_scale * s.frames
    x = k.input_scale * np.vstack([s.past.reshape(-1, x.shape[1]) * x[0], x])
    c = k.spectral_radius**2 * (np.pi / 4 if k.kind == "arcsine" else 1)
    follows = ~np.isin(np.arange(len(cells)), s.starts)

    def carry(xy, xx, yy):
        return c * (xy if k.kind == "fading-gaussian" else kernel(k, xy, xx, yy))

    xy, xx, yy = x @ cells.T, np.sum(x**2, 1), np.sum(cells**2, 1)
    for j in np.flatnonzero(follows):
        yy[j] += carry(yy[j - 1], yy[j - 1], yy[j - 1])
    for t, before in enumerate(range(len(x) - s.stride), s.stride):
        xx[t] += carry(xx[before], xx[before], xx[before])
        xy[t] += follows * np.roll(carry(xy[before], xx[before], yy), 1)
    return kernel(k, xy, xx[:, None], yy)[len(s.past) :]


def stack(s, h):
    for layer, stride in enumerate(s.strides):
        v = h @ s.projections[layer] + s.projection_biases[layer]
        xy = v / np.sqrt(np.mean(v**2, 1, keepdims=True) + 1e-6) @ s.frames[layer].T
        follows = np.arange(xy.shape[1]) % s.run_length > 0
        for t in range(stride, len(h)):
            xy[t] += s.spectral_radius**2 * follows * np.roll(xy[t - stride], 1)
        h = h + np.exp(xy + s.offsets[layer]) @ s.readouts[layer] + s.biases[layer]
    return h


def intrinsic_state(s, x):
    state = np.eye(len(s.transition))[0]
    for frame in x:
        yield np.r_[frame, state]
        state = s.transition @ state + s.input_map @ frame
        state /= np.linalg.norm(state) or 1


def filters(s, x):
    sections = np.vstack([x[0], s.guess * x[0]])
    for frame in x:
        sections[0] = frame
        yield np.clip(sections.ravel() @ s.weights + s.bias, -s.limits, s.limits)
        sections[1:] += s.rates[:, None] * (sections[:-1] - sections[1:])


def smooth(s, x):
    mean = 0
    for n, frame in enumerate(x, 1):
        mean = mean + max(s.rate, 1 / n) * (frame - mean)
        yield mean


def feedback(s, x):
    state, a = np.r_[x[0], 1] @ s.guess, s.kernel.input_scale**2
    most_state, most_z = np.split(s.limits, [len(state)])
    for frame in x:
        v = np.r_[np.clip(state, -most_state, most_state), frame, 1]
        z = np.clip(v @ s.projection, -most_z, most_z)
        values = kernel(s.kernel, a * s.frames @ z, a * z @ z, a * np.sum(s.frames**2, 1))
        state, output = np.split(np.r_[v, values] @ s.weights, [len(state)])
        yield output


def vote(s, x):
    pairs, others = np.triu_indices(s.classes, 1), ~np.eye(s.classes, dtype=bool)
    for frame in x:
        margins = np.zeros((s.classes, s.classes))
        margins[pairs], margins[pairs[::-1]] = frame, -frame
        p = 1 / (1 + np.sum(np.exp(np.clip(-s.sharpness * margins, -50, 50)), 1, where=others))
        votes = np.bincount(np.where(frame >= 0, *pairs), minlength=s.classes)
        swap = [np.argmax(votes + p / 2), p.argmax()]
        p[swap] = p[swap[::-1]]
        yield p / p.sum()


def interval(s, x):
    y, novelty = x[:, :-1], x[:, -1:]
    half = s.margins * np.maximum(novelty, 1)
    bounds = np.stack([y - half, y + half], axis=2).reshape(len(x), -1)
    return np.hstack([y, bounds, novelty] if s.keep_novelty else [y, bounds])


def softmax(s, x):
    p = np.exp(s.sharpness * (x - x.max(1, keepdims=True)))
    return p / p.sum(1, keepdims=True)


# Each gives or yields the output frames of the stage s.
STAGES = {
    "scale": lambda s, x: (x - s.offset) * s.factor,
    "window": lambda s, x: np.hstack([late(x, age) for age in range(s.frames)]),
    "affine": lambda s, x: x @ s.weights + s.bias,
    "extend": lambda s, x: np.pad(x, ((0, s.frames), (0, 0)), "edge"),
    "skip": lambda s, x: x[s.frames :],
    "tape": lambda s, x: tape(s, x) @ s.weights + s.bias,
    "sparse-tape": lambda s, x: tape(s, x)[:, s.sources] * s.weights @ np.eye(len(s.bias))[s.sinks] + s.bias,
    "stack": stack,
    "intrinsic-state": intrinsic_state,
    "filters": lambda s, x: filters(s, x - s.offset),
    "smooth": smooth,
    "feedback": lambda s, x: feedback(s, x - s.offset),
    "surprise": lambda s, x: np.sqrt(-2 * np.log(np.clip(x, 1e-300, 1))),
    "largest": lambda s, x: x.max(1, keepdims=True, initial=0),
    "interval": interval,
    "softmax": softmax,
    "vote": vote,
    "chain": lambda s, x: run(s.stages, x),
    "sum": lambda s, x: sum(run([stage], x) for stage in s.stages),
    "beside": lambda s, x: np.hstack([run([stage], x) for stage in s.stages]),
}


def run(stages, x):
    for stage in stages:
        x = np.array(list(STAGES[stage.kind](stage, x)))
    return x


if __name__ == "__main__":
    model = load(sys.argv[1])
    with Path(sys.argv[2]).open(newline="", encoding="utf-8-sig") as table:
        rows = np.array([[float(row[name]) for name in model.inputs] for row in csv.DictReader(table)])
    names = (model.labels or model.targets) + getattr(model, "extras", [])
    csv.writer(sys.stdout, lineterminator="\n").writerows([names, *run(model.stages, rows).tolist()])
