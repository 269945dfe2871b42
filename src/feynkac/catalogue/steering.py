"""Control problems with closed forms, whose values lie far from the uncontrolled ones."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.catalogue import baskets, references
from feynkac.catalogue.entry import Case
from feynkac.core.processes import BrownianMotion
from feynkac.core.structure import Structure
from feynkac.pde.problem import SemilinearPDE

_BARRIER = 0.3


def _from_wells(x: Array) -> Array:
    index = np.arange(1, len(x) + 1)
    return x[None] - jnp.asarray([np.sin(index), np.cos(2 * index)])


def _nearer_well(x: Array) -> Array:
    return -jax.nn.logsumexp(-jnp.sum(_from_wells(x) ** 2, axis=1) / 4)


def _quadratic_effort(t: Array, x: Array, y: Array, z: Array) -> Array:
    return -(z @ z) / 2


def two_wells(*, dimension: int = 20) -> Case:
    correlation = baskets.decaying_correlation(dimension)
    variances, axes = np.linalg.eigh(correlation)

    def exact(t: Array, x: Array) -> Array:
        spreads = 2 + (1 - t) * jnp.asarray(variances)
        distances = (_from_wells(x) @ axes) ** 2 @ (1 / spreads)
        return jnp.sum(jnp.log(spreads / 2)) / 2 - jax.nn.logsumexp(-distances / 2)

    process = BrownianMotion(np.zeros(dimension), correlation=correlation)
    problem = SemilinearPDE(
        process, 1.0, _nearer_well, _quadratic_effort, structure=Structure(driver="quadratic")
    )
    return references.closed_form(problem, exact)


def _past_barrier(x: Array) -> Array:
    return jnp.sum(x) / math.sqrt(len(x)) - _BARRIER


def _step(x: Array) -> Array:
    return jnp.where(_past_barrier(x) > 0, 1.0, 0.0)


def _bounded_effort(t: Array, x: Array, y: Array, z: Array) -> Array:
    return -jnp.linalg.norm(z) / 2


def jumping_payoff(*, dimension: int = 10) -> Case:
    process, structure = BrownianMotion(np.zeros(dimension)), Structure(driver="concave")
    problem = SemilinearPDE(process, 1.0, _step, _bounded_effort, structure=structure)
    return references.closed_form(
        problem, lambda t, x: references.normal_probability(_past_barrier(x) - (1 - t) / 2, 1 - t)
    )
