"""The accounts of each step of a played game, from which certificates and estimates are summed."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermevander

from feynkac.markets.game import Points, Trader, expected_change, learned_price, look_ahead, terms
from feynkac.markets.quadrature import Quadrature, Rule
from feynkac.markets.scaling import Model
from feynkac.markets.simulation import Game, Paths

ENTRIES_PER_CHUNK = 500_000
HERMITE_DEGREE = 4


class Entry(NamedTuple):
    """One step at some points. See `Terms` for the first three.

    `martingale` is the surprise in the next marginal costs, and `luck` that in the costs still to
    come; both have mean zero exactly. Over the step, the price that mu and sigma give moves away
    from the candidate's own by `price_gap`, of which `price_drift` is predictable.
    """

    deviation: Any
    sigma: Any
    pull: Any
    marginal: Any
    rate: Any
    martingale: Any
    cost: Any
    luck: Any
    price: Any
    price_gap: Any
    price_drift: Any


def accounts(game: Game, paths: Paths, rng: np.random.Generator, law: Rule | None = None) -> Entry:
    """An entry for each path and step. A discrete `law` replaces the normal law of the shocks."""
    leading = paths.shock.shape[:2]
    remaining = np.tile(game.timetable.stages.remaining[:0:-1], leading[0])
    starts = (paths.x[:, :-1], paths.w[:, :-1], paths.shock)
    x, w, shock = (a.reshape(-1, *a.shape[2:]) for a in starts)
    quadrature = Quadrature.of(game.model, game.h)
    fixed = law or quadrature.fixed()
    size = max(1, ENTRIES_PER_CHUNK // (2 * len(fixed.weights) * x[0].size))
    parts = []
    for first in range(0, len(x), size):
        some = slice(first, first + size)
        points = Points(*game.timetable.pair(remaining[some], game.h), game.h, x[some], w[some])
        random = law or quadrature.unbiased(rng, len(points.x))
        parts.append(entries(game.model, game.trader, points, fixed, random, shock[some]))
    columns = map(np.concatenate, zip(*parts, strict=True))
    return Entry(*(column.reshape(leading + column.shape[1:]) for column in columns))


def entries(
    model: Model, trader: Trader, points: Points, fixed: Rule, random: Rule, shock: np.ndarray
) -> Entry:
    """Price each step by the `fixed` rule, and centre surprises by the unbiased `random` one."""
    count, h = len(shock), points.h
    nodes = [np.broadcast_to(r.nodes, (count, *r.nodes.shape[-2:])) for r in (fixed, random)]
    outlook = look_ahead(model, trader, points, np.concatenate([*nodes, shock[:, None]], axis=1))
    trade, _, following = outlook
    priced = terms(model, points, outlook, fixed)
    skipped = len(fixed.weights)
    marginals = following.marginal[:, skipped:]
    tracking = priced.exposure * model.risk_gradient(priced.exposure) / 2
    price = learned_price(model, trade)
    price_gap = price_drift = np.zeros(count)
    if model.pricing:
        prices = learned_price(model, following)[:, skipped:]
        owed = price + h * (priced.carry + priced.deviation[:, 0])
        slope = (priced.sigma - 1) / model.pricing.impact - points.later.slope
        price_gap = owed + slope * np.sqrt(h) * shock[:, 0] - prices[:, -1]
        price_drift = -expected_change(random.weights, prices, owed)
    return Entry(
        priced.deviation,
        priced.sigma,
        priced.pull,
        trade.marginal,
        trade.rate,
        martingale=-expected_change(random.weights, marginals, marginals[:, -1]),
        cost=h * np.sum(tracking + model.costs.paid(trade.rate), axis=(1, 2)),
        luck=np.sqrt(h) * _luck(model, fixed, following.marginal[:, :skipped], shock),
        price=price + points.now.level + points.now.slope * points.w[:, 0],
        price_gap=price_gap,
        price_drift=price_drift,
    )


def _luck(model: Model, rule: Rule, marginals: np.ndarray, shock: np.ndarray) -> np.ndarray:
    """Integrate the gradient of the costs to come, -Y, as a series of Hermite polynomials.

    Each polynomial of the shock has mean zero, so errors in the coefficients bias nothing.
    """
    gradients = -np.tensordot(marginals, model.noise, axes=2) * rule.weights[:, None]
    if shock.shape[1] == 1:
        norms = [math.factorial(degree + 1) for degree in range(HERMITE_DEGREE + 1)]
        series = gradients[..., 0] @ hermevander(rule.nodes[:, 0], HERMITE_DEGREE) / norms
        return np.sum(series * hermevander(shock[:, 0], HERMITE_DEGREE + 1)[:, 1:], axis=1)
    along = (gradients @ shock[..., None])[..., 0]
    curvature = np.sum(along * (shock @ rule.nodes.T), axis=1) - np.sum(
        gradients * rule.nodes, (1, 2)
    )
    return along.sum(axis=1) + curvature / 2
