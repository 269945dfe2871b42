"""Linear-quadratic games, whose Markov Nash equilibria solve Riccati equations."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.integrate import solve_ivp

from feynkac.catalogue.entry import Case, Reference
from feynkac.catalogue.references import value_at_start
from feynkac.control.actions import Reals
from feynkac.games.problem import Game

_REVERSION, _INCENTIVE, _PENALTY, _FINAL_PENALTY, _COMMON = 0.1, 0.1, 0.5, 0.5, 0.2


def bank_curvature(players: int, left: Array) -> Array:
    """eta of the value eta z^2 / 2 + chi, where z is the mean reserve less one's own."""
    pull, share = _REVERSION + _INCENTIVE, 1 - players**-2
    excess = _PENALTY - _INCENTIVE**2
    root = (pull**2 + share * excess) ** 0.5
    up, down, growth = root - pull, -root - pull, jnp.exp(2 * root * left)
    rising = excess * (growth - 1) + _FINAL_PENALTY * (up * growth - down)
    return rising / (up - down * growth + _FINAL_PENALTY * share * (growth - 1))


def bank_policy(t: Array, x: Array) -> Array:
    """The inter-bank game's equilibrium, of shape (players, 1)."""
    gain = _INCENTIVE + (1 - 1 / len(x)) * bank_curvature(len(x), 1 - t)
    return gain * (jnp.mean(x) - x)[:, None]


def _bank_drift(t: Array, x: Array, a: Array) -> Array:
    return _REVERSION * (jnp.mean(x) - x) + a[:, 0]


def _bank_diffusion(t: Array, x: Array) -> np.ndarray:
    return np.column_stack([np.full(len(x), _COMMON), (1 - _COMMON**2) ** 0.5 * np.eye(len(x))])


def _bank_running(t: Array, x: Array, a: Array) -> Array:
    gap = jnp.mean(x) - x
    return a[:, 0] ** 2 / 2 - _INCENTIVE * a[:, 0] * gap + _PENALTY * gap**2 / 2


def _bank_terminal(x: Array) -> Array:
    return _FINAL_PENALTY * (jnp.mean(x) - x) ** 2 / 2


def inter_bank(*, players: int = 10) -> Case:
    nodes, weights = np.polynomial.legendre.leggauss(16)

    def exact(t: Array, x: Array) -> Array:
        mean = bank_curvature(players, (1 - t) * (nodes + 1) / 2) @ weights / 2
        level = (1 - _COMMON**2) * (1 - 1 / players) * (1 - t) * mean / 2
        return bank_curvature(players, 1 - t) * (jnp.mean(x) - x) ** 2 / 2 + level

    functions = (_bank_drift, _bank_diffusion, _bank_running, _bank_terminal)
    game = Game(np.zeros(players), 1.0, players, Reals(1), *functions, symmetric=True)
    value = value_at_start(exact, game.x0)
    return Case(game, Reference(value, 0.0, "closed form of Carmona, Fouque and Sun"), exact)


class QuadraticGame(NamedTuple):
    """dX = (A X + B a) dt + sigma dW. Player i pays int (X'Q_i X + r_i a_i^2) dt + X_T' G_i X_T."""

    x0: np.ndarray
    A: np.ndarray
    B: np.ndarray
    sigma: np.ndarray
    Q: np.ndarray
    r: np.ndarray
    G: np.ndarray

    def game(self) -> Game:
        """The game over one unit of time, with these matrices as its parameters."""
        return Game(
            self.x0,
            1.0,
            len(self.r),
            Reals(1),
            drift=lambda t, x, a, *, A, B: A @ x + B @ a[:, 0],
            diffusion=lambda t, x, *, sigma: sigma,
            running=lambda t, x, a, *, Q, r: Q @ x @ x + r * a[:, 0] ** 2,
            terminal=lambda x, *, G: G @ x @ x,
            parameters={name: value for name, value in self._asdict().items() if name != "x0"},
        )

    def gains(self, curvatures: np.ndarray) -> np.ndarray:
        """K of the policies a = -K x."""
        return np.einsum("ji,ijk->ik", self.B, curvatures) / self.r[:, None]

    def riccati(self, left: float) -> tuple[np.ndarray, np.ndarray]:
        """Each player's P and c of the value x'Px + c, with this much time left."""

        def rates(_: float, flat: np.ndarray) -> np.ndarray:
            p = flat[: self.G.size].reshape(self.G.shape)
            gains = self.gains(p)
            closed = self.A - self.B @ gains
            effort = self.r[:, None, None] * gains[:, :, None] * gains[:, None]
            noise = np.sum(self.sigma * (p @ self.sigma), axis=(1, 2))
            return np.append(closed.T @ p + p @ closed + self.Q + effort, noise)

        start = np.append(self.G, np.zeros(len(self.r)))
        end = solve_ivp(rates, (0, left), start, "DOP853", rtol=1e-11, atol=1e-13).y[:, -1]
        return end[: self.G.size].reshape(self.G.shape), end[self.G.size :]


def unequal_players() -> QuadraticGame:
    """Three players who push four states, each to keep different combinations of them small."""
    state, player = np.arange(1, 5), np.arange(1, 4)
    watched = np.cos(player[:, None, None] * state[:, None] + 2 * np.arange(2))
    return QuadraticGame(
        x0=np.sin(2 * state),
        A=0.4 * np.eye(4, k=1) - 0.3 * np.eye(4, k=-2) - np.diag(0.1 * state),
        B=np.eye(4, 3) + 0.5 * np.cos(np.outer(state, player)),
        sigma=0.4 * np.eye(4) + 0.1 * np.tril(np.sin(np.outer(state, state))),
        Q=watched @ watched.mT / 2,
        r=np.array([0.5, 1.0, 0.8]),
        G=(0.2 + np.eye(3, 4) * 0.3 * player[:, None])[:, :, None] * np.eye(4),
    )


def asymmetric_game() -> Case:
    players = unequal_players()
    curvatures, levels = players.riccati(1.0)
    value = float(players.x0 @ curvatures[0] @ players.x0 + levels[0])
    return Case(players.game(), Reference(value, 1e-9, "coupled Riccati equations; first player"))
