"""Learn: regress the candidate on what its own paths go on to earn."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from feynkac.core.functions import Parameters
from feynkac.core.processes import AbstractProcess
from feynkac.pde.approximations import AbstractApproximation
from feynkac.pde.candidate import Network, Payoff, Scales, Weights
from feynkac.pde.paths import Paths
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.stretches import BLOCKS, Move

# Later surprises say little about an earlier slope, so its target forgets them at this rate.
SLOPE_MEMORY = 0.8
# In units of the value's spread.
LARGEST_LEVEL_MISS = 0.2
LARGEST_MISS = 20.0
RUNAWAY_GAP = 1000.0


class Batch(NamedTuple):
    """Paths that were walked with an earlier candidate."""

    process: AbstractProcess
    parameters: Parameters
    scales: Scales
    paths: Paths
    per_block: Array | int
    memory: Array | float
    """The share of each later block's surprise that a target keeps."""
    base: AbstractApproximation | None = None

    @classmethod
    def of(
        cls,
        problem: SemilinearPDE,
        scales: Scales,
        paths: Paths,
        per_block: int,
        memory: float = 1.0,
    ) -> Batch:
        """Leave out the payoff and the driver, so that problems share one compiled step."""
        parameters = {} if problem.process.exact else problem.parameters
        return cls(problem.process, parameters, scales, paths, per_block, memory)


def regression_loss(weights: Weights, batch: Batch) -> Array:
    """Least squares for the value and for the martingale, with the targets held fixed.

    The targets solve the equation linearised at the candidate, so training is Newton's method.
    """
    process, parameters, scales, paths, per_block, memory, base = batch
    network = Network(scales, weights, base)
    directions = network.directions()
    gaps = _gaps(paths, memory * jnp.array([1, SLOPE_MEMORY])) / scales.spread

    def change(t: Array, u: Array, payoff: Payoff, move: Move) -> Array:
        """How far the value and the martingale have come since the path was walked."""
        guess = network.guess(directions, t, u, payoff)
        loading = process.loading(parameters, t, u)
        martingale = network.martingale(directions, guess, loading, move.span, move.normal)
        return jnp.stack([guess.value - move.value, martingale - move.martingale]) / scales.spread

    # A runaway path has no say. It is also replaced, because zero times infinity is not zero.
    sound = _sound(paths, scales, gaps[..., 0])
    rows = jnp.where(sound, jnp.arange(len(sound)), jnp.argmax(sound))
    say = (sound / jnp.sum(sound))[:, None, None]
    fields = (paths.time, paths.point, paths.payoff_input, paths.move)
    points = jax.tree.map(lambda x: x[rows].reshape(-1, *x.shape[2:]), fields)
    changes = jax.vmap(change)(*points).reshape(gaps.shape)
    held = jax.lax.stop_gradient(changes)
    misses = _tempered(gaps[rows] - held, paths.time[rows, :, None] / scales.horizon, say)
    squares = jnp.sum(say * (misses + held - changes) ** 2, axis=(0, 1))
    loss = squares[0] / BLOCKS + per_block * squares[1]
    return jnp.where(jnp.mean(sound) > 0.25, loss, jnp.nan)


def _tempered(misses: Array, time: Array, say: Array) -> Array:
    """The misses, with outliers and the part that depends on time alone held in check.

    A wrong level says nothing about slopes. Left whole, a large one bends the surface to reach it.
    """

    def mean(array: Array) -> Array:
        return jnp.sum(say * array, axis=0)

    time = time - mean(time)
    level = mean(misses) + time * mean(time * misses) / (mean(time**2) + 1e-9)
    allowed = jnp.array([LARGEST_LEVEL_MISS, 0])
    return jnp.clip(misses - level, -LARGEST_MISS, LARGEST_MISS) + jnp.clip(
        level, -allowed, allowed
    )


def _sound(paths: Paths, scales: Scales, gap: Array) -> Array:
    """Which paths stayed finite and within reach of the others."""
    middle = scales.centre[0] + scales.centre[1] / 2
    reach = jnp.max(jnp.mean(((paths.point - middle) / scales.width) ** 2, axis=2), axis=1)
    finite = jnp.isfinite(reach) & (jnp.max(jnp.abs(gap), axis=1) < RUNAWAY_GAP)
    typical = jnp.exp(jnp.sum(jnp.where(finite, jnp.log1p(reach), 0)) / jnp.sum(finite))
    return finite & (reach < 30 * typical)


def _gaps(paths: Paths, memory: Array) -> Array:
    """Each recorded point's own lesson plus the surprises after it, for each of the memories."""
    (surprise, growth), (lesson, reach) = jax.tree.map(
        lambda x: x[..., None], (paths.surprise, paths.lesson)
    )
    later = [jnp.zeros_like(memory * surprise[:, 0])]
    for block in range(BLOCKS - 1, 0, -1):
        later.append(memory * (surprise[:, block] + growth[:, block] * later[-1]))
    return lesson + reach * jnp.stack(later[::-1], axis=1)
