"""Control of the drift at a quadratic cost."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

from feynkac.catalogue import baskets, references
from feynkac.catalogue.entry import Case, Reference
from feynkac.control.actions import Box, Reals
from feynkac.control.problem import ControlProblem


class Regulator(NamedTuple):
    """dX = (A X + B a) dt + sigma dW, at the cost int (X'QX + a'Ra) dt + X_T' G X_T."""

    x0: np.ndarray
    A: np.ndarray
    B: np.ndarray
    sigma: np.ndarray
    Q: np.ndarray
    R: np.ndarray
    G: np.ndarray

    def problem(self, horizon: float = 1.0) -> ControlProblem:
        """The control problem, with these matrices as its parameters."""
        return ControlProblem(
            self.x0,
            horizon,
            drift=lambda t, x, a, *, A, B: A @ x + B @ a,
            diffusion=lambda t, x, a, *, sigma: sigma,
            running=lambda t, x, a, *, Q, R: x @ Q @ x + a @ R @ a,
            terminal=lambda x, *, G: x @ G @ x,
            actions=Reals(len(self.R)),
            sense="min",
            parameters={name: value for name, value in self._asdict().items() if name != "x0"},
        )

    def riccati(self, left: float) -> tuple[np.ndarray, float]:
        """P and c of the value x'Px + c, with this much time left."""
        steering = self.B @ np.linalg.solve(self.R, self.B.T)

        def rates(_: float, flat: np.ndarray) -> np.ndarray:
            p = flat[:-1].reshape(self.G.shape)
            change = self.A.T @ p + p @ self.A + self.Q - p @ steering @ p
            return np.append(change, np.sum(self.sigma * (p @ self.sigma)))

        end = solve_ivp(rates, (0, left), np.append(self.G, 0), "DOP853", rtol=1e-11, atol=1e-13)
        return end.y[:-1, -1].reshape(self.G.shape), float(end.y[-1, -1])


def _cosine_basis(dimension: int) -> np.ndarray:
    half = np.arange(dimension) + 0.5
    return np.sqrt(2 / dimension) * np.cos(np.pi * np.outer(half, half) / dimension)


def regulator_matrices(dimension: int) -> Regulator:
    """A chain of states with correlated noise, and half as many controls."""
    index, controls = np.arange(1, dimension + 1), (dimension + 1) // 2
    correlation = baskets.decaying_correlation(dimension)
    return Regulator(
        x0=np.cos(index),
        A=0.8 * np.eye(dimension, k=1) - 0.2 * np.eye(dimension) - 0.3 * np.eye(dimension, k=-1),
        B=_cosine_basis(dimension)[:, :controls],
        sigma=0.3 * np.linalg.cholesky(correlation),
        Q=correlation,
        R=0.5 * np.eye(controls) + 0.1,
        G=np.diag(index / dimension),
    )


def linear_quadratic(*, dimension: int = 20, horizon: float = 1.0) -> Case:
    regulator = regulator_matrices(dimension)
    curvature, constant = regulator.riccati(horizon)
    value = float(regulator.x0 @ curvature @ regulator.x0 + constant)
    return Case(regulator.problem(horizon), Reference(value, 1e-9, "Riccati equation"))


def box_control() -> Case:
    index, basis = np.arange(1, 11), _cosine_basis(10)
    problem = ControlProblem(
        np.ones(10),
        1.0,
        drift=lambda t, x, a: basis @ a,
        diffusion=lambda t, x, a: basis * (0.3 + 0.05 * index),
        running=lambda t, x, a: a @ a / 2,
        terminal=lambda x: jnp.sum((0.5 + 0.2 * index) * (basis @ x) ** 2),
        actions=Box(-np.ones(10), 1.0),
        sense="min",
    )
    return Case(problem, Reference(6.56780, 1e-5, references.GRID_METHOD))
