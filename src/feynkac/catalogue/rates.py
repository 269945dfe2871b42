"""Call spreads hedged by someone who borrows at a higher rate than they lend."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.catalogue import baskets, references
from feynkac.catalogue.entry import Case, Reference
from feynkac.core.processes import GeometricBrownianMotion
from feynkac.core.structure import Structure
from feynkac.pde.problem import SemilinearPDE

_VOLATILITY = 0.2
_CONVEX = Structure(driver="convex")


def _spread(level: Array, low: float, high: float) -> Array:
    return jnp.maximum(level - low, 0) - 2 * jnp.maximum(level - high, 0)


def _funding(y: Array, invested: Array, drift: float, lending: float, borrowing: float) -> Array:
    borrowed = jnp.maximum(invested - y, 0)
    return -lending * y - (drift - lending) * invested + (borrowing - lending) * borrowed


def _max_payoff(x: Array) -> Array:
    return _spread(jnp.max(x), 120, 150)


def _max_driver(t: Array, x: Array, y: Array, z: Array) -> Array:
    return _funding(y, jnp.sum(z) / _VOLATILITY, drift=0.06, lending=0.04, borrowing=0.06)


def two_rates_max(*, dimension: int = 100, horizon: float = 0.5) -> Case:
    assets = GeometricBrownianMotion(np.full(dimension, 100.0), 0.06, _VOLATILITY)
    method = (
        "midpoint of Monte Carlo bounds over borrowing policies; "
        "problem from E, Han and Jentzen (2017)"
    )
    return Case(
        SemilinearPDE(assets, horizon, _max_payoff, _max_driver, structure=_CONVEX),
        Reference(21.174, 0.003, method) if (dimension, horizon) == (100, 0.5) else None,
    )


def _single_payoff(x: Array) -> Array:
    return _spread(x[0], 95, 105)


def _single_driver(t: Array, x: Array, y: Array, z: Array) -> Array:
    return _funding(y, z[0] / _VOLATILITY, drift=0.05, lending=0.01, borrowing=0.06)


def two_rates_spread() -> Case:
    asset = GeometricBrownianMotion([100.0], 0.05, _VOLATILITY)
    problem = SemilinearPDE(asset, 0.25, _single_payoff, _single_driver, structure=_CONVEX)
    return Case(problem, Reference(2.958454, 1e-6, references.GRID_METHOD))


def _basket_payoff(x: Array) -> Array:
    return _spread(baskets.level(x), 95, 115)


def _basket_driver(t: Array, x: Array, y: Array, z: Array) -> Array:
    # x.Dv = z.(S^-1 1), where S is the assets' volatility matrix.
    factor = np.linalg.cholesky(baskets.decaying_correlation(len(x)))
    holdings = np.linalg.solve(factor, 1 / baskets.volatilities(len(x)))
    return _funding(y, z @ holdings, drift=0.05, lending=0.01, borrowing=0.1)


def two_rates_basket(*, dimension: int = 100) -> Case:
    assets = baskets.assets(dimension, drift=0.05)
    return Case(
        SemilinearPDE(assets, 1.0, _basket_payoff, _basket_driver, structure=_CONVEX),
        Reference(7.1624, 1e-4, references.GRID_METHOD) if dimension == 100 else None,
    )
