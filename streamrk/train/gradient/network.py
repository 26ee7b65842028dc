"""The stack of tapes in JAX. This is the one copy of an engine formula, and a test holds the two together."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from streamrk.engine.stack import EPSILON
from streamrk.engine.stage import Stage
from streamrk.frontend.affine import Affine
from streamrk.model.stack import Stack

Parameters = Any

_READOUT_GAIN = 0.6  # keeps the first sums tame; chosen on held-out speakers


def product(left: Any, right: Any, half: bool) -> Any:
    """A matrix product over the last axis, from bfloat16 operands if `half`, which doubles its speed."""
    rows = left.reshape(-1, left.shape[-1])
    return (_half_product(rows, right) if half else rows @ right).reshape(*left.shape[:-1], -1)


def _dot(left: Any, right: Any) -> Any:
    return jnp.dot(left.astype(jnp.bfloat16), right.astype(jnp.bfloat16), preferred_element_type=jnp.float32)


def _backward(operands: tuple[Any, Any], gradient: Any) -> tuple[Any, Any]:
    # XLA has a fast bfloat16 product only with its left side in row order: transpose the smaller side first.
    (left, right), gradient = operands, gradient.astype(jnp.bfloat16)
    apart = jax.lax.optimization_barrier
    if left.shape[1] <= gradient.shape[1]:
        return _dot(gradient, right.T), _dot(apart(left.T), gradient)
    return _dot(gradient, right.T), apart(_dot(apart(gradient.T), left)).T


_half_product = jax.custom_vjp(_dot)
_half_product.defvjp(
    lambda left, right: (_dot(left, right), (left.astype(jnp.bfloat16), right.astype(jnp.bfloat16))),
    _backward,
)


@dataclass(frozen=True)
class Network:
    strides: tuple[int, ...]  # one for each layer, in training steps
    cells: int  # in each layer
    width: int
    channels: int
    spectral_radius: float
    half: bool
    run_length: int = 4

    def initial(self, inputs: int, outputs: int, random: np.random.Generator) -> Parameters:
        def matrix(rows: int, columns: int) -> np.ndarray:
            return random.normal(0, rows**-0.5, (rows, columns))

        def layer() -> Parameters:
            return {
                "projection": matrix(self.width, self.channels),
                "projection_bias": np.zeros(self.channels),
                "frames": matrix(self.channels, self.cells),
                "offsets": np.full(self.cells, -1.0),
                "readout": matrix(self.cells, self.width),
                "bias": np.zeros(self.width),
            }

        return {
            "entry": matrix(inputs, self.width),
            "entry_bias": np.zeros(self.width),
            "layers": [layer() for _ in self.strides],
            "exit": 0.1 * matrix(self.width, outputs),
            "exit_bias": np.zeros(outputs),
        }

    def __call__(self, parameters: Parameters, frames: Any, ages: Any) -> Any:
        summed = product(frames, parameters["entry"], self.half) + parameters["entry_bias"]
        for layer, stride in zip(parameters["layers"], self.strides, strict=True):
            summed += _READOUT_GAIN * self._layer(layer, stride, summed, ages)
        return product(summed, parameters["exit"], self.half) + parameters["exit_bias"]

    def _layer(self, layer: Parameters, stride: int, summed: Any, ages: Any) -> Any:
        projected = product(summed, layer["projection"], self.half) + layer["projection_bias"]
        inputs = projected * jax.lax.rsqrt(jnp.mean(projected**2, -1, keepdims=True) + EPSILON)
        carry = self.spectral_radius**2 * (ages >= stride)[..., None]
        # Cells are grouped by their place in a run, so the recursion loops over places and not over time.
        places = zip(
            jnp.split(layer["frames"], self.run_length, axis=1),
            jnp.split(layer["offsets"], self.run_length),
            jnp.split(layer["readout"], self.run_length),
            strict=True,
        )
        out, carried = layer["bias"], 0.0
        for frames, offsets, readout in places:
            xy = product(inputs, frames, self.half) + carried
            out += product(jnp.exp(xy + offsets), readout, self.half)
            carried = carry * jnp.pad(xy, ((stride, 0), (0, 0), (0, 0)))[:-stride]
        return out

    def stages(self, parameters: Parameters, spacing: int) -> tuple[Affine, Stage, Affine]:
        """The same function on the engine, for a stream with `spacing` frames to a training step."""
        layers = {
            name: np.stack([layer[name] for layer in parameters["layers"]])
            for name in parameters["layers"][0]
        }
        order = np.arange(self.cells).reshape(self.run_length, -1).T.ravel()
        stack = Stack(
            layers["projection"],
            layers["projection_bias"],
            layers["frames"].swapaxes(1, 2)[:, order],
            layers["offsets"][:, order],
            _READOUT_GAIN * layers["readout"][:, order],
            _READOUT_GAIN * layers["bias"],
            spacing * np.array(self.strides),
            self.run_length,
            self.spectral_radius,
            "bfloat16" if self.half else "float32",
        )
        entry, out = (
            Affine(parameters[name], parameters[f"{name}_bias"], "float32") for name in ("entry", "exit")
        )
        return entry, stack, out

    @classmethod
    def of_stages(cls, entry: Affine, stack: Stack, out: Affine, spacing: int) -> tuple[Network, Parameters]:
        """The inverse of `stages`."""
        layers, cells, channels = stack.frames.shape
        strides, half = tuple((stack.strides // spacing).tolist()), stack.precision == "bfloat16"
        network = cls(
            strides, cells, len(entry.bias), channels, stack.spectral_radius, half, stack.run_length
        )
        order = np.arange(cells).reshape(-1, stack.run_length).T.ravel()
        stacked = {
            "projection": stack.projections,
            "projection_bias": stack.projection_biases,
            "frames": stack.frames[:, order].swapaxes(1, 2),
            "offsets": stack.offsets[:, order],
            "readout": stack.readouts[:, order] / _READOUT_GAIN,
            "bias": stack.biases / _READOUT_GAIN,
        }
        parameters = {
            "entry": entry.weights,
            "entry_bias": entry.bias,
            "exit": out.weights,
            "exit_bias": out.bias,
        }
        return network, parameters | {
            "layers": [{name: values[at] for name, values in stacked.items()} for at in range(layers)]
        }
