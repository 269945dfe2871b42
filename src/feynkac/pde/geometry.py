"""The shape of a cloud of paths, and the directions in it that a solution depends on."""

from dataclasses import dataclass

import numpy as np

from feynkac.pde.candidate import LEADING_DIRECTIONS

LONGEST_WHITENED = 256
"""Above this dimension only the coordinates' widths are removed, not their correlation."""


@dataclass(frozen=True)
class Cloud:
    """Paths as a moving centre plus a spread. `Scales` describes the first three fields."""

    centre: np.ndarray
    width: np.ndarray
    whitening: np.ndarray
    unvisited: np.ndarray
    """(k, d): displacements, of the cloud's size, along which no two paths differ."""

    @classmethod
    def of(
        cls, u: np.ndarray, elapsed: np.ndarray, independent: bool, rounding: float, thinnest: float
    ) -> Cloud:
        """From points of shape (paths, times, d), whose coordinates may be known `independent`.

        Directions with less than `thinnest` of a coordinate's variance count as unvisited.
        """
        mean = u.mean(axis=0)
        centre = np.polynomial.polynomial.polyfit(elapsed, mean, 1)
        deviation = (u - mean).reshape(-1, u.shape[2])
        spread = np.sqrt(np.mean(deviation**2, axis=0))
        random = np.ptp(u, axis=0).max(axis=0) > 0
        bend = np.std(mean - elapsed[:, None] * centre[1], axis=0)
        fixed_width = np.maximum(np.ptp(mean, axis=0), np.abs(mean[0]) / 10)
        width = np.where(random, np.hypot(spread, bend), fixed_width)
        width = np.where(width > 0, width, 1.0)
        if len(width) > LONGEST_WHITENED:
            return cls(centre, width, 1 / width, np.zeros((0, len(width))))

        standard = random * deviation / np.where(random, spread, 1.0)
        correlation = (
            np.diag(1.0 * random) if independent else standard.T @ standard / len(standard)
        )
        variances, vectors = np.linalg.eigh(correlation)
        null = variances <= max(max(rounding, 1e-12) * variances[-1], thinnest)
        # The centre is straight in time, so any bend in the mean path is part of the input too.
        bends = (mean - centre[0] - elapsed[:, None] * centre[1]) / width
        shrink = spread / width
        covariance = shrink[:, None] * correlation * shrink + bends.T @ bends / len(bends)
        covariance += vectors[:, null] @ vectors[:, null].T
        sizes, axes = np.linalg.eigh(covariance)
        whitening = (axes / np.sqrt(np.maximum(sizes, 1e-13))) @ axes.T / width[:, None]
        return cls(centre, width, whitening, vectors[:, null].T * width)

    def whiten(self, deviation: np.ndarray) -> np.ndarray:
        """Rows of displacements, as uncorrelated inputs."""
        return (
            deviation @ self.whitening if self.whitening.ndim == 2 else deviation * self.whitening
        )

    def whiten_slopes(self, slopes: np.ndarray) -> np.ndarray:
        """Rows of slopes with respect to u, as slopes with respect to those inputs."""
        if self.whitening.ndim == 1:
            return slopes / self.whitening
        return np.linalg.solve(self.whitening, slopes.T).T

    def covectors(self, white_slopes: np.ndarray) -> np.ndarray:
        """The inverse of `whiten_slopes`."""
        if self.whitening.ndim == 1:
            return white_slopes * self.whitening
        return white_slopes @ self.whitening.T


def leading_directions(
    slopes: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float]:
    """The rows' main axes (d, k), each one's share of their square, and any other axis's share."""
    dimension = slopes.shape[1]
    count = min(dimension, LEADING_DIRECTIONS)
    basis = np.linalg.qr(rng.standard_normal((dimension, count)))[0]
    size = np.linalg.norm(slopes)
    if size == 0:
        return basis, np.full(count, 1 / dimension), 1 / dimension
    slopes = slopes / size
    for _ in range(4):
        basis = np.linalg.qr(slopes.T @ (slopes @ basis))[0]
    _, sizes, axes = np.linalg.svd(slopes @ basis, full_matrices=False)
    rest = max(1 - np.sum(sizes**2), 0) / max(dimension - count, 1)
    return basis @ axes.T, sizes**2, float(rest)
