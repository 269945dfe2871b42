"""The mean and volatility of returns, with 95% bars that allow for clustering and heavy tails."""

import numpy as np
from scipy import special

from feynkac.core.estimates import Estimate

_BATCH_COUNT = 10
"""Few batches are long ones, so that a cluster of volatility mostly lies within one."""

_MAX_TAIL_INDEX = 0.85
"""At an extreme value index of 1, the squared returns would have no mean."""


def estimate_mean_return(returns: np.ndarray, per_year: float) -> Estimate:
    """Estimate the annual mean. Returns must be uncorrelated, but need not be independent."""
    standard_error = returns.std(ddof=1) / np.sqrt(len(returns))
    quantile = special.stdtrit(len(returns) - 1, 0.975)
    return Estimate(per_year * returns.mean(), per_year * quantile * standard_error)


def estimate_volatility(returns: np.ndarray, per_year: float) -> Estimate:
    """Estimate the annual long-run volatility.

    Squared returns are skewed to the right, so a history most often understates the variance. The
    bar is therefore the distance to the upper confidence limit.
    """
    squares = (returns - returns.mean()) ** 2
    variance = squares.mean()
    relative_error = (_compute_batch_means_error(squares) + _estimate_tail_mass(squares)) / variance
    # The error is proportional to the true variance, so the upper limit is the volatility over
    # sqrt(1 - relative_error). Its expansion to second order stays finite after a crash.
    volatility = np.sqrt(per_year * variance)
    return Estimate(volatility, volatility * (relative_error / 2 + 3 * relative_error**2 / 8))


def _compute_batch_means_error(samples: np.ndarray) -> float:
    """Return the upper 97.5% error of the mean, with the Cornish-Fisher term for skewness."""
    batches = np.array_split(samples, min(_BATCH_COUNT, len(samples)))
    means = np.array([batch.mean() for batch in batches])
    standard_error = means.std(ddof=1) / np.sqrt(len(means))
    if not standard_error:
        return 0.0
    deviations = (means - means.mean()) / np.linalg.norm(means - means.mean())
    skewness = max((deviations**3).sum(), 0)
    quantile = special.stdtrit(len(means) - 1, 0.975)
    return float((quantile + skewness * (2 * quantile**2 + 1) / 6) * standard_error)


def _estimate_tail_mass(samples: np.ndarray) -> float:
    """Return the mean excess over the 1 - 1/n quantile, which n samples rarely reach.

    The tail is Pareto's, with Hill's estimate of the index from the sqrt(n) largest samples.
    """
    tail_count = int(np.sqrt(len(samples)))
    threshold, *largest = np.sort(samples)[-tail_count - 1 :]
    if not threshold:
        return 0.0
    tail_index = min(np.log(np.divide(largest, threshold)).mean(), _MAX_TAIL_INDEX)
    quantile = threshold * tail_count**tail_index
    return float(quantile * tail_index / (1 - tail_index) / len(samples))
