"""The sets that actions are chosen from. Methods take one action, of shape (m,)."""

import reprlib
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core import validation
from feynkac.core.errors import ProblemError
from feynkac.core.immutability import Immutable
from feynkac.core.validation import summary

MAX_ACTIONS = 2_000


class AbstractActions(Immutable, eqx.Module):
    """A closed convex set inside the box from `low` to `high`."""

    low: np.ndarray
    high: np.ndarray

    has_one_scale: ClassVar[bool] = False
    """Whether projection ties the coordinates together, so that they must be scaled alike."""

    @property
    def size(self) -> int:
        """The number of coordinates, m."""
        return self.low.shape[0]

    def project(self, action: Array) -> Array:
        """The nearest point of the set."""
        return jnp.clip(action, self.low, self.high)

    def blocked(self, action: Array, gradient: Array) -> Array:
        """A part n of a cost's gradient such that n.(b - action) >= 0 for all b in the set.

        At a minimiser it is the whole gradient.
        """
        return jnp.where(
            jnp.where(gradient > 0, action <= self.low, action >= self.high), gradient, 0
        )

    def middle(self, reach: Any = 0.0) -> np.ndarray:
        """A point well inside the set; `reach` from the end of a half-line."""
        below, above = np.isfinite(self.low), np.isfinite(self.high)
        low, high = np.where(below, self.low, 0), np.where(above, self.high, 0)
        return np.where(below == above, (low + high) / 2, low + high + reach * (2 * below - 1))


class Reals(AbstractActions):
    """Any vector of `size` numbers."""

    def __init__(self, size: int) -> None:
        self.high = np.full(_checked_size(size), np.inf)
        self.low = -self.high

    def project(self, action: Array) -> Array:
        return action

    def __repr__(self) -> str:
        return f"Reals({self.size})"


class Box(AbstractActions):
    """low <= a <= high. Each end is one number or has shape (m,), and may be infinite."""

    def __init__(self, low: Any, high: Any) -> None:
        low, high = _ends("low", low), _ends("high", high)
        if low.size != high.size and 1 not in (low.size, high.size):
            raise ProblemError(
                f"low and high must have one length; got {low.size} and {high.size} entries"
            )
        self.low, self.high = low, high = [x.copy() for x in np.broadcast_arrays(low, high)]
        _checked_size(low.size)
        empty = np.flatnonzero((low > high) | (low == np.inf) | (high == -np.inf))
        if empty.size:
            raise ProblemError(
                f"the action set is empty: coordinate {empty[0]} must lie from low = "
                f"{low[empty[0]]:g} to high = {high[empty[0]]:g}"
            )

    def __repr__(self) -> str:
        return f"Box(low={summary(self.low)}, high={summary(self.high)})"


class Simplex(AbstractActions):
    """`size` shares: a >= 0 and sum(a) <= 1."""

    has_one_scale: ClassVar[bool] = True

    def __init__(self, size: int) -> None:
        self.low = np.zeros(_checked_size(size))
        self.high = self.low + 1

    def project(self, action: Array) -> Array:
        # The largest of these levels leaves positive parts that sum to one (Held et al., 1974).
        levels = (jnp.cumsum(-jnp.sort(-action)) - 1) / np.arange(1, self.size + 1)
        shares = jnp.maximum(action - jnp.maximum(jnp.max(levels), 0), 0)
        # Rounding must not carry the sum past one, in whatever order it is taken.
        return shares / jnp.maximum(jnp.sum(shares) * (1 + self._rounding(action)), 1)

    def blocked(self, action: Array, gradient: Array) -> Array:
        held = action > 0
        full = jnp.sum(action) > 1 - 4 * self._rounding(action)
        price = -jnp.sum(held * gradient) / jnp.maximum(jnp.sum(held), 1)
        price = jnp.where(full, jnp.maximum(price, 0), 0)
        return jnp.where(held, 0, jnp.maximum(gradient + price, 0)) - price

    def middle(self, reach: Any = 0.0) -> np.ndarray:
        return np.full(self.size, 1 / (self.size + 1))

    def _rounding(self, action: Array) -> Any:
        return 2 * self.size * jnp.finfo(action.dtype).eps

    def __repr__(self) -> str:
        return f"Simplex({self.size})"


def _checked_size(size: Any) -> int:
    if isinstance(size, int) and size < 1:
        raise ProblemError(f"the action set is empty: its size must be at least 1; got {size}")
    return validation.whole_number("the action set's size", size, 1, MAX_ACTIONS)


def _ends(name: str, value: Any) -> np.ndarray:
    try:
        ends = np.atleast_1d(np.array(value, dtype=np.float64))
    except TypeError, ValueError:
        ends = np.array([np.nan])
    if ends.ndim != 1 or np.isnan(ends).any():
        raise ProblemError(f"{name} must be a number or a vector; got {reprlib.repr(value)}")
    return ends
