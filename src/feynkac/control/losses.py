"""What the actor and the critic descend."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from feynkac.control.networks import Actor, Critic, Weights
from feynkac.control.paths import over_rows, rollout
from feynkac.control.residuals import Equation
from feynkac.control.system import System
from feynkac.core import loadings
from feynkac.core.randomness import Seed, key_from

# A residual counts for at most this many times its row's mean size.
OUTLIER = 8.0
# Residuals partly cancel along a path, and a terminal mismatch does not.
MISMATCH_WEIGHT = 20.0


class Rows(NamedTuple):
    """Points for training, in rows that share a time and a seat. The critic's weights are ignored.

    Keep to two batch axes: a third, even of length one, makes XLA's gradients four times slower.
    """

    equation: Equation
    time: Any
    weight: Any
    """The share of the horizon that each row stands for."""
    seat: Any
    point: Any
    action: Any
    """What the players do, unless they are being improved."""
    last_point: Any
    seed: Seed


def evaluation_loss(weights: Weights, rows: Rows) -> Array:
    """The squared residual of the equation of the rows' own actions."""
    return _galerkin(weights, rows, rows.action)[0]


def iteration_loss(weights: tuple[Weights, Weights], rows: Rows) -> Array:
    """Policy iteration: the critic evaluates the actor, which descends its Hamiltonian."""
    return improvement_loss(weights[0], rows, partial(_galerkin, weights[1], rows))


def improvement_loss(
    weights: Weights, rows: Rows, judge: Callable[[Array], tuple[Array, Array]]
) -> Array:
    """Improve the player in each row's seat against the others' actions there.

    For joint actions, `judge` gives the critic's own loss and its Hamiltonians' gradients.
    """
    system, scales = rows.equation.system, rows.equation.critic.scales
    actor = Actor(scales, weights)

    def own(t: Array, seat: Array, x: Array) -> Array:
        return actor.intended(system, t, x, seat=seat)

    intended = over_rows(own, 2)(rows.time, rows.seat, rows.point)
    chosen = over_rows(system.actions.project, 0)(stop_gradient(intended))
    seated = (rows.seat[:, None] == np.arange(system.players))[:, None, :, None]
    loss, gradient = judge(jnp.where(seated, chosen[:, :, None], rows.action))
    gradient = jnp.nan_to_num(jnp.sum(jnp.where(seated, gradient, 0), axis=2), posinf=0, neginf=0)
    # Passing straight through the projection lets an action that is stuck outside come back.
    pull = gradient - over_rows(system.actions.blocked, 0)(chosen, gradient)
    scale = scales.ranges.scale[rows.seat, None]
    pull *= (
        scale
        * system.horizon
        / scales.spread[rows.seat, None, None]
        * jnp.sqrt(_nearness(rows))[..., None]
    )
    descent = (
        jnp.mean(jnp.sum(stop_gradient(pull) * intended / scale, axis=2), axis=1) @ rows.weight
    )
    return _reporting(descent + loss, loss)


def _galerkin(weights: Weights, rows: Rows, actions: Array) -> tuple[Array, Array]:
    """The critic's loss, and the Hamiltonians' gradients in the actions."""
    live = rows.equation._replace(critic=rows.equation.critic.with_weights(weights))
    held = stop_gradient(live)
    spread = held.critic.scales.spread

    def row(t: Array, seat: Array, x: Array, action: Array, key: Array) -> tuple[Array, ...]:
        def label(x: Array, action: Array, probes: Array) -> tuple[Array, Array]:
            return jax.grad(held.hamiltonian(t, seat, x, probes), has_aux=True)(action)

        def residual(x: Array, action: Array, probes: Array) -> Array:
            return live.hamiltonian(t, seat, x, probes)(action)[1]

        # The square of a sampled residual is biased; the product of two independent ones is not.
        first, second = held.probes(key, 2, len(x))
        gradient, known = jax.vmap(label)(x, action, first)
        known -= held.probe_noise(t, seat, x, action, first)
        moving = jax.vmap(residual)(x, action, second if held.is_exact else second[:, :2])
        unit = held.system.horizon / spread[seat]
        return unit * known, unit * moving, gradient

    keys = jax.random.split(key_from(rows.seed), len(rows.time))
    known, moving, gradient = jax.vmap(row)(rows.time, rows.seat, rows.point, actions, keys)
    nearness = _nearness(rows)
    known = _centred(_tempered(_centred(known, nearness)), nearness)
    size = jnp.sqrt(jnp.mean(nearness * known**2, axis=1))
    # Errors add up over time like the residual's size, not like its square.
    say = 2 * rows.weight / (1 + size / (jnp.mean(size) + 1e-30))
    squares, slope = (say @ jnp.mean(nearness * known * x, axis=1) for x in (known, moving))
    mismatch = over_rows(live.mismatch)(rows.seat, rows.last_point) / spread[rows.seat, None]
    ending = MISMATCH_WEIGHT * jnp.mean(_centred(mismatch, jnp.ones(mismatch.shape)) ** 2)
    return _reporting(2 * slope, squares) + ending, gradient


