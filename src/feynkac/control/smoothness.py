"""Detecting kinks and jumps in a candidate value function, which sampled residuals cannot see."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.compiling import program
from feynkac.core.functions import Parameters, UserFunction

BISECTION_COUNT = 26
RELATIVE_JUMP = 1e-5


def is_smooth_between(
    function: UserFunction, parameters: Parameters, times: np.ndarray, states: np.ndarray
) -> bool:
    """Whether v(t, x) is continuous in t, and differentiable in x, between consecutive rows."""
    points = np.column_stack([times, states])
    starts, in_time, in_state = points[:-1], *np.zeros((2, len(points) - 1, points.shape[1]))
    in_time[:, 0], in_state[:, 1:] = np.diff(times), np.diff(states, axis=0)
    segments = np.vstack([starts, starts]), np.vstack([in_time, in_state])
    jumps, changes, sizes = map(np.asarray, _bisect_segments(function, parameters, *segments))
    with np.errstate(invalid="ignore"):
        return not np.any(jumps > RELATIVE_JUMP * np.nanmean(changes) + 1e-12 * sizes)


@partial(program, static_argnums=0)
def _bisect_segments(
    function: UserFunction, parameters: Parameters, starts: Array, directions: Array
) -> tuple[Array, Array, Array]:
    """For each segment: the jump that remains after bisection, the total change, and the size."""

    def bisect_segment(start: Array, direction: Array) -> tuple[Array, Array, Array]:
        def evaluate_value(fraction: Array) -> Array:
            point = start + fraction * direction
            return function(parameters, point[0], point[1:]).reshape(())

        def evaluate_with_slope(fraction: Array) -> Array:
            value, slope = jax.jvp(evaluate_value, (fraction,), (jnp.ones(()),))
            return jnp.stack([value, jnp.where(direction[0] == 0, slope, 0)])

        def halve_interval(interval: Array, _: None) -> tuple[Array, tuple[Array, ...]]:
            nodes = jnp.linspace(interval[0], interval[1], 3)
            values, rates = jax.jvp(jax.vmap(evaluate_with_slope), (nodes,), (jnp.ones(3),))
            # The trapezoidal rule is exact in the limit, except across a jump.
            integrals = (nodes[1] - nodes[0]) * (rates[1:] + rates[:-1]) / 2
            errors = jnp.abs(jnp.diff(values, axis=0) - integrals).sum(axis=1)
            half = jnp.where(errors[0] > errors[1], nodes[:2], nodes[1:])
            return half, (errors.max(), jnp.ptp(values, axis=0).sum(), jnp.abs(values).max())

        interval = jnp.array([0.0, 1.0])
        errors, changes, sizes = jax.lax.scan(halve_interval, interval, length=BISECTION_COUNT)[1]
        return errors[-1], changes[0], sizes[0]

    return jax.vmap(bisect_segment)(starts, directions)
