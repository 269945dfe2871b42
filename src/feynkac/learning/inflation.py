"""Factors that widen a sandwich band when its terms are autocorrelated or heavy-tailed.

An estimate's error is, to first order, the sum of one influence term per transition. The sandwich
covariance takes those terms as uncorrelated, and the normal quantile takes their sum as normal.
"""

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from feynkac.core.randomness import stream

_MAX_TERMS = 500_000
_AUTOCORRELATION_Z_SCORE = 3.0
_MIN_TAIL_INDEX = 1.2
_TAIL_DRAW_MEAN, _TAIL_DRAW_LIMIT = 12, 28
"""The number of Pareto draws in one bootstrap replicate: its Poisson mean, and its cap."""
_REPLICATE_COUNT = 4000


def compute_inflation_factor(
    influences: np.ndarray, coefficient_count: int, is_heavy_tailed: bool
) -> float:
    """The factor, at least 1, on one unknown's standard errors.

    `influences` is in order of episode and time. Each of the unknown's `coefficient_count`
    coefficients depends on that fraction of them. The tail is modelled only if `is_heavy_tailed`,
    because Hill's index overstates the tail of a small normal sample.
    """
    terms = influences[influences != 0][:_MAX_TERMS]
    if len(terms) < 2 or not np.ptp(terms) > 0:
        return 1.0
    terms = terms - terms.mean()
    terms /= np.abs(terms).max()
    autocorrelation_time = estimate_autocorrelation_time(terms)
    sample_size = len(terms) / (coefficient_count * autocorrelation_time)
    tail_factor = estimate_tail_factor(terms, sample_size) if is_heavy_tailed else 1.0
    return float(np.sqrt(autocorrelation_time) * tail_factor)


def estimate_autocorrelation_time(terms: np.ndarray) -> float:
    """The long-run variance over the variance, or 1 if its excess is not significant.

    The sum of autocorrelations is cut by Geyer's initial positive sequence.
    """
    count = len(terms)
    size = next_fast_len(2 * count, real=True)
    covariances = irfft(np.abs(rfft(terms, size)) ** 2, size)[: count // 2 * 2]
    pair_sums = (covariances / covariances[0]).reshape(-1, 2).sum(axis=1)
    pair_count = max(int(np.argmax(np.append(pair_sums, 0) <= 0)), 1)
    time, lag_count = 2 * pair_sums[:pair_count].sum() - 1, 2 * pair_count - 1
    if time - 1 < _AUTOCORRELATION_Z_SCORE * 2 * np.sqrt(lag_count / count):
        return 1.0
    # Centring the terms removes the fraction (2 lag_count + 1) / count of the long-run variance.
    return float(time / max(1 - (2 * lag_count + 1) / count, 0.25))


def estimate_tail_factor(terms: np.ndarray, sample_size: float) -> float:
    """The 95% quantile of the studentised mean of `sample_size` terms, over the normal quantile.

    A sample that misses its distribution's largest values has a low mean and a low variance at
    once, and resampling it cannot show that. So the bootstrap draws the largest terms from a
    Pareto tail with Hill's index, and the sum of the others from a normal law.
    """
    count, magnitudes = len(terms), np.abs(terms)
    tail_count = int(np.sqrt(count))
    order = np.argpartition(-magnitudes, tail_count)
    tail, threshold = terms[order[:tail_count]], magnitudes[order[tail_count]]
    if not threshold > 0:
        return 1.0
    exponent = min(np.log(np.abs(tail) / threshold).mean(), 1 / _MIN_TAIL_INDEX)
    draw_mean = min(_TAIL_DRAW_MEAN, tail_count * sample_size / count)
    threshold *= (tail_count * sample_size / count / draw_mean) ** exponent
    rng, shape = stream(4), (_REPLICATE_COUNT, _TAIL_DRAW_LIMIT)
    arrivals, positive_fraction = rng.standard_exponential(shape).cumsum(axis=1), np.mean(tail > 0)
    draws = np.where(arrivals < draw_mean, threshold * (draw_mean / arrivals) ** exponent, 0)
    draws *= np.where(rng.random(shape) < positive_fraction, 1, -1)
    expected_sum = draw_mean * (2 * positive_fraction - 1) * threshold / (1 - exponent)
    body_variance = sample_size * np.mean(np.where(magnitudes <= threshold, terms, 0) ** 2)
    normals = rng.standard_normal(_REPLICATE_COUNT)
    sums = np.sqrt(body_variance) * normals + draws.sum(axis=1) - expected_sum
    statistics = sums / np.sqrt(body_variance + np.sum(draws**2, axis=1))
    return max(float(np.quantile(np.abs(statistics), 0.95) / np.quantile(np.abs(normals), 0.95)), 1)
