"""The game: the mathematics, with no numerical choices."""

from collections.abc import Callable
from typing import Any

import equinox as eqx

from feynkac.control.actions import AbstractActions
from feynkac.control.scales import Seating
from feynkac.control.system import System
from feynkac.core import validation
from feynkac.core.errors import ProblemError
from feynkac.core.structure import Structure, checked_structure
from feynkac.games.symmetry import seating_of

MAX_PLAYERS = 1_000


class Game(System):
    """Player i minimises E[int_0^T running(t, X, a)[i] dt + terminal(X_T)[i]] over her feedback.

    The state follows dX = drift(t, X, a) dt + diffusion(t, X) dW, and everyone sees all of it.

    Args:
        x0: The initial state, of shape (d,).
        horizon: The final time, T > 0.
        players: How many there are.
        actions: Each player's set: `Reals(m)`, `Box(low, high)` or `Simplex(m)`.
        drift: Returns shape (d,). The actions `a` have shape (players, m).
        diffusion: Returns one number, a diagonal (d,) or a matrix (d, n).
        running, terminal: Return the costs, of shape (players,).
        symmetric: True if relabelling the players changes nothing but the order of their
            coordinates and costs. They then share one network. The state must hold equally many
            coordinates for each, by player or by kind, with any common ones before or after.
        structure: Facts that a certificate may rely on.
        parameters: Named numbers or arrays. Each function receives those that it names as
            keyword-only arguments.
    """

    symmetric: bool = eqx.field(static=True)
    seating: Seating | None

    def __init__(
        self,
        x0: Any,
        horizon: float,
        players: int,
        actions: AbstractActions,
        drift: Callable[..., Any],
        diffusion: Callable[..., Any],
        running: Callable[..., Any],
        terminal: Callable[..., Any],
        *,
        symmetric: bool = False,
        structure: Structure | None = None,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        players = validation.whole_number("players", players, 1, MAX_PLAYERS)
        if not isinstance(symmetric, bool):
            raise ProblemError(f"symmetric must be True or False; got {symmetric!r}")
        self.symmetric, self.seating = symmetric, None
        self.structure = checked_structure(structure, "a game", "curvature")
        functions = {"drift": drift, "diffusion": diffusion, "running": running}
        self._define(x0, horizon, actions, parameters, players, terminal=terminal, **functions)
        if symmetric and players > 1:
            seating = seating_of(self)
            # With no coordinates of their own, players cannot tell a shared network who they are.
            self.seating = seating if seating.each else None

    def _keywords(self) -> dict[str, Any]:
        return super()._keywords() | {"players": self.players, "symmetric": self.symmetric}

    def __repr__(self) -> str:
        return self._described("Game", f"players={self.players}", f"symmetric={self.symmetric}")
