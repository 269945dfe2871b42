"""Linear feedback about an optimal trajectory, and its simulation with noise."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.control.basins.trajectories import TrajectoryProblem
from feynkac.control.networks import Policy
from feynkac.control.system import System
from feynkac.core.compiling import program
from feynkac.core.randomness import Seed, derive_seed, key_from

PATH_COUNT, BATCH_SIZE = 1024, 128
MAX_RECORD_COUNT = 32
FOLLOW_POLICY = -1
OVERFLOW = 1e100


class TrackingPolicy(NamedTuple):
    """One player's action at step k is actions[k] + gains[k] @ (x - states[k]).

    Attributes:
        states: Of shape (steps + 1, d). They are interpolated within a step.
        model_cost: The cost under the linear-quadratic model. It omits the cost of noise at a
            kink or a jump, and so tends to be below the basin's optimum.
    """

    actions: Any
    gains: Any
    states: Any
    model_cost: Any


class Simulation(NamedTuple):
    """`costs` has shape (paths, players); `states` and `actions` start with (paths, times).

    Paths 2i and 2i + 1 are antithetic. The last of `times` is the start of the last step.
    """

    costs: np.ndarray
    times: np.ndarray
    states: np.ndarray
    actions: np.ndarray

    def replace_failed_paths(self, max_fraction: float) -> Simulation | None:
        """Copy other paths over those that overflowed. Return None if above `max_fraction` did."""
        is_finite = np.all(np.abs(self.costs) < OVERFLOW, axis=1)
        is_finite &= np.all(np.abs(self.states) < OVERFLOW, axis=(1, 2))
        if 1 - is_finite.mean() > max_fraction:
            return None
        rows = np.arange(len(is_finite))
        rows[~is_finite] = np.resize(rows[is_finite], np.sum(~is_finite))
        return Simulation(self.costs[rows], self.times, self.states[rows], self.actions[rows])


def build_tracking_policy(problem: TrajectoryProblem, actions: np.ndarray) -> TrackingPolicy:
    """Solve the Riccati recursion of the Gauss-Newton model about these actions."""
    system, d = problem.system, problem.system.dimension
    states, cost, *derivatives = jax.device_get(
        _linearise(system, problem.opponents, np.int32(problem.seat), actions)
    )
    jacobians, hessians, terminal_hessian, covariances = (
        np.where(np.isfinite(array), array, 0) for array in derivatives
    )
    is_free = (actions > system.actions.low) & (actions < system.actions.high)
    curvature, gains = _project_semidefinite(terminal_hessian), np.zeros((*actions.shape, d))
    with np.errstate(all="ignore"):
        for k in reversed(range(len(actions))):
            form = _project_semidefinite(hessians[k]) + jacobians[k].T @ curvature @ jacobians[k]
            if not np.isfinite(form).all():
                break
            free = d + np.flatnonzero(is_free[k])
            inverse = np.linalg.pinv(form[np.ix_(free, free)], 1e-9, hermitian=True)
            gains[k, is_free[k]] = -inverse @ form[free, :d]
            curvature = form[:d, :d] + form[:d, d:] @ gains[k]
            curvature = (curvature + curvature.T) / 2
            cost = cost + np.sum(covariances[k] * curvature) / 2
    return TrackingPolicy(actions, gains, states, float(cost))


def _project_semidefinite(matrix: np.ndarray) -> np.ndarray:
    """Zero the negative eigenvalues, in units that make the diagonal one."""
    unit = np.sqrt(np.abs(np.diag(matrix)))
    scale = np.outer(*[np.where(unit > 0, unit, 1.0)] * 2)
    eigenvalues, vectors = np.linalg.eigh(matrix / scale)
    return (vectors * np.maximum(eigenvalues, 0)) @ vectors.T * scale


@program
def _linearise(system: System, opponents: Policy, seat: Array, actions: Array) -> tuple[Array, ...]:
    """The states, the cost, and the derivatives of each step and of its cost in (x, action)."""
    d, h = system.dimension, system.horizon / len(actions)
    times = h * jnp.arange(len(actions))

    def join_actions(t: Array, point: Array) -> Array:
        return opponents.act(system, t, point[:d]).at[seat].set(point[d:])

    def compute_next_state(t: Array, point: Array) -> Array:
        return point[:d] + h * system.trend(t, point[:d], join_actions(t, point))

    def compute_step_cost(t: Array, point: Array) -> Array:
        return h * system.cost(t, point[:d], join_actions(t, point))[seat]

    def take_step(x: Array, inputs: tuple[Array, Array]) -> tuple[Array, tuple[Array, ...]]:
        t, point = inputs[0], jnp.append(x, inputs[1])
        diffusion = system.loading(t, x, join_actions(t, point))
        covariance = jnp.diag(diffusion**2) if diffusion.ndim == 1 else diffusion @ diffusion.T
        jacobian = jax.jacfwd(compute_next_state, 1)(t, point)
        hessian = jax.hessian(compute_step_cost, 1)(t, point)
        outputs = (x, compute_step_cost(t, point), jacobian, hessian, h * covariance)
        return compute_next_state(t, point), outputs

    last, outputs = jax.lax.scan(take_step, jnp.asarray(system.x0), (times, actions))
    states, costs, jacobians, hessians, covariances = outputs
    terminal_hessian = jax.hessian(lambda x: system.final_cost(x)[seat])(last)
    cost = costs.sum() + system.final_cost(last)[seat]
    return jnp.vstack([states, last]), cost, jacobians, hessians, terminal_hessian, covariances


def simulate_tracking(
    system: System,
    policy: Policy,
    basins: list[TrackingPolicy],
    choices: np.ndarray,
    step_count: int,
    seed: int,
    offsets: Any = 0.0,
) -> Simulation:
    """Simulate PATH_COUNT Euler paths. One `seed` gives the same noise for any `choices`.

    `choices` broadcasts to (paths, players), and holds an index of `basins` or FOLLOW_POLICY.
    `offsets` are added to the applied actions, but not to the recorded ones.
    """
    # Padding lets different basin counts share one compiled program.
    padded = basins + basins[:1] * (-len(basins) % 16)
    table = jax.device_put(TrackingPolicy(*map(np.array, zip(*padded, strict=True))))
    choices = np.broadcast_to(choices, (PATH_COUNT, system.players)).astype(np.int32)
    offsets = np.broadcast_to(offsets, (*choices.shape, system.actions.size))
    simulate_batch = partial(_simulate_batch, *jax.device_put((system, policy)), table, step_count)
    batches = [
        jax.device_get(simulate_batch(choices[rows], offsets[rows], derive_seed(seed, index)))
        for index, rows in enumerate(np.arange(PATH_COUNT).reshape(-1, BATCH_SIZE))
    ]
    costs, states, actions = map(np.concatenate, zip(*batches, strict=True))
    times = _select_record_steps(step_count) * float(system.horizon) / step_count
    return Simulation(costs, times, states, actions)


def _select_record_steps(step_count: int) -> np.ndarray:
    return np.linspace(0, step_count - 1, min(step_count, MAX_RECORD_COUNT)).round().astype(int)


@partial(program, static_argnums=3)
def _simulate_batch(
    system: System,
    policy: Policy,
    table: TrackingPolicy,
    step_count: int,
    choices: Array,
    offsets: Array,
    seed: Seed,
) -> tuple[Array, Array, Array]:
    h, knot_count = system.horizon / step_count, table.actions.shape[1]

    def take_step(carry: tuple[Array, Array], step: Array) -> tuple[Any, Any]:
        (x, costs), t = carry, h * step
        knot, remainder = jnp.divmod(step * knot_count, step_count)
        start, end = table.states[:, knot], table.states[:, knot + 1]
        nominal, gains = start + remainder / step_count * (end - start), table.gains[:, knot]
        intercepts = table.actions[:, knot] - jnp.einsum("bmd,bd->bm", gains, nominal)
        tracked = intercepts[choices] + jnp.einsum("npmd,nd->npm", gains[choices], x)
        follows_policy = choices == FOLLOW_POLICY
        followed = jax.lax.cond(
            follows_policy.any(), jax.vmap(partial(policy.act, system, t)), lambda _: tracked, x
        )
        intended = jnp.where(follows_policy[..., None], followed, tracked)
        action, applied = (
            jax.vmap(jax.vmap(system.actions.project))(a) for a in (intended, intended + offsets)
        )
        key = jax.random.fold_in(key_from(seed), step)
        normals = jax.random.normal(key, (BATCH_SIZE // 2, 1, system.noises))
        normals = (normals * np.array([[1.0], [-1.0]])).reshape(BATCH_SIZE, -1)
        change = jax.vmap(system.change, (None, 0, 0, None, 0))(t, x, applied, h, normals)
        costs += h * jax.vmap(partial(system.cost, t))(x, applied)
        return (x + change, costs), (x, action)

    initial = jnp.tile(system.x0, (BATCH_SIZE, 1)), jnp.zeros(choices.shape)
    (last, costs), records = jax.lax.scan(take_step, initial, jnp.arange(step_count))
    states, actions = (x[_select_record_steps(step_count)].swapaxes(0, 1) for x in records)
    return costs + jax.vmap(system.final_cost)(last), states, actions
