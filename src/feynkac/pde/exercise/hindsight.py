"""When American exercise pays, seen with hindsight on a very fine grid and with no network.

Three nested grids can all miss a short interval in which stopping pays, and then agree on a wrong
value. Such intervals arise at low volatility, over long horizons and at peaks of the obstacle.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core import loadings
from feynkac.core.precision import precision
from feynkac.core.randomness import derive_seed, key_from
from feynkac.pde import timetables
from feynkac.pde.approximations import finite_or_zero
from feynkac.pde.problem import SemilinearPDE

BASE_STEPS, DENSE_STEPS = 8, 2048
EARLY_FRACTIONS = np.geomspace(1e-8, 1e-2, 127)
"""Of the time left. Where drift outruns noise, the choice is over by (volatility / drift)^2."""
MAX_GAIN_FRACTION = 0.6
"""A step is halved while more of the gain from stopping lies within one step of its midpoint."""
MAX_HALVINGS = 24
NEGLIGIBLE_LOSS = 1e-4
"""Halving ends once the nodes lose less than this fraction of the gain."""
MIN_GAINING_PATHS = 8
SQUARE_ROOT_TAIL = 3.5
"""The maximum of a Brownian path lacks 2.4 times what halving its step last gained, plus slack."""


@dataclass(frozen=True)
class Hindsight:
    """What stopping would have paid at each of many times, discounted to the start."""

    times: np.ndarray
    payoffs: np.ndarray
    """(2, times, paths): hedged by the obstacle's own gradient, and unhedged."""
    nodes: np.ndarray
    """Times that every grid needs, besides its even steps."""

    @classmethod
    def from_origin(
        cls, problem: SemilinearPDE, start: float, point: np.ndarray, *seed: int
    ) -> Hindsight:
        """Simulate from the time `start` and the coordinates `point`."""
        base = timetables.nodes(problem, start, BASE_STEPS, point)
        early = start + (problem.horizon - start) * EARLY_FRACTIONS
        times = np.union1d(_subdivide_densely(base), early)
        payoffs = _simulate_payoffs(problem, times, point, derive_seed(*seed))
        refined = _refine_grid(base, times, payoffs[0])
        if len(refined) > len(base):
            times = np.union1d(_subdivide_densely(refined), early)
            payoffs = _simulate_payoffs(problem, times, point, derive_seed(*seed))
        return cls(times, payoffs, refined[1:-1] if len(refined) > len(base) else np.zeros(0))

    def estimate_unresolved_bias(self, times: np.ndarray) -> float:
        """Return the step bias of the grid `times` that comparing it with coarser ones misses."""
        rows = np.rint(np.interp(times, self.times, np.arange(len(self.times)))).astype(int)
        return max(_estimate_unresolved_bias(payoffs, rows) for payoffs in self.payoffs)


def _estimate_unresolved_bias(payoffs: np.ndarray, rows: np.ndarray) -> float:
    if not payoffs.size:
        return 0.0
    dense, fine, medium = (payoffs[x].max(axis=0) for x in (slice(None), rows, rows[::2]))
    # If knowing the path is worth less than a finer grid, the grids converge erratically.
    if fine.mean() - payoffs[rows].mean(axis=1).max() < np.mean(dense - fine):
        return float(np.mean(dense - medium))
    excess = dense - fine - SQUARE_ROOT_TAIL * (fine - medium)
    is_significant = excess.mean() > 3 * excess.std() / np.sqrt(len(excess))
    return float(2 * np.mean(dense - fine)) if is_significant else 0.0


