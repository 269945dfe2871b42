"""Chords from a policy's action to other feasible ones, and the Hamiltonian's rise along them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.control.actions import AbstractActions
from feynkac.control.paths import GROUP, GROUPS, TIMES
from feynkac.control.residuals import Equation
from feynkac.control.system import System
from feynkac.core import loadings
from feynkac.core.compiling import program
from feynkac.core.randomness import Seed, key_from

FRACTIONS = np.array([0.0, 0.05, 0.1, 1.0])
"""Of a chord, at which the Hamiltonian is read."""
REPLICATES = GROUP // len(FRACTIONS)
# The two ends' actions are held for this share of the time left. Longer is quieter, but blurs.
HOLD = 0.1
# They are held on until they are this share of the coming noise apart, or a jump in the terminal
# cost would rarely, and then hugely, come between them.
REACH = 0.6
FURTHEST = 1e6


class Rise(NamedTuple):
    """The Hamiltonian's rise along chords. Fields have shape (GROUPS, TIMES, REPLICATES)."""

    slope: np.ndarray
    curvature: np.ndarray
    end: np.ndarray
    room: np.ndarray
    """How many chords' lengths stay feasible."""

    @classmethod
    def of(cls, objective: np.ndarray, error: np.ndarray, room: np.ndarray) -> Rise:
        values = np.moveaxis(objective.reshape(GROUPS, TIMES, REPLICATES, -1), 3, 0)
        near, far, end = (values[1:] - values[0]) / FRACTIONS[1:, None, None, None]
        end = np.where(np.isfinite(end), end, np.inf)
        return cls(
            2 * near - far + error,
            (far - near) / FRACTIONS[1],
            end + error,
            room[..., None] + 0 * error,
        )

    def best(self, replicates: slice) -> tuple[np.ndarray, np.ndarray]:
        """The best share of the chord to move, and what it gains."""
        slope, curvature, end, room = (field[..., replicates].mean(axis=2) for field in self)
        # A policy that is far off must show it, and not only one chord's worth.
        furthest = np.where(curvature > 0, room, 1)
        step = np.clip(
            -slope / np.maximum(2 * curvature, 1e-300 + 1e-9 * np.abs(slope)), 0, furthest
        )
        gain = -step * (slope + step * curvature)
        return np.where(-end > gain, 1.0, step), np.maximum(gain, -end)


def feasible_lengths(actions: AbstractActions, action: np.ndarray, chord: np.ndarray) -> np.ndarray:
    ahead = np.where(chord > 0, np.asarray(actions.high), np.asarray(actions.low)) - action
    room = np.divide(ahead, chord, out=np.full(chord.shape, np.inf), where=chord != 0)
    return np.clip(room.min(axis=(2, 3)), 1, 1 if actions.has_one_scale else FURTHEST)


def conjugate_directions(hessians: np.ndarray) -> np.ndarray:
    """Rows that the mean Hessian makes orthogonal; the axes themselves if it is diagonal."""
    signs = np.sign(np.trace(hessians, axis1=2, axis2=3))[..., None, None]
    sizes, axes = np.linalg.eigh(np.mean(signs * hessians, axis=0))
    sizes = np.abs(sizes) / (np.abs(sizes).max(axis=1, keepdims=True) + 1e-300) + 1e-4
    directions = np.linalg.inv(np.linalg.cholesky((axes * sizes[:, None]) @ axes.mT))
    return directions / np.abs(directions).max(axis=2, keepdims=True)


@program
def own_hessians(equation: Equation, time: Array, point: Array, action: Array, seed: Seed) -> Array:
    """Each head's Hamiltonian's Hessian in her own action: shape (points, heads, m, m)."""

    def at(t: Array, x: Array, action: Array, probes: Array, seat: Array) -> Array:
        hamiltonian = equation.hamiltonian(t, seat, x, probes)
        return jax.hessian(lambda own: hamiltonian(action.at[seat].set(own))[0])(action[seat])

    seats, probes = jnp.arange(equation.critic.scales.heads), equation.probes(key_from(seed), TIMES)
    over_seats = jax.vmap(at, (None, None, None, None, 0))
    return jax.vmap(over_seats, (0, 0, 0, 0, None))(time, point, action, probes, seats)


@jax.jit
def feasible_chords(actions: AbstractActions, action: Array, direction: Array) -> Array:
    """Both ways along a direction, and their reflections, which slide along the set's faces."""

    def at(action: Array, direction: Array) -> Array:
        def chords(moves: Array) -> Array:
            return jax.vmap(actions.project)(action + moves) - action

        direct = chords(jnp.stack([direction, -direction]))
        return jnp.vstack([direct, chords(-direct)])

    return jax.vmap(jax.vmap(at))(action, direction)


@program
def branches(
    system: System, time: Array, span: Array, x: Array, action: Array, chord: Array, seed: Seed
) -> tuple[Array, Array]:
    """Where holding each end's action leads, and for how long it is held.

    Each point gains axes for the replicates, the ends and the noise's sign.
    """

    def at(t: Array, span: Array, x: Array, action: Array, chord: Array, dice: Array) -> tuple:
        ends = jnp.stack([action, action + chord])
        trend = jax.vmap(system.trend, (None, None, 0))(t, x, ends)
        loading = jax.vmap(system.loading, (None, None, 0))(t, x, ends)
        noise = jnp.sqrt(jax.vmap(loadings.variances)(loading).mean(axis=0)) + 1e-30
        travel = jnp.linalg.norm((trend[1] - trend[0]) / noise)
        shock, longest = jnp.zeros((REPLICATES, *trend.shape)), 1e4
        if system.controlled_noise:  # A shock along one axis of many may be longer.
            shock, longest = _added_noise(loading, dice), min(system.dimension, 1 / HOLD)
        span = jnp.clip(REACH * jnp.sqrt(span / HOLD) / travel, span, longest * span)
        centre = x + span * (trend - trend.mean(axis=0))
        return centre[:, None] + jnp.sqrt(span) * shock[:, :, None] * np.array([[1], [-1]]), span

    dice = jax.random.uniform(key_from(seed), (GROUPS, TIMES, REPLICATES))
    return jax.vmap(jax.vmap(at))(time, span, x, action, chord, dice)


def _added_noise(loading: Array, dice: Array) -> Array:
    """Shocks for each end, whose mean squares differ as the ends' covariances do.

    Each takes one axis of that difference. The noise that both ends share would only blur it.
    """
    if loading.ndim == 2:
        size, axes = jnp.sqrt(jnp.sum(loading**2, axis=0)) + 1e-30, jnp.eye(loading.shape[1])
        changes = (loading[1] / size) ** 2 - (loading[0] / size) ** 2
    else:
        size = jnp.sqrt(jnp.sum(loading**2, axis=(0, 2))) + 1e-30
        before, after = loading / size[:, None]
        changes, axes = jnp.linalg.eigh(after @ after.T - before @ before.T)
    running = jnp.cumsum(jnp.abs(changes))
    chosen = jnp.argmax(running >= dice[:, None] * running[-1], axis=1)
    end = (changes[chosen, None] > 0) == np.array([False, True])
    return end[..., None] * (jnp.sqrt(running[-1]) * size * axes.T[chosen])[:, None]
