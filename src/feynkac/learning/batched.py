"""Functions of one point as compiled float64 functions of NumPy batches."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from feynkac.core.compiling import program


class Batched:
    """`function(*fixed, *point)`, for a batch of points.

    A single environment calls this at every step, so the fixed arguments are flattened just once.
    Float64 is on only during a call: the environment may use JAX too.
    """

    def __init__(self, function: Callable[..., Any], *fixed: Any) -> None:
        leaves, structure = jax.tree.flatten(fixed)
        self._program = _program(function, structure)
        self._leaves = [np.asarray(leaf, np.float64) for leaf in leaves]

    def __call__(self, *batches: Any) -> Any:
        with jax.enable_x64(True):
            return jax.tree.map(np.asarray, self._program(self._leaves, *batches))


@lru_cache(maxsize=128)
def _program(function: Callable[..., Any], structure: Any) -> Callable[..., Any]:
    def over_batch(leaves: list[Any], *batches: Any) -> Any:
        return jax.vmap(partial(function, *jax.tree.unflatten(structure, leaves)))(*batches)

    return program(over_batch)
