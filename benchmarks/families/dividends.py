"""Seeded two-agent dividend markets with power costs, compared with a grid solution."""

import numpy as np
from market_grid import solve_market

import feynkac as fk
from families import Case


def get_price_and_volatility(solution):
    estimates = (solution.initial_price, solution.initial_volatility)
    return fk.Estimate([e.value for e in estimates], [e.error for e in estimates])


def draw_market(rng):
    """Draw a market with unit horizon and dividend volatility, and state it in random units."""
    aversion = rng.uniform(0.5, 1.2) * rng.permutation([1, rng.uniform(1.2, 4)])
    shares = aversion[::-1] / aversion.sum()
    pooled_aversion = aversion[0] * shares[0]
    # A negative total endowment amplifies errors in the volatility; a positive one damps them.
    total_endowment = rng.uniform(-0.6, 0.6) / pooled_aversion
    hedge = rng.choice([-1, 1]) * rng.uniform(0.3, 1.2)
    endowments = shares * total_endowment + [hedge, -hedge]
    supply = rng.uniform(0, 0.8) / pooled_aversion
    exponent, reversion_time = rng.uniform(1.25, 1.9), 10 ** rng.uniform(-0.9, -0.2)
    deviation = abs(hedge) * np.sqrt(reversion_time)
    scale = aversion.mean() * deviation ** (exponent + 2) / abs(hedge) ** (2 * exponent)
    offset = rng.integers(2) * rng.normal(0, deviation)
    positions = shares * supply + [offset, -offset]

    time, price, quantity = 10 ** rng.uniform([-2, -1, 0], [2, 3, 9])
    value = price * quantity
    return fk.Market(
        aversion / value,
        endowments * value / time,
        supply * quantity,
        time,
        fk.PowerCost(scale * value / time * (time / quantity) ** exponent, exponent),
        positions * quantity,
        dividend=fk.Dividend(rng.uniform(2, 5) * price / time, price / np.sqrt(time)),
    )


def dividends(rng):
    """Initial price and volatility, for exponents from 1.25 to 1.9 and endowments of any sign."""
    market = draw_market(rng)
    return Case(market, solve_market(market)[0], get_estimate=get_price_and_volatility)


FAMILIES = [dividends]
