"""Options that may be exercised early."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.catalogue import references
from feynkac.catalogue.entry import Case, Reference
from feynkac.core import validation
from feynkac.core.processes import GeometricBrownianMotion
from feynkac.pde.problem import MAX_EXERCISE_TIMES, SemilinearPDE

_RATE, _VOLATILITY = 0.05, 0.2

_AMERICAN_PUTS = {1: 0.060904, 5: 0.107377, 10: 0.129969, 20: 0.151084, 40: 0.168031}
_PUTS_WITH_40_DATES = {1: 0.060757, 5: 0.106800, 10: 0.128927, 20: 0.149194, 40: 0.164592}
_PUBLISHED_CALLS = {
    5: (26.138, 26.174),
    10: (38.300, 38.367),
    20: (51.549, 51.803),
    50: (69.560, 69.945),
}


def _even_dates(dates: float, horizon: float) -> np.ndarray:
    count = validation.count("dates", dates, MAX_EXERCISE_TIMES)
    return np.linspace(0, horizon, count + 1)[1:]


def _put_on_product(x: Array) -> Array:
    return jnp.maximum(-jnp.expm1(jnp.sum(jnp.log(x))), 0)


def _exercised_put(t: Array, x: Array) -> Array:
    return _put_on_product(x)


def _put(dimension: int, times: np.ndarray | None, value: float | None) -> Case:
    problem = SemilinearPDE(
        GeometricBrownianMotion(np.ones(dimension), _RATE, _VOLATILITY),
        1.0,
        _put_on_product,
        discount=_RATE,
        obstacle=_exercised_put,
        exercise_times=times,
    )
    method = f"{references.GRID_METHOD}; problem from Hure, Pham and Warin"
    return Case(problem, None if value is None else Reference(value, 1e-6, method))


def product_put(*, dimension: int = 10, dates: float = 40) -> Case:
    value = _PUTS_WITH_40_DATES.get(dimension) if dates == 40 else None
    return _put(dimension, _even_dates(dates, 1.0), value)


def american_put(*, dimension: int = 1) -> Case:
    return _put(dimension, None, _AMERICAN_PUTS.get(dimension))


def _call_on_best(x: Array, *, strike: Array) -> Array:
    return jnp.maximum(jnp.max(x) - strike, 0)


def _exercised_call(t: Array, x: Array, *, strike: Array) -> Array:
    return _call_on_best(x, strike=strike)


def max_call(*, dimension: int = 5, strike: float = 100.0, dates: float = 9) -> Case:
    """Each asset pays a dividend of 10%."""
    problem = SemilinearPDE(
        GeometricBrownianMotion(np.full(dimension, 100.0), _RATE - 0.1, _VOLATILITY),
        3.0,
        _call_on_best,
        discount=_RATE,
        obstacle=_exercised_call,
        exercise_times=_even_dates(dates, 3.0),
        parameters={"strike": strike},
    )
    if (strike, dates) != (100, 9) or dimension not in {2, *_PUBLISHED_CALLS}:
        return Case(problem, None)
    if dimension == 2:
        return Case(problem, Reference(13.902, 1e-3, "two-dimensional Gaussian convolution"))
    low, high = _PUBLISHED_CALLS[dimension]
    method = "midpoint of the 95% interval of Becker, Cheridito and Jentzen (2019)"
    return Case(problem, Reference((low + high) / 2, (high - low) / 2, method))
