"""Controlled dynamics and costs, as the solvers see them: one player or several, all minimising."""

from collections.abc import Callable
from typing import Any, Self, cast

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.control.actions import AbstractActions
from feynkac.core import loadings, validation
from feynkac.core.degrees import degrees
from feynkac.core.errors import ProblemError
from feynkac.core.functions import (
    Shape,
    UserFunction,
    changed_parameters,
    checked_parameters,
    shown_parameters,
)
from feynkac.core.immutability import Immutable
from feynkac.core.processes import frozen_diffusion
from feynkac.core.structure import Structure

MAX_STATES = 2_000
"""The value's quadratic part is a dense matrix."""

Generator = Callable[[Array, Array], Array]
"""How fast a value function changes at one point, given the drift and the diffusion there."""


class System(Immutable, eqx.Module):
    """Methods take one point. An action has shape (players, m), and costs have shape (players,)."""

    x0: np.ndarray
    horizon: float
    actions: AbstractActions
    parameters: dict[str, np.ndarray]
    drift: UserFunction = eqx.field(static=True)
    diffusion: UserFunction = eqx.field(static=True)
    running: UserFunction = eqx.field(static=True)
    terminal: UserFunction = eqx.field(static=True)
    structure: Structure | None = eqx.field(static=True)
    action_shape: Shape = eqx.field(static=True)
    """The shape in which the user's functions receive an action."""
    noises: int = eqx.field(static=True)
    controlled_noise: bool = eqx.field(static=True)
    smooth_terminal: bool = eqx.field(static=True)

    def _define(
        self,
        x0: Any,
        horizon: Any,
        actions: Any,
        parameters: Any,
        players: int | None,
        **functions: Any,
    ) -> None:
        """Check and keep what control problems and games share. Only games count `players`."""
        self.x0 = validation.state("x0", x0)
        if self.x0.size > MAX_STATES:
            raise ProblemError(f"x0 has {self.x0.size:,} coordinates; the limit is {MAX_STATES:,}")
        self.horizon = validation.positive("horizon", horizon)
        if not isinstance(actions, AbstractActions):
            raise ProblemError(
                f"actions must be Reals(m), Box(low, high) or Simplex(m); got {actions!r}"
            )
        self.actions = actions
        self.parameters = parameters = checked_parameters(parameters)
        self.action_shape = (players, actions.size) if players else (actions.size,)
        shapes = {"t": (), "x": self.x0.shape, "a": self.action_shape}
        costs = [(players,)] if players else [(), (1,)]

        def checked(name: str, arguments: str, expected: list[Any]) -> UserFunction:
            function = UserFunction.of(name, arguments, functions[name])
            return function.require_shape(expected, parameters, *(shapes[a] for a in arguments))

        self.drift = checked("drift", "txa", [self.x0.shape, ()])
        self.running = checked("running", "txa", [*costs, ()] if players else costs)
        self.terminal = checked("terminal", "x", [*costs, ()] if players else costs)
        arguments = "tx" if players else "txa"
        diffusion = UserFunction.of("diffusion", arguments, functions["diffusion"])
        given = [shapes[a] for a in arguments]
        self.diffusion = frozen_diffusion(diffusion, parameters, self.dimension, *given)
        self.noises = (self.diffusion.shape(parameters, *given) or self.x0.shape)[-1]
        self.controlled_noise = degrees(self.diffusion).in_action > 0
        self.smooth_terminal = degrees(self.terminal).smooth

    def _keywords(self) -> dict[str, Any]:
        names = ("x0", "horizon", "drift", "diffusion", "running", "terminal", "actions")
        return {name: getattr(self, name) for name in (*names, "structure")}

    def with_parameters(self, **changes: Any) -> Self:
        """The same problem with new values for some of its parameters."""
        keywords = self._keywords() | {"parameters": changed_parameters(self.parameters, changes)}
        return cast("Callable[..., Self]", type(self))(**keywords)

    @property
    def dimension(self) -> int:
        """The number of state coordinates, d."""
        return self.x0.shape[0]

    @property
    def players(self) -> int:
        """How many choose an action."""
        return self.action_shape[0] if len(self.action_shape) == 2 else 1

    @property
    def sign(self) -> int:
        """What turns the user's objective into a cost, and back."""
        return 1

    def trend(self, t: Any, x: Any, action: Array) -> Array:
        """The drift, of shape (d,)."""
        drift = self.drift(self.parameters, t, x, action.reshape(self.action_shape))
        return jnp.broadcast_to(drift, x.shape)

    def loading(self, t: Any, x: Any, action: Array) -> Array:
        """The diffusion: a diagonal (d,) or a matrix (d, noises)."""
        arguments = (t, x, action.reshape(self.action_shape))[: len(self.diffusion.arguments)]
        sigma = self.diffusion(self.parameters, *arguments)
        return sigma if sigma.ndim else jnp.broadcast_to(sigma, x.shape)

    def cost(self, t: Any, x: Any, action: Array) -> Array:
        """The running cost."""
        running = self.running(self.parameters, t, x, action.reshape(self.action_shape))
        return self.sign * jnp.broadcast_to(running, (self.players,))

    def final_cost(self, x: Array) -> Array:
        """The terminal cost."""
        return self.sign * jnp.broadcast_to(self.terminal(self.parameters, x), (self.players,))

    def visible(self, action: Array) -> Array:
        """The action as users see it."""
        return action.reshape(self.action_shape)

    def change(self, t: Array, x: Array, action: Array, h: Any, normal: Array) -> Array:
        """How far an Euler step moves the state, with dW = sqrt(h) normal."""
        shock = loadings.times(self.loading(t, x, action), normal)
        return h * self.trend(t, x, action) + jnp.sqrt(h) * shock

    def hamiltonian(
        self, generator: Generator, t: Array, x: Array, action: Array, seat: Array
    ) -> tuple[Array, Array]:
        """What the player in `seat` minimises, and the residual of her equation at this action."""
        rate = generator(self.trend(t, x, action), self.loading(t, x, action))
        total = self.cost(t, x, action)[seat] + rate
        return total, total

    def _described(self, name: str, *more: str) -> str:
        shown = [f"dimension={self.dimension}", f"horizon={self.horizon:g}", repr(self.actions)]
        values = shown_parameters(self.parameters)
        return f"{name}({', '.join([*shown, *more, *values])})"
