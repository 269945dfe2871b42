"""One time step of DBDP: its sample, its loss, and the exact solve for its last layer."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core import loadings
from feynkac.core.compiling import program
from feynkac.core.randomness import Seed, key_from
from feynkac.pde.approximations import AbstractApproximation, finite_or_zero
from feynkac.pde.candidate import payoff_input
from feynkac.pde.ground import Ground
from feynkac.pde.heads import MAIN_ROWS, SlopeNetwork, ValueNetwork
from feynkac.pde.problem import SAME_TIME

MINIBATCHES = 8
"""In the sample that a round of training draws, and on which it solves for the last layer."""
RIDGE = 1e-4


class TimeStep(NamedTuple):
    """From `time` to `end`."""

    time: Any
    end: Any
    is_last: Any
    may_exercise: Any
    """At its end."""


class Pair(eqx.Module):
    """U_i and Z_i."""

    values: ValueNetwork
    slopes: SlopeNetwork | None

    def __call__(self, ground: Ground, t: Array, u: Array) -> tuple[Array, Array]:
        if self.slopes is None:
            return self.values.value_and_slope(ground, t, u)
        return self.values.value(ground, t, u), self.slopes.slope(ground, t, u)


class Sample(NamedTuple):
    """Points X_i, each moved by dW and by -dW. The loss of such a pair splits into two squares."""

    ground: Ground
    step: TimeStep
    points: Array
    shocks: Array
    """sigma dW."""
    even: Array
    odd: Array
    """Half the sum, and half the difference, of U_{i+1} after the two moves."""


def step_loss(pair: Pair, sample: Sample) -> Array:
    """The method's loss, in units of the value's spread."""

    def squares(u: Array, *rest: Array) -> Array:
        even, odd = _misses(sample, u, *rest, *pair(sample.ground, sample.step.time, u))
        return even**2 + odd**2

    return jnp.mean(jax.vmap(squares)(*sample[2:]))


def _misses(sample: Sample, *at_point: Array) -> tuple[Array, Array]:
    (u, shock, even, odd, value, slope), (t, end, *_) = at_point, sample.step
    earned = (end - t) * sample.ground.problem.source(t, u, value, slope)
    spread = sample.ground.scales.spread
    return (even - value + earned) / spread, (odd - slope @ shock) / spread


@partial(program, static_argnums=4)
def draw_sample(ground: Ground, later: Pair, step: TimeStep, seed: Seed, batch: int) -> Sample:
    problem, count, h = ground.problem, MINIBATCHES * batch, step.end - step.time
    first, second = jax.random.split(key_from(seed))
    points, normals = (
        ground.points_at(first, jnp.full(count, step.time)),
        ground.normals(second, count),
    )

    def target(u: Array, normals: Array) -> Array:
        moved = ground.step(step.time, h, u, normals)
        value = later.values.value(ground, step.end, moved)
        if problem.obstacle is not None:
            reward = problem.reward(step.end, moved)
            value = jnp.where(step.may_exercise, jnp.maximum(value, reward), value)
        return jnp.where(step.is_last, problem.payoff(moved), value)

    def noises(u: Array, normals: Array) -> tuple[Array, Array]:
        """sigma dW, and the unit noise that moves furthest along the survey's first direction."""
        loading = problem.loading(step.time, u)
        main = loadings.transpose_times(loading, ground.scales.main_direction())
        main = finite_or_zero(main / jnp.linalg.norm(main))
        shock = jnp.sqrt(h) * loadings.times(loading, normals[0])
        return shock, jnp.zeros_like(normals).at[0].set(main)

    shocks, main = jax.vmap(noises)(points, normals)
    moves = jnp.concatenate([normals, -normals, np.sqrt(3) * main, -np.sqrt(3) * main, 0 * main])
    up, down, left, right, middle = jnp.split(jax.vmap(target)(jnp.tile(points, (5, 1)), moves), 5)
    # The curvature along that direction, times a Hermite polynomial of mean zero, is most of the
    # target's noise. Taking it out changes the expected loss by a constant.
    hermite = jnp.sum(main * normals, axis=(1, 2)) ** 2 - jnp.sum(main**2, axis=(1, 2))
    even = (up + down) / 2 - (left + right - 2 * middle) / 6 * hermite
    return Sample(ground, step, points, shocks, even, (up - down) / 2)


