"""The stochastic control problem: the mathematics, with no numerical choices."""

from collections.abc import Callable
from typing import Any

import equinox as eqx

from feynkac.control.actions import AbstractActions
from feynkac.control.system import System
from feynkac.core import validation
from feynkac.core.errors import ProblemError
from feynkac.core.structure import Structure, checked_structure


class ControlProblem(System):
    """Minimise or maximise E[int_0^T running(t, X, a) dt + terminal(X_T)] over feedback policies.

    The state follows dX = drift(t, X, a) dt + diffusion(t, X, a) dW.

    Args:
        x0: The initial state, of shape (d,).
        horizon: The final time, T > 0.
        drift: Returns one number or shape (d,). The action `a` has shape (m,).
        diffusion: Returns one number, a diagonal (d,) or a matrix (d, n).
        running: The cost or reward per unit of time. Returns one number.
        terminal: The cost or reward at the horizon. Returns one number.
        actions: `Reals(m)`, `Box(low, high)` or `Simplex(m)`.
        sense: "min" or "max". It must be given.
        temperature: If positive, actions are drawn from a density, whose entropy earns this much
            per unit of time. The optimal density is then the Gibbs density of the Hamiltonian.
        structure: Facts that a certificate may rely on.
        parameters: Named numbers or arrays. Each function receives those that it names as
            keyword-only arguments.
    """

    sense: str = eqx.field(static=True)
    temperature: float | None

    def __init__(
        self,
        x0: Any,
        horizon: float,
        drift: Callable[..., Any],
        diffusion: Callable[..., Any],
        running: Callable[..., Any],
        terminal: Callable[..., Any],
        actions: AbstractActions,
        sense: str | None = None,
        *,
        temperature: float | None = None,
        structure: Structure | None = None,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        if sense not in ("min", "max"):
            raise ProblemError(
                f"sense must be given, as 'min' for costs or 'max' for rewards; got {sense!r}"
            )
        self.sense = sense
        if temperature is not None:
            temperature = validation.non_negative("temperature", temperature)
        self.temperature = temperature or None
        self.structure = checked_structure(structure, "a control problem", "convex", "curvature")
        functions = {"drift": drift, "diffusion": diffusion, "running": running}
        self._define(x0, horizon, actions, parameters, None, terminal=terminal, **functions)

    def _keywords(self) -> dict[str, Any]:
        return super()._keywords() | {"sense": self.sense, "temperature": self.temperature}

    @property
    def sign(self) -> int:
        return 1 if self.sense == "min" else -1

    def __repr__(self) -> str:
        warmth = [f"temperature={self.temperature:g}"] if self.temperature else []
        return self._described("ControlProblem", f"sense={self.sense!r}", *warmth)
