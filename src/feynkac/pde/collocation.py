"""Deep Galerkin's points, its losses on them, and the residual that it reports."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.compiling import program
from feynkac.core.randomness import Seed, coarse_normals, key_from
from feynkac.pde.ground import Ground
from feynkac.pde.heads import ValueNetwork
from feynkac.pde.residuals import AbstractOperator, GalerkinSurface

FRESH_POINTS = 2048
OUTLIER = 10.0
"""A residual this many times the typical one has less and less say."""


class Collocation(eqx.Module):
    """What batches are drawn from."""

    ground: Ground
    operator: AbstractOperator
    count: int = eqx.field(static=True)
    probes: int = eqx.field(static=True)
    """Directions in each randomised trace, or zero for exact traces."""
    about: ValueNetwork | None = None
    """Where to linearise an H that is not affine in the Hessian."""


class Points(NamedTuple):
    """Points before the horizon, and points at it."""

    collocation: Collocation
    times: Array
    inside: Array
    last: Array
    signs: Array | None
    """(2, count, probes, k), for two independent estimates of each trace."""


def draw_points(collocation: Collocation, key: Array, step: Any, plain: bool = False) -> Points:
    """Fresh points along the process's paths, at times that cover the horizon evenly."""
    ground, count = collocation.ground, collocation.count
    horizon = ground.problem.horizon
    for_times, for_points, for_probes = jax.random.split(key, 3)
    within, later = jax.random.uniform(for_times, (2, count))
    times = horizon * (1 - 1e-6) * (jnp.arange(count) + within) / count
    ages = jnp.concatenate([times, jnp.full(count, horizon)])
    if widens := collocation.operator.widens and not plain:
        # Every other point comes from later on a path. A Diffusion may not be defined past T.
        oldest = horizon * (2 if ground.problem.process.exact else 1)
        ages += jnp.arange(2 * count) % 2 * jnp.tile(later, 2) * (oldest - ages)
    u = ground.points_at(for_points, ages)
    if widens:  # So far out, g may have no value.
        defined = jnp.isfinite(jax.vmap(ground.problem.payoff)(u))
        u = jnp.where(defined[:, None], u, jnp.roll(u, 1, axis=0))
    inside, last = jnp.split(u, 2)
    signs = None
    if collocation.probes:
        shape = (2, count, collocation.probes, max(u.shape[1], ground.problem.noises))
        signs = jnp.sign(coarse_normals(for_probes, math.prod(shape), ground.hops > 0))
        signs = signs.reshape(shape)
    return Points(collocation, times, inside, last, signs)


def galerkin_loss(network: ValueNetwork, points: Points) -> Array:
    """The mean squares of the residual and of the miss at the horizon, in units of the spread."""
    collocation, times, inside, last, signs = points
    ground, operator = collocation.ground, collocation.operator
    surface, horizon = GalerkinSurface(ground, network), ground.problem.horizon
    residuals = jax.vmap(partial(surface.residual, operator, collocation.about), (0, 0, 0))
    if signs is None:
        first = second = residuals(times, inside, None)
    else:  # The square of one noisy estimate would add its variance to the loss.
        first, second = jax.vmap(residuals, (None, None, 0))(times, inside, signs)
    first, second = (x * (horizon / ground.scales.spread) for x in (first, second))
    squares = first * second
    if not operator.is_affine:  # H may be singular where the curvature is still wrong.
        sizes = jax.lax.stop_gradient(jnp.abs(first))
        typical = jnp.exp(jnp.mean(jnp.log(sizes + 1e-9)))
        squares /= 1 + (sizes / (OUTLIER * typical)) ** 2
    return jnp.mean(squares) + _misfit(surface, jnp.full_like(times, horizon), last)


def payoff_loss(network: ValueNetwork, points: Points) -> Array:
    """The miss from g at every time. Fitting it first gives the curvature its right sign."""
    return _misfit(GalerkinSurface(points.collocation.ground, network), points.times, points.last)


def _misfit(surface: GalerkinSurface, times: Array, u: Array) -> Array:
    ground = surface.ground
    misses = jax.vmap(surface.value)(times, u) - jax.vmap(ground.problem.payoff)(u)
    return jnp.mean((misses / ground.scales.spread) ** 2)


@dataclass(frozen=True)
class Residual:
    """Root mean squares on fresh points along the process's paths. Neither is an error bar.

    Attributes:
        equation: Of d_t v + H, with exact traces, in units of value for each unit of time.
        terminal: Of the network's miss from g at the horizon.
    """

    equation: float
    terminal: float

    @classmethod
    def of(cls, surface: GalerkinSurface, operator: AbstractOperator, seed: Seed) -> Residual:
        """Measure a surface. Where H is not finite at it, the residual is infinite."""
        collocation = Collocation(surface.ground, operator, FRESH_POINTS, 0)
        misses = np.asarray(_fresh_misses(surface.network, collocation, seed), float)
        sizes = np.sqrt(np.mean(misses**2, axis=1))
        return cls(*np.where(np.isnan(sizes), np.inf, sizes).tolist())

    def total(self, horizon: float) -> float:
        """Both together, in units of value."""
        return self.equation * horizon + self.terminal

    def __repr__(self) -> str:
        return f"Residual(equation={self.equation:.2g}, terminal={self.terminal:.2g})"


@program
def _fresh_misses(network: ValueNetwork, collocation: Collocation, seed: Seed) -> Array:
    problem, surface = collocation.ground.problem, GalerkinSurface(collocation.ground, network)

    def misses(point: tuple[Array, Array, Array]) -> Array:
        t, inside, last = point
        terminal = surface.value(jnp.asarray(problem.horizon), last) - problem.payoff(last)
        return jnp.stack([surface.residual(collocation.operator, None, t, inside), terminal])

    points = draw_points(collocation, key_from(seed), 0, plain=True)
    return jax.lax.map(misses, (points.times, points.inside, points.last), batch_size=16).T
