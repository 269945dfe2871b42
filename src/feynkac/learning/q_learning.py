"""Exploratory mean-variance selection (Wang and Zhou, 2020) by q-learning (Jia and Zhou, 2023).

Units are fixed so that one set of learning rates serves every asset: the horizon is 1, wealth
starts at 0 and aims at `GAIN`, and returns have the volatility `VOLATILITY`.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from feynkac.core.randomness import Seed, key_from, stored_normals

GAIN, VOLATILITY, TEMPERATURE = 0.4, 0.2, 0.1
EPISODES_PER_BATCH = 10
_LEVEL_RATE = 0.05
_ADAM = optax.scale_by_adam()


class Weights(NamedTuple):
    """The policy is u ~ Normal(-slope (x - level), temperature exp(decay tau) / (2 variance))."""

    slope: Any
    log_variance: Any
    decay: Any
    """Stands for the squared Sharpe ratio."""
    linear: Any
    quadratic: Any


_START = Weights(0.0, np.log(0.1), 0.1, 0.0, 0.0)
_RATES = Weights(0.015, 0.003, 0.003, 0.003, 0.003)


def _directions(weights: Weights, gap: Array, push: Array, temperature: Array) -> Array:
    """The martingale conditions of one episode, from x - level and u + slope (x - level).

    Each is the temporal differences times a test function: the derivative of q for the policy's
    weights, and of V for the others. Minimising their squares would measure quadratic variation.
    """
    steps = len(push)
    left = 1 - np.arange(steps + 1) / steps
    discount, variance = jnp.exp(-weights.decay * left), jnp.exp(weights.log_variance)
    risk, pull = gap**2 * discount, variance * discount[:-1] * push
    value = risk + weights.linear * left + weights.quadratic * left**2
    entropy = jnp.log(np.pi * temperature) - weights.log_variance + weights.decay * left[:-1]
    differences = jnp.diff(value) - (pull * push + temperature / 2 * entropy) / steps
    tests = Weights(
        2 * pull * gap[:-1],
        pull * push - temperature / 2,
        -(left * risk)[:-1],
        left[:-1],
        left[:-1] ** 2,
    )
    return jnp.stack(tests) @ differences


@partial(jax.jit, static_argnames=("steps", "batches"))
def train(
    returns: Array, temperature: Array, seed: Seed, *, steps: int, batches: int
) -> tuple[Array, Array]:
    """The `Weights` and the level after each batch of episodes on random windows of `returns`."""

    def episode(level: Array, state: Any, draws: tuple[Array, Array]) -> tuple[Any, Array]:
        (vector, moments), (first, noise) = state, draws
        weights, window = Weights(*vector), jax.lax.dynamic_slice(returns, (first,), (steps,))
        exponent = weights.decay * (1 - np.arange(steps) / steps) - weights.log_variance
        push = jnp.sqrt(temperature / 2) * jnp.exp(exponent / 2) * noise
        moves = (1 - weights.slope * window, push * window)
        last, gaps = jax.lax.scan(lambda gap, move: (gap * move[0] + move[1], gap), -level, moves)
        ascent = _directions(weights, jnp.append(gaps, last), push, temperature)
        ascent, moments = _ADAM.update(ascent, moments)
        return (vector + np.array(_RATES) * ascent, moments), last + level

    def batch(carry: Any, key: Array) -> tuple[Any, tuple[Array, Array]]:
        (state, level), (where, what) = carry, jax.random.split(key)
        firsts = jax.random.randint(where, (EPISODES_PER_BATCH,), 0, len(returns) - steps + 1)
        noise = stored_normals(what, EPISODES_PER_BATCH * steps, temperature > 0)
        state, wealth = jax.lax.scan(
            partial(episode, level), state, (firsts, noise.reshape(-1, steps))
        )
        level = level - _LEVEL_RATE * (wealth.mean() - GAIN)
        return (state, level), (state[0], level)

    start = jnp.array(_START)
    keys = jax.random.split(key_from(seed), batches)
    return jax.lax.scan(batch, ((start, _ADAM.init(start)), jnp.array(GAIN)), keys)[1]
