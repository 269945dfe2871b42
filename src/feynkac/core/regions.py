"""Distributions of starting points, which widen the region where a surface is learned."""

from typing import Any

import equinox as eqx
import numpy as np

from feynkac.core import validation
from feynkac.core.errors import ProblemError
from feynkac.core.immutability import Immutable


class Uniform(Immutable, eqx.Module):
    """Starting points spread evenly over a box. Each end is one number or has shape (d,)."""

    low: np.ndarray
    high: np.ndarray

    def __init__(self, low: Any, high: Any) -> None:
        self.low = low = validation.finite_array("low", low)
        self.high = high = validation.finite_array("high", high)
        if max(low.ndim, high.ndim) > 1 or (low.ndim == high.ndim and low.shape != high.shape):
            raise ProblemError(
                "low and high must be numbers or vectors of one length; "
                f"got shapes {low.shape} and {high.shape}"
            )
        if np.any(low > high):
            raise ProblemError(f"low must not exceed high; got {self}")

    def sample(self, rng: np.random.Generator, count: int, dimension: int) -> np.ndarray:
        """`count` points, of shape (count, dimension)."""
        return rng.uniform(self.low, self.high, (count, dimension))

    def __repr__(self) -> str:
        return f"Uniform(low={validation.summary(self.low)}, high={validation.summary(self.high)})"
