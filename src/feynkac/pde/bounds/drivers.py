"""The driver as a function of z, and what its traced program proves about it."""

import jax
import jax.numpy as jnp
from jax import Array

from feynkac.core import loadings
from feynkac.core.degrees import degree_in
from feynkac.pde.problem import SemilinearPDE

CONSTANT, AFFINE = 0, 1
MAX_FORWARD_MODE_NOISES = 8


def degree(problem: SemilinearPDE, arguments: str) -> float:
    """A bound on the driver's degree in some arguments, such as "yz". z also means grad."""
    driver = problem.driver or problem.gradient_driver
    if driver is None:
        return CONSTANT
    return degree_in(driver, *(driver.arguments["txyz".index(name)] for name in arguments))


def driver_of_z(problem: SemilinearPDE, t: Array, u: Array, y: Array, z: Array) -> Array:
    """f without the discount. A gradient driver that reads the gradient needs sigma's inverse."""
    driver = problem.driver or problem.gradient_driver
    if driver is None:
        return jnp.zeros_like(y)
    if problem.gradient_driver is not None and degree(problem, "z") == CONSTANT:
        z = jnp.zeros_like(u)
    elif problem.gradient_driver is not None:
        loading = problem.loading(t, u)
        inverse = 1 / loading if loading.ndim == 1 else jnp.linalg.inv(loading)
        z = loadings.transpose_times(inverse, z) / problem.process.stretch(u)
    # Rounding must not carry a reading to the horizon, where a driver may be singular.
    t = jnp.minimum(t, problem.horizon * (1 - 2 * jnp.finfo(t.dtype).eps))
    return driver(problem.parameters, t, problem.process.state(u), y, z).reshape(())


def tangent(
    problem: SemilinearPDE, t: Array, u: Array, y: Array, z: Array
) -> tuple[Array, Array, Array]:
    """f, and its slopes in y and z. At a kink they can be NaN, or not a subgradient."""
    # In forward mode, a NaN from the unselected branch of a `where` does not reach the result.
    differentiate = jax.jacfwd if problem.noises <= MAX_FORWARD_MODE_NOISES else jax.grad
    source, rate = jax.jvp(lambda y: driver_of_z(problem, t, u, y, z), (y,), (jnp.ones_like(y),))
    return source, rate, differentiate(driver_of_z, 4)(problem, t, u, y, z)
