"""The second derivatives that a Hamiltonian reads. Each is computed only if it is asked for."""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from feynkac.core import loadings
from feynkac.core.errors import ProblemError
from feynkac.core.jets import derivatives_along, second_derivatives
from feynkac.core.limits import MAX_VARYING_ENTRIES
from feynkac.core.processes import AbstractProcess


@dataclass(frozen=True, repr=False)
class AbstractHessian(abc.ABC):
    """D^2 v at one point."""

    dimension: int

    def trace(self, sigma: Any = 1.0) -> Array:
        """Tr(sigma sigma' D^2 v), for one number, a diagonal (d,) or a matrix (d, m)."""
        sigma, d = jnp.asarray(sigma, float), self.dimension
        if sigma.ndim > 2 or sigma.shape[:1] not in {(), (d,)}:
            raise ProblemError(
                f"hess.trace needs one number, a diagonal of shape ({d},) or a matrix of shape "
                f"({d}, m); got shape {sigma.shape}"
            )
        return self._trace(sigma if sigma.ndim else jnp.full(d, sigma))

    @abc.abstractmethod
    def diagonal(self) -> Array:
        """The second derivative in each coordinate, of shape (d,)."""

    def matrix(self) -> Array:
        """The whole matrix, of shape (d, d)."""
        if self.dimension**2 > MAX_VARYING_ENTRIES:
            raise ProblemError(
                f"hess.matrix() would have {self.dimension**2:,} entries at each point; the limit "
                f"is {MAX_VARYING_ENTRIES:,}. Use hess.trace(sigma) or hess.diagonal()"
            )
        return self._matrix()

    @abc.abstractmethod
    def _trace(self, sigma: Array) -> Array: ...

    @abc.abstractmethod
    def _matrix(self) -> Array: ...

    def __repr__(self) -> str:
        return f"Hessian(dimension={self.dimension})"


@dataclass(frozen=True, repr=False)
class StandIn(AbstractHessian):
    """A multiple of the identity, with which a Hamiltonian is checked before there is a surface."""

    size: Any

    def diagonal(self) -> Array:
        return jnp.full(self.dimension, self.size)

    def _trace(self, sigma: Array) -> Array:
        return self.size * jnp.sum(sigma**2)

    def _matrix(self) -> Array:
        return jnp.diag(self.diagonal())


@dataclass(frozen=True)
class Curvature:
    """A surface's second derivatives in the process's coordinates, at the point `u`."""

    u: Array
    function: Callable[[Array], Array]
    exact_trace: Callable[[Array], Array]
    signs: Array | None
    """Rows of random signs, which make traces and diagonals unbiased estimates. Signs, unlike
    normals, leave them exact for a diagonal Hessian."""

    def trace(self, loading: Array) -> Array:
        """Tr(loading loading' Hessian)."""
        columns = loading.shape[-1]
        if self.signs is None or not len(self.signs) < columns <= self.signs.shape[1]:
            return self.exact_trace(loading)
        moves = jax.vmap(loadings.times, (None, 0), 1)(loading, self.signs[:, :columns])
        return self.exact_trace(moves) / len(self.signs)

    def diagonal(self) -> Array:
        """The Hessian's diagonal."""
        if self.signs is None:
            return second_derivatives(self.function, self.u, jnp.ones_like(self.u))
        signs = self.signs[:, : len(self.u)]
        products = jax.vmap(lambda e: jax.jvp(jax.grad(self.function), (self.u,), (e,))[1])(signs)
        return jnp.mean(signs * products, axis=0)


@dataclass(frozen=True, repr=False)
class Hessian(AbstractHessian):
    """A surface's second derivatives in the state, by the chain rule."""

    curvature: Curvature
    scale: Array
    """du/dx, coordinate by coordinate."""
    bend: Array
    """What curved coordinates add to the diagonal."""

    @classmethod
    def of(cls, process: AbstractProcess, curvature: Curvature, slope: Array) -> Hessian:
        """`slope` is the surface's gradient in the process's coordinates."""
        x = process.state(curvature.u)
        # Moving each coordinate by its own unit keeps 1 / x^2 from underflowing.
        unit = process.stretch(curvature.u) * jnp.ones_like(x)
        _, _, second = derivatives_along(process.coordinates, x, unit)
        return cls(len(x), curvature, 1 / unit, slope * second)

    def diagonal(self) -> Array:
        return (self.curvature.diagonal() + self.bend) * self.scale * self.scale

    def _trace(self, sigma: Array) -> Array:
        loading = (self.scale * sigma.T).T
        return self.curvature.trace(loading) + self.bend @ loadings.variances(loading)

    def _matrix(self) -> Array:
        inner = jax.hessian(self.curvature.function)(self.curvature.u) + jnp.diag(self.bend)
        return self.scale[:, None] * inner * self.scale
