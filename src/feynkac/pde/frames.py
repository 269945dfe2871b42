"""Measuring a gradient by central differences, along directions that keep its noise low.

Differences need no derivative of the payoff, so they stay right where it jumps.
"""

from dataclasses import dataclass

import numpy as np

SLOTS = 4
"""Differences that make up one unbiased measurement of a gradient."""

NULL = 1e-6
"""A direction with less than this share of the noise has none."""


@dataclass(frozen=True)
class Frame:
    """A symmetric root of the diffusion at each of n points: a unit of displacement.

    Arrays have shape (n, d) for diagonal matrices and (n, d, d) otherwise; n may be 1 for all.
    """

    size: np.ndarray
    root: np.ndarray
    inverse_root: np.ndarray

    @classmethod
    def of(cls, loading: np.ndarray, fill: np.ndarray | None) -> Frame:
        """Directions without noise are left out, or with `fill` are given about that size."""
        size = np.abs(loading) if loading.ndim == 2 else np.linalg.norm(loading, axis=2)
        unit = 0.0 if fill is None else 1.0
        noisy = size > 0
        size = np.where(noisy, size, 1.0 if fill is None else fill)
        if loading.ndim == 2:
            root = np.where(noisy, 1.0, unit)
            return cls(size, root, root)
        scaled = loading / size[:, :, None]
        variances, vectors = np.linalg.eigh(scaled @ scaled.mT)
        null = variances <= NULL**2 * np.maximum(variances[:, -1:], 1)
        spread = np.sqrt(np.where(null, 1.0, variances))
        root, inverse = (
            (vectors * np.where(null, unit, x)[:, None, :]) @ vectors.mT
            for x in (spread, 1 / spread)
        )
        return cls(size, root, inverse)

    @property
    def rank(self) -> int:
        """How many directions the first frame spans."""
        root = self.root[0]
        return int(np.count_nonzero(root) if root.ndim == 1 else np.linalg.matrix_rank(root, 1e-9))

    def displacement(self, direction: np.ndarray) -> np.ndarray:
        """Moves of the coordinates, for directions of shape (n, k, d)."""
        return row_times(direction, self.root) * self.size[:, None]

    def direction(self, displacement: np.ndarray) -> np.ndarray:
        """The inverse of `displacement`."""
        return row_times(displacement / self.size[:, None], self.inverse_root)

    def components(self, slope: np.ndarray) -> np.ndarray:
        """The change along each of the frame's axes, for slopes of shape (n, k, d)."""
        return row_times(slope * self.size[:, None], self.root)

    def slope(self, components: np.ndarray) -> np.ndarray:
        """The inverse of `components`."""
        return row_times(components, self.inverse_root) / self.size[:, None]


def row_times(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """rows @ matrix for rows of shape (n, k, d), with matrices shaped as in `Frame`."""
    if matrix.ndim == 2:
        return rows * matrix[:, None]
    return np.tensordot(rows, matrix[0], 1) if len(matrix) == 1 else rows @ matrix


def directions(rng: np.random.Generator, likely: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Directions e of shape (n, SLOTS, d), and weights w such that E sum w (e.g) e = g.

    `likely`, of shape (n, k, d), lists where the gradient probably lies, best guess first. One
    slot takes the best guess, one the other guesses and two all remaining directions. Noise along
    the guesses, which is most of it, then does not leak into the other d - k directions.
    """
    count, guesses, dimension = likely.shape
    basis = np.linalg.qr(likely.mT)[0].mT
    if dimension <= SLOTS:
        chosen = np.arange(SLOTS) % dimension
        return basis[:, chosen], 1 / np.bincount(chosen)[chosen, None]
    signs = rng.integers(0, 2, (count, 3, dimension)) * 2.0 - 1
    other_guesses = signs[:, :1, 1:guesses] @ basis[:, 1:]
    remaining = signs[:, 1:] - signs[:, 1:] @ basis.mT @ basis
    weights = np.array([[1.0], [1.0], [0.5], [0.5]])
    return np.concatenate([basis[:, :1], other_guesses, remaining], axis=1), weights
