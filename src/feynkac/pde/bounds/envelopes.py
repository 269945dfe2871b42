"""Concave functions below a driver of y, and convex ones above it, that are close near a point."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.pde.approximations import finite_or_zero
from feynkac.pde.bounds.claims import Claim

CELLS = 10
"""On each side of the candidate's value."""

Driver = Callable[[Array], Array]
Envelope = Callable[[Array], tuple[Array, Array]]
"""Its value at y, and a number that its slope there is not below."""


def envelopes(driver: Driver, near: Array, claim: Claim) -> tuple[Envelope, Envelope]:
    """The one below and the one above. They bound the driver only within `claim.values`."""

    def linearise(point: Array) -> tuple[Array, Array]:
        return jax.jvp(driver, (point,), (jnp.ones_like(point),))

    def extended_driver(y: Array) -> tuple[Array, Array]:
        point = claim.inside(y)
        value, slope = linearise(point)
        return value + jnp.where(y == point, 0, slope * (y - point)), finite_or_zero(slope)

    if claim.convex or claim.concave:
        point, _ = claim.select_tangent_point(near, jnp.zeros(1))
        value, slope = linearise(point)
        rounding = claim.bound_rounding(value, slope, point, 0.0, 0.0)

        def shift_tangent(shift: Array) -> Envelope:
            return lambda y: (value + slope * (y - point) + shift, slope)

        return (
            shift_tangent(-rounding) if claim.convex else extended_driver,
            shift_tangent(rounding) if claim.concave else extended_driver,
        )
    near, (low, high) = claim.inside(near), claim.slope
    below = _majorant(lambda y: -driver(y), near, claim, -high, -low)
    above = _majorant(driver, near, claim, low, high)
    return lambda y: (-below(y), low), lambda y: (above(y), low)


def _majorant(driver: Driver, near: Array, claim: Claim, low: Array, high: Array) -> Driver:
    """A convex broken line above a driver whose slope lies between `low` and `high`.

    It follows the driver's chords outwards from `near`, never turning down, and is lifted by the
    most that those slopes let the driver rise above a chord. With no reach it is a plain wedge.
    """
    signs, cells = np.array([[-1.0], [1.0]]), np.arange(CELLS)
    spacing = jnp.abs(claim.inside(near + signs * claim.reach) - near) / CELLS
    knots = near + signs * spacing * np.arange(CELLS + 1)
    heights = jax.vmap(jax.vmap(driver))(knots)
    chords = signs * jnp.diff(heights) / jnp.where(spacing > 0, spacing, 1)
    chords = jnp.clip(chords, low, high)
    lift = jnp.max(spacing * (high - chords) * (chords - low)) / jnp.maximum(high - low, 1e-30)
    steepest, farthest = jnp.maximum(abs(low), abs(high)), abs(knots).max()
    lift += claim.bound_rounding(heights[0, 0], steepest, farthest, 0.0, 0.0)
    outward = jnp.maximum(jax.lax.cummax(chords * signs, 1), signs * chords[:, 0].mean())

    def majorant(y: Array) -> Array:
        away = signs * (y - near)
        within = jnp.sum(outward * jnp.clip(away - spacing * cells, 0, spacing))
        left, right = jnp.maximum(away - spacing * CELLS, 0)[:, 0]
        return heights[0, 0] + lift + within + high * right - low * left

    return majorant
