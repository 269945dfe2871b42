"""Defensive importance sampling, so that rare regions of exercise appear in every sample.

On some paths the Brownian motion is scaled up at one random date, within a few directions, and is
a bridge before it. Weights against the whole mixture keep every mean unbiased (Hesterberg, 1995).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

MAX_DIRECTIONS = 3
WIDENED_FRACTION, SMALL_WIDENED_FRACTION = 0.2, 0.04
"""Of the paths. Widening adds up to this much variance, so large samples take the small one."""
WIDENING = 3.5
"""The factor on the standard deviation."""
NEGLIGIBLE_WEIGHT = 1e-3
MAX_DEVIATIONS = 8.0
"""The survey's paths find no event that lies farther away."""


class WidenedNoise(NamedTuple):
    """The part of a batch's noise that is drawn from the mixture."""

    basis: np.ndarray
    """(directions, m): orthonormal rows."""
    normals: np.ndarray
    """(steps, paths, directions): the components of each step's normals."""
    weights: np.ndarray
    """(paths,): likelihood ratios, which are at most 1 / (1 - fraction)."""

    @classmethod
    def draw(
        cls,
        basis: np.ndarray,
        times: np.ndarray,
        is_date: np.ndarray,
        path_count: int,
        fraction: float,
        rng: np.random.Generator,
    ) -> WidenedNoise:
        """`is_date` marks the steps that begin on an exercise date. The horizon counts too."""
        roots, elapsed = np.sqrt(np.diff(times))[:, None, None], times[1:] - times[0]
        steps = np.flatnonzero(np.append(is_date[1:], True) & (elapsed > 0))
        normals = rng.standard_normal((len(roots), path_count, len(basis)))
        widened = np.flatnonzero(rng.random(path_count) < fraction)
        chosen = rng.choice(steps, len(widened))
        is_before = (np.arange(len(roots))[:, None] <= chosen)[..., None]
        motion = np.sum(is_before * roots * normals[:, widened], axis=0)
        normals[:, widened] += is_before * roots * (WIDENING - 1) * motion / elapsed[chosen, None]

        squares = np.sum(np.cumsum(roots * normals, axis=0)[steps] ** 2, axis=2)
        exponents = squares / elapsed[steps, None] * (1 - WIDENING**-2) / 2
        ratio = np.exp(np.minimum(exponents, 600)).mean(axis=0) / WIDENING ** len(basis)
        return cls(basis, normals, 1 / (1 - fraction + fraction * ratio))

    def substitute(self, normals: np.ndarray, steps: slice, rows: np.ndarray) -> np.ndarray:
        """Return the `normals` (rows, m) of one step that merges `steps`, with these components."""
        merged = self.normals[steps, rows]
        components = merged.sum(axis=0) / np.sqrt(len(merged))
        return normals + (components - normals @ self.basis.T) @ self.basis

    def weight_samples(self, samples: np.ndarray) -> np.ndarray:
        """Return weighted `samples` (paths, columns). Functions need not be defined far away."""
        weights = self.weights[:, None]
        return np.where(np.isfinite(samples) | (weights > NEGLIGIBLE_WEIGHT), weights * samples, 0)

    def weight_about_mean(self, samples: np.ndarray) -> np.ndarray:
        """Return the same, but weight only deviations, so that the weights add little variance."""
        # Each half is centred on the other half's mean, which is independent of its weights.
        pairs = self.weight_samples(samples).reshape(-1, 2, samples.shape[1])
        means = pairs.sum(axis=0) / self.weights.reshape(-1, 2, 1).sum(axis=0)
        centres = np.tile(means[::-1], (len(pairs), 1))
        return centres + self.weight_samples(samples - centres)


def compute_widened_probability(probability: float, date_count: int) -> float:
    """Return a lower bound on how often widened noise reaches a half-space on one of the dates."""
    deviations = min(-ndtri(probability), MAX_DEVIATIONS)
    widened = WIDENED_FRACTION / (date_count + 1) * ndtr(-deviations / WIDENING)
    return float(widened + (1 - WIDENED_FRACTION) * probability)


def select_basis(diffusion: np.ndarray, gradients: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Return orthonormal directions in noise space, for a diagonal or full `diffusion`.

    They span what moves the state by `offset`, and what changes functions with these `gradients`.
    """
    if diffusion.shape[-1] <= MAX_DIRECTIONS:
        return np.eye(diffusion.shape[-1])
    if diffusion.ndim == 1:
        rows = [np.divide(offset, diffusion, out=0 * offset, where=diffusion != 0)]
        rows += list(gradients * diffusion)
    else:
        rows = [np.linalg.lstsq(diffusion, offset)[0], *gradients @ diffusion]
    return np.linalg.qr(np.transpose(rows[:MAX_DIRECTIONS]))[0].T
