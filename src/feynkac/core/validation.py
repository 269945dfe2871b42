"""Checks that turn users' numbers into float64 NumPy arrays, or refuse them by name."""

import numbers
import reprlib
from typing import Any

import numpy as np

from feynkac.core.errors import ProblemError
from feynkac.core.limits import MAX_DIMENSION, MAX_STEPS, MAX_WIDTH


def finite_array(name: str, value: Any) -> np.ndarray:
    """A private copy of `value`, which must hold finite real numbers."""
    try:
        array = np.array(value)
    except TypeError, ValueError:
        array = np.array(None)
    if array.dtype.kind not in "iuf":
        raise ProblemError(
            f"{name} must be a number or a rectangular array of numbers; got {reprlib.repr(value)}"
        )
    array = array.astype(np.float64, copy=False)
    if not np.isfinite(array).all():
        raise ProblemError(f"{name} must be finite; got {summary(array)}")
    return array


def scalar(name: str, value: Any) -> float:
    """One finite number."""
    array = finite_array(name, value)
    if array.ndim != 0:
        raise ProblemError(f"{name} must be one number; got shape {array.shape}")
    return float(array)


def positive(name: str, value: Any) -> float:
    """One finite number above zero."""
    number = scalar(name, value)
    if number <= 0:
        raise ProblemError(f"{name} must be positive; got {number:g}")
    return number


def non_negative(name: str, value: Any) -> float:
    """One finite number, zero or more."""
    number = scalar(name, value)
    if number < 0:
        raise ProblemError(f"{name} must not be negative; got {number:g}")
    return number


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    """An integer from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ProblemError(f"{name} must be a whole number; got {reprlib.repr(value)}")
    if not low <= int(value) <= high:
        raise ProblemError(f"{name} must be from {low:,} to {high:,}; got {int(value):,}")
    return int(value)


def count(name: str, value: Any, most: int) -> int:
    """A whole number from 1 to `most`, which may be spelt as a float, as in 100.0."""
    number = scalar(name, value)
    return whole_number(name, int(number) if number.is_integer() else number, 1, most)


def optional_whole_number(name: str, value: Any, low: int, high: int) -> int | None:
    """None, or an integer from `low` to `high`."""
    return None if value is None else whole_number(name, value, low, high)


def seed(value: Any) -> int:
    """A seed of random numbers."""
    return whole_number("seed", value, 0, 2**32 - 1)


def steps(value: Any, name: str = "steps") -> int | None:
    """None, or a number of time steps."""
    return optional_whole_number(name, value, 1, MAX_STEPS)


def width(value: Any) -> int:
    """The units in a network's hidden layer."""
    return whole_number("width", value, 2, MAX_WIDTH)


def state(name: str, value: Any) -> np.ndarray:
    """A point of shape (d,). One number stands for a point with d = 1."""
    array = np.atleast_1d(finite_array(name, value))
    if array.ndim != 1 or array.size == 0:
        raise ProblemError(f"{name} must have shape (d,) with d >= 1; got shape {array.shape}")
    if array.size > MAX_DIMENSION:
        raise ProblemError(f"{name} has {array.size:,} coordinates; the limit is {MAX_DIMENSION:,}")
    return array


def per_coordinate(name: str, value: Any, dimension: int, reason: str = "like x0") -> np.ndarray:
    """A vector of shape (dimension,). One number stands for all coordinates."""
    array = finite_array(name, value)
    if array.shape not in {(), (dimension,)}:
        raise ProblemError(
            f"{name} must be one number or have shape ({dimension},), {reason}; "
            f"got shape {array.shape}"
        )
    return np.broadcast_to(array, (dimension,)).copy()


def outside_horizon(t: np.ndarray, horizon: float) -> np.ndarray:
    """Which times lie before zero or after the horizon, by more than rounding."""
    return np.abs(t / horizon - 0.5) > 0.5 + 1e-6


def summary(value: Any) -> str:
    """A few characters that describe an array of any size."""
    array = np.asarray(value)
    if array.ndim > 1:
        return f"<{' x '.join(map(str, array.shape))} array>"
    if array.ndim == 0:
        return f"{array:.6g}"
    shown = ", ".join(f"{entry:.6g}" for entry in array[:4])
    return f"[{shown}]" if array.size <= 4 else f"[{shown}, ... {array.size} in all]"
