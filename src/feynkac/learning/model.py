"""A controlled SDE with unknown parameters: the mathematics, with no numerical choices."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core import validation
from feynkac.core.errors import ProblemError
from feynkac.core.functions import (
    UserFunction,
    changed_parameters,
    checked_parameters,
    shown_parameters,
)
from feynkac.core.immutability import Immutable
from feynkac.core.limits import MAX_VARYING_ENTRIES
from feynkac.core.processes import frozen_diffusion
from feynkac.learning.signatures import ARGUMENTS

MAX_UNKNOWNS = 20
MAX_STATES = MAX_CONTROLS = math.isqrt(MAX_VARYING_ENTRIES)
"""Each transition needs the critic's Hessian in x and the Hamiltonian's in u."""

_REQUIRED = ("drift", "diffusion", "terminal")


class ParametricModel(Immutable, eqx.Module):
    """dX = drift(beta(t), t, X, u) dt + diffusion(beta(t), t, X, u) dW, with beta(t) unknown.

    The cost to minimise is E[integral of running(t, X, u) dt + terminal(X_T)]. Every function
    takes one point: beta and rho have shape (unknowns,), x (d,) and u (controls,).

    Args:
        horizon: The final time, T > 0.
        unknowns: The number of entries of beta.
        controls: The number of entries of u.
        drift: Returns shape (d,).
        diffusion: Returns one number, a diagonal (d,) or a matrix (d, m).
        running: The cost per unit of time, or None for no such cost.
        terminal: The final cost.
        feedback: The control that minimises the critic's Hamiltonian if the parameter is rho.
            By default it is found numerically, at each point.
        critic: A convex function that stands for the value function. The default is `terminal`.
        states: d. By default it is read from the data.
        names: What to call the unknowns in results and messages.
        guess: Where the search for beta starts.
        scale: Each unknown's natural size. Trial values spread this far around the estimate.
        parameters: Known numbers or arrays. Each function receives those that it names as
            keyword-only arguments.
    """

    horizon: float
    guess: np.ndarray
    scale: np.ndarray
    parameters: dict[str, np.ndarray]
    unknowns: int = eqx.field(static=True)
    controls: int = eqx.field(static=True)
    states: int | None = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True)
    drift: UserFunction = eqx.field(static=True)
    diffusion: UserFunction = eqx.field(static=True)
    running: UserFunction | None = eqx.field(static=True)
    terminal: UserFunction = eqx.field(static=True)
    feedback: UserFunction | None = eqx.field(static=True)
    critic: UserFunction | None = eqx.field(static=True)

    def __init__(
        self,
        horizon: float,
        unknowns: int,
        controls: int,
        drift: Callable[..., Any],
        diffusion: Callable[..., Any],
        running: Callable[..., Any] | None,
        terminal: Callable[..., Any],
        *,
        feedback: Callable[..., Any] | None = None,
        critic: Callable[..., Any] | None = None,
        states: int | None = None,
        names: Sequence[str] | None = None,
        guess: Any = 0.0,
        scale: Any = 1.0,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        self.horizon = validation.positive("horizon", horizon)
        self.unknowns = validation.whole_number("unknowns", unknowns, 1, MAX_UNKNOWNS)
        self.controls = validation.whole_number("controls", controls, 1, MAX_CONTROLS)
        if states is not None:
            states = validation.whole_number("states", states, 1, MAX_STATES)
        self.states = states
        self.names = _checked_names(names, self.unknowns)
        self.guess = self.per_unknown("guess", guess)
        self.scale = self.per_unknown("scale", scale)
        if (self.scale <= 0).any():
            raise ProblemError(f"scale must be positive; got {validation.summary(self.scale)}")
        self.parameters = checked_parameters(parameters)
        given = (drift, diffusion, running, terminal, feedback, critic)
        for name, function in zip(ARGUMENTS, given, strict=True):
            is_absent = function is None and name not in _REQUIRED
            setattr(self, name, None if is_absent else self._checked(name, function))

    def _checked(self, name: str, function: Any) -> UserFunction:
        wrapped = UserFunction.of(name, ARGUMENTS[name], function)
        if self.states is None:
            return wrapped
        p, d, m = self.unknowns, self.states, self.controls
        sizes = {"beta": (p,), "rho": (p,), "t": (), "x": (d,), "u": (m,)}
        shapes = [sizes[argument] for argument in ARGUMENTS[name]]
        wrapped = wrapped.frozen(self.parameters, *shapes)
        if name == "diffusion" and wrapped.shape(self.parameters, *shapes) != (1,):
            return frozen_diffusion(wrapped, self.parameters, d, *shapes)
        length = {"drift": d, "feedback": m}.get(name, 1)
        allowed: list[tuple[int, ...]] = [(), (1,)] if length == 1 else [(length,)]
        return wrapped.require_shape(allowed, self.parameters, *shapes)

    def per_unknown(self, name: str, value: Any) -> np.ndarray:
        """A vector of shape (unknowns,). One number stands for all of them."""
        return validation.per_coordinate(name, value, self.unknowns, "an entry for each unknown")

    def with_parameters(self, **changes: Any) -> ParametricModel:
        """The same model with new values for some of its known parameters."""
        return self._rebuilt(self.states, changed_parameters(self.parameters, changes))

    def with_states(self, count: int, source: str) -> ParametricModel:
        """The model with its functions checked for the `count` states that `source` holds."""
        if self.states not in {None, count}:
            raise ProblemError(f"the model has {self.states} state(s), but {source} has {count}")
        try:
            return self if self.states else self._rebuilt(count, self.parameters)
        except ProblemError as error:
            raise ProblemError(f"{source} has {count} state(s), and {error}") from error.__cause__

    def _rebuilt(self, states: int | None, parameters: dict[str, np.ndarray]) -> ParametricModel:
        remembered: dict[str, Any] = {"origin": self.origin} if hasattr(self, "origin") else {}
        return type(self)(
            **remembered,
            horizon=self.horizon,
            unknowns=self.unknowns,
            controls=self.controls,
            **{name: getattr(self, name) for name in ARGUMENTS},
            states=states,
            names=self.names,
            guess=self.guess,
            scale=self.scale,
            parameters=parameters,
        )

    def trend(self, beta: Array, t: Array, x: Array, u: Array) -> Array:
        """The drift, of shape (d,)."""
        return self.drift(self.parameters, beta, t, x, u).reshape(x.shape)

    def loading(self, beta: Array, t: Array, x: Array, u: Array) -> Array:
        """The diffusion, as a diagonal or a matrix."""
        sigma = self.diffusion(self.parameters, beta, t, x, u)
        return sigma if sigma.ndim == 2 else jnp.broadcast_to(sigma, x.shape)

    def cost_rate(self, t: Array, x: Array, u: Array) -> Array:
        """The running cost."""
        if self.running is None:
            return jnp.zeros(())
        return self.running(self.parameters, t, x, u).reshape(())

    def final_cost(self, x: Array) -> Array:
        """The terminal cost."""
        return self.terminal(self.parameters, x).reshape(())

    def critic_value(self, t: Array, x: Array) -> Array:
        """The critic."""
        if self.critic is None:
            return self.final_cost(x)
        return self.critic(self.parameters, t, x).reshape(())

    def __repr__(self) -> str:
        more = ", ..." * (self.unknowns > 4)
        shown = [f"horizon={self.horizon:g}", f"unknowns=({', '.join(self.names[:4])}{more})"]
        shown += [
            f"controls={self.controls}",
            f"{'given' if self.feedback else 'derived'} feedback",
        ]
        shown += shown_parameters(self.parameters)
        return f"ParametricModel({', '.join(shown)})"


def checked_model(model: Any) -> ParametricModel:
    """`model`, which must be a `ParametricModel`."""
    if not isinstance(model, ParametricModel):
        raise ProblemError(f"model must be a ParametricModel; got {type(model).__name__}")
    return model


def _checked_names(names: Any, count: int) -> tuple[str, ...]:
    if names is None:
        return tuple(f"beta[{index}]" for index in range(count))
    words = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if not words or not len(names) == len(set(names)) == count:
        raise ProblemError(f"names must be a list of {count} different word(s); got {names!r}")
    return tuple(names)
