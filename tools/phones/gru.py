"""A causal GRU that the stack's own training loop can tune, on the same crops."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from streamrk.train.gradient.network import Parameters, product


@dataclass(frozen=True)
class Gru:
    layers: int
    units: int
    residual: bool = False

    half: ClassVar[bool] = True  # trains on bfloat16 products, as the stack does

    def initial(self, inputs: int, outputs: int, random: np.random.Generator) -> Parameters:
        def matrix(rows: int, columns: int) -> np.ndarray:
            return random.normal(0, rows**-0.5, (rows, columns))

        units = self.units
        return {
            "entry": matrix(inputs, units),
            "entry_bias": np.zeros(units),
            "layers": [
                {
                    "input": matrix(units, 3 * units),
                    "recurrent": matrix(units, 3 * units),
                    "bias": np.zeros(3 * units),
                }
                for _ in range(self.layers)
            ],
            "exit": 0.1 * matrix(units, outputs),
            "exit_bias": np.zeros(outputs),
        }

    def __call__(self, parameters: Parameters, frames: Any, ages: Any) -> Any:
        hidden = jax.nn.relu(product(frames, parameters["entry"], self.half) + parameters["entry_bias"])
        continues = (ages > 0)[..., None].astype(jnp.float32)
        for layer in parameters["layers"]:
            driven = product(hidden, layer["input"], self.half) + layer["bias"]
            states = _recur(driven, layer["recurrent"], continues)
            hidden = hidden + states if self.residual else states
        return product(hidden, parameters["exit"], self.half) + parameters["exit_bias"]


class ExactGru(Gru):
    """For regression, where rounding to bfloat16 would show in the error."""

    half = False


def _scan(driven: Any, nudges: Any, weights: Any, continues: Any) -> Any:
    def step(state: Any, inputs: Any) -> Any:
        drive, nudge, keep = inputs
        state *= keep
        (reset, update, new), fed = jnp.split(drive, 3, -1), jnp.split(state @ weights + nudge, 3, -1)
        candidate = jnp.tanh(new + jax.nn.sigmoid(reset + fed[0]) * fed[2])
        state = candidate + jax.nn.sigmoid(update + fed[1]) * (state - candidate)
        return state, state

    return jax.lax.scan(step, jnp.zeros((driven.shape[1], len(weights))), (driven, nudges, continues))[1]


@jax.custom_vjp
def _recur(driven: Any, weights: Any, continues: Any) -> Any:
    return _scan(driven, jnp.zeros_like(driven), weights, continues)


def _forward(driven: Any, weights: Any, continues: Any) -> Any:
    states, pull = jax.vjp(lambda *inputs: _scan(*inputs, weights, continues), driven, jnp.zeros_like(driven))
    return states, (pull, continues * jnp.pad(states, ((1, 0), (0, 0), (0, 0)))[:-1], weights)


def _backward(saved: Any, gradient: Any) -> Any:
    # The recurrent weights' gradient is one product over all steps, and not a small one at each.
    pull, before, weights = saved
    driven, fed = pull(gradient)
    return driven, jax.vjp(lambda weights: product(before, weights, True), weights)[1](fed)[0], None


_recur.defvjp(_forward, _backward)
