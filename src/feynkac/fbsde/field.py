"""The learned fields: Y = u(t, X) is a control variate plus a network, and Z follows from Du."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import Legendre, Polynomial

from feynkac.core import loadings
from feynkac.core.functions import UserFunction
from feynkac.core.networks import Dense
from feynkac.fbsde.problem import CoupledFBSDE
from feynkac.fbsde.roots import fixed_point

DEGREE = 8
WARP = 5.0
"""How much faster the clock runs near the horizon, where solutions change fastest."""

LAST_MOMENT = 1e-5
"""A user's formula, such as Black and Scholes's, is read this much slow: never at the horizon."""


def _integrated_legendre() -> np.ndarray:
    powers = np.zeros((DEGREE + 1, DEGREE + 1))
    for j in range(DEGREE):
        integral = Legendre.basis(j).integ(lbnd=-1).convert(kind=Polynomial).coef
        powers[: j + 2, j + 1] = integral / np.sqrt(j + 1)
    return powers


_POWERS = _integrated_legendre()


def _clock(left: Array) -> Array:
    """The share of the time that is left, warped to run from -1 at the horizon to 1."""
    return 2 * jnp.log1p(WARP * left) / np.log1p(WARP) - 1


def _time_basis(left: Array, pinned: bool) -> Array:
    """Functions of the time left. If `pinned`, all vanish at the horizon."""
    powers = _POWERS.copy()
    powers[0, 0] = not pinned
    time, basis = _clock(left), jnp.asarray(powers[-1])
    for row in powers[-2::-1]:
        basis = basis * time + row
    return basis


class Scales(NamedTuple):
    """Where the paths start and go, and the sizes of g and of what the network must add."""

    time: Any
    origin: Any
    centre: Any
    spread: Any
    first_payoff: Any
    payoff_spread: Any
    size: Any


class Network(eqx.Module):
    """A polynomial in time, whose coefficients are linear in x, x^2, g(x) and learned features.

    Biases are rows of the matrices: the optimiser's compilation grows with the count of arrays.
    `hedge` frees Z from Du sigma, which it equals only in continuous time.
    """

    first: Any
    second: Any
    head: Any
    skip: Any
    hedge: Any

    @classmethod
    def random(
        cls, rng: np.random.Generator, problem: CoupledFBSDE, width: int, free_z: bool
    ) -> Network:
        """A network that starts as the zero function."""
        d, n = problem.dimension, problem.components
        features, outputs = width + n + 1, (DEGREE + 1) * n
        # Time and g weigh as much as the state, however many coordinates that has.
        blocks = [Dense.random(rng, *block) for block in [(d, width, 1.0), (n + 2, width, 0.9)]]
        return cls(
            first=np.concatenate([block.weight for block in blocks]),
            second=Dense.random(rng, width + 1, width, 1.5).weight,
            head=np.zeros((features, outputs)),
            skip=np.zeros((2 * d, outputs)),
            hedge=np.zeros((features + d, n * problem.noises)) if free_z else None,
        )

    def features(self, time: Array, x: Array, payoff: Array) -> Array:
        """From inputs of unit size."""
        hidden = jax.nn.silu(jnp.hstack([x, payoff, time, 1]) @ self.first)
        hidden = jax.nn.silu(jnp.append(hidden, 1) @ self.second)
        learned = hidden * (2 / len(hidden) ** 0.5)
        return jnp.concatenate([learned, payoff / len(payoff) ** 0.5, jnp.ones(1)])


class Field(eqx.Module):
    """Fields of one point.

    Attributes:
        guide: The asymptotic expansion, a matrix (n, d + 1) that multiplies (x - origin, 1). It is
            a spline in time: evenly spaced pieces, each with four coefficients.
        formula: The user's control variate, if there is one.
        smooth: Whether g has neither kinks nor jumps. If so u is built on it, and equals it at the
            horizon. If not, u stays smooth and only comes close to it there.
    """

    problem: CoupledFBSDE
    scales: Scales
    guide: Any
    network: Network
    formula: UserFunction | None = eqx.field(static=True)
    smooth: bool = eqx.field(static=True)

    @property
    def pinned(self) -> bool:
        """Whether u is g at the horizon, whatever the weights."""
        return self.smooth and self.formula is None

    @property
    def span(self) -> Any:
        """The time from the paths' start to the horizon."""
        return self.problem.horizon - self.scales.time

    def value(self, t: Array, x: Array) -> Array:
        """u, of shape (n,)."""
        problem, scales, network = self.problem, self.scales, self.network
        left, scaled, base, features = self._inputs(t, x)
        if self.formula:
            moment = t - LAST_MOMENT * (t - scales.time)
            base = self.formula(problem.parameters, moment, x).reshape(base.shape)
        basis = _time_basis(left, self.pinned)

        def now(weights: Array) -> Array:
            """Contracting with time first shares that work among the paths."""
            return basis @ weights.reshape(len(weights), DEGREE + 1, -1)

        plain = jnp.concatenate([scaled, (scaled**2 - 1) / 4]) / len(x) ** 0.5
        learned = features @ now(network.head) + plain @ now(network.skip)
        return (
            base + self._guide_at(left) @ jnp.append(x - scales.origin, 1) + scales.size * learned
        )

    def gradient(self, t: Array, x: Array) -> Array:
        """Du, of shape (n, d)."""
        return jax.jacrev(self.value, 1)(t, x)

    def z(self, t: Array, x: Array, y: Array, shift: Any = 0.0) -> Array:
        """The Z of shape (n, m) that solves Z = Du sigma(t, x, y, Z) + shift."""
        problem, slope = self.problem, self.gradient(t, x)
        zero = jnp.zeros((problem.components, problem.noises))
        if self.network.hedge is not None:
            _, scaled, _, features = self._inputs(t, x)
            free = jnp.concatenate([features, scaled / len(x) ** 0.5]) @ self.network.hedge
            unit = self.scales.size / (4 * jnp.sqrt(self.span * problem.noises))
            shift = shift + unit[:, None] * free.reshape(zero.shape)

        def update(z: Array) -> Array:
            return loadings.transpose_times(problem.loading(t, x, y, z), slope) + shift

        return fixed_point(update, zero) if problem.diffusion_reads_z else update(zero)

    def _guide_at(self, left: Array) -> Array:
        position = (1 - left) * len(self.guide)
        piece = jnp.clip(position.astype(int), 0, len(self.guide) - 1)
        a, b, c, d = jnp.asarray(self.guide)[piece]
        within = position - piece
        return a + within * (b + within * (c + within * d))

    def _inputs(self, t: Array, x: Array) -> tuple[Array, Array, Array, Array]:
        scales = self.scales
        left, scaled = (self.problem.horizon - t) / self.span, (x - scales.centre) / scales.spread
        payoff = self.problem.payoff(x) if self.smooth else jnp.asarray(scales.first_payoff)
        standard = (payoff - scales.first_payoff) / scales.payoff_spread
        return left, scaled, payoff, self.network.features(_clock(left), scaled, standard)
