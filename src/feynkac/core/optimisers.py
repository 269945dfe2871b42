"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each weight matrix's gradient covariances."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

# A longer side stays unrotated: its eigenvectors would cost more than the step itself.
LONGEST_ROTATED_SIDE = 160


class _Side(NamedTuple):
    covariance: Any
    basis: Any


class _Moments(NamedTuple):
    first: Any
    second: Any
    sides: tuple[_Side | None, ...]


class Portable(optax.GradientTransformation):
    """An optimiser that also works on NumPy arrays, where it needs no compiling."""


def soap(first_decay: float = 0.9, second_decay: float = 0.85, refresh_every: int = 5) -> Portable:
    """Descent directions of unit size; the training loop multiplies them by its learning rate.

    The default memory is short, because in a few hundred steps the curvature changes quickly.
    """

    def init(params: Any) -> Any:
        """Made on the host, so that it compiles nothing."""

        def moments(leaf: Array) -> _Moments:
            sides = tuple(
                _Side(np.zeros((n, n)), np.eye(n)) if 1 < n <= LONGEST_ROTATED_SIDE else None
                for n in (leaf.shape if leaf.ndim == 2 else ())
            )
            return _Moments(np.zeros(leaf.shape), np.zeros(leaf.shape), sides)

        return np.int32(0), [moments(leaf) for leaf in jax.tree.leaves(params)]

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        count, moments = state
        leaves, structure = jax.tree.flatten(updates)
        xp = leaves[0].__array_namespace__()
        moments = [_observe(m, g, second_decay) for m, g in zip(moments, leaves, strict=True)]
        due = (count % refresh_every == 0) | (count < 4)
        if xp is jnp:
            moments = jax.lax.cond(due, _refreshed, list, moments)
        elif due:
            moments = _refreshed(moments)
        count = count + 1
        turns = count.astype(leaves[0].dtype)
        correction = xp.sqrt(1 - second_decay**turns) / (1 - first_decay**turns)
        directions, updated = [], []
        for (first, second, sides), gradient in zip(moments, leaves, strict=True):
            first = first_decay * first + (1 - first_decay) * gradient
            second = second_decay * second + (1 - second_decay) * _rotate(gradient, sides) ** 2
            # The floor keeps rounding noise in an unused direction from becoming a full step.
            floor = 1e-8 / second.size * second.sum() + 1e-30
            scaled = (_rotate(first, sides) / xp.sqrt(second + floor)).clip(-3, 3)
            directions.append(-correction * _rotate(scaled, sides, back=True))
            updated.append(_Moments(first, second, sides))
        return jax.tree.unflatten(structure, directions), (count, updated)

    return Portable(init, update)


def steady_soap() -> Portable:
    """For thousands of cheap steps, beside which fresh eigenbases would be dear."""
    return soap(second_decay=0.98, refresh_every=10)


def clip_spikes(ratio: float = 4.0, decay: float = 0.8) -> optax.GradientTransformation:
    """Shorten a gradient to `ratio` times the recent ones' geometric mean.

    One huge gradient would otherwise fill SOAP's second moments, and stall it for a long time.
    """

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Array]:
        size = optax.tree.norm(updates)
        usual = jnp.where(state > 0, state, size)
        kept = jnp.minimum(size, ratio * usual)
        factor = jnp.where(size > 0, kept / size, 1.0)
        usual = jnp.where(size > 0, usual**decay * kept ** (1 - decay), usual)
        return optax.tree.scale(factor, updates), usual

    return optax.GradientTransformation(lambda params: np.zeros(()), update)


def _along(matrix: Array, array: Array, axis: int) -> Array:
    return matrix.T @ array if axis == 0 else array @ matrix


def _rotate(array: Array, sides: tuple[_Side | None, ...], back: bool = False) -> Array:
    for axis, side in enumerate(sides):
        if side is not None:
            array = _along(side.basis.T if back else side.basis, array, axis)
    return array


def _observe(moments: _Moments, gradient: Array, decay: float) -> _Moments:
    def observed(axis: int, side: _Side) -> _Side:
        product = gradient @ gradient.T if axis == 0 else gradient.T @ gradient
        return side._replace(covariance=decay * side.covariance + (1 - decay) * product)

    sides = tuple(side and observed(axis, side) for axis, side in enumerate(moments.sides))
    return moments._replace(sides=sides)


def _refreshed(moments: list[_Moments]) -> list[_Moments]:
    return [_refresh(each) for each in moments]


def _refresh(moments: _Moments) -> _Moments:
    second, sides = moments.second, list(moments.sides)
    xp = second.__array_namespace__()
    for axis, side in enumerate(moments.sides):
        if side is not None:
            basis = xp.linalg.eigh(side.covariance / (side.covariance.trace() + 1e-30))[1]
            second = _along((side.basis.T @ basis) ** 2, second, axis)
            sides[axis] = side._replace(basis=basis)
    return _Moments(moments.first, second, tuple(sides))
