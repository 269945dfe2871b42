"""Equations built around a known solution."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.catalogue.entry import Case
from feynkac.catalogue.references import closed_form
from feynkac.core.processes import BrownianMotion, GeometricBrownianMotion
from feynkac.pde.problem import SemilinearPDE

_E_HAN_JENTZEN = "E, Han and Jentzen (2017)"
_HURE_PHAM_WARIN = "Hure, Pham and Warin"


def _front(t: Any, x: Array) -> Array:
    return jax.nn.sigmoid(t + jnp.mean(x))


def _front_terminal(x: Array, *, end: Array) -> Array:
    return _front(end, x)


def _front_driver(t: Array, x: Array, y: Array, z: Array) -> Array:
    return (y - (len(x) + 2) / (2 * len(x))) * jnp.sum(z)


def burgers(*, dimension: int = 50, horizon: float = 0.2) -> Case:
    process = BrownianMotion(np.zeros(dimension), volatility=float(dimension))
    problem = SemilinearPDE(
        process, horizon, _front_terminal, _front_driver, parameters={"end": horizon}
    )
    return closed_form(problem, _front, _E_HAN_JENTZEN)


def _squared_norm(x: Array) -> Array:
    return x @ x


def _barenblatt_driver(t: Array, x: Array, y: Array, z: Array) -> Array:
    return -0.05 * (y - jnp.sum(z) / 0.4)


def barenblatt(*, dimension: int = 100) -> Case:
    assets = GeometricBrownianMotion(np.resize([1.0, 0.5], dimension), volatility=0.4)
    problem = SemilinearPDE(assets, 1.0, _squared_norm, _barenblatt_driver)
    return closed_form(problem, lambda t, x: jnp.exp(0.21 * (1 - t)) * (x @ x), "Raissi")


def _ripple_radius(remaining: Any, x: Array) -> Array:
    # The profile's slope is infinite at 0, which only the origin at the horizon reaches.
    return jnp.maximum(remaining + jnp.mean(x**2), 1e-12)


def _ripple_profile(radius: Array) -> Array:
    return jnp.sin(radius**0.4)


def _ripple(t: Any, x: Array, end: Any) -> Array:
    return _ripple_profile(_ripple_radius(end - t, x))


def _ripple_terminal(x: Array) -> Array:
    return _ripple_profile(_ripple_radius(0.0, x))


def _ripple_driver(t: Array, x: Array, y: Array, z: Array, *, end: Array) -> Array:
    slope, curvature = jax.value_and_grad(jax.grad(_ripple_profile))(_ripple_radius(end - t, x))
    return z @ z - (4 * slope**2 + 2 * curvature) * jnp.mean(x**2) / len(x)


def quadratic_gradient(*, dimension: int = 100, horizon: float = 1.0) -> Case:
    process = BrownianMotion(np.zeros(dimension))
    problem = SemilinearPDE(
        process, horizon, _ripple_terminal, _ripple_driver, parameters={"end": horizon}
    )
    return closed_form(problem, partial(_ripple, end=horizon), _E_HAN_JENTZEN)


def _wave(t: Any, x: Array, end: Any) -> Array:
    return 1.6 + jnp.sin(jnp.sum(x) / math.sqrt(len(x))) * jnp.exp((t - end) / 2)


def _wave_terminal(x: Array) -> Array:
    return _wave(0.0, x, end=0.0)


def _wave_driver(t: Array, x: Array, y: Array, z: Array, *, end: Array) -> Array:
    return jnp.minimum(1, (y - _wave(t, x, end)) ** 2)


def reaction_diffusion(*, dimension: int = 100, horizon: float = 1.0) -> Case:
    process = BrownianMotion(np.zeros(dimension))
    problem = SemilinearPDE(
        process, horizon, _wave_terminal, _wave_driver, parameters={"end": horizon}
    )
    return closed_form(problem, partial(_wave, end=horizon), _E_HAN_JENTZEN)


def _cosine_of_sum(x: Array) -> Array:
    return jnp.cos(jnp.sum(x))


def _bounded_driver(t: Array, x: Array, y: Array, z: Array, *, growth_ends: Array) -> Array:
    growth = jnp.exp((growth_ends - t) / 2)
    cosine, sine = growth * jnp.cos(jnp.sum(x)), growth * jnp.sin(jnp.sum(x))
    return cosine + 0.2 * sine - (sine * cosine) ** 2 / 2 + (y * jnp.sum(z)) ** 2 / (2 * len(x))


def bounded_cosine(*, dimension: int = 50, horizon: float = 1.0) -> Case:
    process = BrownianMotion(np.ones(dimension), 0.2 / dimension, dimension**-0.5)
    problem = SemilinearPDE(
        process, horizon, _cosine_of_sum, _bounded_driver, parameters={"growth_ends": horizon}
    )
    return closed_form(
        problem, lambda t, x: jnp.exp((horizon - t) / 2) * _cosine_of_sum(x), _HURE_PHAM_WARIN
    )


def _bent_line(x: Array) -> Array:
    return jnp.where(x < 0, jnp.sin(x), x)


def _frequencies(x: Array) -> Array:
    return jnp.arange(1, len(x) + 1, dtype=x.dtype)


def _fast_cosine(x: Array) -> Array:
    return jnp.cos(_frequencies(x) @ x)


def _unbounded(t: Array, x: Array) -> Array:
    return (1 - t) * jnp.mean(_bent_line(x)) + _fast_cosine(x)


def _unbounded_driver(t: Array, x: Array, y: Array, z: Array) -> Array:
    root = math.sqrt(len(x))

    def nonlinearity(value: Array, exposure: Array) -> Array:
        return value * jnp.sum(exposure) / (2 * root) + value**2 / 2

    value, (rate, gradient) = jax.value_and_grad(_unbounded, (0, 1))(t, x)
    bend = (1 - t) * jnp.mean(jnp.where(x < 0, -jnp.sin(x), 0))
    laplacian = bend - jnp.sum(_frequencies(x) ** 2) * _fast_cosine(x)
    source = nonlinearity(value, gradient / root) + rate + laplacian / (2 * len(x))
    return nonlinearity(y, z) - source


def unbounded_cosine(*, dimension: int = 5) -> Case:
    process = BrownianMotion(np.full(dimension, 0.5), volatility=dimension**-0.5)
    problem = SemilinearPDE(process, 1.0, _fast_cosine, _unbounded_driver)
    return closed_form(problem, _unbounded, _HURE_PHAM_WARIN)
