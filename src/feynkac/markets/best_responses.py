"""Every agent's best response to a frozen return, by Algorithm 2.

The return is a function of the market's state, which moves under the last cleared strategies and
which no agent affects. She steers only her own gap from her place in that state. Her marginal cost
is the field at the state, less a learned slope times that gap.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.training import Draw, Loss
from feynkac.fbsde.rollout import Rollout, State, roll
from feynkac.markets.accounts import accounts
from feynkac.markets.field import Field
from feynkac.markets.game import cleared_trade
from feynkac.markets.market import Market
from feynkac.markets.methods import Task, require_exogenous
from feynkac.markets.network import AgentNetwork
from feynkac.markets.quadrature import Quadrature
from feynkac.markets.rollouts import Course, RolloutTraining, stepped_timetables

POOL_BATCHES = 12

Return = Sequence[tuple[float, Field]]
"""A weighted mean of the returns that some fields imply."""


class FrozenPaths(NamedTuple):
    """The market's states (P, K + 1, N, A), and each step's rates, return and Brownian move."""

    x: Any
    rate: Any
    deviation: Any
    move: Any


class Batch(NamedTuple):
    """`chi` is the weight of the analytic slope."""

    course: Course
    chi: Any
    paths: FrozenPaths


@jax.jit
def respond(network: AgentNetwork, batch: Batch) -> Rollout:
    """Each path's rollout. A state's x is the agents' gaps, and its memo the rates just traded."""
    course = batch.course
    model, guide, stages = course.model, course.guide, course.stages

    def bid(stage: Any, x: Array) -> tuple[Array, Array, Any]:
        quote = Field(guide, network).quote(model, stage, x, jnp.zeros(model.noise.shape[-1]))
        stiffness = guide.stiffness(stage)
        level = jnp.mean(stiffness * guide.spread * quote.hedges.level, axis=0)
        slope = stiffness * (batch.chi + quote.hedges.slope)
        return cleared_trade(model, quote).marginal + level, slope, quote.hedges

    def advance(state: State, y: Array, given: Any) -> State:
        h, held, frozen_rate, deviation, surprise, marginal, slope = given
        rate = model.costs.rate(y)
        gap = state.x + h * (rate - frozen_rate)
        rolled = state.rolled + h * (model.risk_gradient(held + gap) - deviation) + surprise
        return State(gap, rolled, marginal - slope * gap, rate)

    def path(frozen: FrozenPaths) -> Rollout:
        marginals, slopes, hedges = jax.vmap(bid)(stages, frozen.x)
        lengths, hedges = course.lengths, jax.tree.map(lambda part: part[:-1], hedges)
        held = frozen.x[:-1] + lengths[:, None, None] * frozen.rate
        later = stages.take(np.s_[1:])
        surprises = jax.vmap(course.martingale)(hedges, later, held, frozen.move, lengths)
        zero = jnp.zeros_like(model.start)
        return roll(
            advance,
            jnp.zeros_like,
            State(zero, marginals[:1], marginals[0], zero),
            (lengths, held, frozen.rate, frozen.deviation, surprises, marginals[1:], slopes[1:]),
            shares=lengths / model.horizon,
            size=course.size,
            feedback=True,
        )

    return jax.vmap(path)(batch.paths)


def response_loss(network: AgentNetwork, batch: Batch) -> Array:
    """The mean over the batch's paths."""
    return respond(network, batch).loss.mean()


@dataclass(frozen=True, kw_only=True, repr=False)
class BestResponses(RolloutTraining):
    """One stage of fictitious play, against the return `frozen`."""

    chi: float = 1.0
    frozen: Return = ()

    @property
    def loss(self) -> Loss:
        return response_loss

    def check(self, market: Market) -> None:
        require_exogenous(market, "FictitiousPlay", "it updates only the return")

    def batches(self, task: Task) -> Draw:
        size, count = self.paths(task), POOL_BATCHES * self.paths(task)
        pools = [self.fresh(task, turn, count) for turn in range(len(stepped_timetables(task)))]

        def draw(_: Any, step: int) -> Batch:
            pool, chosen = pools[step % len(pools)], task.rng.choice(count, size, replace=False)
            return pool._replace(paths=FrozenPaths(*(part[chosen] for part in pool.paths)))

        return draw

    def example(self, task: Task) -> Batch:
        game, count = task.game, self.paths(task)
        x = np.zeros((count, game.steps + 1, *game.model.start.shape))
        paths = FrozenPaths(x, x[:, 1:], x[:, 1:, 0], game.shocks(task.rng, count))
        return Batch(self.courses(task)[0][0], np.float64(self.chi), paths)

    def fresh(self, task: Task, turn: int, count: int) -> Batch:
        """New paths of one of the task's games, with the frozen return along them."""
        game = replace(task.game, timetable=stepped_timetables(task)[turn])
        played = game.simulate(game.shocks(task.rng, count))
        rule = Quadrature.of(game.model, game.h).fixed()
        deviation = sum(
            weight * accounts(replace(game, candidate=field), played, task.rng, rule).deviation
            for weight, field in self.frozen
        )
        parts = (played.x, played.rate, np.asarray(deviation), np.sqrt(game.h) * played.shock)
        padding = [(0, 0), (0, task.game.steps - game.steps), (0, 0), (0, 0)]
        paths = FrozenPaths(*(np.pad(part, padding[: part.ndim]) for part in parts))
        return Batch(self.courses(task)[turn][0], np.float64(self.chi), paths)
