"""The coupled FBSDE: the mathematics, with no numerical choices."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core import validation
from feynkac.core.errors import ProblemError
from feynkac.core.functions import (
    Parameters,
    Shape,
    UserFunction,
    changed_parameters,
    checked_parameters,
    shown_parameters,
)
from feynkac.core.immutability import Immutable
from feynkac.core.limits import MAX_VARYING_ENTRIES

MAX_DIMENSION = 2000
MOST_GUESSED_NOISES = 32
_ARGUMENTS = ("t", "x", "y", "z")


class CoupledFBSDE(Immutable, eqx.Module):
    """dX = b dt + sigma dW and dY = -f dt + Z dW, with X_0 = x0 and Y = terminal(X) at the horizon.

    All of b, sigma and f may depend on (t, x, y, z). If `terminal` returns one number, so is y, and
    z has shape (m,) for m Brownian motions. If it returns shape (n,), so has y, and z has (n, m).

    Args:
        x0: The initial state, of shape (d,).
        horizon: The final time, T > 0.
        drift: b(t, x, y, z), of shape (d,).
        diffusion: sigma(t, x, y, z): one number or a diagonal (d,), with m = d, or a matrix (d, m).
            Rows may be zero.
        driver: f(t, x, y, z), of the shape of y.
        terminal: g(x).
        parameters: Named numbers or arrays. Each function receives those that it names as
            keyword-only arguments.
    """

    x0: np.ndarray
    horizon: float
    parameters: dict[str, np.ndarray]
    drift: UserFunction = eqx.field(static=True)
    diffusion: UserFunction = eqx.field(static=True)
    driver: UserFunction = eqx.field(static=True)
    terminal: UserFunction = eqx.field(static=True)
    value_shape: Shape = eqx.field(static=True)
    """The shape of y: () or (n,)."""
    noises: int = eqx.field(static=True)
    """The number of Brownian motions, m."""
    diffusion_reads_z: bool = eqx.field(static=True)

    def __init__(
        self,
        x0: Any,
        horizon: float,
        drift: Callable[..., Any],
        diffusion: Callable[..., Any],
        driver: Callable[..., Any],
        terminal: Callable[..., Any],
        *,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        self.x0 = validation.state("x0", x0)
        d = len(self.x0)
        if d > MAX_DIMENSION:
            raise ProblemError(f"x0 has {d:,} coordinates; an FBSDE's limit is {MAX_DIMENSION:,}")
        self.horizon = validation.positive("horizon", horizon)
        self.parameters = parameters = checked_parameters(parameters)
        self.terminal = UserFunction.of("terminal", ("x",), terminal).frozen(parameters, (d,))
        named = {"drift": drift, "diffusion": diffusion, "driver": driver}
        functions = [UserFunction.of(name, _ARGUMENTS, given) for name, given in named.items()]
        faults = []
        for shape in _value_shapes(self.terminal.shape(parameters, (d,)), d):
            try:
                self.noises, traced = _traced(functions, parameters, d, shape)
            except ProblemError as fault:
                faults.append(str(fault))
                continue
            self.drift, self.diffusion, self.driver = traced
            self.value_shape = shape
            self.diffusion_reads_z = _reads_z(self.diffusion, parameters, d, shape, self.noises)
            return
        raise ProblemError(faults[0])

    @property
    def dimension(self) -> int:
        """The number of coordinates of X, d."""
        return len(self.x0)

    @property
    def components(self) -> int:
        """The number of components of Y, n."""
        return math.prod(self.value_shape)

    def with_parameters(self, **changes: Any) -> CoupledFBSDE:
        """The same problem with new values for some of its parameters."""
        functions = (self.drift, self.diffusion, self.driver, self.terminal)
        parameters = changed_parameters(self.parameters, changes)
        return CoupledFBSDE(self.x0, self.horizon, *functions, parameters=parameters)

    def payoff(self, x: Array) -> Array:
        """g, of shape (n,). Here and below, y has shape (n,) and z (n, m), even for n = 1."""
        return self.terminal(self.parameters, x).reshape(self.components)

    def trend(self, t: Array, x: Array, y: Array, z: Array) -> Array:
        """b, of shape (d,)."""
        return jnp.broadcast_to(self._call(self.drift, t, x, y, z), x.shape)

    def loading(self, t: Array, x: Array, y: Array, z: Array) -> Array:
        """sigma, of shape (d,) if it is diagonal, or else (d, m)."""
        sigma = self._call(self.diffusion, t, x, y, z)
        return sigma if sigma.ndim == 2 else jnp.broadcast_to(sigma, x.shape)

    def source(self, t: Array, x: Array, y: Array, z: Array) -> Array:
        """f, of shape (n,)."""
        return jnp.broadcast_to(self._call(self.driver, t, x, y, z), y.shape)

    def _call(self, function: UserFunction, t: Array, x: Array, y: Array, z: Array) -> Array:
        shape = self.value_shape
        return function(self.parameters, t, x, y.reshape(shape), z.reshape((*shape, self.noises)))

    def __repr__(self) -> str:
        shown = [f"x0={validation.summary(self.x0)}", f"horizon={self.horizon:g}"]
        shown += [f"y of shape {self.value_shape}", f"{self.noises} Brownian motion(s)"]
        shown += shown_parameters(self.parameters)
        return f"CoupledFBSDE({', '.join(shown)})"


def _value_shapes(found: Shape, dimension: int) -> list[Shape]:
    """What y may be. With d = 1 a formula such as sin(x) has shape (1,), and means one number."""
    if len(found) > 1 or found == (0,):
        raise ProblemError(f"terminal(x) must return one number or a vector; got shape {found}")
    if found == (1,):
        return [(), found] if dimension == 1 else [found, ()]
    return [found]


def _traced(
    functions: list[UserFunction], parameters: Parameters, d: int, y: Shape
) -> tuple[int, list[UserFunction]]:
    """m, and the drift, diffusion and driver as they are now."""
    drift, diffusion, driver = functions
    m, diffusion = _noises(diffusion, parameters, d, y)
    if (entries := math.prod(y) * max(d, m)) > MAX_VARYING_ENTRIES:
        raise ProblemError(
            f"terminal(x) has {y[0]:,} components, so its gradient or z has {entries:,} entries; "
            f"the limit is {MAX_VARYING_ENTRIES:,}"
        )
    shapes = ((), (d,), y, (*y, m))
    drift = drift.require_shape([(d,), ()], parameters, *shapes)
    driver = driver.require_shape([y, ()] if y else [(), (1,)], parameters, *shapes)
    return m, [drift, diffusion, driver]


def _noises(
    diffusion: UserFunction, parameters: Parameters, d: int, y: Shape
) -> tuple[int, UserFunction]:
    """The diffusion's shape gives m, but it takes z, whose shape needs m: find one that agrees."""
    faults: list[str] = []
    implied: list[int] = []

    def guesses() -> Iterator[int]:
        for guess in (d, *range(1, MOST_GUESSED_NOISES + 1)):
            yield guess
            if implied:
                yield implied.pop()

    for m in guesses():
        shapes = ((), (d,), y, (*y, m))
        try:
            traced = diffusion.frozen(parameters, *shapes)
        except ProblemError as fault:
            faults.append(str(fault))
            continue
        found = traced.shape(parameters, *shapes)
        if found == (d, m) or (m == d and found in {(), (d,)}):
            if math.prod(found) > MAX_VARYING_ENTRIES:
                raise ProblemError(
                    f"{diffusion} has shape {found}; the limit is {MAX_VARYING_ENTRIES:,} entries. "
                    "If it is diagonal, return its diagonal"
                )
            return m, traced
        if len(found) == 2 and found[0] == d and found[1]:
            implied[:] = [found[1]]
        faults.append(
            f"{diffusion} must return one number, shape ({d},) or shape ({d}, m), with m the "
            f"length of z's last axis; got shape {found}"
        )
    raise ProblemError(faults[0])


def _reads_z(diffusion: UserFunction, parameters: Parameters, d: int, y: Shape, m: int) -> bool:
    def of_z(z: Array) -> Array:
        return diffusion(parameters, 0.0, np.zeros(d), np.zeros(y), z)

    try:
        jax.eval_shape(jax.vmap(of_z, out_axes=None), np.zeros((1, *y, m)))
    except ValueError:  # vmap refuses to share a result that depends on z
        return True
    return False
