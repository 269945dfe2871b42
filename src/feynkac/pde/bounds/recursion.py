"""Walk forward with a candidate's martingale, then run each bound backward along the path.

The martingale has mean zero for any candidate. Each backward step is increasing, and is convex and
above the scheme's step or concave and below it, so Jensen's inequality carries the bound to time 0.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from feynkac.core import loadings
from feynkac.core.compiling import program
from feynkac.core.randomness import Seed, key_from, stored_normals
from feynkac.pde.approximations import finite_or_zero
from feynkac.pde.bounds.claims import Claim
from feynkac.pde.bounds.drivers import driver_of_z, tangent
from feynkac.pde.bounds.envelopes import Envelope, envelopes
from feynkac.pde.bounds.schedules import Table
from feynkac.pde.candidate import Network, payoff_input
from feynkac.pde.exercise.network import Continuation
from feynkac.pde.problem import SemilinearPDE

SAFE_DEVIATIONS = 8.0
"""A normal passes this with probability 6e-16, which is less than the allowance for rounding."""


class Bridges(NamedTuple):
    """Conditions on each path's noise: direction . (W(T) - W(t)) = displacement."""

    direction: Any
    """(paths, m): a unit vector, or zero for a path with no condition."""
    displacement: Any


class Held(NamedTuple):
    """What a path keeps from the start of the scheme's step."""

    trend: Array
    loading: Array
    z: Array
    tilt: Array


class Gains(NamedTuple):
    """What adds up over the hedges of one step."""

    martingale: Array
    plain: Array
    """z.dW, with z held."""
    swing: Array
    """f_z.dW."""
    covariance: Array
    """Of the swing and the martingale."""


class Row(NamedTuple):
    """One hedging time of a path."""

    point: Any
    value: Any
    slope: Any
    """The candidate's z."""
    rate: Array
    rest: Array
    """The driver's tangent is rest + rate y + tilt.z."""
    rounding: Array
    """A bound on the rounding error of that tangent."""
    steepness: Array
    """|tilt|."""
    log_ratio: Array
    """The logarithm of the step's steered density over that which `Bridges` condition."""
    gains: Gains


class Sample(NamedTuple):
    """A batch of paths. Axes of length two are for the lower and the upper bound."""

    ends: Any
    """(paths, 2): samples whose plain or exponential means are the bounds."""
    controls: Any
    """(paths, 2): control variates for exponential means."""
    least_factor: Any
    """(paths, 2): the smallest slope of any backward step. A negative one voids that bound."""
    log_ratio: Any
    """(paths,): the sum of each row's."""
    rows: Row
    along: Any
    """(rows, paths, 2): `ends` as they were at each time."""


