"""The semilinear PDE: the mathematics, with no numerical choices."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core import loadings, validation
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
from feynkac.core.processes import AbstractProcess
from feynkac.core.regions import Uniform
from feynkac.core.structure import Declared, Structure, checked_structure

SAME_TIME = 4e-6
"""Times closer than this share of the horizon are one time: float32 cannot part them."""

MAX_EXERCISE_TIMES = 1_000


class SemilinearPDE(Immutable, eqx.Module):
    """d_t v + L v + f(t, x, v, z) - discount v = 0, with v(horizon, x) = terminal(x).

    L is the generator of `process`, and z = sigma' Dv. Equivalently, Y = v(t, X) solves the BSDE
    dY = -(f - discount Y) dt + Z.dW. With an `obstacle`, the holder may stop early and take it.

    Args:
        process: The forward process. Its `x0` is where the value is wanted.
        horizon: The final time, T > 0.
        terminal: g(x), for x of shape (d,). Returns one number.
        driver: f(t, x, y, z), for z of shape (m,). Returns one number. The default is zero.
        gradient_driver: f(t, x, y, grad), for grad = Dv of shape (d,), in place of `driver`.
        discount: A constant interest rate.
        obstacle: What stopping at (t, x) pays. Returns one number.
        exercise_times: The increasing times at which the holder may stop (Bermudan). Time 0 and
            the horizon count only if they are listed. By default every time counts (American).
        structure: Facts about the driver, from which a certificate follows.
        region: A distribution of starting points, over which the surface is learned too.
        parameters: Named numbers or arrays. Each function receives those that it names as
            keyword-only arguments.
    """

    process: AbstractProcess
    horizon: float
    discount: float
    parameters: dict[str, np.ndarray]
    terminal: UserFunction = eqx.field(static=True)
    driver: UserFunction | None = eqx.field(static=True)
    gradient_driver: UserFunction | None = eqx.field(static=True)
    obstacle: UserFunction | None = eqx.field(static=True)
    exercise_times: np.ndarray | None
    _declared: Declared = eqx.field(static=True)
    region: Uniform | None
    noises: int = eqx.field(static=True)
    """The number of Brownian motions, m."""
    constant_loading: bool = eqx.field(static=True)
    """Whether the diffusion is the same at every time and point."""

    def __init__(
        self,
        process: AbstractProcess,
        horizon: float,
        terminal: Callable[..., Any],
        driver: Callable[..., Any] | None = None,
        *,
        gradient_driver: Callable[..., Any] | None = None,
        discount: float = 0.0,
        obstacle: Callable[..., Any] | None = None,
        exercise_times: Any = None,
        structure: Structure | None = None,
        region: Uniform | None = None,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        if not isinstance(process, AbstractProcess):
            raise ProblemError(
                "process must be a Diffusion, BrownianMotion, GeometricBrownianMotion or "
                f"OrnsteinUhlenbeck; got {type(process).__name__}"
            )
        if driver is not None and gradient_driver is not None:
            raise ProblemError("give driver or gradient_driver, not both")
        if exercise_times is not None and obstacle is None:
            raise ProblemError("exercise_times needs an obstacle(t, x): what exercising pays")
        self.horizon = validation.positive("horizon", horizon)
        self.discount = validation.scalar("discount", discount)
        self.exercise_times = _checked_times(exercise_times, self.horizon)
        self._declared = Declared(
            checked_structure(
                structure, "a SemilinearPDE", "driver", "slope", "values", "z_curvature"
            )
        )
        self.parameters = parameters = checked_parameters(parameters)
        self.process = process = process.frozen(parameters)
        self.region = _checked_region(region, process)
        self.noises, self.constant_loading = _describe_loading(process, parameters)

        def checked(name: str, function: Any, **shapes: Shape) -> UserFunction:
            wrapped = UserFunction.of(name, tuple(shapes), function)
            return wrapped.require_shape(_ONE_NUMBER, parameters, *shapes.values())

        d, m = process.dimension, self.noises
        self.terminal = checked("terminal", terminal, x=(d,))
        self.driver = self.gradient_driver = self.obstacle = None
        if obstacle is not None:
            self.obstacle = checked("obstacle", obstacle, t=(), x=(d,))
        if driver is not None:
            self.driver = checked("driver", driver, t=(), x=(d,), y=(), z=(m,))
        if gradient_driver is not None:
            self.gradient_driver = checked(
                "gradient_driver", gradient_driver, t=(), x=(d,), y=(), grad=(d,)
            )

    @property
    def dimension(self) -> int:
        """The number of coordinates, d."""
        return self.process.dimension

    @property
    def structure(self) -> Structure | None:
        """What the user declared of the driver."""
        return self._declared.structure

    @property
    def has_driver(self) -> bool:
        """Whether there is a driver of either kind, besides the discount."""
        return self.driver is not None or self.gradient_driver is not None

    @property
    def is_american(self) -> bool:
        """Whether the holder may stop at any time."""
        return self.obstacle is not None and self.exercise_times is None

    def with_parameters(self, **changes: Any) -> SemilinearPDE:
        """The same problem with new values for some of its parameters."""
        return SemilinearPDE(
            self.process,
            self.horizon,
            self.terminal,
            self.driver,
            gradient_driver=self.gradient_driver,
            discount=self.discount,
            obstacle=self.obstacle,
            exercise_times=self.exercise_times,
            structure=self.structure,
            region=self.region,
            parameters=changed_parameters(self.parameters, changes),
        )

    def payoff(self, u: Array) -> Array:
        """v at the horizon and coordinates u: g, or the obstacle if it may be taken and is more."""
        terminal = self.terminal(self.parameters, self.process.state(u)).reshape(())
        if self.obstacle is None:
            return terminal
        end = jnp.asarray(self.horizon, float)
        reward = self.reward(end, u)
        return jnp.where(self.exercisable(end) & (reward > terminal), reward, terminal)

    def reward(self, t: Array, u: Array) -> Array:
        """The obstacle at coordinates u. Without one, stopping pays minus infinity."""
        if self.obstacle is None:
            return jnp.asarray(-jnp.inf)
        return self.obstacle(self.parameters, t, self.process.state(u)).reshape(())

    def exercisable(self, t: Any) -> Any:
        """Whether the holder may stop at each of the times t. NumPy arrays stay on the host."""
        if self.exercise_times is None:
            return (t >= 0) & (self.obstacle is not None)
        apart = abs(t[..., None] - self.exercise_times)
        return apart.min(axis=-1) <= SAME_TIME * self.horizon

    def trend(self, t: Array, u: Array) -> Array:
        """The drift of u."""
        return self.process.trend(self.parameters, t, u)

    def loading(self, t: Array, u: Array) -> Array:
        """The diffusion of u."""
        return self.process.loading(self.parameters, t, u)

    def source(self, t: Array, u: Array, y: Array, slope: Array) -> Array:
        """f - discount y, where `slope` is the gradient of v with respect to u."""
        if self.driver is not None:
            return self.source_of_z(t, u, y, loadings.transpose_times(self.loading(t, u), slope))
        return self._source(self.gradient_driver, t, u, y, slope / self.process.stretch(u))

    def source_of_z(self, t: Array, u: Array, y: Array, z: Array) -> Array:
        """f - discount y, for a problem with no `gradient_driver`."""
        return self._source(self.driver, t, u, y, z)

    def _source(self, driver: UserFunction | None, t: Array, u: Array, y: Array, z: Array) -> Array:
        if driver is None:
            return -self.discount * y
        return (
            driver(self.parameters, t, self.process.state(u), y, z).reshape(()) - self.discount * y
        )

    def __repr__(self) -> str:
        driver = self.driver or self.gradient_driver
        shown = [repr(self.process), f"horizon={self.horizon:g}", str(self.terminal)]
        shown += [str(driver)] if driver else []
        shown += [f"discount={self.discount:g}"] if self.discount else []
        shown += [str(self.obstacle)] if self.obstacle else []
        if self.exercise_times is not None:
            shown += [f"exercise_times={validation.summary(self.exercise_times)}"]
        shown += [repr(self.structure)] if self.structure else []
        shown += [f"region={self.region}"] if self.region else []
        shown += shown_parameters(self.parameters)
        return f"SemilinearPDE({', '.join(shown)})"


# With d = 1 a formula such as maximum(x - strike, 0) has shape (1,), and means what it says.
_ONE_NUMBER = [(), (1,)]


def _describe_loading(process: AbstractProcess, parameters: Parameters) -> tuple[int, bool]:
    def over_batch(out_axes: int | None) -> Shape:
        batched = jax.vmap(process.loading, (None, 0, 0), out_axes)
        return jax.eval_shape(batched, parameters, np.zeros(1), process.x0[None]).shape

    try:
        return over_batch(None)[-1], True
    except ValueError:  # vmap refuses to share a result that depends on the point
        shape = over_batch(0)
    if math.prod(shape) > MAX_VARYING_ENTRIES:
        raise ProblemError(
            f"diffusion(t, x) changes along paths and has shape {shape[1:]}; such a matrix may "
            f"have at most {MAX_VARYING_ENTRIES:,} entries. If it is diagonal, return its diagonal"
        )
    return shape[-1], False


def _checked_times(given: Any, horizon: float) -> np.ndarray | None:
    if given is None:
        return None
    times = np.atleast_1d(validation.finite_array("exercise_times", given))
    if times.ndim != 1 or not 1 <= times.size <= MAX_EXERCISE_TIMES:
        raise ProblemError(
            f"exercise_times must list from 1 to {MAX_EXERCISE_TIMES:,} times; got shape "
            f"{times.shape}. Leave it out to allow exercise at any time"
        )
    close = SAME_TIME * horizon
    outside = (times < -close) | (times > horizon + close)
    if outside.any():
        raise ProblemError(
            f"exercise_times must lie between 0 and the horizon, {horizon:g}; "
            f"got {times[outside][0]:g}"
        )
    times = np.where(times <= close, 0.0, np.where(times >= horizon - close, horizon, times))
    if (crowded := np.flatnonzero(np.diff(times) <= 4 * close)).size:
        first, second = times[crowded[0] : crowded[0] + 2]
        raise ProblemError(
            f"exercise_times must increase, each by more than {4 * close:.2g}; "
            f"got {first:.8g} and then {second:.8g}"
        )
    return times


def _checked_region(region: Any, process: AbstractProcess) -> Uniform | None:
    if region is None:
        return None
    if not isinstance(region, Uniform):
        raise ProblemError(f"region must be a Uniform(low, high); got {type(region).__name__}")
    low = validation.per_coordinate("region's low", region.low, process.dimension)
    process.check_states("region's low", low)
    return Uniform(low, validation.per_coordinate("region's high", region.high, process.dimension))
