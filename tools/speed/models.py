"""Models of the forms that training leaves. The speed does not depend on their random numbers."""

import numpy as np

from streamrk import Model
from streamrk.engine.stage import Stage
from streamrk.frontend.affine import Affine
from streamrk.frontend.filters import Filters, Smooth
from streamrk.frontend.scaling import Scale
from streamrk.kernels import FadingGaussian, Gaussian, Kernel
from streamrk.model.compose import Chain, Sum
from streamrk.model.feedback import Feedback
from streamrk.model.inputs import default_names
from streamrk.model.intrinsic import IntrinsicState
from streamrk.model.tapes import Tape

random = np.random.default_rng(0)


def signal(rows: int, channels: int) -> np.ndarray:
    """Of about length 1 at any width, and no louder than a tape's frames."""
    return random.uniform(-1, 1, (rows, channels)) / channels**0.5


def _noise(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    return [random.normal(0, 0.2, shape) for shape in shapes]


def _model(channels: int, *stages: Stage) -> Model:
    outputs = Chain(stages).outputs(channels)
    return Model(stages, default_names(channels), tuple(f"y{number}" for number in range(outputs)))


def _tape(kernel: Kernel, cells: int, channels: int, outputs: int, precision: str, stride: int = 1) -> Tape:
    frames, weights, runs = signal(cells, channels), *_noise((cells, outputs)), np.arange(0, cells, 32)
    return Tape(
        kernel, frames, runs, stride, precision, np.zeros(outputs), weights, past=np.ones((8, channels))
    )


def _scale(channels: int) -> Scale:
    return Scale(np.zeros(channels), np.ones(channels))


def tape(cells: int, channels: int, precision: str, kernel: Kernel | None = None, stride: int = 1) -> Model:
    """An LS-SVM with as many outputs as channels."""
    stage = _tape(kernel or Gaussian(0.7, 0.9), cells, channels, channels, precision, stride)
    return _model(channels, _scale(channels), stage)


def irsvm(cells: int, channels: int, precision: str, size: int = 8) -> Model:
    """Its costliest form: half the cells are a Gaussian kernel on the input, and half on the state."""
    terms = [
        Chain((Affine(part, np.zeros(width)), _tape(Gaussian(1, 0), cells // 2, width, channels, precision)))
        for part, width in zip(np.hsplit(np.eye(channels + size), [channels]), (channels, size), strict=True)
    ]
    state = IntrinsicState(*_noise((size, size), (size, channels)))
    return _model(channels, _scale(channels), state, Sum(tuple(terms)))


def _filters(channels: int, outputs: int) -> Filters:
    matrices = _noise((4, channels), (5 * channels, outputs), (outputs,))
    return Filters(np.zeros(channels), np.full(4, 0.3), *matrices, np.full(outputs, 99.0))


def feedback(cells: int, channels: int, size: int = 4, axes: int = 2) -> Model:
    known = size + channels + 1
    matrices = _noise(
        (channels,), (channels + 1, size), (known, axes), (cells, axes), (known + cells, size + 1)
    )
    following = np.eye(size), np.eye(size), np.ones(1), np.arange(cells)
    return _model(channels, Feedback(Gaussian(1, 0), *matrices, np.full(size + axes, 9.0), *following))


def blend(cells: int, channels: int) -> Model:
    """A large result of the sensor search: a feedback loop, a linear term and three tapes."""
    tapes = [_tape(FadingGaussian(0.5, 0.9), cells // part, 6, 1, "float32", 2) for part in (8, 2, 1)]
    terms = [Chain((_filters(channels, 6), each, Smooth(0.5))) for each in tapes]
    return _model(channels, Sum((*feedback(64, channels).stages, _filters(channels, 1), *terms)))
