"""From the root of an estimating equation to bands that cover, or to the reason why none do."""

from typing import NamedTuple

import numpy as np

from feynkac.learning import specification
from feynkac.learning.curves import Curves
from feynkac.learning.inflation import compute_inflation_factor
from feynkac.learning.residuals import Residuals


class RawEstimate(NamedTuple):
    """An estimate whose covariance takes its influence terms as uncorrelated and light-tailed."""

    curves: Curves
    influences: np.ndarray
    """Each transition's term in the error of each unknown's mean coefficient: (unknowns, rows)."""
    is_converged: bool = True


class Diagnosis(NamedTuple):
    contradiction: str | None
    """Why the estimate may be biased by any amount."""
    notes: tuple[str, ...]
    """Departures from the model for which the bands allow."""


def diagnose_residuals(
    residuals: Residuals, is_model_trusted: bool, has_diffusion_unknown: bool
) -> Diagnosis:
    """Test the residuals. Decision mode does not trust the model, and tests only the log."""
    residuals.require_no_gross_outliers()
    contradiction, notes = specification.check_log(residuals), []
    if is_model_trusted:
        contradiction = contradiction or specification.check_mean(residuals)
        variance_message = specification.check_variance(residuals)
        if has_diffusion_unknown:
            contradiction = contradiction or variance_message
        elif variance_message:
            notes.append(f"{variance_message}. The bands use the observed noise")
        # The largest of n normal residuals exceeds this with a probability below 1e-4.
        threshold = np.sqrt(2 * np.log(residuals.raw.size)) + 2.5
        if outliers := residuals.format_outliers(threshold):
            notes.append(f"{outliers}. The bands allow for heavy tails")
    return Diagnosis(contradiction, () if contradiction else tuple(notes))


def calibrate_bands(estimate: RawEstimate, residuals: Residuals) -> tuple[Curves, str | None]:
    """The curves with inflated standard errors, and a message if their basis is too small."""
    curves, data = estimate.curves, residuals.data
    factors = np.array(
        [
            compute_inflation_factor(
                terms[data.episode_order], basis.size, residuals.is_heavy_tailed
            )
            for terms, basis in zip(estimate.influences, curves.layout.bases, strict=True)
        ]
    )
    message = specification.check_basis(curves, data, estimate.influences, factors)
    return curves.scale_errors(factors[curves.layout.owners]), message
