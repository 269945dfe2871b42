"""Small dense networks. Weights start on the host, so that building one compiles nothing."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array


class Dense(eqx.Module):
    """x @ weight + bias."""

    weight: Any
    bias: Any

    @classmethod
    def random(
        cls, rng: np.random.Generator, inputs: int, outputs: int, gain: float = 1.0
    ) -> Dense:
        """A layer that maps inputs of unit size to outputs of size `gain`."""
        weight = rng.standard_normal((inputs, outputs)) * gain / np.sqrt(inputs)
        return cls(weight, np.zeros(outputs))

    def __call__(self, x: Array) -> Array:
        return x @ self.weight + self.bias


class MLP(eqx.Module):
    """Dense layers with smooth activations between them."""

    layers: tuple[Dense, ...]

    @classmethod
    def random(
        cls, rng: np.random.Generator, sizes: Sequence[int], output_gain: float = 0.0
    ) -> MLP:
        """A network through `sizes`, inputs first. By default it starts as the zero function."""
        hidden = [Dense.random(rng, a, b) for a, b in pairwise(sizes[:-1])]
        return cls((*hidden, Dense.random(rng, sizes[-2], sizes[-1], output_gain)))

    def __call__(self, x: Array) -> Array:
        for layer in self.layers[:-1]:
            x = jax.nn.silu(layer(x))
        return self.layers[-1](x)
