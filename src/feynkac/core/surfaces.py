"""Calling a learned function of (t, x) as users do: at a point, on a batch, or under `jit`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core import validation
from feynkac.core.batching import in_batches, in_pieces
from feynkac.core.errors import ProblemError
from feynkac.core.precision import precision
from feynkac.core.validation import finite_array

ROWS = 1024
PIECE = 8 * ROWS


def at_points(
    function: Callable[[Array, Array], Array],
    t: Any,
    x: Any,
    *,
    name: str,
    dimension: int,
    horizon: float,
    dtype: str,
) -> Any:
    """A compiled `function` of t (n,) and x (n, d), for x of shape (d,) or (n, d), t () or (n,).

    Numbers are checked, and give float64 NumPy arrays computed in `dtype`. Tracers give tracers.
    """
    traced = is_traced(t, x)
    if traced:
        t, x = jnp.asarray(t, float), jnp.asarray(x, float)
    else:
        t, x = finite_array("t", t), finite_array("x", x)
        check_times(t, horizon)
    if x.ndim not in {1, 2} or x.shape[-1] != dimension or x.size == 0:
        raise ProblemError(
            f"x must have shape ({dimension},) or (n, {dimension}); got shape {x.shape}"
        )
    if t.ndim > 1 or t.size == 0 or (t.ndim == 1 and x.ndim == 2 and len(t) != len(x)):
        raise ProblemError(f"t must be one number or one for each row of x; got shape {t.shape}")
    shape = np.broadcast_shapes(t.shape, x.shape[:-1])
    arrays: Any = jnp if traced else np
    columns = (
        arrays.broadcast_to(t, shape).reshape(-1),
        arrays.broadcast_to(x, (*shape, dimension)).reshape(-1, dimension),
    )
    if traced:
        # The caller's `jit` sets the dtype, but must not lower the products to TF32.
        with jax.default_matmul_precision("highest"):
            result: Any = function(*columns)
    else:
        # Constant arguments may come from inside the user's own `jit`.
        with precision(dtype), jax.core.eval_context():
            result = in_pieces(partial(in_batches, function, ROWS), PIECE, *columns)
        if not np.isfinite(result).all():
            raise ProblemError(f"the {name} is not finite here: x is outside the problem's domain")
    return result.reshape((*shape, *result.shape[1:]))[()]


def check_times(t: Any, horizon: float) -> None:
    """Refuse times outside the horizon."""
    times = np.atleast_1d(t)
    if (outside := times[(times < 0) | (times > horizon * (1 + 1e-6))]).size:
        raise ProblemError(f"t must lie between 0 and the horizon, {horizon:g}; got {outside[0]:g}")


def checked_point(t: Any, x: Any, dimension: int, horizon: float) -> tuple[float, np.ndarray]:
    """One time within the horizon, and one state."""
    t, x = validation.scalar("t", t), validation.state("x", x)
    if x.shape != (dimension,):
        raise ProblemError(f"x must have shape ({dimension},); got {x.shape}")
    check_times(t, horizon)
    return t, x


def check_before(t: float, horizon: float) -> None:
    """Refuse the horizon itself, where a gradient has no error bar."""
    if t >= horizon:
        raise ProblemError(f"t must be before the horizon, {horizon:g}; got {t:g}")


def is_traced(*arguments: Any) -> bool:
    """Whether a user's `jit`, `vmap` or `grad` is tracing any of them."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments))
