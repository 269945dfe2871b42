"""Forward processes dX = b dt + sigma dW.

Each process moves in its own *coordinates* u: the logarithm of the state for geometric Brownian
motion, and the state itself for the others. The solvers work in these coordinates throughout.
"""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core import loadings, validation
from feynkac.core.errors import ProblemError
from feynkac.core.functions import Parameters, Shape, UserFunction
from feynkac.core.immutability import Immutable
from feynkac.core.limits import MAX_MATRIX_ENTRIES
from feynkac.core.validation import summary


class AbstractProcess(Immutable, eqx.Module):
    """What a solver needs of a process. Methods take one point."""

    x0: np.ndarray

    exact: ClassVar[bool] = True
    """Whether a step of any length has the right law."""

    normals_per_noise: ClassVar[int] = 1
    """Normal draws that one step takes for each Brownian motion. The first is dW / sqrt(h)."""

    @property
    def dimension(self) -> int:
        """The number of coordinates, d."""
        return self.x0.shape[0]

    @property
    def longest_step(self) -> float:
        """The longest step whose law is as stated."""
        return np.inf

    def frozen(self, parameters: Parameters) -> AbstractProcess:
        """The process with its functions checked and fixed as they are now."""
        return self

    def coordinates(self, x: Any) -> Any:
        """u for a state x. NumPy arrays stay on the host."""
        return x

    def state(self, u: Any) -> Any:
        """x for coordinates u. NumPy arrays stay on the host."""
        return u

    def stretch(self, u: Any) -> Any:
        """dx/du, coordinate by coordinate."""
        return 1.0

    def check_states(self, name: str, x: np.ndarray) -> None:
        """Refuse states that the process cannot start from."""

    @abc.abstractmethod
    def trend(self, parameters: Parameters, t: Array, u: Array) -> Array:
        """The drift of u, of shape (d,)."""

    @abc.abstractmethod
    def loading(self, parameters: Parameters, t: Array, u: Array) -> Array:
        """The diffusion of u: a diagonal (d,) or a matrix (d, m)."""

    def step(
        self, u: Array, trend: Array, push: Array, loading: Array, h: Array, normals: Array
    ) -> Array:
        """Move u over a time h, with `push` added to its drift.

        `trend` and `loading` are held over the step. `normals` has shape (normals_per_noise, m).
        """
        shock = jnp.sqrt(h) * loadings.times(loading, normals[0])
        return u + (h * (trend + push) + shock)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(dimension={self.dimension}, x0={summary(self.x0)})"


class Diffusion(AbstractProcess):
    """dX = drift(t, X) dt + diffusion(t, X) dW, stepped with its coefficients held.

    `drift` returns one number or shape (d,). `diffusion` returns one number, a diagonal (d,) or a
    matrix (d, m).
    """

    drift: UserFunction = eqx.field(static=True)
    diffusion: UserFunction = eqx.field(static=True)
    exact: ClassVar[bool] = False

    def __init__(self, x0: Any, drift: Callable[..., Any], diffusion: Callable[..., Any]) -> None:
        self.x0 = validation.state("x0", x0)
        self.drift = UserFunction.of("drift", ("t", "x"), drift)
        self.diffusion = UserFunction.of("diffusion", ("t", "x"), diffusion)

    def frozen(self, parameters: Parameters) -> Diffusion:
        d = self.dimension
        drift = self.drift.require_shape([(d,), ()], parameters, (), (d,))
        diffusion = frozen_diffusion(self.diffusion, parameters, d, (), (d,))
        return Diffusion(self.x0, drift, diffusion)

    def trend(self, parameters: Parameters, t: Array, u: Array) -> Array:
        return jnp.broadcast_to(self.drift(parameters, t, u), u.shape)

    def loading(self, parameters: Parameters, t: Array, u: Array) -> Array:
        sigma = self.diffusion(parameters, t, u)
        return sigma if sigma.ndim else jnp.broadcast_to(sigma, u.shape)


def frozen_diffusion(
    diffusion: UserFunction, parameters: Parameters, d: int, *shapes: Shape
) -> UserFunction:
    """The frozen function, which is refused unless it returns a diffusion of d coordinates."""
    diffusion = diffusion.frozen(parameters, *shapes)
    shape = diffusion.shape(parameters, *shapes)
    if len(shape) > 2 or shape[:1] not in {(), (d,)} or 0 in shape:
        raise ProblemError(
            f"{diffusion} must return one number, a diagonal of shape ({d},) or a "
            f"matrix of shape ({d}, m); got shape {shape}"
        )
    if np.prod(shape) > MAX_MATRIX_ENTRIES:
        raise ProblemError(
            f"{diffusion} returns shape {shape}; the limit is {MAX_MATRIX_ENTRIES:,} "
            "entries. If the matrix is diagonal, return its diagonal"
        )
    return diffusion


class _AbstractGaussian(AbstractProcess):
    """A process whose coordinates have a constant diffusion matrix."""

    sigma: np.ndarray

    def loading(self, parameters: Parameters, t: Array, u: Array) -> Array:
        return jnp.asarray(self.sigma)

    @property
    def stated(self) -> dict[str, Any]:
        """Arguments that differ from the attributes of their names."""
        if self.sigma.ndim == 1:
            return {"volatility": self.sigma, "correlation": 0.0}
        volatility = np.linalg.norm(self.sigma, axis=1)
        if not volatility.all():
            raise ProblemError("a correlated process with a zero volatility cannot be varied")
        root = self.sigma / volatility[:, None]
        return {"volatility": volatility, "correlation": root @ root.T}


