"""The residuals of a fitted model, and the transitions whose residuals are outliers."""

from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.errors import ProblemError
from feynkac.learning.bases import Layout
from feynkac.learning.cells import Cells
from feynkac.learning.model import ParametricModel
from feynkac.learning.moments import Moments, compute_noise_variances
from feynkac.learning.transitions import Step, Transitions

MIN_SCALE = 1e-6
"""Standardised residuals below this size are rounding errors."""
_GROSS_Z_SCORE = 100.0
_NORMAL_QUANTILE_90 = 1.645
"""Of the absolute value."""


@dataclass(frozen=True)
class Residuals:
    """Arrays of shape (transitions, states), which are zero where a state has no noise."""

    data: Transitions
    raw: np.ndarray
    standard_deviations: np.ndarray

    @cached_property
    def has_noise(self) -> np.ndarray:
        return self.standard_deviations > 0

    @cached_property
    def standardised(self) -> np.ndarray:
        return self.raw / np.where(self.has_noise, self.standard_deviations, 1)

    @cached_property
    def _mean_squares(self) -> np.ndarray:
        counts = np.maximum(self.has_noise.sum(axis=0), 1)
        return np.maximum(np.sum(self.standardised**2, axis=0) / counts, MIN_SCALE**2)

    def compute_log_likelihoods(self) -> np.ndarray:
        """Each transition's, up to a constant, with each state's noise level left free."""
        variances = np.where(self.has_noise, self.standard_deviations**2 * self._mean_squares, 1)
        return -np.sum(np.log(variances) + self.raw**2 / variances, axis=1) / 2

    @cached_property
    def outlier_scores(self) -> np.ndarray:
        """Each transition's largest residual, in robust standard deviations.

        A residual must be large in the state's own units too. Otherwise it is the model's variance
        that is near zero, and the transition is ordinary.
        """
        scores = np.zeros(len(self.raw))
        for state_index, mask in enumerate(self.has_noise.T):
            if mask.any():
                z = np.abs(self.standardised[mask, state_index])
                rates = np.abs(self.raw[mask, state_index]) / np.sqrt(self.data.steps.dt[mask])
                ratios = np.minimum(
                    z / max(np.quantile(z, 0.9), MIN_SCALE),
                    rates / (np.quantile(rates, 0.9) + 1e-300),
                )
                scores[mask] = np.maximum(scores[mask], _NORMAL_QUANTILE_90 * ratios)
        return scores

    @cached_property
    def is_heavy_tailed(self) -> bool:
        """Whether some state's kurtosis is more than 3 standard errors above the normal one."""
        counts = np.maximum(self.has_noise.sum(axis=0), 1)
        kurtoses = np.sum((self.standardised**2 / self._mean_squares) ** 2, axis=0) / counts
        return bool((kurtoses > 3 + 3 * np.sqrt(24 / counts)).any())

    def format_outliers(self, threshold: float) -> str | None:
        """A description of the transitions whose score exceeds `threshold`, if there are any."""
        indices = np.flatnonzero(self.outlier_scores > threshold)
        if not len(indices):
            return None
        indices = indices[np.argsort(-self.outlier_scores[indices], kind="stable")]
        return (
            f"{len(indices):,} transition(s) have residuals of over {threshold:.3g} standard "
            f"deviations, up to {self.outlier_scores[indices[0]]:,.0f}. The largest end at "
            + self.data.format_locations(indices)
        )

    def require_no_gross_outliers(self) -> None:
        """Refuse if extreme residuals hold most of the sum of squares, and so decide the fit."""
        squares = np.sum(self.standardised**2, axis=1)
        if squares[self.outlier_scores > _GROSS_Z_SCORE].sum() > squares.sum() / 2:
            raise ProblemError(
                f"the data contradict the model: {self.format_outliers(_GROSS_Z_SCORE)}. Correct "
                "or remove those rows; a code for a missing value has this effect, and so do "
                "several episodes that are read as one"
            )


def compute_residuals(
    model: ParametricModel, layout: Layout, data: Transitions, coefficients: np.ndarray
) -> Residuals:
    """The residuals of every transition under these coefficients."""
    sweep = Cells(model, data, layout).sweep(_compute_row_residual, coefficients)
    raw, deviations = np.split(np.hstack([values for _, _, values in sweep]).T, 2, axis=1)
    return Residuals(data, raw, deviations)


def _compute_row_residual(
    model: ParametricModel, beta: Array, row: Array, moments: Moments
) -> Array:
    """Each state's residual, and then its standard deviation."""
    assert model.states is not None
    variances, _ = compute_noise_variances(model, beta, row, moments)
    residual = jnp.where(variances > 0, Step.of(row, model.states).dx - moments.values[0], 0)
    return jnp.hstack([residual, jnp.sqrt(variances)])
