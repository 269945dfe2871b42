"""Contracts whose counterparty may default while it owes money."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.catalogue import baskets, references
from feynkac.catalogue.entry import Case, Reference
from feynkac.core.processes import GeometricBrownianMotion
from feynkac.core.structure import Structure
from feynkac.pde.problem import SemilinearPDE

_CALL_RATE = 0.02
_CALL_VOLATILITY = 0.2
_CONCAVE = Structure(driver="concave")


def _call_price(t: Array, x: Array) -> Array:
    return references.black_scholes_call(1 - t, x[0], 110.0, _CALL_RATE, _CALL_VOLATILITY)


def _nothing(x: Array) -> Array:
    return jnp.zeros((), x.dtype)


def _lost_call(t: Array, x: Array, y: Array, z: Array, *, lam: Array) -> Array:
    return lam * (_call_price(t, x) - y)


def cva_call(*, lam: float = 0.1) -> Case:
    asset = GeometricBrownianMotion([100.0], drift=_CALL_RATE, volatility=_CALL_VOLATILITY)
    problem = SemilinearPDE(
        asset, 1.0, _nothing, _lost_call, discount=_CALL_RATE, parameters={"lam": lam}
    )
    return references.closed_form(
        problem, lambda t, x: -jnp.expm1(-lam * (1 - t)) * _call_price(t, x)
    )


def _digital_swap(x: Array) -> Array:
    return jnp.where(x[0] > 1, -1.0, 1.0)


def _debt_forgiven(t: Array, x: Array, y: Array, z: Array) -> Array:
    return 0.03 * (jnp.maximum(y, 0) - y)


def cva_digital() -> Case:
    asset = GeometricBrownianMotion([1.0], volatility=0.2)
    method = f"{references.GRID_METHOD}; problem after Henry-Labordere"
    problem = SemilinearPDE(
        asset, 1.0, _digital_swap, _debt_forgiven, structure=Structure(driver="convex")
    )
    return Case(problem, Reference(0.085942, 1e-6, method))


def _forward(x: Array, *, strike: Array) -> Array:
    return baskets.level(x) - strike


def _default_loss(t: Array, x: Array, y: Array, z: Array, *, lam: Array) -> Array:
    return -lam * jnp.maximum(y, 0)


def cva_forward(*, dimension: int = 100, strike: float = 100.0, lam: float = 0.5) -> Case:
    problem = SemilinearPDE(
        baskets.assets(dimension, drift=0.0),
        2.0,
        _forward,
        _default_loss,
        structure=_CONCAVE,
        parameters={"strike": strike, "lam": lam},
    )
    reference = Reference(-4.56238, 1e-5, references.GRID_METHOD)
    return Case(problem, reference if (dimension, strike, lam) == (100, 100, 0.5) else None)


def _call_on_geometric_mean(x: Array, *, strike: Array) -> Array:
    return jnp.maximum(jnp.exp(jnp.mean(jnp.log(x))) - strike, 0)


def cva_basket(
    *,
    dimension: int = 10,
    spot: float = 100.0,
    strike: float = 100.0,
    correlation: float = 0.5,
    lam: float = 0.03,
) -> Case:
    rate, volatility = 0.03, 0.2
    assets = GeometricBrownianMotion(np.full(dimension, spot), rate, volatility, correlation)
    variance = volatility**2 * (1 + (dimension - 1) * correlation) / dimension

    def exact(t: Array, x: Array) -> Array:
        log_mean = jnp.mean(jnp.log(x)) + (rate - volatility**2 / 2) * (1 - t)
        expected = references.lognormal_call(log_mean, variance * (1 - t), strike)
        # A call is never a liability, so default only adds to the discount rate.
        return jnp.exp(-(rate + lam) * (1 - t)) * expected

    problem = SemilinearPDE(
        assets,
        1.0,
        _call_on_geometric_mean,
        _default_loss,
        discount=rate,
        structure=_CONCAVE,
        parameters={"strike": strike, "lam": lam},
    )
    return references.closed_form(problem, exact)
