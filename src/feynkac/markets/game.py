"""One step of the game: trade, hold, then receive the noise.

Arrays start with an axis of points. They are JAX's in training and NumPy's in certificates.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from feynkac.markets.costs import TINY
from feynkac.markets.quadrature import Rule
from feynkac.markets.scaling import Model
from feynkac.markets.timetable import Stage, Timetable

SHORT_STEP = 1 / 512
"""The shortest scaled step over which float32 can still take differences."""


class Quote(NamedTuple):
    """Marginal costs before clearing, a limit on their size, and a correction to the price."""

    bids: Array
    ceiling: Array | None
    price: Array
    hedges: Any = None


class Candidate(Protocol):
    """Anything that can be played: a pytree that quotes."""

    def quote(self, model: Model, stage: Stage, x: Array, w: Array) -> Quote:
        """What the agents bid at one point."""


class Trade(NamedTuple):
    """A quote, with the marginal costs and rates that clear the market."""

    bids: Any
    marginal: Any
    rate: Any
    price: Any


Trader = Callable[[Stage, Any, Any], Trade]
"""Trades for n stages and J states at each: x has shape (n, J, N, A) and w (n, J, B)."""


class Points(NamedTuple):
    """States, and the step of length h that starts from each."""

    now: Stage
    later: Stage
    h: Any
    x: Any
    w: Any


class Outlook(NamedTuple):
    """The trade at each point, the deviations it leaves, and the trades after each of J shocks."""

    trade: Trade
    held: Any
    following: Trade


class Terms(NamedTuple):
    """The prices of one step, and how far the agents' first-order conditions are from holding.

    `deviation` is the return beyond the frictionless one at volatility `sigma`. `pull` is what one
    more unit would earn each agent over the step. `carry` is the return that the price's
    correction must pay.
    """

    deviation: Any
    sigma: Any
    exposure: Any
    pull: Any
    residual: Any
    carry: Any


def step_length(model: Model, timetable: Timetable) -> float:
    """The length of a game's steps, or of the step that stands for continuous time.

    Where the volatility itself jumps as agents change side, a longer step averages over the jumps.
    """
    if timetable.steps:
        return timetable.horizon / timetable.steps
    return 8 * SHORT_STEP if model.pricing and model.kinked else SHORT_STEP


def trade_at(model: Model, candidate: Candidate, stage: Stage, x: Array, w: Array) -> Trade:
    """Clear the market at one point."""
    return cleared_trade(model, candidate.quote(model, stage, x, w))


def cleared_trade(model: Model, quote: Quote) -> Trade:
    """The trade that one quote leads to."""
    marginal = model.costs.cleared(quote.bids)
    if quote.ceiling is not None:
        # The rate is homogeneous in the marginal cost, so shrinking all of them still clears.
        marginal /= jnp.maximum(1, jnp.abs(marginal).max(axis=0) / (quote.ceiling + TINY))
    rate = model.costs.rate(marginal)
    return Trade(quote.bids, marginal, rate - rate.mean(axis=0), quote.price)


def traced_trader(model: Model, candidate: Candidate) -> Trader:
    """A trader for use under `jit` and `grad`."""
    return jax.vmap(jax.vmap(lambda *point: trade_at(model, candidate, *point), (None, 0, 0)))


def trade_once(trader: Trader, stages: Stage, x: Any, w: Any) -> Trade:
    """Trades for one state at each stage."""
    return Trade(*(part[:, 0] for part in trader(stages, x[:, None], w[:, None])))


def look_ahead(model: Model, trader: Trader, points: Points, nodes: Any) -> Outlook:
    """Trade, then apply each standard normal shock in `nodes`, of shape (J, B) or (n, J, B)."""
    trade = trade_once(trader, points.now, points.x, points.w)
    held = points.x + points.h * trade.rate
    moves = points.h**0.5 * nodes
    states = held[:, None] + model.displacement(moves)
    return Outlook(trade, held, trader(points.later, states, points.w[:, None] + moves))


def expected_change(weights: Any, following: Any, present: Any) -> Any:
    """A rule's estimate of E[following] - present. Differencing first keeps float32 accurate."""
    changes = following[:, : weights.shape[-1]] - present[:, None]
    return (weights.reshape(weights.shape + (1,) * (changes.ndim - 2)) * changes).sum(axis=1)


def terms(model: Model, points: Points, outlook: Outlook, rule: Rule) -> Terms:
    """Price the step, with `rule` as the expectation over the outlook's first shocks.

    The return is the one that makes the sum of the agents' local bounds least.
    """
    trade, held, following = outlook
    drift = expected_change(rule.weights, following.marginal, trade.marginal) / points.h
    deviation = -model.shares @ drift
    sigma, carry = points.now.sigma, 0.0
    if model.pricing:
        impact, supply, endowment = model.pricing
        prices = learned_price(model, following)
        slope = expected_change(rule.weights * rule.nodes[:, 0], prices, prices[:, 0])
        guided, sigma = sigma, 1 + impact * (points.later.slope + slope / points.h**0.5)
        carry = (sigma - guided) * (supply * (sigma + guided) + endowment * points.w[:, 0])
    scale = sigma[:, None, None]
    exposure = model.exposure(held, points.w, scale)
    pull = deviation[:, None] - scale * model.risk_gradient(exposure)
    return Terms(deviation, sigma, exposure, pull, drift + pull, carry)


def learned_price(model: Model, trade: Trade) -> Any:
    """The price, less the expected dividend and the stage's own `level` and `slope`."""
    return trade.price - trade.marginal[..., 0] @ model.shares


def price_residual(points: Points, outlook: Outlook, priced: Terms, rule: Rule) -> Any:
    """The drift of the price's correction, less the return that it must pay."""
    drift = expected_change(rule.weights, outlook.following.price, outlook.trade.price) / points.h
    return drift - priced.carry


def local_bounds(model: Model, points: Points, residual: Any) -> Any:
    """The sum over agents of r^2 / (2c) at each point.

    The volatility in c is the stage's: a field must not lower its loss by raising its own.
    """
    return model.risk_conjugate(residual).sum(axis=1) / (points.now.sigma**2 + 1e-4)
