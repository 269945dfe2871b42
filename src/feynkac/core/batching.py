"""Calling a compiled function on any number of rows without compiling it again."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from feynkac.core.threads import side_by_side


def in_batches(function: Callable[..., Any], size: int, *columns: np.ndarray) -> Any:
    """`function(*columns)`, `size` rows at a time, as float64 NumPy arrays."""
    count = len(columns[0])
    results = []
    for first in range(0, count, size):
        rows = np.minimum(np.arange(first, first + size), count - 1)
        results.append(function(*(column[rows] for column in columns)))
    return jax.tree.map(lambda *parts: np.concatenate(parts, dtype=np.float64)[:count], *results)


def in_pieces(function: Callable[..., np.ndarray], size: int, *columns: np.ndarray) -> np.ndarray:
    """`function(*columns)` for very many rows: on every core, with little memory but the result's.

    The first piece runs alone, so that the others find their programs compiled.
    """
    count = len(columns[0])

    def piece(start: int) -> np.ndarray:
        return function(*(column[start : start + size] for column in columns))

    first = piece(0)
    if count <= size:
        return first
    result, starts = np.empty((count, *first.shape[1:]), first.dtype), range(size, count, size)
    result[:size] = first
    for start, values in zip(starts, side_by_side(piece, starts), strict=True):
        result[start : start + size] = values
    return result
