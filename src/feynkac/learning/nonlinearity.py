"""Weak identification: standard errors that change across the confidence region.

A Wald band takes the estimating equation as linear over that region. It is not when an unknown acts
through another that may be zero, as the mean does in `reversion * (mean - x)`. The confidence set
of such a ratio is unbounded (Fieller), and a Wald band for it covers far below its level.
"""

from collections.abc import Callable

import numpy as np

from feynkac.core.errors import ProblemError
from feynkac.core.estimates import Estimate
from feynkac.learning.curves import Curves
from feynkac.learning.transitions import Transitions, UndefinedError

_PROBE_ROW_COUNT, _PROBE_ROWS_PER_COEFFICIENT = 1024, 40
_PROBE_Z_SCORE = 2.0
_MAX_ERROR_RATIO = 2.0
"""A ratio's standard error doubles at a probe when its denominator has a z-score of 4."""
_NEAR_PROBE_Z_SCORE, _MAX_NEAR_ERROR_RATIO = 0.05, 1.1
"""If the denominator's z-score is near 0, the far probes jump across the singularity."""


def sample_probe_rows(data: Transitions, coefficient_count: int) -> Transitions:
    """Enough transitions for a ratio of standard errors."""
    return data.subsample_rows(
        max(_PROBE_ROW_COUNT, _PROBE_ROWS_PER_COEFFICIENT * coefficient_count)
    )


def compute_nonlinearity_factors(
    curves: Curves, compute_covariance: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """The factor on each coefficient's standard error. Weakly identified unknowns are refused.

    `compute_covariance` gives, up to a constant, the model's covariance at some coefficients. Each
    unknown is moved to both ends of its band, with the others at their conditional means.

    The factor grows without bound towards the refusal, because a fit that only just passes has
    probably overstated its denominator. It is a heuristic, and errs on the wide side.
    """
    layout, unknown_count = curves.layout, len(curves.names)
    fractions = np.linspace(0, 1, 3 * max(basis.size for basis in layout.bases) - 2)
    design = layout.design(fractions)
    projection = np.linalg.pinv(design.reshape(-1, layout.size))

    def compute_errors(covariance: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(np.sum(design @ covariance * design, axis=-1), 0)) + 1e-300

    errors = compute_errors(curves.covariance)
    shifts = design @ curves.covariance @ design.swapaxes(1, 2) / errors[:, :, None]
    central_errors = compute_errors(compute_covariance(curves.coefficients))

    def probe_ratios(index: int, z_score: float) -> np.ndarray:
        """The smaller standard error over the larger, by time and affected unknown."""
        coefficients = curves.coefficients + z_score * projection @ shifts[:, index].ravel()
        try:
            pair = np.array([central_errors, compute_errors(compute_covariance(coefficients))])
        except UndefinedError:
            raise ProblemError(
                f"{curves.names[index]} cannot be identified: its band reaches values at which "
                "the model is not finite. Use more data or a smaller basis"
            ) from None
        return pair.min(axis=0) / pair.max(axis=0)

    # Axes: time, probed unknown, affected unknown.
    lower, upper, near = (
        np.stack([probe_ratios(index, z_score) for index in range(unknown_count)], axis=1)
        for z_score in (-_PROBE_Z_SCORE, _PROBE_Z_SCORE, _NEAR_PROBE_Z_SCORE)
    )
    ratios = np.where(near < 1 / _MAX_NEAR_ERROR_RATIO, 0, np.minimum(lower, upper))
    if (is_weak := ratios <= 1 / _MAX_ERROR_RATIO).any():
        raise _create_refusal(curves, fractions, is_weak)
    severity = (1 - np.minimum(ratios.min(axis=1), ratios.min(axis=2))) / (1 - 1 / _MAX_ERROR_RATIO)
    factors = 1 / np.sqrt(1 - severity**4)
    return np.concatenate(
        [
            np.interp(np.linspace(0, 1, basis.size), fractions, own)
            if basis.size > 1
            else [own.max()]
            for basis, own in zip(layout.bases, factors.T, strict=True)
        ]
    )


def _create_refusal(curves: Curves, fractions: np.ndarray, is_weak: np.ndarray) -> ProblemError:
    # Another unknown's band is the more useful cause to name.
    time_index, probed, affected = max(np.argwhere(is_weak), key=lambda index: index[1] != index[2])
    t, name = curves.horizon * fractions[time_index], curves.names[affected]
    centre = curves.parameter(t)[probed]
    estimate = Estimate(centre, curves.band(t)[1][probed] - centre)
    location = f" near t = {t:.3g}" * (len(fractions) > 1)
    return ProblemError(
        f"{name} cannot be identified{location}: its standard error changes by a factor of over "
        f"{_MAX_ERROR_RATIO:g} within {curves.names[probed]} = {estimate}, so no band of finite "
        "width is reliable. Use more data or a smaller basis, or write the model so that it is "
        "linear in its unknowns: `a - k * x` in place of `k * (m - x)`"
    )