def _refine_grid(nodes: np.ndarray, times: np.ndarray, payoffs: np.ndarray) -> np.ndarray:
    """Return `nodes`, with steps halved wherever the best times to stop are concentrated."""
    best = payoffs.argmax(axis=0)
    gains = payoffs.max(axis=0) - payoffs[[0, -1]].max(axis=0)
    gains = np.where(gains > 1e-12 * np.abs(payoffs[-1]), gains, 0)
    if not gains.any() or gains.sum() ** 2 < MIN_GAINING_PATHS * np.sum(gains**2):
        return nodes
    for _ in range(MAX_HALVINGS):
        rows = np.searchsorted(times, nodes)
        if np.sum(payoffs.max(axis=0) - payoffs[rows].max(axis=0)) < NEGLIGIBLE_LOSS * gains.sum():
            break
        midpoints, lengths = (nodes[1:] + nodes[:-1]) / 2, np.diff(nodes)
        fractions = (np.abs(times[best] - midpoints[:, None]) < lengths[:, None]) @ gains
        is_halved = (np.diff(rows) > 1) & (fractions > MAX_GAIN_FRACTION * gains.sum())
        nodes = np.union1d(nodes, midpoints[is_halved])
    return nodes


def _subdivide_densely(nodes: np.ndarray) -> np.ndarray:
    """A power of two keeps the nodes of every refinement among the result's."""
    parts = 2 ** max((DENSE_STEPS // (len(nodes) - 1)).bit_length() - 1, 4)
    return timetables.subdivided(nodes, parts)


def _simulate_payoffs(
    problem: SemilinearPDE, times: np.ndarray, point: np.ndarray, seed: np.ndarray
) -> np.ndarray:
    """Return shape (2, times, paths), without the paths whose terminal payoff is not finite."""
    # Grids of similar length share one compiled program.
    padded = np.pad(times, (0, -len(times) % (DENSE_STEPS + 256)), "edge")
    path_count = int(np.clip(2048 // problem.dimension, 32, 128))
    with precision("float64"):
        payoffs, terminal = map(np.array, _simulate(path_count, problem, padded, point, seed))
    payoffs = payoffs[: len(times)].swapaxes(0, 1)
    payoffs[:, -1] = terminal
    payoffs = np.where(np.isfinite(payoffs), payoffs, -np.inf)
    return payoffs[..., np.isfinite(terminal).all(axis=0)]


@partial(jax.jit, static_argnums=0)
def _simulate(
    path_count: int, problem: SemilinearPDE, times: Array, point: Array, seed: Array
) -> tuple[Array, Array]:
    def advance(t: Array, h: Array, state: tuple[Array, ...], normals: Array) -> tuple:
        u, discount_factor, income = state
        reward, gradient = jax.value_and_grad(problem.reward, 1)(t, u)
        # The driver is replaced by its tangent in y at the obstacle, with z = 0.
        y, diffusion = finite_or_zero(reward), problem.loading(t, u)
        tangent = jax.jvp(lambda y: problem.source(t, u, y, 0 * u), (y,), (jnp.ones(()),))
        source, rate = map(finite_or_zero, tangent)
        hedge = jnp.sqrt(h) * finite_or_zero(gradient) @ loadings.times(diffusion, normals[0])
        earned = discount_factor * (h * (source - rate * y) - jnp.stack([hedge, 0]))
        u = problem.process.step(u, problem.trend(t, u), jnp.zeros(()), diffusion, h, normals)
        state = u, discount_factor * jnp.exp(h * rate), income + earned
        return state, income + discount_factor * reward

    def advance_paths(state: tuple[Array, ...], step: tuple[Array, ...]) -> tuple:
        index, t, h = step
        shape = (path_count, problem.process.normals_per_noise, problem.noises)
        normals = jax.random.normal(key_from(seed, index), shape, jnp.float32).astype(float)
        state, payoffs = jax.vmap(partial(advance, t, h))(state, normals)
        return state, payoffs.T

    state = jnp.tile(point, (path_count, 1)), jnp.ones(path_count), jnp.zeros((path_count, 2))
    steps = jnp.arange(len(times)), times, jnp.diff(times, append=times[-1])
    (u, discount_factor, income), payoffs = jax.lax.scan(advance_paths, state, steps)
    return payoffs, income.T + discount_factor * jax.vmap(problem.payoff)(u)
