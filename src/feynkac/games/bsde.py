"""Best responses by deep BSDE, with the noise-free cost to go as a control variate.

Paths follow the last stage's policies. Each player's value is rolled forward along them, and its
mismatch with her terminal cost is the loss (Han, Hu and Long; Naito et al. for the expansion).
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from feynkac.control.losses import Rows, improvement_loss
from feynkac.control.networks import Actor, Critic, Weights
from feynkac.control.paths import TIMES, over_rows, rollout
from feynkac.control.survey import exploring_offsets
from feynkac.control.system import System
from feynkac.control.trainer import BOLDNESS, Trainer
from feynkac.core.compiling import program
from feynkac.core.randomness import Seed, draw_seed, key_from, stream
from feynkac.core.training import Training

PATHS, SHORTEST = 32, 64
EXPANSION_STEPS = 8
_BSDE = 30


class Batch(NamedTuple):
    """Rows that are the steps of whole paths, seat after seat."""

    rows: Rows
    change: Any
    """How each step moved the state."""
    guess: Any
    slope: Any
    """The control variate at each seat's first row, and its gradient at every row."""


def respond(
    trainer: Trainer, training: Training, rivals: Actor, chi: float, steps: int, rate: float
) -> Training:
    """Train (actor, critic) weights towards each player's best response to `rivals`."""
    game, scales = trainer.host, trainer.scales
    equation, rivals = trainer.equation(training.weights[1]), jax.device_put(rivals)
    length = trainer.options.steps or max(SHORTEST, 2 * TIMES * trainer.grid.per_block)

    def draw(_: Any, step: int) -> Batch:
        rng = stream(trainer.options.seed, _BSDE, step)
        starts = trainer.survey.starts(game.x0, rng)[0, :PATHS]
        offsets = exploring_offsets(scales.ranges, BOLDNESS, rng)[0, :PATHS]
        seats = trainer.seats(1, rng)
        return _batch(equation, rivals, length, starts, offsets, seats, chi, draw_seed(rng))

    return trainer.train(_loss, lambda _: draw, training, steps, rate)


def _expansion(game: System, critic: Critic, seat: Array, t: Array, x: Array) -> Array:
    """Order zero: the cost of the noise-free path under constant actions. Its gradient is the
    order-one z. An anchored critic already holds the terminal cost, so that is taken off."""
    action, h = critic.scales.ranges.centre, (game.horizon - t) / EXPANSION_STEPS

    def step(x: Array, t: Array) -> tuple[Array, Array]:
        return x + h * game.trend(t, x, action), h * game.cost(t, x, action)[seat]

    last, costs = jax.lax.scan(step, x, t + h * jnp.arange(EXPANSION_STEPS))
    held = critic.final(game, x, seat) if critic.anchored else 0
    return jnp.sum(costs) + critic.final(game, last, seat) - held


@partial(program, static_argnums=2)
def _batch(
    equation: Any,
    rivals: Actor,
    length: int,
    starts: Array,
    offsets: Array,
    seats: Array,
    chi: float,
    seed: Seed,
) -> Batch:
    game = equation.system
    normals = jax.random.normal(key_from(seed), (PATHS, length, game.noises))
    offsets = jnp.repeat(offsets[:, None], length, axis=1)
    paths = jax.vmap(partial(rollout, game, rivals), out_axes=1)(starts, normals, offsets)
    time, points = paths.times[:, 0], paths.states[:-1]

    actions = over_rows(partial(rivals.act, game))(time, points)
    time, points, actions, change = (
        jnp.concatenate([x] * len(seats))
        for x in (time, points, actions, jnp.diff(paths.states, axis=0))
    )
    seat = jnp.repeat(seats, length)
    expansion = jax.value_and_grad(partial(_expansion, game, equation.critic), 2)
    guess, slope = (
        chi * jnp.nan_to_num(x, posinf=0, neginf=0)
        for x in over_rows(expansion, 2)(seat, time, points)
    )
    weight = jnp.full(len(time), 1 / len(time))
    rows = Rows(equation, time, weight, seat, points, actions, paths.states[-1], seed)
    return Batch(rows, change, guess[::length], slope)


def _loss(weights: tuple[Weights, Weights], batch: Batch) -> Array:
    rows = batch.rows
    game, critic = rows.equation.system, rows.equation.critic.with_weights(weights[1])
    length = len(rows.time) // len(batch.guess)

    def step(t: Array, seat: Array, x: Array, action: Array, change: Array, known: Array) -> tuple:
        slope = known + jax.grad(lambda x: critic.value(game, t, x, seat))(x)

        def hamiltonian(action: Array, slope: Array) -> Array:
            return game.cost(t, x, action)[seat] + game.trend(t, x, action) @ slope

        rise = slope @ change - game.horizon / length * hamiltonian(action, slope)
        return rise, jax.grad(hamiltonian)(action, stop_gradient(slope))

    def ends(seat: Array) -> Array:
        first = jax.vmap(lambda x: critic.value(game, rows.time[0], x, seat))(rows.point[0])
        return first - jax.vmap(lambda x: critic.final(game, x, seat))(rows.last_point)

    def terminal_loss(joint: Array) -> tuple[Array, Array]:
        given = (rows.time, rows.seat, rows.point, joint, batch.change, batch.slope)
        rises, gradient = over_rows(step, 2)(*given)
        seats = rows.seat[::length]
        miss = batch.guess + jax.vmap(ends)(seats) + rises.reshape(-1, length, PATHS).sum(axis=1)
        # The value's level is the mean mismatch, and needs no learning.
        return jnp.mean(jnp.var(miss / critic.scales.spread[seats, None], axis=1)), gradient

    return improvement_loss(weights[0], rows, terminal_loss)