class Shocks(NamedTuple):
    """Noise for paths that are differentiated."""

    system: System
    actor: Actor
    critic: Critic | None
    """If given, it cancels most of the noise in the gradient."""
    point: Any
    seats: Any
    normals: Any


def scouting_loss(polynomial: Array, shocks: Shocks) -> Array:
    """With no critic, gradients are so noisy that they are trusted with the linear part alone."""
    return pathwise_loss(replace(shocks.actor.weights, polynomial=polynomial), shocks)


def pathwise_loss(weights: Weights, shocks: Shocks) -> Array:
    """Each path's simulated cost to the player in its seat, as a function of her own actions."""
    system, critic = shocks.system, shocks.critic
    actor = Actor(shocks.actor.scales, weights)
    scales, held = actor.scales, stop_gradient(actor)

    def cost(offsets: Array, x: Array, seat: Array, normals: Array) -> tuple[Array, Any]:
        path = rollout(system, held, x, normals, offsets)
        total = path.total(system)[seat]
        if critic is not None:

            def surprise(t: Array, x: Array, action: Array, normal: Array) -> Array:
                slope = jax.grad(lambda x: critic.value(system, t, x, seat))(x)
                return slope @ loadings.times(system.loading(t, x, action), normal)

            surprises = jax.vmap(surprise)(path.times, path.states[:-1], path.actions, normals)
            total -= jnp.sqrt(system.horizon / len(normals)) * jnp.sum(surprises)
        return total / scales.spread[seat], path

    offsets = jnp.zeros((*shocks.normals.shape[:2], *scales.ranges.scale.shape))
    (total, path), gradient = jax.vmap(jax.value_and_grad(cost, has_aux=True))(
        offsets, shocks.point, shocks.seats, shocks.normals
    )
    # A path that left the finite numbers has no say.
    sound = jnp.isfinite(total + jnp.sum(gradient, axis=(1, 2, 3)))
    scale = scales.ranges.scale[shocks.seats]
    pull = gradient[np.arange(len(sound)), :, shocks.seats].swapaxes(0, 1)
    pull = jnp.where(sound[:, None], pull * scale, 0)
    # Costs can fall by many orders of magnitude, faster than the optimiser forgets their size.
    pull /= jnp.max(jnp.abs(pull)) + 1e-30
    pull /= jnp.sqrt(jnp.mean(pull**2)) + 1e-30
    states = jnp.where(sound[:, None, None], path.states[:, :-1], system.x0).swapaxes(0, 1)
    seats = jnp.broadcast_to(shocks.seats, states.shape[:2])
    raw = over_rows(partial(actor.raw, system))(path.times[0], stop_gradient(states), seats)
    descent = jnp.mean(stop_gradient(pull) * raw / scale)
    return _reporting(descent, jnp.sum(jnp.where(sound, total, 0)) / jnp.sum(sound))


def _nearness(rows: Rows) -> Array:
    """Points far out in a heavy tail have huge gradients, and would drown the rest."""
    white = over_rows(lambda seat, x: rows.equation.critic.scales.inputs(x, seat)[0])(
        rows.seat, rows.point
    )
    return 1 / (1 + jnp.mean(white**2, axis=2) / 8)


def _centred(array: Array, weights: Array) -> Array:
    """What depends on time alone is fitted apart, and must not bend the critic."""
    return array - jnp.average(array, -1, weights, keepdims=True)


def _tempered(array: Array) -> Array:
    limit = OUTLIER * jnp.mean(jnp.abs(array), axis=1, keepdims=True)
    return jnp.clip(array, -limit, limit)


def _reporting(descent: Array, value: Array) -> Array:
    """The gradient of `descent`, with `value` to report."""
    return descent - stop_gradient(descent) + stop_gradient(value)
