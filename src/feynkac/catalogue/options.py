"""Linear problems: options in the Black-Scholes model."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.catalogue import baskets, references
from feynkac.catalogue.entry import Case, Reference
from feynkac.core.processes import Diffusion, GeometricBrownianMotion
from feynkac.pde.problem import SemilinearPDE

_RATE = 0.05


def _call_on_sum(x: Array, *, strike: Array) -> Array:
    return jnp.maximum(jnp.sum(x) - strike, 0)


def _call_on_basket(x: Array, *, strike: Array) -> Array:
    return jnp.maximum(baskets.level(x) - strike, 0)


def black_scholes(*, spot: float = 100.0, strike: float = 110.0, volatility: float = 0.2) -> Case:
    rate = 0.02
    asset = GeometricBrownianMotion([spot], drift=rate, volatility=volatility)
    problem = SemilinearPDE(asset, 1.0, _call_on_sum, discount=rate, parameters={"strike": strike})
    return references.closed_form(
        problem, lambda t, x: references.black_scholes_call(1 - t, x[0], strike, rate, volatility)
    )


def geometric_basket(*, dimension: int = 100, strike: float = 100.0) -> Case:
    assets = baskets.assets(dimension, _RATE)
    weights, volatilities = baskets.weights(dimension), baskets.volatilities(dimension)
    loadings = weights * volatilities
    variance = float(loadings @ baskets.decaying_correlation(dimension) @ loadings)
    growth = _RATE - float(weights @ volatilities**2) / 2

    def exact(t: Array, x: Array) -> Array:
        log_mean = jnp.log(baskets.level(x)) + growth * (1 - t)
        expected = references.lognormal_call(log_mean, variance * (1 - t), strike)
        return jnp.exp(-_RATE * (1 - t)) * expected

    problem = SemilinearPDE(
        assets, 1.0, _call_on_basket, discount=_RATE, parameters={"strike": strike}
    )
    return references.closed_form(problem, exact)


def arithmetic_basket(*, dimension: int = 100, strike: float = 100.0) -> Case:
    assets = GeometricBrownianMotion(np.ones(dimension), drift=_RATE, volatility=0.2)
    problem = SemilinearPDE(
        assets, 1.0, _call_on_sum, discount=_RATE, parameters={"strike": strike}
    )
    reference = Reference(4.8813066, 1e-7, "convolution of the assets' densities")
    return Case(problem, reference if (dimension, strike) == (100, 100) else None)


def _asian_drift(t: Array, x: Array, *, volatility: Array) -> Array:
    return jnp.stack([_RATE - volatility**2 / 2, x[0]])


def _asian_diffusion(t: Array, x: Array, *, volatility: Array) -> Array:
    return volatility * jnp.array([[1.0], [0.0]])


def _asian_payoff(x: Array, *, strike: Array) -> Array:
    return jnp.maximum(jnp.exp(x[1]) - strike, 0)


def geometric_asian(*, spot: float = 100.0, strike: float = 100.0, volatility: float = 0.2) -> Case:
    """The state is the log price and its integral over time."""

    def exact(t: Array, x: Array) -> Array:
        remaining = 1 - t
        log_mean = x[1] + x[0] * remaining + (_RATE - volatility**2 / 2) * remaining**2 / 2
        expected = references.lognormal_call(log_mean, volatility**2 * remaining**3 / 3, strike)
        return jnp.exp(-_RATE * remaining) * expected

    problem = SemilinearPDE(
        Diffusion([np.log(spot), 0.0], _asian_drift, _asian_diffusion),
        1.0,
        _asian_payoff,
        discount=_RATE,
        parameters={"strike": strike, "volatility": volatility},
    )
    return references.closed_form(problem, exact)
