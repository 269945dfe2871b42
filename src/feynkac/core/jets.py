"""Traces of Hessians, without forming a Hessian."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

DIRECTIONS_AT_ONCE = 32


class Jet(eqx.Module):
    """A vector, its derivatives along k directions, and the sum of its second derivatives there.

    Carrying these through a network is the forward Laplacian: one matrix product for each layer.
    Arrays that meet a jet are constants.
    """

    value: Array
    tangents: Array
    """Shape (k, n)."""
    laplacian: Array

    def __getitem__(self, entries: slice) -> Jet:
        return jax.tree.map(lambda part: part[..., entries], self)

    def __matmul__(self, matrix: Array) -> Jet:
        return jax.tree.map(lambda part: part @ matrix, self)

    def __add__(self, other: Any) -> Jet:
        if isinstance(other, Jet):
            return jax.tree.map(jnp.add, self, other)
        return Jet(self.value + other, self.tangents, self.laplacian)

    def __mul__(self, other: Any) -> Jet:
        if not isinstance(other, Jet):
            return jax.tree.map(lambda part: part * other, self)
        crossed = 2 * jnp.sum(self.tangents * other.tangents, axis=0)
        return Jet(
            self.value * other.value,
            self.tangents * other.value + self.value * other.tangents,
            self.laplacian * other.value + self.value * other.laplacian + crossed,
        )


def activate(function: Callable[[Array], Array], x: Any) -> Any:
    """An elementwise function of an array or of a jet."""
    if not isinstance(x, Jet):
        return function(x)
    value, first, second = derivatives_along(function, x.value, jnp.ones_like(x.value))
    laplacian = first * x.laplacian + second * jnp.sum(x.tangents**2, axis=0)
    return Jet(value, first * x.tangents, laplacian)


def derivatives_along(
    function: Callable[[Array], Array], x: Array, direction: Array
) -> tuple[Array, Array, Array]:
    """A function's value, and its first and second derivatives along a direction."""
    (value, first), (_, second) = jax.jvp(
        lambda x: jax.jvp(function, (x,), (direction,)), (x,), (direction,)
    )
    return value, first, second


def second_derivatives(function: Callable[[Array], Array], x: Array, loading: Array) -> Array:
    """Of any scalar function, along each column of a matrix (d, k) or of a diagonal (d,).

    The columns are taken a few at a time and recomputed for gradients, so memory is linear in d.
    """

    def along(column: Array) -> Array:
        direction = (
            loading * (jnp.arange(len(x)) == column) if loading.ndim == 1 else loading[:, column]
        )
        return derivatives_along(function, x, direction)[2]

    columns = jnp.arange(loading.shape[-1])
    if len(columns) <= DIRECTIONS_AT_ONCE:
        return jax.vmap(along)(columns)
    return jax.lax.map(jax.checkpoint(along), columns, batch_size=DIRECTIONS_AT_ONCE)
