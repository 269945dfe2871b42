"""The learned equilibrium: control variate plus network."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from feynkac.markets.costs import TINY
from feynkac.markets.game import SHORT_STEP, Quote
from feynkac.markets.guide import Guide
from feynkac.markets.network import AgentNetwork
from feynkac.markets.scaling import Model
from feynkac.markets.timetable import Stage


class Field(NamedTuple):
    """Marginal costs and the price, as functions of time and state. Exact without a network."""

    guide: Guide
    network: AgentNetwork | None

    def quote(self, model: Model, stage: Stage, x: Array, w: Array) -> Quote:
        """What the agents bid at one point."""
        guide = self.guide
        if self.network is None:
            return Quote(guide.linear(stage, x, w), None, jnp.zeros(()))
        bids, gap = guide.bids(model, stage, x, w)
        exposure = model.exposure(x, w, stage.sigma)
        clocks = _clocks(model, stage, guide.speed)
        sizes = jnp.sqrt(jnp.diag(model.covariance))
        correlation = _off_diagonal(model.covariance / jnp.outer(sizes, sizes))
        outputs, hedges = self.network(
            jnp.concatenate([guide.traits, clocks], axis=-1),
            _signed_inputs(model, guide, gap, exposure, w),
            correlation,
        )
        # The correction is relative to the usual bid, or to this one where it is larger.
        usual = guide.stiffness(stage) * guide.spread
        amplitude = usual * jnp.sqrt(1 + (bids / (usual + TINY)) ** 2)
        bids += amplitude * (outputs[..., 0] + outputs[..., 1] @ correlation)
        # No sensible trade overshoots this far. Under steep costs an untrained network's would.
        reach = 2 * jnp.max(jnp.abs(gap) + jnp.abs(exposure) + guide.spread, axis=0)
        ceiling = model.costs.marginal(reach / jnp.maximum(stage.step, SHORT_STEP))
        price = self._price(model, stage, outputs[:, 0, 2].mean())
        return Quote(bids, jax.lax.stop_gradient(ceiling), price, hedges)

    def _price(self, model: Model, stage: Stage, output: Array) -> Array:
        """The correction to the discounted dividend, which gathers until the horizon."""
        if not model.pricing or self.network is None:
            return jnp.zeros(())
        impact, supply, endowment = model.pricing
        speed = self.guide.speed.mean()
        stiffness = self.guide.risk * jnp.tanh(self.guide.speed * model.horizon) / self.guide.speed
        tilt = impact * model.shares @ jnp.abs(stiffness * model.noise[..., 0])[:, 0]
        trend = supply * stage.remaining * (_clocks(model, stage, speed) @ self.network.trend)
        load = jnp.abs(supply) + jnp.abs(endowment) * jnp.sqrt(model.horizon)
        return tilt * (trend + load * jnp.tanh(speed * stage.remaining) / speed * output)


def _clocks(model: Model, stage: Stage, speed: Array) -> Array:
    """The time that remains, seen at several scales, then the length of a step and a constant."""
    pace = jnp.maximum(speed, 1 / model.horizon) * stage.remaining
    whole = jnp.broadcast_to(stage.remaining / model.horizon, pace.shape)
    clocks = jnp.stack([jnp.tanh(2 * pace), jnp.tanh(pace / 2), whole], axis=-1)
    step = jnp.stack([jnp.tanh(stage.step * speed), jnp.ones_like(pace)], axis=-1)
    return jnp.concatenate([2 * clocks - 1, step], axis=-1)


def _signed_inputs(model: Model, guide: Guide, gap: Array, exposure: Array, w: Array) -> Array:
    pull = model.risk_gradient(exposure) / guide.risk
    lengths = jnp.stack([gap, exposure, pull], axis=-1) / guide.spread[..., None]
    near = gap / jnp.minimum(guide.length, guide.spread)
    # Far from its aim an agent's inputs grow like square roots, and so stay in the trained range.
    inputs = [lengths * jax.lax.rsqrt(jnp.sqrt(1 + lengths**2 / 4))]
    inputs.append((2 * near * jax.lax.rsqrt(1 + near**2))[..., None])
    market = jnp.zeros(4)
    if model.pricing:
        _, supply, endowment = model.pricing
        level = w[0] / jnp.sqrt(model.horizon)
        market = jnp.stack(
            [level, jnp.tanh(w[0]), jnp.tanh(10 * supply), level * jnp.tanh(endowment)]
        )
    inputs.append(jnp.broadcast_to(market, (*gap.shape, 4)))
    return jnp.concatenate(inputs, axis=-1)


def _off_diagonal(correlation: Array) -> Array:
    """The other assets' weights, scaled so that averaging with them keeps sizes near one."""
    others = correlation - jnp.eye(len(correlation))
    return others / jnp.maximum(1, jnp.abs(others).sum(axis=1).max())
