"""Entropy-regularised control, as ordinary control of the parameters of the action's density.

The density is a normal law, bent into the action set. The Gibbs density is found from it by
reweighting quadrature nodes, so the critic solves the exploratory HJB equation itself.
"""

from dataclasses import fields
from itertools import product
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp, ndtr

from feynkac.control.actions import AbstractActions, Reals, Simplex
from feynkac.control.problem import ControlProblem
from feynkac.control.residuals import WHOLE_HESSIAN
from feynkac.control.scales import Ranges
from feynkac.control.system import Generator, System
from feynkac.core.degrees import degrees
from feynkac.core.errors import ProblemError

NODES_PER_AXIS = {1: 24, 2: 12, 3: 7}
MOST_GAUSSIAN_ACTIONS = 20


class Exploratory(System):
    """Its action holds the density's mean, its widths, and its correlations."""

    choices: AbstractActions
    temperature: float
    centre: np.ndarray
    reach: np.ndarray
    width: np.ndarray
    """The last three place the normal law: its mean, that mean's unit, and its first width."""
    nodes: np.ndarray
    masses: np.ndarray
    direction: int = eqx.field(static=True)
    gaussian: bool = eqx.field(static=True)
    """Whether the Hamiltonian is proven quadratic in an unbounded action."""

    def __init__(self, problem: ControlProblem, ranges: Ranges, curvature: np.ndarray) -> None:
        for shared in fields(System):
            setattr(self, shared.name, getattr(problem, shared.name))
        choices, m = problem.actions, problem.actions.size
        self.choices, self.direction = choices, problem.sign
        self.temperature = temperature = problem.temperature or 0.0
        self.actions = Reals(m + m * (m + 1) // 2)
        orders = [degrees(f).in_action for f in (problem.drift, problem.running, problem.diffusion)]
        self.gaussian = bool(np.isinf(np.stack([choices.low, choices.high])).all()) and (
            max(orders[:2]) <= 2 and orders[2] <= 1
        )
        self.nodes, self.masses = _rule(choices, self.gaussian)
        if problem.controlled_noise and not self.gaussian and problem.dimension > WHOLE_HESSIAN:
            raise ProblemError(
                f"with a temperature and more than {WHOLE_HESSIAN} states, actions may move the "
                "diffusion only if they are unbounded and the Hamiltonian is quadratic in them"
            )
        if problem.controlled_noise and _is_matrix(problem):
            self.noises = problem.noises * len(self.masses)
        # Near its mode the Gibbs density has the variance temperature / curvature.
        scale = ranges.scale[0]
        width = np.sqrt(
            temperature * problem.horizon / np.where(curvature[0] > 0, curvature[0], np.inf)
        )
        width = np.where(width > 0, width, scale)
        ends = np.isfinite(np.stack([choices.low, choices.high]))
        span = np.where(ends.all(axis=0), choices.high - choices.low, 1.0)
        distance = np.abs(ranges.centre[0] - choices.middle())
        self.reach = np.where(ends.all(axis=0), 1.0, np.maximum(scale, width))
        self.width = np.where(ends.all(axis=0), np.minimum(2.5 * width / span, 1), width)
        self.centre = np.where(
            ends.any(axis=0), np.where(ends.all(axis=0), 0, distance), ranges.centre[0]
        )

    @property
    def sign(self) -> int:
        return self.direction

    def draws(self, action: Array) -> tuple[Array, Array]:
        """The density's quadrature nodes, of shape (nodes, m), and its logarithm at each."""
        m, flat = self.choices.size, action[0]
        widths = self.width * jnp.exp(jnp.arcsinh(flat[m : 2 * m]))
        mixing = jnp.eye(m).at[np.tril_indices(m, -1)].set(flat[2 * m :])
        normal = self.centre + self.reach * flat[:m] + widths * (self.nodes @ mixing.T)
        bent, log_stretch = self._bent(normal)
        logarithm = -jnp.sum(self.nodes**2 / 2 + np.log(2 * np.pi) / 2 + jnp.log(widths), axis=1)
        return bent, logarithm - jnp.sum(log_stretch, axis=1)

    def _bent(self, u: Array) -> tuple[Array, Array]:
        """A map from the whole line to each coordinate's interval, and its log derivative."""
        if self.gaussian:
            return u, jnp.zeros_like(u)
        below, above = jnp.isfinite(self.choices.low), jnp.isfinite(self.choices.high)
        low, high = jnp.where(below, self.choices.low, 0), jnp.where(above, self.choices.high, 0)
        span = jnp.where(below & above, high - low, 1)
        # The outermost nodes must not round to an end, where a cost may be singular.
        interval = low + span * jnp.clip(ndtr(u), 1e-6, 1 - 1e-6)
        interval_stretch = jnp.log(span) - u**2 / 2 - np.log(2 * np.pi) / 2
        inside = self.width * (jax.nn.softplus(u / self.width) + 1e-6)
        half_line = jnp.where(below, low + inside, high - inside)
        cases = [below & above, below | above]
        return (
            jnp.select(cases, [interval, half_line], u),
            jnp.select(cases, [interval_stretch, jax.nn.log_sigmoid(u / self.width)], 0),
        )

    def visible(self, action: Array) -> Array:
        return self.masses @ self.draws(action)[0]

    def _at_nodes(self, method: Any, t: Array, x: Array, action: Array) -> Array:
        return jax.vmap(lambda a: method(self, t, x, a))(self.draws(action)[0])

    def trend(self, t: Array, x: Array, action: Array) -> Array:
        return self.masses @ self._at_nodes(System.trend, t, x, action)

    def loading(self, t: Array, x: Array, action: Array) -> Array:
        """A root of the mean variance."""
        if not self.controlled_noise:
            return System.loading(self, t, x, self.draws(action)[0][0])
        loadings = self._at_nodes(System.loading, t, x, action)
        if loadings.ndim == 2:
            return jnp.sqrt(self.masses @ loadings**2 + 1e-30)
        return jnp.hstack(jnp.sqrt(self.masses)[:, None, None] * loadings)

    def cost(self, t: Array, x: Array, action: Array) -> Array:
        entropy = self.temperature * self.draws(action)[1][:, None]
        return self.masses @ (self._at_nodes(System.cost, t, x, action) + entropy)

    def energy(self, generator: Generator, t: Array, x: Array, choice: Array) -> Array:
        """The classical Hamiltonian at one action of the user's."""
        rate = generator(System.trend(self, t, x, choice), System.loading(self, t, x, choice))
        return System.cost(self, t, x, choice)[0] + rate

    def _free_energies(self, generator: Generator, t: Array, x: Array, action: Array) -> Array:
        choices, logarithm = self.draws(action)
        energies = jax.vmap(lambda choice: self.energy(generator, t, x, choice))(choices)
        return energies + self.temperature * logarithm

    def hamiltonian(
        self, generator: Generator, t: Array, x: Array, action: Array, seat: Array
    ) -> tuple[Array, Array]:
        """The density's own free energy, and the least one, which the Gibbs density has."""
        if self.gaussian:
            return System.hamiltonian(self, generator, t, x, action, seat)
        energies = self._free_energies(generator, t, x, action)
        mean = self.masses @ energies
        excess = logsumexp((mean - energies) / self.temperature + jnp.log(self.masses))
        return mean, mean - self.temperature * excess

    def gibbs(self, generator: Generator, t: Array, x: Array, action: Array) -> tuple[Array, Array]:
        """The Gibbs density's mean and covariance."""
        choices, masses = self.draws(action)[0], jnp.asarray(self.masses)
        if not self.gaussian:
            energies = self._free_energies(generator, t, x, action)
            masses = jax.nn.softmax(jnp.log(masses) - energies / self.temperature)
        mean = masses @ choices
        return mean, (masses * (choices - mean).T) @ (choices - mean)


def exploratory(
    problem: ControlProblem, ranges: Ranges, curvature: np.ndarray
) -> tuple[System, Ranges]:
    """The system to solve and its actions' ranges: the problem's own, if it has no temperature."""
    if not problem.temperature:
        return problem, ranges
    system = Exploratory(problem, ranges, curvature)
    size = system.actions.size
    scale = np.where(np.arange(size) < problem.actions.size, 1.0, 0.5)
    return system, Ranges(np.zeros((1, size)), scale[None], scale[None], np.zeros((2, size)))


def _is_matrix(problem: ControlProblem) -> bool:
    shapes = ((), problem.x0.shape, problem.action_shape)
    return len(problem.diffusion.shape(problem.parameters, *shapes)) == 2


def _rule(choices: AbstractActions, gaussian: bool) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and masses for the standard normal law."""
    m = choices.size
    if gaussian and m <= MOST_GAUSSIAN_ACTIONS:  # Exact for quadratics.
        return np.sqrt(m) * np.vstack([np.eye(m), -np.eye(m)]), np.full(2 * m, 1 / (2 * m))
    if m not in NODES_PER_AXIS or (isinstance(choices, Simplex) and m > 1):
        raise ProblemError(
            f"a temperature needs Reals or a Box of at most {max(NODES_PER_AXIS)} actions, or up "
            f"to {MOST_GAUSSIAN_ACTIONS} unbounded ones in which the Hamiltonian is quadratic; "
            f"got {choices}"
        )
    if np.any(choices.low == choices.high):
        raise ProblemError(f"a temperature needs low < high for every action; got {choices}")
    line, masses = np.polynomial.hermite_e.hermegauss(NODES_PER_AXIS[m])
    grid = np.array(list(product(range(len(line)), repeat=m)))
    return line[grid], np.prod(masses[grid] / masses.sum(), axis=1)
