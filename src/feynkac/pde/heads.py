"""The named methods' networks for a value and for a slope. Methods take one point."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core import loadings
from feynkac.core.jets import Jet, second_derivatives
from feynkac.pde.approximations import finite_or_zero
from feynkac.pde.candidate import LEVEL_DEGREE, Scales, payoff_input
from feynkac.pde.ground import Ground
from feynkac.pde.trunks import SUMMARIES, OwnNetwork, Trunk

MAIN_ROWS = SUMMARIES + 1
DIRECTION_GAIN = 1 / 3
OWN_GAIN = 0.3
"""The size, against the value's spread, at which a user's untrained network starts."""


class ValueNetwork(eqx.Module):
    """v, which is linear in `head`: weights on products of a hidden unit and a summary."""

    trunk: Trunk | OwnNetwork
    head: Any
    level: Any

    @classmethod
    def on(cls, trunk: Trunk | OwnNetwork) -> ValueNetwork:
        """A network that starts at the survey's mean level."""
        if isinstance(trunk, OwnNetwork):
            return cls(trunk, np.array([[0.0], [OWN_GAIN]]), np.zeros(LEVEL_DEGREE + 1))
        return cls(trunk, np.zeros((1 + trunk.width, 1 + SUMMARIES)), np.zeros(LEVEL_DEGREE + 1))

    def added(self, ground: Ground, t: Array, u: Array, payoff: Any) -> Array:
        """What the network adds to the control variate, when it reads `payoff` for g."""
        units, summaries = self.trunk(ground, t, u, payoff)
        gates = self.head[0] + units @ self.head[1:]
        shape = gates[0] + jnp.sum(gates[1:] * summaries)
        return ground.scales.level_at(t, self.level) + ground.scales.spread * shape

    def features(self, ground: Ground, t: Array, u: Array, payoff: Array) -> Array:
        """The derivative of the value in the flattened head, over the spread."""
        units, summaries = self.trunk(ground, t, u, payoff)
        return jnp.outer(jnp.append(1.0, units), jnp.append(1.0, summaries)).ravel()

    def value(self, ground: Ground, t: Array, u: Array) -> Array:
        """v."""
        payoff = finite_or_zero(ground.problem.payoff(u))
        return ground.beneath(t, u)[0] + self.added(ground, t, u, payoff)

    def value_and_slope(self, ground: Ground, t: Array, u: Array) -> tuple[Array, Array]:
        """v and its gradient in u."""
        payoff, (base_value, base_slope) = payoff_input(ground.problem, u), ground.beneath(t, u)
        value, (slope, through) = jax.value_and_grad(self.added, (2, 3))(ground, t, u, payoff.value)
        return base_value + value, base_slope + slope + through * payoff.slope

    def trace(
        self, ground: Ground, t: Array, u: Array, payoff: Callable[[Array], Array], loading: Array
    ) -> Array:
        """Tr(loading loading' Hessian) of `added`, when it reads a smooth function for g."""
        if isinstance(self.trunk, OwnNetwork):
            return second_derivatives(lambda u: self.added(ground, t, u, 0.0), u, loading).sum()
        value, slope = jax.value_and_grad(payoff)(u)
        along = loadings.transpose_times(loading, slope)
        jet = Jet(value, along, second_derivatives(payoff, u, loading).sum())
        units, summaries = self.trunk(ground, t, u, jet, loading)
        gates = units @ self.head[1:] + self.head[0]
        return ground.scales.spread * (gates.laplacian[0] + (gates[1:] * summaries).laplacian.sum())


class SlopeNetwork(eqx.Module):
    """Dv in the process's coordinates, from which z = sigma' Dv. It need not be a gradient."""

    trunk: Trunk | OwnNetwork
    head: Any = None
    """Rows for the summaries' slopes, which a narrow layer cannot make, then for `directions`."""

    @classmethod
    def on(cls, trunk: Trunk | OwnNetwork, scales: Scales) -> SlopeNetwork:
        """A network that starts with no slope."""
        if isinstance(trunk, OwnNetwork):
            return cls(trunk)
        head = np.zeros((SUMMARIES + sum(scales.leading.shape), 1 + trunk.width))
        return cls(replace(trunk, squares=None), head)

    def slope(self, ground: Ground, t: Array, u: Array) -> Array:
        """The slope, with the control variate's."""
        scales, (units, summaries) = ground.scales, self._parts(ground, t, u)
        if isinstance(self.trunk, OwnNetwork):
            slope = OWN_GAIN * units / scales.width / np.sqrt(len(u))
        else:
            gates, *to_state = jnp.split(self.head, np.cumsum([SUMMARIES, scales.leading.shape[1]]))
            directions = DIRECTION_GAIN * scales.directions(*to_state)
            slope = directions[:, 0] + units @ directions[:, 1:].T
            for gate, summary in zip(gates[:, 0] + units @ gates[:, 1:].T, summaries, strict=True):
                slope += gate * summary
        return ground.beneath(t, u)[1] + scales.spread * slope

    def features(self, ground: Ground, t: Array, u: Array, move: Array) -> Array:
        """The derivative of slope.move in the head's first MAIN_ROWS rows, over the spread."""
        units, summaries = self._parts(ground, t, u)
        along = jnp.stack([*summaries, DIRECTION_GAIN * ground.scales.main_direction()]) @ move
        return jnp.outer(along, jnp.append(1.0, units)).ravel()

    def _parts(self, ground: Ground, t: Array, u: Array) -> tuple[Array, tuple[Array, ...]]:
        """The hidden units, and the slopes of the summaries."""
        scales, payoff = ground.scales, payoff_input(ground.problem, u)
        units = self.trunk(ground, t, u, payoff.value).units
        if isinstance(self.trunk, OwnNetwork):
            return units, ()
        gain = scales.payoff[1] * (1 + scales.payoff[2] * scales.elapsed(t) ** 4)
        return units, (gain * payoff.slope, self.trunk.bowl(scales) * scales.deviation(t, u))
