"""Any candidate solution, whichever method or user made it, as a value and a slope at a point."""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.errors import ProblemError
from feynkac.core.functions import Parameters, UserFunction
from feynkac.core.precision import precision
from feynkac.core.processes import AbstractProcess
from feynkac.core.validation import summary
from feynkac.pde.problem import SemilinearPDE


class AbstractApproximation(eqx.Module):
    """A pytree to pass into compiled programs. It holds all that it needs, and may be wrong."""

    is_gradient: ClassVar[bool] = True
    """Whether the slope is the gradient of the value, and neither jumps in time."""

    @abc.abstractmethod
    def __call__(self, t: Array, u: Array) -> tuple[Array, Array]:
        """The value at one point in the process's coordinates u, and its slope in u."""


class ValueFunction(AbstractApproximation):
    """A user's v(t, x). Where it is not finite, as closed forms are at the horizon, it is zero."""

    process: AbstractProcess
    parameters: Parameters
    function: UserFunction = eqx.field(static=True)

    def __call__(self, t: Array, u: Array) -> tuple[Array, Array]:
        value, slope = jax.value_and_grad(self.value, 1)(t, u)
        return finite_or_zero(value), finite_or_zero(slope)

    def value(self, t: Array, u: Array) -> Array:
        """The function as the user wrote it, in the process's coordinates."""
        return self.function(self.parameters, t, self.process.state(u)).reshape(())


def value_function(problem: SemilinearPDE, candidate: Any, name: str) -> ValueFunction:
    """A function of (t, x), or a solution's `value`, checked as the argument `name`."""
    process, parameters = problem.process, problem.parameters
    given = candidate if callable(candidate) else getattr(candidate, "value", candidate)
    function = UserFunction.of(name, ("t", "x"), given)
    function = function.require_shape([(), (1,)], parameters, (), (problem.dimension,))
    with precision("float64"):
        start = np.asarray(jax.jit(function)(parameters, 0.0, process.x0))
    if not np.isfinite(start).all():
        raise ProblemError(f"{function} must be finite; it is {summary(start)} at t = 0, x = x0")
    return ValueFunction(process, parameters, function)


def approximation_of(
    problem: SemilinearPDE, candidate: Any, name: str = "candidate"
) -> AbstractApproximation:
    """A solution by any method, or a user's function of (t, x), as a candidate for `problem`."""
    if isinstance(candidate, AbstractApproximation):
        return candidate
    own = getattr(candidate, "approximation", None)
    if isinstance(own, AbstractApproximation):
        theirs, ours = candidate.problem.process, problem.process
        if type(theirs) is type(ours) and theirs.dimension == ours.dimension:
            return own
    return value_function(problem, candidate, name)


def finite_or_zero(array: Array) -> Array:
    """Derivatives are NaN at some kinks, such as that of a norm at zero, where zero serves."""
    return jnp.where(jnp.isfinite(array), array, 0)
