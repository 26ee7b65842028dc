"""Small models and signals that several test files use."""

import dataclasses
import functools

import numpy as np

import streamrk
from streamrk import Model
from streamrk.frontend import recipes
from streamrk.frontend.context import Window
from streamrk.frontend.filters import Filters, Smooth
from streamrk.frontend.scaling import Scale
from streamrk.frontend.spectrum import Spectrum
from streamrk.kernels import Arcsine, FadingGaussian, Gaussian, Linear, Polynomial, Rectifier
from streamrk.model.compose import Beside, Chain, Sum
from streamrk.model.feedback import Feedback
from streamrk.model.hopped import Hopped
from streamrk.model.model import BUNDLED
from streamrk.model.probabilities import Softmax
from streamrk.model.stack import Stack
from streamrk.model.tapes import Tape
from streamrk.model.trust import Largest, Surprise
from streamrk.train.audio.frames import Framing

DEMO = BUNDLED / "demo.flac"

KERNELS = {
    "linear": Linear(0.5, 0.8),
    "polynomial": Polynomial(0.25, 0.5, degree=3),
    "gaussian": Gaussian(0.6, 0.9),
    "fading": FadingGaussian(0.5, 0.85),
    "arcsine": Arcsine(0.8, 1.2, bias=0.3),
    "rectifier1": Rectifier(0.7, 0.8, order=1),
    "rectifier2": Rectifier(0.15, 0.4, order=2),
}


def signal(frames, channels=2, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (frames, channels))


def plant(frames, seed=0):
    """Two inputs, and an output that needs both memory and a non-linearity."""
    x = signal(frames, 2, seed)
    late = np.pad(x, ((2, 0), (0, 0)))
    return x, np.tanh(x[:, 0] + late[1:-1, 1]) + 0.5 * late[:-2, 0] * x[:, 1]


def random_tape(kernel, cells, channels, outputs, stride, precision, seed=0):
    random = np.random.default_rng(seed)
    starts = np.unique([0, *random.integers(cells, size=cells // 6)])
    frames, weights = random.uniform(-1, 1, (cells, channels)), random.normal(size=(cells, outputs))
    return Tape(kernel, frames, starts, stride, precision, random.normal(size=outputs), weights / cells**0.5)


def random_stack(width, precision="float32", seed=0):
    random = np.random.default_rng(seed)
    shapes = (2, width, 5), (2, 5), (2, 24, 5), (2, 24), (2, 24, width), (2, width)
    return Stack(*(random.normal(0, 0.3, shape) for shape in shapes), np.array([1, 3]), 4, 0.9, precision)


def random_feedback(kernel, channels=2, outputs=1, size=3, cells=11, axes=2, seed=0):
    random, known = np.random.default_rng(seed), size + channels + 1
    shapes = (channels,), (channels + 1, size), (known, axes), (cells, axes), (known + cells, size + outputs)
    following = np.eye(size), 1e-4 * np.eye(size), np.full(outputs, 0.01), np.arange(cells)
    return Feedback(
        kernel, *(random.normal(0, 0.3, shape) for shape in shapes), np.full(size + axes, 9.0), *following
    )


def random_filters(channels, outputs, seed=0):
    random, rates = np.random.default_rng(seed), np.array([1, 0.3])
    shapes = (2, channels), (3 * channels, outputs), (outputs,)
    return Filters(
        np.full(channels, 0.1),
        rates,
        *(random.normal(0, 0.5, shape) for shape in shapes),
        np.full(outputs, 1e3),
    )


def blended_model():
    """One of each kind of term that the sensor trainer can choose, with a watch and errors."""
    tape = random_tape(KERNELS["fading"], 40, 3, 1, 2, "float64")
    terms = (
        random_feedback(Gaussian(1, 0)),
        random_filters(2, 1),
        Chain((random_filters(2, 3), tape, Smooth(0.4))),
    )
    density = dataclasses.replace(tape, bias=np.zeros(1), weights=np.full((40, 1), 0.025))
    levels = Scale(np.zeros(2), np.array([0.3, 0.4]))
    watch = random_filters(2, 3), density, Surprise(), Beside((Smooth(1.0), Smooth(0.1))), levels, Largest()
    return dataclasses.replace(sensor_model(Sum(terms)), watch=watch, errors=np.linspace(0, 1, 11)[:, None])


def hopped_model():
    spectrum = Spectrum(np.hamming(8), 3, 0.0, np.random.default_rng(0).random((2, 5)), 1e-9)
    return sensor_model(Hopped(spectrum, random_tape(Gaussian(0.1, 0.8), 20, 6, 2, 1, "float64"), np.ones(2)))


def sensor_model(*stages, channels=2):
    outputs = functools.reduce(lambda width, stage: stage.outputs(width), stages, channels)
    return Model(stages, tuple(f"x{n}" for n in range(channels)), tuple(f"y{n}" for n in range(outputs)))


def mfcc_model():
    tape = random_tape(Gaussian(0.02, 0.9), 40, 39, 3, 3, "float64")
    return Framing(recipes.normalised_mfcc(), 4, ("a", "b", "c")).model([tape, Softmax(3.0)])


def _fitted(name, classes=0, **settings):
    x, y = plant(160)
    estimator = getattr(streamrk, name)(**settings)
    return estimator.fit(x, np.digitize(y, np.linspace(-1, 1, classes + 1)[1:-1]) if classes else y).model_


_BUILDERS = {
    **{
        f"{name}-{precision}": functools.partial(
            lambda *given: sensor_model(random_tape(*given)), kernel, 300, 2, 2, 3, precision
        )
        for name, kernel in KERNELS.items()
        for precision in ("float32", "float64")
    },
    "stack": lambda: sensor_model(Scale(np.ones(2), np.full(2, 2.0)), Window(3), random_stack(6)),
    "lssvm": lambda: _fitted("LSSVMRegressor", effort="quick"),
    "lssvm-budgeted-delayed": lambda: _fitted(
        "LSSVMClassifier", 3, kernel=Gaussian(0.5), budget=64, stride=2, delay=2
    ),
    "hinge": lambda: _fitted("SquaredHingeClassifier", 3, kernel=Gaussian(0.5), budget=64),
    "hinge-sparse-pairs": lambda: _fitted(
        "SquaredHingeClassifier", 3, kernel=Gaussian(0.5), sparse=True, multiclass="ovo"
    ),
    "irsvm": lambda: _fitted("IRSVMClassifier", 2, effort="quick"),
    "irsvm-gaussian": lambda: _fitted(
        "IRSVMRegressor", effort="quick", input_kernel=Gaussian(1, 0), state_kernel=Gaussian(1, 0)
    ),
    "feedback": lambda: sensor_model(random_feedback(KERNELS["arcsine"], outputs=2)),
    "blend-monitored": lambda: blended_model().monitored(),
    "hopped": hopped_model,
    "mfcc": mfcc_model,
    "phones-en": lambda: streamrk.load("phones-en"),
}
MODELS = list(_BUILDERS)


@functools.cache
def model_named(name):
    return _BUILDERS[name]()
