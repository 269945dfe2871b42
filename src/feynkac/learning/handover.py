"""From a fit to the control problem that has its parameters."""

import inspect
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from feynkac.control.actions import AbstractActions, Box, Reals
from feynkac.control.problem import ControlProblem
from feynkac.core import validation
from feynkac.core.functions import UserFunction
from feynkac.learning.bases import Layout
from feynkac.learning.fit import Fit

COEFFICIENTS = "learned_coefficients"
"""As a parameter of the problem they are traced, so a new fit compiles nothing."""


@dataclass(frozen=True)
class _Known:
    """A model's function, with beta(t) filled in if it takes one."""

    function: UserFunction
    names: tuple[str, ...]
    layout: Layout
    horizon: float

    @property
    def __signature__(self) -> inspect.Signature:
        slot = inspect.Parameter
        given = [slot(a, slot.POSITIONAL_ONLY) for a in self.function.arguments if a != "beta"]
        return inspect.Signature(given + [slot(name, slot.KEYWORD_ONLY) for name in self.names])

    def __call__(self, /, *point: Array, **parameters: Array) -> Array:
        if COEFFICIENTS not in self.names:
            return self.function(parameters, *point)
        beta = self.layout.evaluate(parameters[COEFFICIENTS], point[0] / self.horizon, jnp)
        return self.function(parameters, beta, *point)


def _no_cost(t: Array, x: Array, a: Array) -> float:
    return 0.0


def control_problem(
    fit: Fit, x0: Any, actions: AbstractActions | None, **options: Any
) -> ControlProblem:
    """See `Fit.control_problem`."""
    x0 = validation.state("x0", x0)
    model = fit.model.with_states(len(x0), "x0")

    def known(function: UserFunction) -> _Known:
        names = [name for name in function.keywords if name in model.parameters]
        names += [COEFFICIENTS] * ("beta" in function.arguments)
        return _Known(function, tuple(names), fit.layout, model.horizon)

    if actions is None:
        actions = Reals(model.controls) if fit.limits is None else Box(*fit.limits)
    return ControlProblem(
        x0,
        model.horizon,
        known(model.drift),
        known(model.diffusion),
        known(model.running) if model.running else _no_cost,
        known(model.terminal),
        actions,
        "min",
        parameters={**model.parameters, COEFFICIENTS: fit.coefficients},
        **options,
    )