class BrownianMotion(_AbstractGaussian):
    """dX = drift dt + diag(volatility) L dW, where L L' is the correlation. Steps are exact.

    `drift` and `volatility` are numbers or have shape (d,). `correlation` is one number for all
    pairs, or has shape (d, d).
    """

    drift: np.ndarray

    def __init__(
        self, x0: Any, drift: Any = 0.0, volatility: Any = 1.0, correlation: Any = None
    ) -> None:
        self.x0 = validation.state("x0", x0)
        self.drift = validation.per_coordinate("drift", drift, self.x0.size)
        self.sigma = loadings.correlated_loading(volatility, correlation, self.x0.size)
        self.check_states("x0", self.x0)

    def trend(self, parameters: Parameters, t: Array, u: Array) -> Array:
        return jnp.asarray(self.drift)


class GeometricBrownianMotion(BrownianMotion):
    """dX = diag(X) (drift dt + diag(volatility) L dW), for positive X. Steps are exact."""

    def __init__(
        self, x0: Any, drift: Any = 0.0, volatility: Any = 1.0, correlation: Any = None
    ) -> None:
        super().__init__(x0, drift, volatility, correlation)

    def check_states(self, name: str, x: np.ndarray) -> None:
        if np.any(x <= 0):
            raise ProblemError(
                f"{name} must be positive for a geometric Brownian motion; got {np.min(x):g}"
            )

    def coordinates(self, x: Any) -> Any:
        return x.__array_namespace__().log(x)

    def state(self, u: Any) -> Any:
        return u.__array_namespace__().exp(u)

    def stretch(self, u: Any) -> Any:
        return self.state(u)

    def trend(self, parameters: Parameters, t: Array, u: Array) -> Array:
        variance = jnp.sum(jnp.reshape(self.sigma**2, (self.dimension, -1)), axis=1)
        return jnp.subtract(self.drift, variance / 2)


class OrnsteinUhlenbeck(_AbstractGaussian):
    """dX = reversion (mean - X) dt + diag(volatility) L dW. Steps are exact.

    `reversion` and `mean` are numbers or have shape (d,). For a matrix of reversion speeds, use
    `Diffusion`.
    """

    reversion: np.ndarray
    mean: np.ndarray
    normals_per_noise: ClassVar[int] = 3

    def __init__(
        self,
        x0: Any,
        reversion: Any,
        mean: Any = 0.0,
        volatility: Any = 1.0,
        correlation: Any = None,
    ) -> None:
        self.x0 = validation.state("x0", x0)
        self.reversion = validation.per_coordinate("reversion", reversion, self.x0.size)
        self.mean = validation.per_coordinate("mean", mean, self.x0.size)
        self.sigma = loadings.correlated_loading(volatility, correlation, self.x0.size)

    def trend(self, parameters: Parameters, t: Array, u: Array) -> Array:
        return jnp.multiply(self.reversion, self.mean - u)

    @property
    def longest_step(self) -> float:
        uneven = self.sigma.ndim == 2 and np.ptp(self.reversion) > 0
        return 1.5 / np.abs(self.reversion).max() if uneven else np.inf

    def step(
        self, u: Array, trend: Array, push: Array, loading: Array, h: Array, normals: Array
    ) -> Array:
        # The kernel exp(-reversion (h - s)) is expanded in Legendre polynomials of s. The last
        # term takes all the variance that is left, so each coordinate's law is exact, and so are
        # correlations under equal reversion. Otherwise they err by (reversion h)^6 / 1e5 at most.
        rate = jnp.multiply(self.reversion, h)
        flat, tilted, curved = _legendre_weights(rate)
        shocks = [loadings.times(loading, normal) for normal in normals]
        shock = jnp.sqrt(h) * (flat * shocks[0] + tilted * shocks[1] + curved * shocks[2])
        return u + (h * flat * (self.reversion * (self.mean - u) + push) + shock)


def _legendre_weights(rate: Array) -> tuple[Array, Array, Array]:
    # The closed forms cancel badly near zero, where the series are good to 1e-6 of each weight.
    small = jnp.abs(rate) < 0.5
    wide = jnp.where(small, 1.0, rate)
    decay = jnp.exp(-wide)
    flat = (1 - decay) / wide
    tilted = np.sqrt(3) * (1 + decay - 2 * flat) / wide
    curved = jnp.sqrt(jnp.maximum(flat * (1 + decay) / 2 - flat**2 - tilted**2, 0))
    half, damping = rate / 2, jnp.exp(-rate / 2)
    series = (
        1 + half**2 / 6 + half**4 / 120 + half**6 / 5040,
        half / np.sqrt(3) * (1 + half**2 / 10 + half**4 / 280),
        half**2 * np.sqrt(5) / 15 * (1 + 3 * half**2 / 35),
    )
    flat, tilted, curved = (
        jnp.where(small, damping * near, far)
        for near, far in zip(series, (flat, tilted, curved), strict=True)
    )
    return flat, tilted, curved
