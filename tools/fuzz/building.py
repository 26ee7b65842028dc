"""Models as docs/format.md lays them out, whose parts fit together at awkward sizes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

Fields = dict[str, Any]

KERNELS = {
    "gaussian": {},
    "linear": {},
    "fading-gaussian": {},
    "polynomial": {"degree": (1, 2, 16)},
    "arcsine": {"bias": (0.0, 0.3, -9e5)},
    "rectifier": {"order": (1, 2)},
}
PRECISIONS = ("float64", "float32", "bfloat16")
_SIZES = (0, *[1, 2, 3, 4, 5] * 4, 7, 8, 9, 16, 17, 33, 64, 65)  # around the widths of registers
_CELLS = (*_SIZES, 255, 256, 257, 513)  # and of a tile
_SPANS = (*[1, 2, 3] * 4, 7, 97, 4096)
_LEAVES = "scale window affine tape sparse-tape stack intrinsic-state filters smooth feedback running-mean"
_LEAVES += " surprise largest interval softmax vote"
_ANYWHERE = (*_LEAVES.split(), "chain", "sum", "beside", "hopped", "delta")
KINDS = (*_ANYWHERE, "spectrum", "extend", "skip")


class Builder:
    """Each kernel and precision takes seconds to compile, so a short run names few."""

    def __init__(
        self, random: np.random.Generator, kernels: Sequence[str], precisions: Sequence[str]
    ) -> None:
        self.random, self._kernels, self._precisions = random, kernels, precisions

    def pick(self, choices: Sequence[Any]) -> Any:
        return choices[self.random.integers(len(choices))]

    def model(self, kind: str) -> Fields:
        """One with a stage of this kind."""
        is_audio = kind == "spectrum" or self.random.random() < 0.1
        inputs = 1 if is_audio else self.pick(_SIZES) or 1
        stages, width = [], inputs
        if is_audio:
            stages.append(self._spectrum(self.pick((8, 160, 400))))
            width = 1 + len(stages[0]["filters"])
        kinds = [self.pick(_ANYWHERE) for _ in range(self.pick((0, 0, 1, 2)))]
        kinds.insert(self.random.integers(len(kinds) + 1), kind if kind in _ANYWHERE else "tape")
        core, width = self._chain(kinds, width, 0)
        if kind in ("extend", "skip") or self.random.random() < 0.1:
            delay = self.pick(_SPANS)
            core = [{"kind": "extend", "frames": delay}, *core, {"kind": "skip", "frames": delay}]
        names = [f"y{number}" for number in range(min(width, 70_000))]
        classifies, watched = self.random.random() < 0.2, not is_audio and self.random.random() < 0.4
        return {
            "stages": stages + core,
            "inputs": [f"x{number}" for number in range(inputs)],
            "targets": ["label"] if classifies else names,
            "labels": names if classifies else [],
            "sample_rate": self.pick((1000, 8000)) if is_audio else 0,
            "period": 0.0,
            "group": "",
            "notes": "",
            "horizon": 0,
            "watch": self._chain([self.pick(_ANYWHERE), "largest"], inputs, 1)[0] if watched else [],
            "errors": abs(self._floats(3, width)) if watched and not classifies else np.zeros((0, 0)),
            "extras": [],
        }

    def _floats(self, *shape: int) -> np.ndarray:
        spread = 0.5 / math.sqrt(max((1, *shape)))
        return self.random.normal(0, spread, shape).astype(self.pick(("float64", "float64", "float32")))

    def _kernel(self) -> Fields:
        kind = self.pick(self._kernels)
        own = {name: self.pick(choices) for name, choices in KERNELS[kind].items()}
        return {"kind": kind, "input_scale": 0.3, "spectral_radius": self.pick((0.0, 0.5, 0.9)), **own}

    def _spectrum(self, window: int) -> Fields:
        bins = window // 2 + self.pick((1, 2, 9))
        return {
            "kind": "spectrum",
            "window": np.hamming(window),
            "hop": self.pick((1, window // 2 + 1, window, window)),
            "pre_emphasis": 0.97,
            "filters": self._floats(self.pick(_SIZES), bins).clip(0),
            "floor": 1e-9,
        }

    def _chain(self, kinds: Sequence[str], width: int, depth: int) -> tuple[list[Fields], int]:
        stages = []
        for kind in kinds:
            if kind == "vote":
                stages.append(self._affine(width, width := math.comb(self.pick((2, 3, 9)), 2)))
            elif width > 300:  # or the files would grow large
                stages.append({"kind": "largest"})
                width = 1
            stage, width = self._stage(kind, width, depth)
            stages.append({"kind": kind, **stage})
        return stages, width

    def _affine(self, inputs: int, outputs: int) -> Fields:
        fields = {"weights": self._floats(inputs, outputs), "bias": self._floats(outputs)}
        return {"kind": "affine", **fields, "precision": self.pick(self._precisions)}

    def _inner(self, width: int, depth: int) -> tuple[Fields, int]:
        kinds = [
            self.pick(_ANYWHERE if depth < 2 else _LEAVES.split()) for _ in range(self.pick((0, 1, 1, 2)))
        ]
        stages, width = self._chain(kinds, width, depth + 1)
        return stages[0] if len(stages) == 1 else {"kind": "chain", "stages": stages}, width

    def _stage(self, kind: str, inputs: int, depth: int) -> tuple[Fields, int]:
        """Its fields, and the width that it gives."""
        floats, pick = self._floats, self.pick
        outputs, size, cells = pick(_SIZES), pick(_SIZES), pick(_CELLS)
        match kind:
            case "scale":
                return {"offset": floats(inputs), "factor": floats(inputs)}, inputs
            case "window":
                return {"frames": (frames := pick(_SPANS))}, inputs * frames
            case "delta":
                return {"channels": min(size, inputs)}, inputs + min(size, inputs)
            case "affine":
                return self._affine(inputs, outputs), outputs
            case "smooth":
                return {"rate": pick((1e-300, 0.1, 1.0))}, inputs
            case "softmax":
                return {"sharpness": pick((0.0, 3.0, 1e200))}, inputs
            case "vote":
                return {"classes": (classes := math.isqrt(2 * inputs) + 1), "sharpness": 2.0}, classes
            case "surprise" | "largest":
                return {}, inputs if kind == "surprise" else 1
            case "interval":
                margins, keep = abs(floats(max(inputs - 1, 0))), pick((False, True))
                return {"margins": margins, "keep_novelty": keep}, 3 * len(margins) + keep
            case "running-mean":
                floor, keep = floats(min(size, inputs)), pick((False, True))
                return {"decay": 0.9, "floor": floor, "keep_shape": keep}, inputs + keep * len(floor[1:])
            case "intrinsic-state":
                return {"transition": floats(size, size), "input_map": floats(size, inputs)}, inputs + size
            case "filters":
                return {
                    "offset": floats(inputs),
                    "rates": 1 - self.random.random(size),
                    "guess": floats(size, inputs),
                    "weights": floats((1 + size) * inputs, outputs),
                    "bias": floats(outputs),
                    "limits": np.full(outputs, pick((1.0, 1e200))),
                }, outputs
            case "tape" | "sparse-tape":
                return self._tape(kind, inputs, cells, outputs), outputs
            case "stack":
                return self._stack(inputs, pick((1, 2, 3)), cells, size), inputs
            case "feedback":
                return self._feedback(inputs, size, cells, pick(_SIZES), outputs), outputs
            case "hopped":
                spectrum = self._spectrum(pick((1, 2, 8, 33)))
                inner, outputs = self._inner(inputs * (1 + len(spectrum["filters"])), depth)
                return {
                    "spectrum": spectrum,
                    "inner": inner,
                    "resting": floats(min(outputs, 70_000)),
                }, outputs
        parts = [self._inner(inputs, depth) for _ in range(1 if kind == "chain" else pick((1, 2, 3)))]
        if kind == "sum":
            endings = [[part, self._affine(min(width, 5000), outputs)] for part, width in parts]
            return {"stages": [{"kind": "chain", "stages": each} for each in endings]}, outputs
        return {"stages": [part for part, _ in parts]}, sum(width for _, width in parts)

    def _tape(self, kind: str, inputs: int, cells: int, outputs: int) -> Fields:
        entries = self.pick(_CELLS)
        sparse = {
            "sources": self.random.integers(max(cells, 1), size=entries),
            "sinks": self.random.integers(max(outputs, 1), size=entries),
            "weights": self._floats(entries),
        }
        return {
            "kernel": self._kernel(),
            "frames": self._floats(cells, inputs),
            "starts": np.arange(0, cells, self.pick((1, 3, 256, 999))),
            "stride": self.pick(_SPANS),
            "precision": self.pick(self._precisions),
            "bias": self._floats(outputs),
            "past": self._floats(self.pick((0, 0, 1, 13, 200)), inputs),
            "origins": np.arange(self.pick((0, cells))),
            **({"weights": self._floats(cells, outputs)} if kind == "tape" else sparse),
        }

    def _stack(self, width: int, layers: int, cells: int, channels: int) -> Fields:
        shapes = {
            "projections": (width, channels),
            "projection_biases": (channels,),
            "frames": (cells, channels),
            "offsets": (cells,),
            "readouts": (cells, width),
            "biases": (width,),
        }
        return {name: self._floats(layers, *shape) for name, shape in shapes.items()} | {
            "strides": np.array([self.pick(_SPANS) for _ in range(layers)]),
            "run_length": self.pick((1, min(4, cells), cells)),
            "spectral_radius": 0.5,
            "precision": self.pick(self._precisions),
        }

    def _feedback(self, inputs: int, size: int, cells: int, axes: int, outputs: int) -> Fields:
        known = size + inputs + 1
        return {
            "kernel": self._kernel(),
            "offset": self._floats(inputs),
            "guess": self._floats(inputs + 1, size),
            "projection": self._floats(known, axes),
            "frames": self._floats(cells, axes),
            "weights": self._floats(known + cells, size + outputs),
            "limits": np.full(size + axes, self.pick((3.0, 1e200))),
            "doubt": np.eye(size),
            "drift": 1e-4 * np.eye(size),
            "noise": np.full(self.pick((1, outputs, outputs)), 0.01),
            "origins": np.arange(self.pick((0, cells))),
            "share": 1.0,
        }
