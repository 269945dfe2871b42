"""A candidate from elsewhere, or none at all, in the place of a network."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from feynkac.core import loadings
from feynkac.pde.approximations import AbstractApproximation
from feynkac.pde.candidate import Guess, Network, Payoff


class Borrowed(Network):
    """It has no weights, so it compiles far sooner than a network whose weights are zero."""

    def __init__(self, base: AbstractApproximation | None = None) -> None:
        nothing: Any = None
        self.scales, self.weights, self.base = nothing, nothing, base

    def directions(self) -> Array:
        return jnp.zeros(0)

    def guess(self, directions: Array, t: Array, u: Array, payoff: Payoff) -> Guess:
        value, slope = (jnp.zeros(()), jnp.zeros_like(u)) if self.base is None else self.base(t, u)
        return Guess(value, slope, directions)

    def martingale(
        self, directions: Array, guess: Guess, loading: Array, h: Array, normal: Array
    ) -> Array:
        return jnp.sqrt(h) * jnp.sum(loadings.transpose_times(loading, guess.slope) * normal)
