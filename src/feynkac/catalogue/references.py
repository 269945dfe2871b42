"""Reference values from closed forms, and the formulas that several problems use."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from feynkac.catalogue.entry import Case, ExactSolution, Reference

GRID_METHOD = "one-dimensional finite differences, extrapolated over grids"


def value_at_start(exact: ExactSolution, x0: np.ndarray) -> float:
    """`exact` at (0, x0) in double precision; its first entry, if it has several."""
    with jax.enable_x64(True):
        return float(np.ravel(jax.jit(exact)(0.0, np.asarray(x0, np.float64)))[0])


def closed_form(problem: Any, exact: ExactSolution, credit: str = "") -> Case:
    """The case whose reference is `exact` at the starting point."""
    value = value_at_start(exact, getattr(problem, "process", problem).x0)
    method = f"closed form; problem from {credit}" if credit else "closed form"
    return Case(problem, Reference(value, 0.0, method), exact)


def normal_probability(excess: Any, variance: Any) -> Array:
    """The chance that `excess` plus a centred normal is positive, also when the variance is 0."""
    return ndtr(excess / jnp.sqrt(jnp.maximum(variance, 1e-20)))


def lognormal_call(log_mean: Any, variance: Any, strike: Any) -> Array:
    """E (exp(N) - strike)+ for a normal N of this mean and variance."""
    excess = log_mean - jnp.log(strike)
    received = jnp.exp(log_mean + variance / 2) * normal_probability(excess + variance, variance)
    return received - strike * normal_probability(excess, variance)


def black_scholes_call(remaining: Any, spot: Any, strike: Any, rate: Any, volatility: Any) -> Array:
    variance = volatility**2 * remaining
    log_mean = jnp.log(spot) + rate * remaining - variance / 2
    return jnp.exp(-rate * remaining) * lognormal_call(log_mean, variance, strike)
