"""Diffusion matrices. A vector stands for a diagonal matrix, which is never made dense."""

from typing import Any

import numpy as np
from jax import Array

from feynkac.core import validation
from feynkac.core.errors import ProblemError
from feynkac.core.limits import MAX_MATRIX_ENTRIES

# Spreadsheets round what they save, so exact symmetry and definiteness cannot be asked for.
ROUNDING = 1e-6
_PROJECTION_COUNT, _MAX_PROJECTED_DIMENSION = 20, 1000


def times(loading: Array, noise: Array) -> Array:
    """sigma @ noise."""
    return loading * noise if loading.ndim == 1 else noise @ loading.T


def transpose_times(loading: Array, gradient: Array) -> Array:
    """sigma' @ gradient."""
    return loading * gradient if loading.ndim == 1 else gradient @ loading


def variances(loading: Array) -> Array:
    """The diagonal of sigma sigma'."""
    return loading**2 if loading.ndim == 1 else (loading**2).sum(axis=1)


def correlated_loading(volatility: Any, correlation: Any, dimension: int) -> np.ndarray:
    """diag(volatility) L, with L the lower Cholesky factor, or the symmetric root if singular."""
    volatility = validation.per_coordinate("volatility", volatility, dimension)
    if np.any(volatility < 0):
        raise ProblemError(f"volatility must not be negative; got {validation.summary(volatility)}")
    if correlation is None:
        return volatility
    correlation = validation.finite_array("correlation", correlation)
    if correlation.ndim == 0 and correlation == 0:
        return volatility
    matrix = _correlation_matrix(correlation, dimension)
    if np.count_nonzero(matrix) == dimension:
        return volatility
    rounding_error = _infer_rounding_error(matrix) if correlation.ndim else 0.0
    return volatility[:, None] * _root(matrix, rounding_error)


def _correlation_matrix(correlation: np.ndarray, dimension: int) -> np.ndarray:
    if dimension**2 > MAX_MATRIX_ENTRIES:
        raise ProblemError(
            f"a correlation of {dimension:,} coordinates has {dimension**2:,} entries; "
            f"the limit is {MAX_MATRIX_ENTRIES:,}"
        )
    if correlation.shape not in {(), (dimension, dimension)}:
        raise ProblemError(
            f"correlation must be one number or have shape ({dimension}, {dimension}); "
            f"got shape {correlation.shape}"
        )
    if np.abs(correlation).max() > 1 + ROUNDING:
        worst = correlation.flat[np.abs(correlation).argmax()]
        raise ProblemError(f"correlation entries must lie between -1 and 1; got {worst:g}")
    if correlation.ndim == 0:
        return np.where(np.eye(dimension, dtype=bool), 1.0, correlation)
    row, column = divmod(int(np.abs(correlation - correlation.T).argmax()), dimension)
    if abs(correlation[row, column] - correlation[column, row]) > ROUNDING:
        raise ProblemError(
            f"correlation must be symmetric; row {row + 1}, column {column + 1} holds "
            f"{correlation[row, column]:g} but its mirror holds {correlation[column, row]:g}"
        )
    row = int(np.abs(np.diag(correlation) - 1).argmax())
    if abs(correlation[row, row] - 1) > ROUNDING:
        raise ProblemError(
            f"correlation must have ones on its diagonal; row {row + 1} holds "
            f"{correlation[row, row]:g}. For a covariance matrix, divide by the volatilities"
        )
    return (correlation + correlation.T) / 2


def _root(matrix: np.ndarray, rounding_error: float) -> np.ndarray:
    eigenvalues, vectors = np.linalg.eigh(matrix)
    if eigenvalues[0] < -ROUNDING * np.sqrt(len(matrix)):
        # Rounding moves v'Mv by at most the first bound. Independent errors keep the spectral norm
        # near 1.15 sqrt(d) times their half-width, which the second bound allows for.
        worst_case = np.abs(vectors[:, 0]).sum() ** 2 - 1
        if eigenvalues[0] < -rounding_error * min(worst_case, 2 * np.sqrt(len(matrix))):
            raise ProblemError(
                "correlation must be positive semidefinite; its smallest eigenvalue is "
                f"{eigenvalues[0]:.3g}, which rounding does not explain, so no random variables "
                "have these correlations. Check the entries, or estimate all from the same dates"
            )
        return _compute_projected_root(eigenvalues, vectors)
    null = eigenvalues < 1e-13 * eigenvalues[-1]
    if not null.any():
        return np.linalg.cholesky(matrix)
    return (vectors * np.sqrt(np.where(null, 0, eigenvalues))) @ vectors.T


def _infer_rounding_error(matrix: np.ndarray) -> float:
    """Return half a unit in the last decimal of the entries, taking them to have at least two."""
    for decimals in range(2, 6):
        if np.abs(matrix - matrix.round(decimals)).max() < 1e-7:
            return 0.5 * 10.0**-decimals
    return ROUNDING


def _compute_projected_root(eigenvalues: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return a root of a nearby correlation matrix, found by alternating projections.

    Clipping the eigenvalues once and rescaling the diagonal would shrink every correlation.
    """
    for _ in range(_PROJECTION_COUNT if len(vectors) <= _MAX_PROJECTED_DIMENSION else 0):
        matrix = (vectors * eigenvalues.clip(0)) @ vectors.T
        np.fill_diagonal(matrix, 1)
        eigenvalues, vectors = np.linalg.eigh(matrix)
    root = (vectors * np.sqrt(eigenvalues.clip(0))) @ vectors.T
    return root / np.linalg.norm(root, axis=1, keepdims=True)
