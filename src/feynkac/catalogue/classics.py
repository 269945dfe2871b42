"""The problems of Han, Jentzen and E (2018), and variants of them."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.catalogue.entry import Case, Reference
from feynkac.core.processes import BrownianMotion, GeometricBrownianMotion
from feynkac.core.structure import Structure
from feynkac.pde.problem import SemilinearPDE

_CREDIT = "problem from Han, Jentzen and E (2018)"


def _heat(dimension: int) -> BrownianMotion:
    return BrownianMotion(np.zeros(dimension), volatility=math.sqrt(2))


def _log_cost(x: Array) -> Array:
    return jnp.log((1 + x @ x) / 2)


def _control_cost(t: Array, x: Array, y: Array, z: Array, *, lam: Array) -> Array:
    return -lam * (z @ z) / 2


def _hjb_value(dimension: int, lam: float, horizon: float, spacing: float) -> float:
    """-ln E exp(-lam g(X_T)) / lam, by the trapezoidal rule in the log of a chi-square."""
    log_square = np.arange(-100, math.log(dimension) + 6, spacing)
    log_density = (dimension * log_square - np.exp(log_square)) / 2
    log_density -= log_density.max()
    tilted = log_density - lam * np.log(0.5 + horizon * np.exp(log_square))
    peak = tilted.max()
    return float(-(peak + np.log(np.exp(tilted - peak).sum() / np.exp(log_density).sum())) / lam)


def hjb(*, dimension: int = 100, lam: float = 1.0, horizon: float = 1.0) -> Case:
    problem = SemilinearPDE(
        _heat(dimension),
        horizon,
        _log_cost,
        _control_cost,
        structure=Structure(driver="quadratic"),
        parameters={"lam": lam},
    )
    spacing = 0.1 / math.sqrt(dimension + 10)
    value, coarse = (_hjb_value(dimension, lam, horizon, step) for step in (spacing, 2 * spacing))
    rounding = 1e-14 * (1 + 1 / lam)
    method = f"Cole-Hopf transform and chi-square quadrature; {_CREDIT}"
    return Case(problem, Reference(value, abs(value - coarse) + rounding, method))


def _bump(x: Array) -> Array:
    return 1 / (2 + 0.4 * (x @ x))


def _cubic(t: Array, x: Array, y: Array, z: Array) -> Array:
    return y - y**3


def _sine(t: Array, x: Array, y: Array, z: Array) -> Array:
    return jnp.sin(y)


def _rational(t: Array, x: Array, y: Array, z: Array) -> Array:
    return (1 - y**2) / (1 + y**2)


_RADIAL_VALUES: dict[tuple[Callable[..., Array], int, float], float] = {
    (_cubic, 100, 0.3): 0.05278136,
    (_cubic, 10, 1.0): 0.29569560,
    (_sine, 100, 0.3): 0.05280944,
    (_rational, 100, 0.3): 0.31662781,
}


def _reaction(
    driver: Callable[..., Array], structure: Structure, dimension: int, horizon: float
) -> Case:
    problem = SemilinearPDE(_heat(dimension), horizon, _bump, driver, structure=structure)
    value = _RADIAL_VALUES.get((driver, dimension, horizon))
    method = "spectral solution of the radial equation; problem after Han, Jentzen and E (2018)"
    return Case(problem, None if value is None else Reference(value, 1e-8, method))


def allen_cahn(*, dimension: int = 100, horizon: float = 0.3) -> Case:
    # The payoff lies between 0 and 1, which are both solutions.
    return _reaction(
        _cubic, Structure(driver="concave", slope=(-2, 1), values=(0, 1)), dimension, horizon
    )


def sine_gordon(*, dimension: int = 100, horizon: float = 0.3) -> Case:
    return _reaction(_sine, Structure(slope=(-1, 1)), dimension, horizon)


def rational_reaction(*, dimension: int = 100, horizon: float = 0.3) -> Case:
    return _reaction(_rational, Structure(slope=(-1.3, 1.3)), dimension, horizon)


def _worst_asset(x: Array) -> Array:
    return jnp.min(x)


def _default_and_interest(t: Array, x: Array, y: Array, z: Array) -> Array:
    intensity = jnp.clip(0.2 - 0.009 * (y - 50), 0.02, 0.2)
    return -(intensity / 3 + 0.02) * y


def default_risk(*, dimension: int = 100, horizon: float = 1.0) -> Case:
    assets = GeometricBrownianMotion(np.full(dimension, 100.0), drift=0.02, volatility=0.2)
    # The driver bends up at y = 50 and down at 70, where its slope is greatest.
    structure = Structure(slope=(-0.087, 0.184))
    problem = SemilinearPDE(
        assets, horizon, _worst_asset, _default_and_interest, structure=structure
    )
    method = f"quadrature, with a linearised Monte Carlo correction; {_CREDIT}"
    return Case(
        problem, Reference(57.292, 1e-3, method) if (dimension, horizon) == (100, 1) else None
    )
