"""A user's Hamiltonian: its checks, and its form as an operator."""

import inspect
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from feynkac.core.degrees import degree_in
from feynkac.core.functions import Parameters, UserFunction
from feynkac.pde.approximations import finite_or_zero
from feynkac.pde.ground import Ground
from feynkac.pde.hessians import Curvature, Hessian, StandIn
from feynkac.pde.residuals import AbstractOperator


class Hamiltonian(AbstractOperator):
    """H(t, x, y, grad, hess), in the state."""

    function: UserFunction = eqx.field(static=True)
    checked: UserFunction = eqx.field(static=True)
    """The same, traced with a stand-in for the Hessian."""
    affine: bool = eqx.field(static=True)
    widens: ClassVar[bool] = True

    @classmethod
    def of(cls, given: Any, parameters: Parameters, dimension: int) -> Hamiltonian:
        """Check `given` with a stand-in for the Hessian, which is not an array."""
        live = UserFunction.of("hamiltonian", ("t", "x", "y", "grad", "hess"), given)
        shapes = ((), (dimension,), (), (dimension,), ())
        checked = replace(live, function=_WithStandIn(live.function))
        checked = checked.require_shape([(), (1,)], parameters, *shapes)
        affine = degree_in(checked, "hess") <= 1
        return cls(replace(live, fingerprint=checked.fingerprint), checked, affine)

    @property
    def is_affine(self) -> bool:
        return self.affine

    @property
    def flat(self) -> UserFunction:
        """H at a flat surface, as a driver: it shows the size of any running earnings."""
        function = _AtFlatSurface(_WithStandIn(self.function.function))
        return UserFunction.of("hamiltonian", ("t", "x", "y", "z"), function)

    def __call__(
        self, ground: Ground, t: Array, value: Array, slope: Array, curvature: Curvature
    ) -> Array:
        process, parameters = ground.problem.process, ground.problem.parameters
        hessian = Hessian.of(process, curvature, slope)
        x = process.state(curvature.u)
        return self.function(parameters, t, x, value, slope * hessian.scale, hessian).reshape(())


@dataclass(frozen=True)
class _WithStandIn:
    function: Any

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def __call__(self, t: Any, x: Any, y: Any, grad: Any, size: Any, /, **named: Any) -> Any:
        return self.function(t, x, y, grad, StandIn(len(x), size), **named)


@dataclass(frozen=True)
class _AtFlatSurface:
    function: _WithStandIn

    @property
    def __signature__(self) -> inspect.Signature:
        signature = inspect.signature(self.function)
        return signature.replace(parameters=list(signature.parameters.values())[1:])

    def __call__(self, t: Any, x: Any, y: Any, z: Any, /, **named: Any) -> Any:
        return finite_or_zero(self.function(t, x, y, jnp.zeros_like(x), jnp.zeros(()), **named))
