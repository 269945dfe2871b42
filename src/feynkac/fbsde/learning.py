"""The loss of a coupled FBSDE under either algorithm, and its batches."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core import loadings
from feynkac.core.precision import on_host
from feynkac.fbsde.field import Field, Network
from feynkac.fbsde.methods import AbstractRolloutMethod
from feynkac.fbsde.rollout import State, roll
from feynkac.fbsde.schemes import Rule, Scheme

SPACING = 1 / 1024
"""The share of the horizon over which float32 can still take second differences."""
POINTS_PER_BATCH = 512
EXACT_NOISES = 4
"""Up to this many Brownian motions, one replica takes the whole trace of u's Hessian."""
FENCE = 4.0
"""Where paths only choose the points, they are kept within this many spreads of the usual states,
so that a field's early errors cannot explode them."""
WIDENING = 1.0
"""Such paths also get up to this much extra noise, so that the tails are learned too."""
LEAD = 0.2
"""Paths that all start at one point would say nothing of the slopes there."""


class Batch(eqx.Module):
    """Paths, by their starts (P, d) and moves (P, K, m), on a grid of K + 1 `times`.

    `spans` is the time that the defect at the start of each step stands for.
    """

    field: Field
    scheme: Scheme
    times: Any
    spans: Any
    starts: Any
    moves: Any
    rules: Rule | None
    fence: Any
    feedback: bool = eqx.field(static=True)


def rollout_loss(network: Network, batch: Batch) -> Array:
    """The mean over the batch's paths."""
    field, times = replace(batch.field, network=network), batch.times
    problem, lengths = field.problem, jnp.diff(times)

    def euler(state: State, y: Array, given: Any) -> State:
        t, h, _, move, _ = given
        z = field.z(t, state.x, y)
        sigma = problem.loading(t, state.x, y, z)
        x = state.x + h * problem.trend(t, state.x, y, z) + loadings.times(sigma, move)
        rolled = state.rolled - h * problem.source(t, state.x, state.rolled[0], z) + z @ move
        return State(x, rolled, field.value(t + h, x))

    def second_order(state: State, y: Array, given: Any) -> State:
        """Y takes all of u's surprise, so Y - u moves only by the residuals, whatever the step."""
        t, h, span, move, rule = given
        reading = batch.scheme.read(field, t, state.x, y, move, rule)
        x = state.x + h * reading.drift + reading.shock
        if batch.feedback:
            # Otherwise the loss could fall by steering paths away from where the field is wrong.
            x = jax.lax.stop_gradient(jnp.clip(x, *batch.fence))
        learned = field.value(t + h, x)
        miss = state.rolled - state.learned - span * reading.defect - reading.slip
        return State(x, learned + miss, learned)

    def path(start: Array, moves: Array, rules: Rule | None) -> Array:
        first = field.value(times[0], start)
        replicas = rules.weights.shape[1] if rules else 1
        return roll(
            second_order if rules else euler,
            problem.payoff,
            State(start, jnp.tile(first, (replicas, 1)), first),
            (times[:-1], lengths, batch.spans, moves, rules),
            shares=lengths / field.span,
            size=field.scales.size,
            feedback=batch.feedback,
        ).loss

    return jax.vmap(path)(batch.starts, batch.moves, batch.rules).mean()


@dataclass(frozen=True, eq=False)
class Batches:
    """Draws batches of `steps` steps. Paths start near `origin`, towards typical `states`."""

    field: Field
    method: AbstractRolloutMethod
    steps: int
    continuous: bool
    origin: np.ndarray
    states: np.ndarray
    rng: np.random.Generator

    def __call__(self, network: Network, step: int) -> Batch:
        field, method, steps, rng = self.field, self.method, self.steps, self.rng
        noises, origin = field.problem.noises, self.origin
        paths = method.batch_size or int(np.clip(POINTS_PER_BATCH // steps, 8, 128))
        grid = np.linspace(0, field.span, steps + 1)
        spans = np.diff(grid)
        if self.continuous and method.second_order:
            grid[1:-1] = (np.arange(steps - 1) + rng.random()) * field.span / (steps - 1)
            spans = np.diff([0, *(grid[1:-1] + grid[:-2]) / 2, field.span])
        scheme = Scheme(SPACING * grid[-1] if self.continuous else spans[0], self.continuous)
        towards = self.states[rng.integers(len(self.states), size=paths)] - origin
        starts = origin + LEAD * rng.random((paths, 1)) * towards
        moves = np.sqrt(np.diff(grid))[:, None] * rng.standard_normal((paths, steps, noises))
        if self.continuous and method.second_order:
            moves *= 1 + WIDENING / noises**0.5 * rng.random((paths, 1, 1)) ** 3
        rules = self._rules(scheme, paths) if method.second_order else None
        times = field.scales.time + grid
        return Batch(
            self._fixed, scheme, times, spans, starts, moves, rules, self._fence, method.feedback
        )

    @cached_property
    def _fixed(self) -> Field:
        return jax.device_put(on_host(self.field))

    @cached_property
    def _fence(self) -> np.ndarray:
        reach = FENCE * np.maximum(self.field.scales.spread, self.states.std(axis=0))
        return np.stack([self.states.min(axis=0) - reach, self.states.max(axis=0) + reach])

    def _rules(self, scheme: Scheme, paths: int) -> Rule:
        noises = self.field.problem.noises
        few = noises <= EXACT_NOISES
        replicas, most = 1 if few and self.continuous else 2, EXACT_NOISES if few else 1
        if not self.continuous:
            return next(scheme.rules(self.rng, (paths, self.steps, replicas), noises, most))
        drawn = islice(scheme.rules(self.rng, (paths, replicas), noises, most), self.steps)
        return Rule(*(np.stack(part, axis=1) for part in zip(*drawn, strict=True)))
