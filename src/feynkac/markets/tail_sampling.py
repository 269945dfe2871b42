"""Defensive importance sampling of Brownian paths, for rules that may misbehave in the tails."""

import numpy as np
from scipy.special import logsumexp

SHIFTS = np.array([-6.0, -4.0, -2.0, 2.0, 4.0, 6.0])
"""Mean shifts of a Brownian increment, in its own standard deviations."""

SHIFTED_FRACTION = 0.5
"""The other paths keep their law, which bounds the weights by 1 / (1 - SHIFTED_FRACTION)."""


def shift_to_tails(rng: np.random.Generator, shocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return standard normal `shocks` (P, K, B) with some paths shifted, and importance weights.

    A shifted path has a drift in one Brownian motion over one window of steps. The windows have
    lengths 1, 2, 4 and so on, since a rule can respond to the level of W or to a recent increment.
    """
    path_count, step_count, noise_count = shocks.shape
    lengths = 2 ** np.arange((step_count - 1).bit_length() + 1)
    length = rng.choice(lengths, (path_count, 1))
    window_index = rng.integers(-(-step_count // length))
    in_window = np.arange(step_count) // length == window_index
    shift = rng.choice(SHIFTS, (path_count, 1)) * (rng.random((path_count, 1)) < SHIFTED_FRACTION)
    drift = shift * in_window / np.sqrt(in_window.sum(axis=1, keepdims=True))
    shifted = shocks.copy()
    shifted[np.arange(path_count), :, rng.integers(noise_count, size=path_count)] += drift

    log_ratios = [_compute_log_ratio(shifted, length) for length in lengths]
    log_shifted = logsumexp(log_ratios, axis=0) + np.log(SHIFTED_FRACTION / len(lengths))
    return shifted, np.exp(-np.logaddexp(np.log1p(-SHIFTED_FRACTION), log_shifted))


def apply_weights(samples: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return samples whose plain mean and variance are those of the self-normalised estimator."""
    mean = np.average(samples, axis=0, weights=weights)
    return mean + ((samples - mean).T * (weights / weights.mean())).T


def _compute_log_ratio(shocks: np.ndarray, length: int) -> np.ndarray:
    """Return each path's log likelihood ratio for a uniform mixture over windows of `length`."""
    step_count = shocks.shape[1]
    starts = np.arange(0, step_count, length)
    sizes = np.diff(starts, append=step_count)
    increments = np.add.reduceat(shocks, starts, axis=1) / np.sqrt(sizes)[:, None]
    exponents = (increments[..., None] * SHIFTS - SHIFTS**2 / 2).reshape(len(shocks), -1)
    return logsumexp(exponents, axis=1) - np.log(exponents.shape[1])
