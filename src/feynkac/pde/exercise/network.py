"""The learned continuation value, and the stopping rule that follows from it."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.networks import MLP, Dense
from feynkac.pde.approximations import AbstractApproximation, finite_or_zero
from feynkac.pde.candidate import (
    CURVATURE_DIRECTIONS,
    SUMMARIES,
    TIME_FEATURES,
    Guess,
    Network,
    Payoff,
    Scales,
    Weights,
    narrowing,
    payoff_input,
)
from feynkac.pde.problem import SAME_TIME, SemilinearPDE

# Besides the usual inputs: two for the wait, and the obstacle with a sharper maximum and minimum.
CLOCKS, GATES = TIME_FEATURES + 2, SUMMARIES + 3
SHARPER = 0.35


class Inputs(NamedTuple):
    """What the network reads of the problem at a point."""

    payoff: Payoff
    reward: Payoff
    """The obstacle on the next date, or minus infinity where it is not defined."""
    wait: Array
    """The time until that date, or until the horizon if there is none."""


def inputs_at(problem: SemilinearPDE, spacing: Array, t: Array, u: Array) -> Inputs:
    """For American exercise, the next date is always `spacing` away."""
    horizon, dates, wait = problem.horizon, problem.exercise_times, spacing
    if dates is not None:
        wait = jnp.maximum(
            jnp.min(jnp.where(dates > t + SAME_TIME * horizon, dates, horizon)) - t, 0
        )
    reward, slope = jax.value_and_grad(problem.reward, 1)(jnp.minimum(t + wait, horizon), u)
    reward = jnp.where(reward < jnp.inf, reward, -jnp.inf)
    return Inputs(payoff_input(problem, u), Payoff(reward, finite_or_zero(slope)), wait)


class Continuation(Network):
    """The value of not stopping now. It is smoother than the solution, and gives the rule."""

    problem: SemilinearPDE = eqx.field(kw_only=True)
    reward_scales: Any = eqx.field(kw_only=True)
    """(3,): the obstacle's least value as an input, its centre and its inverse spread."""
    floor: Any = eqx.field(kw_only=True)
    """A level that the solution never falls below, so that stopping for it is pointless."""
    spacing: Any = eqx.field(kw_only=True)
    """The time between the dates that stand in for American exercise."""

    def stops(self, reward: Array, continuation: Array) -> Array:
        """The rule. A candidate that is the obstacle itself, to rounding, stops."""
        rounding = 4 * jnp.finfo(continuation.dtype).eps * jnp.abs(continuation)
        return (reward >= continuation - rounding) & (reward > self.floor)

    def guess(self, directions: Array, t: Array, u: Array, payoff: Payoff) -> Guess:
        return self.reading(directions, t, u, inputs_at(self.problem, self.spacing, t, u))

    def reading(self, directions: Array, t: Array, u: Array, inputs: Inputs) -> Guess:
        """`guess`, from all that it needs of the problem."""
        payoff, reward, wait = inputs
        evaluate = jax.value_and_grad(self._evaluate, argnums=(0, 1, 2), has_aux=True)
        (value, curvature), (slope, *through) = evaluate(
            u, payoff.value, reward.value, directions, t, wait
        )
        slope += through[0] * payoff.slope + through[1] * reward.slope
        if self.base is not None:
            base_value, base_slope = self.base(t, u)
            value, slope = value + base_value, slope + base_slope
        return Guess(value, slope, curvature)

    def _evaluate(
        self, u: Array, payoff: Array, reward: Array, directions: Array, t: Array, wait: Array
    ) -> tuple[Array, Array]:
        scales, weights = self.scales, self.weights
        clock, root = scales.clock(t)
        share = wait / scales.horizon
        clock = jnp.concatenate([clock, jnp.stack([4 * jnp.sqrt(share) - 1, 3 * share])])
        deviation = scales.deviation(t, u)
        lowest, centre, gain = self.reward_scales
        summaries = jnp.concatenate(
            [
                self._summaries(deviation, payoff, root),
                self._summaries(deviation, payoff, SHARPER * root)[2:],
                gain * (jnp.maximum(reward, lowest)[None] - centre),
            ]
        )

        inputs = deviation @ directions[:, :-CURVATURE_DIRECTIONS]
        inputs += weights.extras(jnp.concatenate([clock, summaries]))
        zoom = narrowing(root, inputs.size)
        outputs = 2 * weights.body(jax.nn.silu(inputs / zoom) * zoom)
        gates = 4 * jnp.tanh(outputs[1 : 1 + GATES] / 4)
        shape = outputs[0] + jnp.sum(gates * summaries)
        value = scales.level_at(t, weights.level) + scales.spread * shape
        return value, outputs[1 + GATES :] * (0.1 / root)


def random_weights(rng: np.random.Generator, scales: Scales, width: int) -> Weights:
    """Weights for which the continuation value is the survey's mean level."""
    extras = Dense.random(rng, CLOCKS + GATES, width, 0.6)
    loudness = np.repeat([1.0, 0.1, 1.0], [CLOCKS, GATES - 1, 1])[:, None]
    return replace(
        Weights.random(rng, scales, width),
        extras=Dense(extras.weight * loudness, rng.standard_normal(width) * 0.7),
        body=MLP.random(rng, [width, width, 1 + GATES + 4 + CURVATURE_DIRECTIONS]),
    )


class Stopped(AbstractApproximation):
    """The solution's surface: the obstacle where the rule stops, and else what continuing gives."""

    rule: Continuation
    step: Any
    """Of a backward Euler scheme, whose network leaves out one step's driver; otherwise zero."""
    own: AbstractApproximation | None = None
    """A named method's continuation value, to show in place of the rule's."""

    def __call__(self, t: Array, u: Array) -> tuple[Array, Array]:
        stops, continuation, slope = self.choice(t, u)
        reward, reward_slope = jax.value_and_grad(self.rule.problem.reward, 1)(t, u)
        return (
            jnp.where(stops, reward, continuation),
            jnp.where(stops, finite_or_zero(reward_slope), slope),
        )

    def choice(self, t: Array, u: Array) -> tuple[Array, Array, Array]:
        """Whether to stop, and the continuation value with its slope."""
        rule, problem = self.rule, self.rule.problem
        if self.own is None:
            value, slope, _ = rule.guess(rule.directions(), t, u, payoff_input(problem, u))
            source = jnp.where(self.step > 0, problem.source(t, u, value, slope), 0)
            value += self.step * source
        else:
            value, slope = self.own(t, u)
        value = jnp.where(t >= problem.horizon, problem.payoff(u), value)
        stops = problem.exercisable(t) & rule.stops(problem.reward(t, u), value)
        return stops, jnp.maximum(value, rule.floor), slope * (value > rule.floor)
