"""Problems in which the action moves the volatility."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.integrate import solve_ivp

from feynkac.catalogue import baskets, references
from feynkac.catalogue.entry import Case, Reference
from feynkac.control.actions import Box, Reals, Simplex
from feynkac.control.problem import ControlProblem

_CREDIT = "problem from Pham, Warin and Germain"


def _nothing(t: Array, x: Array, a: Array) -> float:
    return 0.0


def _exponential_utility(x: Array) -> Array:
    return -jnp.exp(-x[0] / 2)


def merton(*, premium: float = 0.6, horizon: float = 1.0) -> Case:
    def exact(t: Array, x: Array) -> Array:
        return _exponential_utility(x) * jnp.exp(-(premium**2) * (horizon - t) / 2)

    problem = ControlProblem(
        [1.0],
        horizon,
        drift=lambda t, x, a: premium * a,
        diffusion=lambda t, x, a: a,
        running=_nothing,
        terminal=_exponential_utility,
        actions=Reals(1),
        sense="max",
    )
    value = -math.exp(-0.5 - premium**2 * horizon / 2)
    return Case(problem, Reference(value, 0.0, f"closed form; {_CREDIT}"), exact)


def factor_portfolio() -> Case:
    premium, mean = np.array([1.5, 1.1, 2.0, 0.8]), np.array([0.1, 0.2, 0.3, 0.4])
    noise, reversion = np.array([0.2, 0.15, 0.25, 0.31]), np.array([1.0, 0.8, 1.1, 1.3])
    factors = np.hstack([np.zeros((4, 4)), np.diag(noise)])

    def rates(time: float, flat: np.ndarray) -> np.ndarray:
        p, r, _ = flat.reshape(3, 4)
        return np.concatenate(
            [
                premium**2 - 2 * reversion * p - noise**2 * p**2,
                reversion * mean * p - (reversion + noise**2 * p) * r,
                reversion * mean * r + noise**2 * (p - r**2) / 2,
            ]
        )

    problem = ControlProblem(
        [1.0, *mean],
        1.0,
        drift=lambda t, x, a: jnp.append(a @ (premium * x[1:]), reversion * (mean - x[1:])),
        diffusion=lambda t, x, a: jnp.vstack([jnp.append(a, np.zeros(4)), factors]),
        running=_nothing,
        terminal=_exponential_utility,
        actions=Reals(4),
        sense="max",
    )
    p, r, c = solve_ivp(rates, (0, 1), np.zeros(12), rtol=1e-11, atol=1e-13).y[:, -1].reshape(3, 4)
    value = -math.exp(-0.5 - np.sum(p * mean**2 / 2 + r * mean + c))
    return Case(problem, Reference(value, 1e-9, f"Riccati equations; {_CREDIT}"))


def long_only_portfolio() -> Case:
    volatility = baskets.volatilities(10)
    premium = volatility * (0.3 + 0.2 * np.sin(np.arange(1, 11)))
    loading = volatility[:, None] * np.linalg.cholesky(baskets.decaying_correlation(10))
    problem = ControlProblem(
        [1.0],
        1.0,
        drift=lambda t, x, a: x * (0.02 + premium @ a),
        diffusion=lambda t, x, a: jnp.outer(x, a @ loading),
        running=_nothing,
        terminal=lambda x: -1 / x[0],
        actions=Simplex(10),
        sense="max",
    )
    return Case(problem, Reference(-0.9073085, 1e-7, "closed form, with a quadratic programme"))


def _worst_case_spread(x0: np.ndarray, high: np.ndarray, bought: float) -> ControlProblem:
    return ControlProblem(
        x0,
        1.0,
        drift=_nothing,
        diffusion=lambda t, x, a: a * x,
        running=_nothing,
        terminal=lambda x: jnp.clip(baskets.level(x) - bought, 0, 110 - bought),
        actions=Box(high / 2, high),
        sense="max",
    )


def uncertain_volatility() -> Case:
    problem = _worst_case_spread(np.array([100.0]), np.array([0.2]), 90.0)
    return Case(problem, Reference(11.20456, 1e-5, references.GRID_METHOD))


def uncertain_basket() -> Case:
    problem = _worst_case_spread(np.linspace(80, 120, 10), baskets.volatilities(10), 95.0)
    return Case(problem, Reference(9.5063, 1e-4, references.GRID_METHOD))
