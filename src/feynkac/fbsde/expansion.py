"""Asymptotic expansions in small noise, after Naito, Saito, Takahashi and Takehara.

Order 0 is the path (X0, Y0) of the system without noise. Order 1 linearises about it:
Y = Y0 + P (X - X0) and Z = P sigma, where P solves a Riccati equation. The coupling is kept in
full, so order 1 is exact for linear systems. All derivatives come from the user's functions.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.interpolate import CubicSpline

from feynkac.core import loadings
from feynkac.core.compiling import program
from feynkac.core.precision import precision
from feynkac.fbsde.field import Field
from feynkac.fbsde.problem import CoupledFBSDE

PIECES = 127
"""A prime, so that no grid meets the spline's error always in the same phase."""
STEPS = 4 * PIECES
SWEEPS = 6
MAX_ENTRIES = 10_000
"""Of P. Past this, the default does without an expansion."""


class Expansion(NamedTuple):
    """At evenly spaced times: X0 less the origin, and Y as `affine @ (x - origin, 1)`."""

    path: np.ndarray
    affine: np.ndarray

    @classmethod
    def of(cls, problem: CoupledFBSDE, time: float, origin: np.ndarray) -> Expansion:
        """About the path that starts from `origin` at `time`. It is not finite if P explodes."""
        with precision("float64"):
            return cls(*map(np.asarray, _sweeps(problem, time, origin)))

    def guide(self, order: int, field: Field) -> np.ndarray:
        """For `field.guide`. A pinned field has g in place of the horizon's row."""
        affine = self.affine.copy()
        if order == 0:
            affine[..., -1] += np.einsum("knd,kd->kn", affine[..., :-1], self.path)
            affine[..., :-1] = 0
        if field.pinned:
            affine = affine - affine[-1]
        else:
            affine[..., -1] -= field.scales.first_payoff
        return CubicSpline(np.arange(PIECES + 1), affine[:: STEPS // PIECES]).c[::-1].swapaxes(0, 1)


@program
def _sweeps(problem: CoupledFBSDE, time: Array, origin: Array) -> tuple[Array, Array]:
    """Newton's method on the two-point problem: a backward pass for Y, then a forward one for X."""
    times = jnp.linspace(time, problem.horizon, STEPS + 1)
    h = (problem.horizon - time) / STEPS

    def arguments(t: Array, offset: Array, affine: Array) -> tuple[Array, Array, Array, Array]:
        x, y = origin + offset, affine @ jnp.append(offset, 1)
        zero = jnp.zeros((problem.components, problem.noises))
        sigma, slope = problem.loading(t, x, y, zero), affine[:, :-1]
        return t, x, y, loadings.transpose_times(sigma, slope)

    def tangent(function: Callable[[Array], Array], offset: Array) -> Array:
        slope = jax.jacrev(function)(offset)
        return jnp.column_stack([slope, function(offset) - slope @ offset])

    def growth(t: Array, affine: Array, offset: Array) -> Array:
        point = arguments(t, offset, affine)
        return affine[:, :-1] @ problem.trend(*point) + problem.source(*point)

    def backward(affine: Array, given: tuple[Array, Array]) -> tuple[Array, Array]:
        t, offset = given

        def half(_: int, middle: Array) -> Array:
            return affine + h / 2 * tangent(partial(growth, t, middle), offset)

        earlier = 2 * jax.lax.fori_loop(0, 2, half, affine) - affine
        return earlier, earlier

    def forward(offset: Array, given: tuple[Array, Array]) -> tuple[Array, Array]:
        t, affine = given
        later = offset + h * problem.trend(*arguments(t, offset, affine))
        return later, later

    def sweep(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        path = carry[0]
        last = tangent(lambda offset: problem.payoff(origin + offset), path[-1])
        middles = (times[1:] - h / 2, (path[1:] + path[:-1]) / 2)
        affine = jax.lax.scan(backward, last, middles, reverse=True)[1]
        later = jax.lax.scan(forward, path[0], (times[:-1], affine))[1]
        return jnp.concatenate([path[:1], later]), jnp.concatenate([affine, last[None]])

    d, n = problem.dimension, problem.components
    blank = (jnp.zeros((STEPS + 1, d)), jnp.zeros((STEPS + 1, n, d + 1)))
    return jax.lax.fori_loop(0, SWEEPS, sweep, blank)
