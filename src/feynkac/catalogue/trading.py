"""Markets with transaction costs. A reference is the welfare loss, or the initial price."""

from collections.abc import Mapping

import numpy as np

from feynkac.catalogue.entry import Case, Reference
from feynkac.core.errors import ProblemError
from feynkac.markets.analytic import calibrate_cost, quadratic_equilibrium
from feynkac.markets.market import MAX_POSITIONS, Dividend, Market, PowerCost

_GRID = "finite differences, extrapolated in the grid"


def _case(market: Market, on_grid: Mapping[float, tuple[float, float]] | None = None) -> Case:
    """`on_grid` gives a recorded value and its uncertainty, by exponent."""
    exponent = market.cost.exponent
    if exponent == 2:
        exact = quadratic_equilibrium(market)
        value = exact.initial_price if market.dividend else exact.welfare_loss
        assert value is not None
        return Case(market, Reference(value, 0.0, "Riccati equations"))
    recorded = (on_grid or {}).get(exponent)
    return Case(market, Reference(*recorded, _GRID) if recorded else None)


def market_two(*, exponent: float = 1.5, horizon: float = 2.0) -> Case:
    market = Market([1, 2], [1, -1], 0, horizon, PowerCost(1, exponent), [0.5, -0.5], volatility=1)
    recorded = {2.0: {1.5: (2.326140, 2e-6)}, 16.0: {1.5: (21.521657, 2e-5)}}
    return _case(market, recorded.get(horizon))


def market_three(*, exponent: float = 1.5) -> Case:
    cost, start = PowerCost(1, exponent), [1, -0.75, -0.25]
    market = Market([0.5, 1, 2], [1, 0.5, -1.5], 0, 2, cost, start, volatility=1)
    return _case(market, {1.5: (4.07579, 4e-5)})


def market_ten(*, exponent: float = 1.5) -> Case:
    n = np.arange(1, 11)
    cost, start = PowerCost(1, exponent), 0.5 * (-1.0) ** (n + 1)
    return _case(Market(0.4 + 0.15 * n, (5.5 - n) / 3, 0, 2, cost, start, volatility=1))


def market_crowd(*, agents: float = 100, exponent: float = 1.5) -> Case:
    if agents != int(agents) or agents > MAX_POSITIONS:
        raise ProblemError(f"agents must be a whole number up to {MAX_POSITIONS:,}; got {agents:g}")
    n = np.arange(int(agents))
    # Irregular patterns, so that no agent's needs follow from her risk aversion.
    endowments, start = 1.5 * np.sin(2.4 * n + 1), np.cos(1.7 * n) / 2
    cost = PowerCost(1, exponent)
    aversion = np.linspace(0.5, 2, len(n))
    return _case(Market(aversion, endowments, 0, 2, cost, start - start.mean(), volatility=1))


def market_assets(*, exponent: float = 1.5, correlation: float = 0.5) -> Case:
    if not -1 / 9 < correlation < 1:
        raise ProblemError(f"correlation must lie between -1/9 and 1; got {correlation:g}")
    n = np.arange(1000.0)
    endowments = np.sin(n**2).reshape(10, 10, 10) / np.sqrt(5)
    start = np.cos(n[:100] ** 2).reshape(10, 10) / 2
    factor = np.linalg.cholesky(correlation + (1 - correlation) * np.eye(10))
    volatility = np.linspace(0.8, 1.2, 10)[:, None] * factor
    cost = PowerCost(np.linspace(0.5, 2, 10), exponent)
    aversion = 0.55 + 0.15 * n[:10]
    return _case(Market(aversion, endowments, 0, 2, cost, start - start.mean(axis=0), volatility))


def market_dividend(*, exponent: float = 1.5) -> Case:
    market = Market([1, 2], [1, -1], 1, 1, PowerCost(0.1, exponent), dividend=Dividend(2, 1))
    return _case(market, {1.5: (1.20632, 3e-5)})


def market_dividend_ten(*, exponent: float = 1.5) -> Case:
    endowments = [28.9, 14.9, 11.8, -14, -19.1, -27, 22.2, 31.5, -26.3, -22.9]
    cost = PowerCost(0.005 * exponent, exponent)
    return _case(Market(1 + np.arange(10) / 10, endowments, 1, 0.2, cost, dividend=Dividend(2, 1)))


def market_equities(*, exponent: float = 1.5, horizon: float = 25.0) -> Case:
    def with_cost(cost: PowerCost) -> Market:
        aversion, endowments = [1.2465e-13, 2.493e-13], [2.19e10, -2.19e10]
        return Market(aversion, endowments, 2.46e11, horizon, cost, volatility=1.88)

    return _case(with_cost(calibrate_cost(with_cost(PowerCost(1.08e-10)), exponent)))
