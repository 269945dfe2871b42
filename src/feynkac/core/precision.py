"""Floating-point settings, held for the length of a call and never set globally."""

from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from feynkac.core.options import Options


@contextmanager
def precision(dtype: str) -> Generator[None]:
    """Compute in `dtype`: NumPy float64 arguments of compiled functions are cast to it.

    Enter this outside `jit`. Matrix products keep every bit, which on GPUs they otherwise do not.
    """
    with jax.enable_x64(dtype == "float64"), jax.default_matmul_precision("highest"):
        yield


class _NeedsDoublePrecision(Exception):
    pass


def in_enough_precision[Result](run: Callable[[Options], Result], options: Options) -> Result:
    """Run in the precision asked for, and again in float64 if it calls for `double_if(True)`."""
    with suppress(_NeedsDoublePrecision), precision(options.dtype):
        return run(options)
    with precision("float64"):
        return run(replace(options, dtype="float64"))


def double_if(float32_would_spoil: bool) -> None:
    """Within `in_enough_precision`: give up a run in float32, so that it starts over."""
    if float32_would_spoil and jnp.result_type(float) == np.float32:
        raise _NeedsDoublePrecision


def epsilon() -> float:
    """The relative rounding error of the precision in force."""
    return float(jnp.finfo(jnp.result_type(float)).eps)


def on_host(tree: Any) -> Any:
    """A copy in float64 NumPy. JAX would reuse its cast of an array, even in another precision."""
    return jax.tree.map(lambda leaf: np.array(leaf, float), tree)