@partial(program, static_argnums=0)
def sample(
    paths: int,
    problem: SemilinearPDE,
    network: Network,
    claim: Claim,
    table: Table,
    start: Array,
    seed: Seed,
    bridges: Bridges,
) -> Sample:
    """From the table's first time and the coordinates `start`."""
    shape = (paths, problem.process.normals_per_noise, problem.noises)
    hedge = partial(_hedge, problem, network, network.directions(), claim, table)
    zero, still = jnp.zeros(()), jnp.zeros((paths, problem.noises))
    # A constant diffusion stays one matrix for all paths.
    axes = Held._make([0, None if problem.constant_loading else 0, 0, 0])
    step = jax.vmap(hedge, (None, 0, axes, 0, 0), (0, axes, 0, 0))

    def forward(index: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        u, held, bridges, rows = state
        key = jax.random.fold_in(key_from(seed), index)
        normals = stored_normals(key, paths * shape[1] * shape[2], table.last > 0).reshape(shape)
        u, held, bridges, row = step(index, u, held, bridges, normals)
        rows = jax.tree.map(lambda whole, new: whole.at[index].set(new), rows, row)
        return u, held, bridges, rows

    u = jnp.broadcast_to(start, (paths, len(start)))
    loading = jax.vmap(problem.loading, (None, 0), axes.loading)(zero, u)
    blank = jnp.zeros((len(table.times), paths))
    points, slopes = (jnp.zeros((len(blank), *x.shape)) for x in (u, still))
    rows = Row(points, blank, slopes, blank, blank, blank, blank, blank, Gains(*[blank] * 4))
    u, _, _, rows = jax.lax.fori_loop(
        0, table.last, forward, (u, Held(u, loading, still, still), bridges, rows)
    )
    payoff = jax.vmap(problem.payoff)(u)
    rows = rows._replace(
        point=rows.point.at[table.last].set(u), value=rows.value.at[table.last].set(payoff)
    )

    def backward(count: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        ends, gains, least, along = state
        index = table.last - count
        row = jax.tree.map(lambda x: x[index], rows)
        gains = jax.tree.map(jnp.add, gains, row.gains)
        back = partial(_back, problem, network, claim, table, index)
        earlier, factors = jax.vmap(back)(row._replace(gains=gains), ends)
        node = (table.ahead[index] > 0) | (count == 0)
        ends = jnp.where(node, earlier, ends)
        least = jnp.where(node, jnp.minimum(least, factors), least)
        gains = jax.tree.map(lambda x: jnp.where(node, 0, x), gains)
        return ends, gains, least, along.at[index].set(ends)

    ends = jnp.stack([payoff, payoff], axis=1)
    state = (ends, Gains(*[blank[0]] * 4), jnp.ones_like(ends), jnp.zeros((*blank.shape, 2)))
    ends, _, least, along = jax.lax.fori_loop(0, table.last + 1, backward, state)
    controls = _controls(claim, table, rows) if claim.entropic else jnp.zeros_like(ends)
    return Sample(ends, controls, least, rows.log_ratio.sum(axis=0), rows, along)


def _hedge(
    problem: SemilinearPDE,
    network: Network,
    directions: Array,
    claim: Claim,
    table: Table,
    index: Array,
    u: Array,
    held: Held,
    bridge: Bridges,
    normals: Array,
) -> tuple[Array, Held, Bridges, Row]:
    """One path's move to the next row. Outside backward Euler, f_z steers it."""
    t = table.times[index]
    h = table.times[index + 1] - t
    guess = network.guess(directions, t, u, payoff_input(problem, u))

    def renewed(new: Array, old: Array) -> Array:
        return jnp.where(table.ahead[index] > 0, new, old)

    loading = renewed(problem.loading(t, u), held.loading)
    z = loadings.transpose_times(loading, guess.slope)
    rate = rest = rounding = push = jnp.zeros(())
    tangent_z, tilt = z, jnp.zeros_like(z)
    if claim.reads_z:
        y, tangent_z = claim.select_tangent_point(guess.value, z)
        source, rate, tilt = tangent(problem, t, u, y, tangent_z)
        rounding = claim.bound_rounding(source, rate, y, tilt, tangent_z)
        # A slope that is not finite voids the path through `rest`; the path itself stays finite.
        rest = source - rate * y - jnp.sum(tilt * tangent_z)
        rate, tilt = rate - problem.discount, finite_or_zero(tilt)
    held = jax.tree.map(renewed, Held(problem.trend(t, u), loading, tangent_z, tilt), held)
    if claim.reads_z:
        push = jnp.where(table.explicit, 0, loadings.times(loading, held.tilt))
    # An exponential mean weights paths back from the candidate's steering, so bridges omit it.
    omitted = held.tilt * (claim.entropic & jnp.any(bridge.direction != 0))
    normal, bridge = _condition_normal(bridge, normals[0], h, table.times[table.last] - t)
    log_ratio = jnp.sum(omitted * (jnp.sqrt(h) * normal - h * omitted / 2))
    normals = normals.at[0].set(normal - jnp.sqrt(h) * omitted)
    noise = jnp.sqrt(h) * normals[0]
    gains = Gains(
        network.martingale(directions, guess, loading, h, normals[0]),
        jnp.sum(held.z * noise),
        jnp.sum(held.tilt * noise),
        h * jnp.sum(held.tilt * z),
    )
    moved = problem.process.step(u, held.trend, push, loading, h, normals)
    row = Row(u, guess.value, z, rate, rest, rounding, jnp.linalg.norm(tilt), log_ratio, gains)
    return moved, held, bridge, row


def _condition_normal(
    bridge: Bridges, normal: Array, h: Array, time_left: Array
) -> tuple[Array, Bridges]:
    """Return one step's normal under the bridge's law, and the condition on the later steps."""
    time_left = jnp.maximum(time_left, jnp.finfo(h.dtype).tiny)
    free = jnp.sum(bridge.direction * normal)
    conditioned = bridge.displacement * jnp.sqrt(h) / time_left
    conditioned += jnp.sqrt(jnp.maximum(1 - h / time_left, 0)) * free
    return (
        normal + (conditioned - free) * bridge.direction,
        bridge._replace(displacement=bridge.displacement - jnp.sqrt(h) * conditioned),
    )


def _back(
    problem: SemilinearPDE,
    network: Network,
    claim: Claim,
    table: Table,
    index: Array,
    row: Row,
    ends: Array,
) -> tuple[Array, Array]:
    """Both bounds at a node from those at the next, and the least slope of each map used."""
    t, ahead = table.times[index], table.ahead[index]

    def reflected(ends: Array) -> Array:
        """The rule's choice below, and hindsight's above."""
        if problem.obstacle is None:
            return ends
        assert isinstance(network, Continuation)
        reward = problem.reward(t, row.point)
        taken = jnp.stack([network.stops(reward, row.value), reward > ends[1]])
        return jnp.where(table.exercisable[index] & taken, reward, ends)

    if claim.reads_z:
        ends, factor = _linear_step(claim, table.explicit, ahead, row, ends)
        return reflected(ends), jnp.stack([factor, factor])

    def driver(y: Array) -> Array:
        return driver_of_z(problem, t, row.point, y, jnp.zeros(problem.noises))

    sides = envelopes(driver, row.value, claim)
    inner_rate = jnp.where(table.explicit, problem.discount, 0)

    def flow(ends: Array, h: Array) -> tuple[Array, Array]:
        both = [_flow(sides[i], ends[i], h, inner_rate, table.explicit) for i in range(2)]
        return jnp.stack([y for y, _ in both]), jnp.stack([factor for _, factor in both])

    ends = jnp.exp((inner_rate - problem.discount) * ahead) * (ends - row.gains.martingale)
    ends, first = flow(ends, jnp.where(table.explicit, ahead, ahead / 2))
    ends, second = flow(reflected(ends), jnp.where(table.explicit, 0, table.behind[index] / 2))
    return ends, jnp.minimum(first, second)


def _flow(
    envelope: Envelope, y: Array, h: Array, rate: Array, explicit: Array
) -> tuple[Array, Array]:
    """Euler's step, or Heun's: the mean of no step and two, which keeps order and convexity."""

    def euler(y: Array) -> tuple[Array, Array]:
        source, slope = envelope(y)
        return y + jnp.where(h > 0, h * (source - rate * y), 0), 1 + h * (slope - rate)

    once, first = euler(y)
    twice, second = euler(once)
    return (
        jnp.where(explicit, once, (y + twice) / 2),
        jnp.where(explicit, first, jnp.minimum(first, second)),
    )


def _linear_step(
    claim: Claim, explicit: Array, h: Array, row: Row, ends: Array
) -> tuple[Array, Array]:
    """The step whose driver is the tangent: backward Euler's, or else solved exactly."""
    gains, exponent = row.gains, h * row.rate
    rest = row.rest + jnp.array([-1, 1]) * row.rounding
    if claim.entropic:
        return ends - gains.plain + h * rest, jnp.ones(())
    surprise = ends - gains.martingale
    weighted = (1 + exponent) * surprise + gains.swing * (surprise - row.value) + gains.covariance
    small = jnp.abs(exponent) < 1e-12
    annuity = jnp.where(small, 1, jnp.expm1(exponent) / jnp.where(small, 1, exponent))
    exact = jnp.exp(exponent) * surprise + h * annuity * rest
    factor = 1 + exponent - SAFE_DEVIATIONS * jnp.sqrt(h) * row.steepness
    return jnp.where(explicit, weighted + h * rest, exact), jnp.where(explicit, factor, 1)


def _controls(claim: Claim, table: Table, rows: Row) -> Array:
    """The rest of the martingale, weighted as the exponential has grown so far."""
    earned = table.ahead[:, None] * rows.rest - rows.gains.plain
    excess = jnp.cumsum(earned, axis=0) - earned + rows.value - rows.value[0]
    weights = jnp.exp(jnp.clip(claim.tilts * excess[..., None], -3, 3))
    return jnp.sum(weights * (rows.gains.martingale - rows.gains.plain)[..., None], axis=0)
