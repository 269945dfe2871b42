"""Direct minimisation of the planner's cost (Carmona and Lauriere, their first method)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.training import Draw, Loss
from feynkac.markets.field import Field
from feynkac.markets.game import trade_at
from feynkac.markets.guide import Guide
from feynkac.markets.market import Market
from feynkac.markets.methods import AbstractMarketMethod, Task, require_exogenous
from feynkac.markets.network import AgentNetwork
from feynkac.markets.scaling import Model
from feynkac.markets.timetable import Stage

POSITIONS_PER_BATCH = 4096


class Batch(NamedTuple):
    """The stages at both ends of each step, and Brownian increments of shape (P, K, B)."""

    model: Model
    guide: Guide
    weight: Any
    now: Stage
    later: Stage
    moves: Any = None


def planner_cost(network: AgentNetwork, batch: Batch) -> Array:
    """The mean of the trading and tracking costs along the batch's paths."""
    model, guide = batch.model, batch.guide
    h = model.horizon / batch.moves.shape[1]
    unused = jnp.zeros(batch.moves.shape[2])

    def step(x: Array, given: tuple[Stage, Stage, Array]) -> tuple[Array, Array]:
        now, later, move = given
        rate = trade_at(model, Field(guide, network), now, x, unused).rate
        held, jump = x + h * rate, model.displacement(move)
        cost = h * jnp.sum(held * model.risk_gradient(held) / 2 + model.costs.paid(rate))
        # This has mean zero whatever the weights are, and cancels most of the gradient's noise.
        luck = -jnp.sum(guide.linear(later, held, unused) * jump)
        return held + jump, cost - luck

    def path(moves: Array) -> Array:
        return jax.lax.scan(step, model.start, (batch.now, batch.later, moves))[1].sum()

    return batch.weight * jax.vmap(path)(batch.moves).mean()


@dataclass(frozen=True, kw_only=True, repr=False)
class CostMinimisation(AbstractMarketMethod):
    """Simulate the market and descend on the costs that the agents bear together.

    Under exogenous volatility the equilibrium minimises that sum. The result is certified
    afterwards, like any other. See `AbstractMarketMethod` for the options.
    """

    learning_rate: float = 0.003

    @property
    def loss(self) -> Loss:
        return planner_cost

    def check(self, market: Market) -> None:
        reason = "only then does the equilibrium minimise the total cost"
        require_exogenous(market, "CostMinimisation", reason)

    def batches(self, task: Task) -> Draw:
        game = task.game
        left = np.arange(game.steps, 0, -1)
        stages = (game.timetable.stages.take(left), game.timetable.stages.take(left - 1))
        fixed = jax.device_put(Batch(game.model, task.guide, np.float64(1 / task.costs), *stages))
        affordable = POSITIONS_PER_BATCH // (game.steps * game.model.start.size)
        paths = self.batch_size or int(np.clip(affordable, 4, 64))
        return lambda *_: fixed._replace(moves=np.sqrt(game.h) * game.shocks(task.rng, paths))
