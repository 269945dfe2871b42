"""Importance sampling of the tails of a normal law."""

import numpy as np


def compute_inflation(dimension: int) -> float:
    """The factor on the standard deviations of a normal law that samples its tails."""
    return 1 + 2 / np.sqrt(dimension)


def compute_tail_weights(normals: np.ndarray) -> np.ndarray:
    """The likelihood ratios of rows of standard `normals` after `compute_inflation` scales them."""
    dimension = normals.shape[1]
    inflation = compute_inflation(dimension)
    return np.exp(dimension * np.log(inflation) - (inflation**2 - 1) * np.sum(normals**2, 1) / 2)
