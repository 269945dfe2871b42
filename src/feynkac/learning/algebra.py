"""Linear algebra at one point. XLA batches small matrices far faster as plain arithmetic."""

from functools import reduce

import jax.numpy as jnp
import jax.scipy.linalg
from jax import Array

_SMALL = 8


def product(left: Array, right: Array) -> Array:
    """left @ right, for vectors and matrices."""
    if len(right) > _SMALL:
        return left @ right
    return reduce(jnp.add, (jnp.multiply.outer(left[..., k], right[k]) for k in range(len(right))))


def transposed_product(loading: Array, array: Array) -> Array:
    """sigma' @ array, where a vector stands for a diagonal sigma."""
    return (loading * array.T).T if loading.ndim == 1 else product(loading.T, array)


def covariance(loading: Array) -> Array:
    """sigma sigma', which is a vector too if sigma is diagonal."""
    return loading**2 if loading.ndim == 1 else product(loading, loading.T)


def solve_positive(matrix: Array, right: Array) -> Array:
    """matrix^-1 @ right. NaN unless the matrix is positive definite."""
    if len(matrix) > _SMALL // 2:
        return jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(matrix), True), right)
    pivot = jnp.where(matrix[0, 0] > 0, matrix[0, 0], jnp.nan)
    if len(matrix) == 1:
        return right / pivot
    ratios = matrix[1:, 0] / pivot
    rest = solve_positive(
        matrix[1:, 1:] - jnp.outer(ratios, matrix[0, 1:]),
        right[1:] - jnp.multiply.outer(ratios, right[0]),
    )
    return jnp.concatenate([(right[0] / pivot - product(ratios, rest))[None], rest])
