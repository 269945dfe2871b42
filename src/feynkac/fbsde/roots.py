"""Solving z = update(z), which Z must where the diffusion depends on it. No matrix is formed."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

MOST_ITERATIONS = 40

Map = Callable[[Array], Array]
_Search = tuple[Array, Array, Array, Array]


def fixed_point(update: Map, guess: Array) -> Array:
    """The fixed point near `guess`. It need not attract. Derivatives are implicit."""

    def solve(product: Map, target: Array) -> Array:
        return _root(lambda v: product(v) - target, jnp.zeros_like(target))

    def tangent(product: Map, target: Array) -> Array:
        return jax.lax.custom_linear_solve(product, target, solve, solve)

    return jax.lax.custom_root(lambda z: z - update(z), guess, _root, tangent)


def _root(residual: Map, start: Array) -> Array:
    """Barzilai and Borwein's iteration, which in one dimension is the secant method."""
    first = residual(start)
    enough = (16 * jnp.finfo(first.dtype).eps) ** 2

    def unfinished(carry: _Search) -> Array:
        z, miss, _, count = carry
        return (jnp.vdot(miss, miss) > enough * jnp.vdot(z, z)) & (count < MOST_ITERATIONS)

    def step(carry: _Search) -> _Search:
        z, miss, length, count = carry
        move = -length * miss
        following = residual(z + move)
        change = following - miss
        size = jnp.vdot(change, change)
        length = jnp.where(size > 0, jnp.vdot(move, change) / size, 1)
        return z + move, following, jnp.where(jnp.abs(length) > 1e-4, length, 0.1), count + 1

    carry = (start, first, jnp.ones((), first.dtype), jnp.zeros((), int))
    return jax.lax.while_loop(unfinished, step, carry)[0]


def search_fixed_points(update: Map, directions: Array) -> tuple[Array, Array]:
    """Start from multiples of `directions` (S, ...), and return the end points with a mask (S,).

    The mask marks the fixed points that are distinct from all earlier ones.
    """
    size = jnp.linalg.norm(update(jnp.zeros_like(directions[0])))
    size = jnp.where(size > 0, size, 1.0)
    points = jax.vmap(partial(_root, lambda z: z - update(z)))(size * directions)
    flat = points.reshape(len(points), -1)
    residuals = jnp.linalg.norm(flat - jax.vmap(update)(points).reshape(flat.shape), axis=1)
    norms = jnp.linalg.norm(flat, axis=1)
    is_root = (residuals <= 1e-9 * size + 1e-12 * norms) & (norms <= 1e8 * size)
    is_close = jnp.linalg.norm(flat[:, None] - flat, axis=-1) <= 1e-3 * (size + norms)
    return points, is_root & ~jnp.any(jnp.tril(is_close, -1) & is_root, axis=1)
