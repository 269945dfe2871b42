"""The rollout and loss of both algorithms, for one path of any forward-backward system."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class State(NamedTuple):
    """X, the Y that is rolled forward, the learned field at X, and whatever else a step needs.

    `rolled` has a leading axis of one or two replicas. Two let a step carry noise of its own:
    their misses are multiplied, not squared, so that independent noise does not bias the loss.
    """

    x: Array
    rolled: Array
    learned: Array
    memo: Any = None


class Rollout(NamedTuple):
    """The squared miss at the horizon, its mean along the way, and the state after each step."""

    terminal: Array
    tracking: Array
    states: State

    @property
    def loss(self) -> Array:
        """What both algorithms descend. Past 1 it is damped, or one runaway path rules a batch."""
        total = self.terminal + self.tracking
        return jnp.clip(total, -1, 1) + jnp.sign(total) * jnp.log(jnp.maximum(jnp.abs(total), 1))


def roll(
    advance: Callable[[State, Array, Any], State],
    payoff: Callable[[Array], Any],
    first: State,
    inputs: Any,
    *,
    shares: Array,
    size: Array,
    feedback: Array | bool,
) -> Rollout:
    """Step by `advance(state, steering y, input)`. Each step has its share of the tracking loss.

    With `feedback` (Algorithm 2) the field steers, and it and Y are drawn to each other. Without
    (Algorithm 1) Y steers, and the field is fitted to it. Misses are in units of `size`.
    """

    def squared(miss: Array) -> Array:
        return jnp.mean((miss[0] / size) * (miss[-1] / size))

    def step(state: State, given: Any) -> tuple[State, Any]:
        state = advance(state, jnp.where(feedback, state.learned, state.rolled.mean(axis=0)), given)
        aim = jnp.where(feedback, state.rolled, jax.lax.stop_gradient(state.rolled))
        return state, (state, squared(aim - state.learned))

    last, records = jax.lax.scan(step, first, inputs)
    states, misses = records
    return Rollout(squared(last.rolled - payoff(last.x)), shares @ misses, states)
