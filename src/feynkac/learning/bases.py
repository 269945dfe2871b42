"""The shapes that a parameter may take over time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import jax
import numpy as np

from feynkac.core import validation
from feynkac.core.errors import ProblemError

MAX_COEFFICIENTS = 512
ORDER = 4
"""The number of terms of a cubic."""


@dataclass(frozen=True, repr=False)
class Spline:
    """`size` clamped cubic B-splines on equal pieces of the horizon.

    Sizes 1, 2 and 3 give a constant, a straight line and a parabola.
    """

    size: int = 8

    def __post_init__(self) -> None:
        validation.whole_number("a spline's size", self.size, 1, MAX_COEFFICIENTS)

    @property
    def pieces(self) -> int:
        return max(self.size - ORDER + 1, 1)

    def evaluate(self, coefficients: Any, fraction: Any, xp: Any = np) -> Any:
        """The spline at these fractions of the horizon. `xp` is NumPy or `jax.numpy`."""
        place = xp.asarray(fraction) * self.pieces
        piece = xp.clip(xp.floor(place), 0, self.pieces - 1)
        # A copy, because JAX would reuse its cast of the cached table in the other precision.
        terms = (xp.asarray(_polynomials(self.size).copy()) @ coefficients)[:, piece.astype(int)]
        within = (place - piece).reshape(place.shape + (1,) * (coefficients.ndim - 1))
        return terms[0] + within * (terms[1] + within * (terms[2] + within * terms[3]))

    def __repr__(self) -> str:
        return f"Spline({self.size})"


class Constant(Spline):
    """A parameter that does not change over time."""

    def __init__(self) -> None:
        super().__init__(1)

    def __repr__(self) -> str:
        return "Constant()"


@cache
def _polynomials(size: int) -> np.ndarray:
    """The coefficient of each power, on each piece, of each B-spline."""
    from scipy.interpolate import BSpline

    degree, pieces = min(size, ORDER) - 1, Spline(size).pieces
    splines = BSpline(np.pad(np.arange(pieces + 1.0), degree, "edge"), np.eye(size), degree)
    factorials = np.cumprod([1, *range(1, ORDER)])
    return np.stack([splines(np.arange(pieces), k) / factorials[k] for k in range(ORDER)])


@jax.tree_util.register_static
@dataclass(frozen=True)
class Layout:
    """A basis for each unknown. Their coefficients lie end to end in one vector."""

    bases: tuple[Spline, ...]

    @classmethod
    def of(cls, basis: Any, unknowns: int) -> Layout:
        """The layout for `learn`'s argument `basis`."""
        bases = tuple(basis) if isinstance(basis, Sequence) else (basis,) * unknowns
        if len(bases) != unknowns or not all(isinstance(each, Spline) for each in bases):
            raise ProblemError(
                f"basis must be Spline(size), Constant(), or a list of {unknowns} of them, one "
                f"for each unknown; got {basis!r}"
            )
        if (size := cls(bases).size) > MAX_COEFFICIENTS:
            raise ProblemError(f"basis has {size:,} coefficients; the limit is {MAX_COEFFICIENTS}")
        return cls(bases)

    @cached_property
    def owners(self) -> np.ndarray:
        """The unknown that each coefficient belongs to."""
        return np.repeat(np.arange(len(self.bases)), [basis.size for basis in self.bases])

    @property
    def averaging_matrix(self) -> np.ndarray:
        """The matrix (unknowns, size) that gives the mean of each unknown's coefficients."""
        indicators = self.owners == np.arange(len(self.bases))[:, None]
        return indicators / indicators.sum(axis=1, keepdims=True)

    @property
    def size(self) -> int:
        return len(self.owners)

    def evaluate(self, coefficients: Any, fraction: Any, xp: Any = np) -> Any:
        """Every unknown at these fractions of the horizon, along a new axis after theirs."""
        ends = np.cumsum([basis.size for basis in self.bases])
        values = [
            basis.evaluate(coefficients[end - basis.size : end], fraction, xp)
            for basis, end in zip(self.bases, ends, strict=True)
        ]
        return xp.stack(values, axis=xp.ndim(fraction))

    def design(self, fraction: Any) -> np.ndarray:
        """The matrices, each (unknowns, size), that turn coefficients into values."""
        return self.evaluate(np.eye(self.size), fraction)
