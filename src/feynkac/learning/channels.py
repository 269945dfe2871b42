"""The temporal-difference error of one transition, split into its two orders.

The first-order channel carries the drift, with noise of size 1 / sqrt(dt). The second-order channel
carries the diffusion, with noise of size 1. Added together, the first would drown the second.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.learning.algebra import product
from feynkac.learning.feedback import Hamiltonian
from feynkac.learning.model import ParametricModel
from feynkac.learning.moments import Moments, compute_noise_variances
from feynkac.learning.transitions import Step


class Terms(NamedTuple):
    """What `channel_terms` gives, with transitions along the last axis."""

    errors: Any
    """Each channel's martingale increment, which has mean zero if the estimate is right."""
    variances: Any
    sensitivities: Any
    """The derivative of each channel's mean error in the estimate: (2, unknowns, rows)."""
    deviations: Any
    """J'G(u - u*), the exploration as each unknown sees it, and then (u - u*)'G(u - u*) / 2."""
    curvatures: Any
    """The upper triangle of M = J'GJ, the curvature of the Hamiltonian in the trial value."""
    leverage: Any
    """The trace of M, in units of the unknowns' scales. Zero where rho has no effect."""

    @classmethod
    def of(cls, values: np.ndarray, unknowns: int) -> Terms:
        split, end = 4 + 2 * unknowns, 5 + 3 * unknowns
        sensitivities = values[4:split].reshape(2, unknowns, -1)
        return cls(
            values[:2], values[2:4], sensitivities, values[split:end], values[end:-1], values[-1]
        )


def channel_terms(model: ParametricModel, beta: Array, row: Array, moments: Moments) -> Array:
    """The `Terms` of one transition, end to end, at the estimate beta."""
    assert model.states is not None
    t, dt, x, dx, u = Step.of(row, model.states)
    hamiltonian = Hamiltonian(model, t, x)
    gradient, hessian = hamiltonian.gradient, hamiltonian.hessian
    residual, step_covariance = dx - moments.values[0], moments.values[1:]
    # This product only sets a weight, so a diagonal diffusion may spare its O(d^3) cost.
    if compute_noise_variances(model, beta, row, moments)[1]:
        weighted = hessian * jnp.diag(step_covariance)
    else:
        weighted = product(hessian, step_covariance)
    best, convexity, response = hamiltonian.response(beta)
    pull = product(convexity, u - best)
    curvature = product(response.T, product(convexity, response))
    return jnp.hstack(
        [
            product(gradient, residual) / dt,
            (product(residual, product(hessian, residual)) - jnp.sum(hessian * step_covariance))
            / (2 * dt),
            jnp.maximum(product(gradient, product(step_covariance, gradient)), 0) / dt**2,
            jnp.maximum(jnp.sum(weighted * weighted.T), 0) / (2 * dt**2),
            -product(gradient, moments.derivatives[0]) / dt,
            -jnp.sum(hessian[..., None] * moments.derivatives[1:], axis=(0, 1)) / (2 * dt),
            product(response.T, pull),
            product(u - best, pull) / 2,
            *(curvature[j, j:] for j in range(model.unknowns)),
            product(jnp.diag(curvature), jnp.square(model.scale)),
        ]
    )


def compute_curvature(model: ParametricModel, beta: Array, row: Array) -> Array:
    """M = J'GJ at the row [t, x]."""
    _, convexity, response = Hamiltonian(model, row[0], row[1:]).response(beta)
    return product(response.T, product(convexity, response))


def curvature_matrices(triangles: np.ndarray, unknowns: int) -> np.ndarray:
    """M from its upper triangles, which lie along the last axis."""
    matrices = np.empty((*triangles.shape[:-1], unknowns, unknowns))
    rows, columns = np.triu_indices(unknowns)
    matrices[..., rows, columns] = matrices[..., columns, rows] = triangles
    return matrices
