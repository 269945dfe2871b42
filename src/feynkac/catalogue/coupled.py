"""Coupled FBSDEs with known solutions. A reference is Y_0, or its first component."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev

from feynkac.catalogue import references
from feynkac.catalogue.entry import Case, Reference
from feynkac.catalogue.regulators import regulator_matrices
from feynkac.core.errors import ProblemError
from feynkac.fbsde.problem import CoupledFBSDE

_RICCATI_DEGREE = 24


def coupled_sine(*, horizon: float = 0.1) -> Case:
    problem = CoupledFBSDE([1.0], horizon, *_SINE, parameters={"end": horizon})
    return references.closed_form(
        problem, lambda t, x: jnp.sin(t + x[0]), "Ji, Peng, Peng and Zhang"
    )


_SINE = (
    lambda t, x, y, z: -jnp.sin(t + x) * jnp.cos(t + x) * (y**2 + z) / 2,
    lambda t, x, y, z: jnp.cos(t + x) * (y * jnp.sin(t + x) + z + 1) / 2,
    lambda t, x, y, z: y * z - jnp.cos(t + x),
    lambda x, *, end: jnp.sin(end + x),
)


def _cubic(t: Array, x: Array) -> Array:
    return jnp.mean(x**2 * (jnp.roll(x, -1) + t))


def _cubic_driver(t: Array, x: Array, y: Array, z: Array) -> Array:
    following = jnp.roll(x, -1) + t
    curvature = t**2 / 4 * jnp.mean(following * jnp.sin(y + x) ** 4)
    return jnp.sum(z) - (1 + t / 2) * jnp.mean(x**2) - t * jnp.mean(x * following) - curvature


_CUBIC = (
    lambda t, x, y, z: t / 2 * jnp.cos(y + x) ** 2,
    lambda t, x, y, z: t / 2 * jnp.sin(y + x) ** 2,
    _cubic_driver,
    lambda x, *, end: _cubic(end, x),
)


def coupled_cubic(*, dimension: int = 5, horizon: float = 0.1) -> Case:
    if dimension < 2:
        raise ProblemError(f"dimension must be at least 2; got {dimension}")
    problem = CoupledFBSDE(np.ones(dimension), horizon, *_CUBIC, parameters={"end": horizon})
    return references.closed_form(problem, _cubic, "Ji, Peng, Peng and Zhang")


def _sines(x: Array) -> Array:
    return 0.1 * jnp.sum(jnp.sin(x))


def _bender_zhang_driver(
    t: Array, x: Array, y: Array, z: Array, *, volatility: Array, end: Array
) -> Array:
    return -0.1 * y + volatility**2 * jnp.exp(-0.3 * (end - t)) * _sines(x) ** 3 / 2


_BENDER_ZHANG = (
    lambda t, x, y, z: 0.0,
    lambda t, x, y, z, *, volatility: volatility * y,
    _bender_zhang_driver,
    _sines,
)


def bender_zhang(*, dimension: int = 10, volatility: float = 0.3, horizon: float = 1.0) -> Case:
    start, parameters = np.full(dimension, np.pi / 2), {"volatility": volatility, "end": horizon}
    problem = CoupledFBSDE(start, horizon, *_BENDER_ZHANG, parameters=parameters)
    return references.closed_form(
        problem, lambda t, x: jnp.exp(-0.1 * (horizon - t)) * _sines(x), "Bender and Zhang"
    )


_PONTRYAGIN = (
    lambda t, x, y, z, *, A, K: A @ x - K @ y / 2,
    lambda t, x, y, z, *, sigma: sigma,
    lambda t, x, y, z, *, A, Q: y @ A + 2 * Q @ x,
    lambda x, *, G: 2 * G @ x,
)


def pontryagin(*, dimension: int = 20, horizon: float = 1.0) -> Case:
    regulator = regulator_matrices(dimension)
    steering = regulator.B @ np.linalg.solve(regulator.R, regulator.B.T)
    matrices = {name: getattr(regulator, name) for name in ("A", "sigma", "Q", "G")}
    problem = CoupledFBSDE(
        regulator.x0, horizon, *_PONTRYAGIN, parameters=matrices | {"K": steering}
    )
    nodes = chebyshev.chebpts2(_RICCATI_DEGREE + 1)
    slopes = [2 * regulator.riccati(horizon * (1 - node) / 2)[0].ravel() for node in nodes[:-1]]
    series = chebyshev.chebfit(nodes, [*slopes, 2 * regulator.G.ravel()], _RICCATI_DEGREE)

    def exact(t: Array, x: Array) -> Array:
        angle = jnp.arccos(jnp.clip(2 * t / horizon - 1, -1, 1))
        weights = jnp.cos(angle * np.arange(_RICCATI_DEGREE + 1))
        return (weights @ series.copy()).reshape(dimension, dimension) @ x

    first = float(slopes[0][:dimension] @ regulator.x0)
    return Case(problem, Reference(first, 1e-9, "Riccati equation"), exact)
