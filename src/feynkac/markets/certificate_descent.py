"""The default method: minimise the local form of the certificate."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.precision import on_host
from feynkac.core.training import Draw, Loss
from feynkac.markets.field import Field
from feynkac.markets.game import (
    Outlook,
    Points,
    local_bounds,
    look_ahead,
    price_residual,
    terms,
    traced_trader,
)
from feynkac.markets.guide import Guide
from feynkac.markets.methods import AbstractMarketMethod, Task
from feynkac.markets.network import AgentNetwork
from feynkac.markets.quadrature import Quadrature, Rule, hermite_rule
from feynkac.markets.scaling import Model
from feynkac.markets.simulation import Paths
from feynkac.markets.timetable import Timetable

STEPS_PER_POOL = 200
POOL_POINTS = 8192
LEAST_POOL_PATHS = 64
WIDENING = 0.4
"""Training paths get up to this much extra noise, so that the tails are learned too."""
LEAD = 0.7
"""The largest spread of the Brownian move that training paths make before they start."""
ENDS_SHARE = 0.1
"""The extra share of points near the start; half as many more lie near the horizon."""


class Batch(NamedTuple):
    """Points on recent paths. `weight` turns their mean into a share of the costs."""

    model: Model
    guide: Guide
    weight: Any
    rule: Any = None
    points: Any = None


def local_bound(network: AgentNetwork, batch: Batch) -> Array:
    """The summed bound with Y as the field gives it, and the price's own residual beside it."""
    model, guide, weight, rule, points = batch
    outlook = look_ahead(model, traced_trader(model, Field(guide, network)), points, rule.nodes)
    trade, held, following = outlook
    if not model.pricing:
        # Residuals do not see a shift common to all agents, so the next step need not be cleared.
        trade, following = (t._replace(marginal=t.bids) for t in (trade, following))
    priced = terms(model, points, Outlook(trade, held, following), rule)
    residual = priced.residual
    if model.pricing:
        # The price's residuals add up over the whole horizon, and feed back as far as it leans.
        emphasis = jnp.hypot(1, model.lean)
        residual += emphasis * price_residual(points, outlook, priced, rule)[:, None, None]
    return weight * local_bounds(model, points, residual).mean()


@dataclass(frozen=True, kw_only=True, repr=False)
class CertificateDescent(AbstractMarketMethod):
    """Train marginal costs on the certificate itself. The default for markets.

    The loss is the local bound on the summed regret, E sum h r^2 / (2c), where r is the residual
    of an agent's first-order condition over one step. It never rolls a backward equation forward,
    so long horizons are as stable as short ones, and a step's work does not depend on K.
    See `AbstractMarketMethod` for the options.
    """

    @property
    def loss(self) -> Loss:
        return local_bound

    def batches(self, task: Task) -> Draw:
        return _Sampler(task, self.batch_size)

    def example(self, task: Task) -> Batch:
        sampler, model = _Sampler(task, self.batch_size), task.game.model
        x = np.zeros((1, task.game.steps, *model.start.shape))
        w = np.zeros((1, task.game.steps, sampler.noises))
        return sampler.batch(Paths(x, w, x, w))


class _Sampler:
    """Draws points from a pool of paths, which it renews as the field changes."""

    def __init__(self, task: Task, batch_size: int | None) -> None:
        self.task, model = task, task.game.model
        self.noises = model.noise.shape[-1]
        work = np.sqrt(model.start.size) * max(1, self.noises / 2)
        self.size = batch_size or int(np.clip(2 ** np.round(np.log2(200 / work)), 4, 128))
        self.fixed = jax.device_put(
            Batch(model, task.guide, np.float64(model.horizon / task.costs))
        )
        self.drawn = 0
        asked, *certifying = task.timetables
        # Most batches go to the problem asked. The network sees the step length.
        self.turns = [t for other in certifying for t in (asked, asked, other)] or [asked]
        if asked.steps and model.pricing:
            # An endogenous volatility is defined by the fixed rule, so training must share it.
            self.one_noise_rule = Quadrature.of(model, task.game.h).fixed()
        else:
            rough = model.kinked and (asked.steps or model.pricing)
            self.one_noise_rule = hermite_rule(6 if rough else 4)

    def __call__(self, network: AgentNetwork, step: int) -> Batch:
        # Long games give large pools, which last longer.
        if self.drawn % (STEPS_PER_POOL * max(1, self.task.game.steps // 256)) == 0:
            self._renew(network)
        self.drawn += 1
        return self.batch(self.pool)

    def batch(self, pool: Paths) -> Batch:
        timetable = self.turns[self.drawn % len(self.turns)]
        return self.fixed._replace(rule=self._rule(), points=self._points(pool, timetable))

    def _renew(self, network: AgentNetwork) -> None:
        game, rng = self.task.game, self.task.rng
        game = replace(game, candidate=Field(self.task.guide, on_host(network)))
        wanted = min(POOL_POINTS, STEPS_PER_POOL * self.size) // game.steps
        paths = max(wanted, LEAST_POOL_PATHS)
        widening = 1 + WIDENING * rng.random((paths, 1, 1))
        tilt = np.maximum(rng.uniform(-0.5, 1.2, paths), 0)
        # Paths that all start at one point would say nothing of the slopes there.
        lead = LEAD * rng.random((paths, 1)) * rng.standard_normal((paths, self.noises))
        shocks = game.tilted(widening * game.shocks(rng, paths), lead, tilt)
        self.pool = game.simulate(shocks, lead=lead)

    def _rule(self) -> Rule:
        if self.noises == 1:
            return self.one_noise_rule
        return Rule(*(part[0] for part in Quadrature(self.noises).unbiased(self.task.rng, 1)))

    def _points(self, pool: Paths, timetable: Timetable) -> Points:
        rng, horizon, size = self.task.rng, timetable.horizon, self.size
        time = horizon * (np.arange(size) + rng.random(size)) / size
        near = np.minimum(rng.exponential(0.5, size) * rng.random(size), horizon)
        end = rng.random(size)
        time = np.select([end < ENDS_SHARE, end > 1 - ENDS_SHARE / 2], [near, horizon - near], time)
        path = rng.integers(len(pool.x), size=size)
        return self.task.game.points(pool, path, time, timetable, rng)