def minibatch(sample: Sample, key: Array, step: Array) -> Sample:
    rows = (x.reshape(MINIBATCHES, -1, *x.shape[1:])[step % MINIBATCHES] for x in sample[2:])
    return Sample(sample.ground, sample.step, *rows)


@program
def solve_last_layer(pair: Pair, sample: Sample) -> tuple[Pair, Array]:
    """Gauss-Newton steps, exact but for the driver's curvature. Also give the loss."""
    if pair.slopes is not None and pair.slopes.head is not None:
        pair = replace(pair, slopes=_solve_slopes(pair.slopes, sample))
    ground, head, (t, end, *_) = sample.ground, pair.values.head, sample.step

    def rows(u: Array, shock: Array, even: Array, odd: Array) -> list[tuple[Array, Array]]:
        """Each miss at a point, with how fast the head reduces it."""
        payoff, (value, slope) = payoff_input(ground.problem, u), pair(ground, t, u)
        slopes = jax.grad(ground.problem.source, (2, 3))(t, u, value, slope)
        rate, push = ((end - t) * finite_or_zero(x) for x in slopes)
        features, change = jax.linearize(partial(pair.values.features, ground, t), u, payoff.value)
        of_even, of_odd = _misses(sample, u, shock, even, odd, value, slope)
        if pair.slopes is not None:
            return [(of_even, (1 - rate) * features)]
        pushed, shocked = (change(move, move @ payoff.slope) for move in (push, shock))
        return [(of_even, (1 - rate) * features - pushed), (of_odd, shocked)]

    change, loss = _least_squares(jax.vmap(rows)(*sample[2:]))
    return replace(pair, values=replace(pair.values, head=head + change.reshape(head.shape))), loss


def _solve_slopes(slopes: SlopeNetwork, sample: Sample) -> SlopeNetwork:
    """Only the head's main rows. By gradient steps alone, Z would lag several steps behind."""
    ground, (t, end, *_) = sample.ground, sample.step
    unit = jnp.sqrt(ground.scales.horizon / (end - t))

    def row(u: Array, shock: Array, odd: Array) -> tuple[Array, Array]:
        miss = (odd - slopes.slope(ground, t, u) @ shock) / ground.scales.spread
        return unit * miss, slopes.features(ground, t, u, unit * shock)

    change, _ = _least_squares([jax.vmap(row)(sample.points, sample.shocks, sample.odd)])
    return replace(slopes, head=slopes.head.at[:MAIN_ROWS].add(change.reshape(MAIN_ROWS, -1)))


def _least_squares(parts: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """The change that best cancels misses (n,) with features (n, k), and the loss that is left."""
    count = len(parts[0][0])
    gram = sum(features.T @ features for _, features in parts) / count
    pull = sum(misses @ features for misses, features in parts) / count
    # Rounding can make an eigenvalue negative, above all at time zero, where all points agree.
    sizes, axes = jnp.linalg.eigh(gram)
    change = axes @ (pull @ axes / (jnp.abs(sizes) + RIDGE * jnp.mean(sizes) + 1e-30))
    return change, sum(jnp.mean(misses**2) for misses, _ in parts) - change @ pull


class StepwiseSurface(AbstractApproximation):
    """U_i and Z_i, each held from t_i to the next time. Under an obstacle, the value of waiting."""

    ground: Ground
    times: Any
    pairs: Pair
    is_gradient: ClassVar[bool] = False

    def first_step(self) -> StepwiseSurface:
        """The surface at time zero, in shapes that do not depend on the grid."""
        return StepwiseSurface(
            self.ground, *jax.tree.map(lambda x: x[:1], (self.times, self.pairs))
        )

    def __call__(self, t: Array, u: Array) -> tuple[Array, Array]:
        times = jnp.asarray(self.times)
        index = jnp.sum(times[1:] <= t + SAME_TIME * self.ground.problem.horizon)
        pair = jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], self.pairs)
        return pair(self.ground, times[index], u)
