"""The actor and the critic: a linear policy and a quadratic value, each corrected by a network.

Methods take one point. Map them over points that share a time, so that what depends on time
alone is computed once.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.control.scales import Scales
from feynkac.control.system import System
from feynkac.core.networks import MLP, Dense

MODES = 8
"""Chebyshev polynomials in the root of the time left, which resolve a layer at the horizon."""
# Units sharpen towards the horizon as 1 / sqrt(time left), until this share of it is left.
SHARPEST = 0.002
_SOFT_ROOT = 0.02
_CLOCKS = 3


def warped_time(left: Any) -> Any:
    """From zero at the horizon to one at the start."""
    low, high = _SOFT_ROOT**0.5, (1 + _SOFT_ROOT) ** 0.5
    return ((left + _SOFT_ROOT) ** 0.5 - low) / (high - low)


def modes(left: Any) -> Any:
    """The functions of time that the linear and quadratic parts are made of."""
    s = 2 * warped_time(left) - 1
    terms = [1 + 0 * s, s]
    for _ in range(MODES - 2):
        terms.append(2 * s * terms[-1] - terms[-2])
    return s.__array_namespace__().stack(terms, axis=-1) / (1 + np.arange(MODES))


class Weights(eqx.Module):
    """What training changes."""

    polynomial: Any
    """(MODES, coefficients)."""
    first: Dense
    body: MLP

    @classmethod
    def random(
        cls, rng: np.random.Generator, inputs: int, width: int, outputs: int, coefficients: int
    ) -> Weights:
        """Weights of the zero function."""
        state, clock = (Dense.random(rng, n, width, g) for n, g in ((inputs, 1), (_CLOCKS, 0.4)))
        first = Dense(np.vstack([state.weight, clock.weight]), 0.7 * rng.standard_normal(width))
        return cls(np.zeros((MODES, coefficients)), first, MLP.random(rng, [width, width, outputs]))

    def network(self, scales: Scales, left: Array, standard: Array, sharpening: bool) -> Array:
        """The outputs for this share of the horizon left."""
        root = jnp.sqrt(left + SHARPEST)
        clock = jnp.stack([3.5 * (0.5 - left), 4 * (root - 2 / 3), jnp.log(left + 0.02) + 1])
        weight, bias = self.first.weight, self.first.bias
        inputs = standard @ (scales.emphasis @ weight[:-_CLOCKS]) + (
            clock @ weight[-_CLOCKS:] + bias
        )
        # Every other unit narrows as the horizon nears, as a smoothed kink does.
        zoom = jnp.where(np.arange(inputs.size) % 2 == 1, root, 1.0) if sharpening else 1.0
        # With many inputs the network would learn noise before the polynomial learns the signal.
        return self.body(jax.nn.silu(inputs / zoom) * zoom) * scales.trust


class Policy(Protocol):
    """Anything that paths can follow."""

    def act(self, system: System, t: Array, x: Array, offset: Any = 0.0) -> Array:
        """Feasible actions of shape (players, m). `offset` perturbs them, to explore."""


class Actor(eqx.Module):
    """A learned feedback policy for every player."""

    scales: Scales
    weights: Weights

    @classmethod
    def random(cls, rng: np.random.Generator, scales: Scales, width: int) -> Actor:
        """The policy that always takes the central action."""
        inputs, outputs = len(scales.centre), scales.heads * scales.ranges.centre.shape[1]
        return cls(scales, Weights.random(rng, inputs, width, outputs, (inputs + 1) * outputs))

    def raw(self, system: System, t: Array, x: Array, seat: Any = None) -> Array:
        """Everyone's actions, or those of one seat, with no regard to their set."""
        scales, ranges = self.scales, self.scales.ranges
        if seat is None and scales.seating is not None:
            return jax.vmap(partial(self.raw, system, t, x))(np.arange(system.players))
        left = jnp.maximum(1 - t / scales.horizon, 0)
        white, standard = scales.inputs(x, seat)
        gains = (modes(left) @ self.weights.polynomial).reshape(white.size, -1)
        network = self.weights.network(scales, left, standard, not system.smooth_terminal)
        outputs = (white @ gains / np.sqrt(white.size) + network).reshape(scales.heads, -1)
        actions = ranges.centre[: scales.heads] + ranges.scale[: scales.heads] * outputs
        return actions if seat is None else actions[seat if scales.heads > 1 else 0]

    def intended(
        self, system: System, t: Array, x: Array, offset: Any = 0.0, seat: Any = None
    ) -> Array:
        """The actions before they are projected on their set."""
        raw = self.raw(system, t, x, seat) + offset
        return self.scales.ranges.softened(raw, system.actions.low, system.actions.high)

    def act(self, system: System, t: Array, x: Array, offset: Any = 0.0) -> Array:
        return jax.vmap(system.actions.project)(self.intended(system, t, x, offset))


class Critic(eqx.Module):
    """Each player's cost to go, up to a function of time. It is smooth before the horizon.

    An `anchored` critic starts from the terminal cost, and equals it at the horizon.
    """

    scales: Scales
    weights: Weights
    anchored: bool = eqx.field(static=True)

    @classmethod
    def random(cls, rng: np.random.Generator, scales: Scales, width: int, anchored: bool) -> Critic:
        """The terminal cost if anchored, and otherwise a constant."""
        inputs, heads = len(scales.centre), scales.heads
        coefficients = heads * ((inputs + 1) ** 2 + 1)
        return cls(scales, Weights.random(rng, inputs, width, 2 * heads, coefficients), anchored)

    def with_weights(self, weights: Weights) -> Critic:
        """The same critic with other weights."""
        return Critic(self.scales, weights, self.anchored)

    def value(self, system: System, t: Array, x: Any, seat: Array) -> Array:
        """The cost to go of the player in `seat`, less her mean terminal cost."""
        scales = self.scales
        left, head = 1 - t / scales.horizon, seat if scales.heads > 1 else 0
        white, standard = scales.inputs(x, seat)
        coefficients = (modes(left) @ self.weights.polynomial).reshape(scales.heads, -1)[head]
        quadratic = white @ coefficients[1:].reshape(white.size, -1) @ white / white.size
        outputs = self.weights.network(scales, left, standard, not self.anchored)
        outputs = outputs.reshape(-1, 2)[head]
        shape = scales.spread[seat] * (quadratic + outputs[0])
        if not self.anchored:
            return shape
        ramp = warped_time(left)
        gate = jnp.exp(ramp * coefficients[0]) + ramp * outputs[1]
        return ramp * shape + gate * self.final(system, x, seat)

    def final(self, system: System, x: Array, seat: Array) -> Array:
        """What `value` should be at the horizon."""
        return (system.final_cost(x) - self.scales.payoff)[seat]


class GivenPolicy(eqx.Module):
    """A user's function of (t, x)."""

    function: Callable[..., Array] = eqx.field(static=True)

    def intended(self, system: System, t: Array, x: Array) -> Array:
        """The actions as the user's function gives them."""
        return self.function(system.parameters, t, x).reshape(system.players, -1)

    def act(self, system: System, t: Array, x: Array, offset: Any = 0.0) -> Array:
        return jax.vmap(system.actions.project)(self.intended(system, t, x) + offset)
