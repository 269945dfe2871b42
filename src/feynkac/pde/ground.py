"""What the named methods learn on: the problem, its scales, a control variate and plain paths."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.randomness import Seed, coarse_normals, key_from
from feynkac.pde.approximations import AbstractApproximation, ValueFunction, finite_or_zero
from feynkac.pde.candidate import SHARPEST, Scales
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.survey import Survey

SMOOTHEST = 0.3
"""In place of `SHARPEST`, where g has no kink that features need sharpen towards."""
FEWEST_HOPS, MOST_HOPS = 16, 256


class Ground(eqx.Module):
    """Everything but the weights. It is traced, so new numbers compile nothing."""

    problem: SemilinearPDE
    scales: Scales
    dispersion: Any
    rough: Any
    """Whether the survey saw a kink or a jump in g."""
    stiffness: Any
    """The horizon, in units of the time over which paths or the value forget where they were."""
    hops: Any
    """Steps in which the process reaches any time."""
    base: ValueFunction | None
    """The control variate, which the networks add to."""

    @classmethod
    def of(
        cls, problem: SemilinearPDE, survey: Survey, base: ValueFunction | None, seed: Seed
    ) -> Ground:
        """From a survey that starts at time zero."""
        stiffness, process = problem.horizon / survey.memory, problem.process
        hops = problem.horizon / process.longest_step
        if not process.exact:
            hops = max(4 * stiffness, FEWEST_HOPS)
        ground = cls(
            problem,
            survey.scales,
            survey.dispersion,
            np.float64(survey.grid.grading > 1),
            np.float64(stiffness),
            np.int32(np.clip(math.ceil(hops), 1, MOST_HOPS)),
            base,
        )
        if base is None:
            return ground
        misses = np.asarray(_terminal_misses(ground, seed), float)
        left = math.hypot(misses.std(), survey.scales.spread / 4)
        return replace(ground, scales=survey.scales.about(misses.mean(), left))

    def clock(self, t: Array) -> tuple[Array, Array]:
        """See `Scales.clock`."""
        return self.scales.clock(t, jnp.where(self.rough > 0, SHARPEST, SMOOTHEST))

    def beneath(self, t: Any, u: Array) -> tuple[Any, Any]:
        """The control variate's value and slope."""
        return (0.0, 0.0) if self.base is None else self.base(t, u)

    def value_at_start(self, surface: AbstractApproximation) -> float:
        """A surface's v(0, x0)."""
        process = self.problem.process
        return float(_value_at(surface, 0.0, process.coordinates(process.x0)))

    def normals(self, key: Array, *leading: int) -> Array:
        """The draws for an array of steps."""
        shape = (*leading, self.problem.process.normals_per_noise, self.problem.noises)
        return coarse_normals(key, math.prod(shape), self.hops > 0).reshape(shape)

    def step(self, t: Array, h: Any, u: Array, normals: Array) -> Array:
        """One path's step from time t."""
        problem = self.problem
        trend, loading = problem.trend(t, u), problem.loading(t, u)
        return problem.process.step(u, trend, jnp.zeros(()), loading, h, normals)

    def starts(self, key: Array, count: int) -> Array:
        """Starting points: a quarter at x0, the rest over any region."""
        process, region = self.problem.process, self.problem.region
        x = jnp.broadcast_to(process.x0, (count, process.dimension))
        if region is not None:
            drawn = jax.random.uniform(key, x.shape, minval=region.low, maxval=region.high)
            x = jnp.where(np.arange(count)[:, None] % 4 > 0, drawn, x)
        return process.coordinates(x)

    def points_at(self, key: Array, times: Array) -> Array:
        """One point from the law of the process at each of these times."""
        first, later = jax.random.split(key)
        h = times / self.hops

        def hop(index: Array, u: Array) -> Array:
            normals = self.normals(jax.random.fold_in(later, index), len(times))
            return jax.vmap(self.step)(index * h, h, u, normals)

        return jax.lax.fori_loop(0, self.hops, hop, self.starts(first, len(times)))


@jax.jit
def _value_at(surface: AbstractApproximation, t: Array, u: Array) -> Array:
    return surface(t, u)[0]


@jax.jit
def _terminal_misses(ground: Ground, seed: Seed) -> Array:
    problem = ground.problem
    u = ground.points_at(key_from(seed), jnp.full(1024, problem.horizon))
    known = jax.vmap(partial(ground.beneath, problem.horizon))(u)[0]
    return finite_or_zero(jax.vmap(problem.payoff)(u) - known)
