"""Which bound on a policy's regret applies: proved from the functions' programs, or declared."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.control.system import System
from feynkac.core.degrees import degrees, reads_time
from feynkac.core.functions import UserFunction
from feynkac.core.precision import precision
from feynkac.core.structure import Structure

REACH = "assumed: no far better outcome lies beyond the sampled paths and the search for basins"
CONVEXITY_STEPS = 128
_ROUNDING = 1e-10


class Convexity(NamedTuple):
    """The total cost is strongly convex in the whole path of actions."""

    inverse_curvature: Any
    """(times, m, m), for one time or for every step."""


class Entropy(NamedTuple):
    """A deviation costs at least `price` times the relative entropy that it causes."""

    price: Any
    """(seats,)."""
    steering: Any
    """(times, seats, noises, m): the change of z that changes a Hamiltonian's gradient by one."""


class Finding(NamedTuple):
    """A theorem and its hypotheses, or no theorem and the reason."""

    theorem: Convexity | Entropy | None
    statements: tuple[str, ...]


def is_linear_quadratic(system: System) -> bool:
    """Whether the dynamics are proved affine in (x, a), and the costs quadratic."""
    dynamics_degree = max(degrees(system.drift).total, degrees(system.diffusion).total)
    cost_degree = max(degrees(system.running).total, degrees(system.terminal).total)
    return dynamics_degree <= 1 and cost_degree <= 2


def is_convex(system: System) -> bool:
    """Whether every local optimum is global, by proof or by declaration.

    In a game this is a statement about each best response to the others' affine policies, which
    an unconstrained linear-quadratic equilibrium has. Such a response is optimal if it is finite.
    """
    if system.structure and system.structure.convex:
        return True
    if not is_linear_quadratic(system):
        return False
    if np.isinf(np.stack([system.actions.low, system.actions.high])).all():
        return True
    with precision("float64"):
        return system.players == 1 and _compute_convex_hessians(system, CONVEXITY_STEPS) is not None


def _compute_convex_hessians(system: System, steps: int) -> np.ndarray | None:
    """The running cost's Hessians in (x, a), or None unless both quadratic costs are convex."""
    running = _over_time(_joint_curvature, system, steps, system.running)
    terminal = np.asarray(_compute_terminal_hessian(system))
    is_semidefinite = min(map(_least_eigenvalue, (running, terminal[None]))) >= -_ROUNDING
    return running if is_semidefinite else None


@jax.jit
def _compute_terminal_hessian(system: System) -> Array:
    return jax.hessian(lambda x: system.final_cost(x)[0])(system.x0)


def convexity(system: System, steps: int) -> Finding:
    """For one player. Call it in float64."""
    proved = _convexity(system, steps, Structure())
    if proved.theorem is None and system.structure and system.structure.convex:
        return _convexity(system, steps, system.structure)
    return proved


def _convexity(system: System, steps: int, declared: Structure) -> Finding:
    m = system.actions.size
    running = degrees(system.running)
    if declared.convex:
        shape = "declared: the dynamics are affine in (x, a), and the costs are convex"
        if declared.curvature:
            modulus = f"declared: the running cost has curvature {declared.curvature:g} in a"
            return Finding(Convexity(np.eye(m)[None] / declared.curvature), (shape, modulus))
        if not running.is_polynomial(2) or max(running.of_state[1:], default=1) > 0:
            return Finding(None, ("declare the running cost's curvature in the action as well",))
        curvature = _over_time(_own_curvature, system, steps, system.running)[:, 0]
    else:
        if not is_linear_quadratic(system):
            return Finding(None, ("convexity is neither evident nor declared",))
        shape = "proved: the dynamics are affine in (x, a), and the costs are convex quadratics"
        if (whole := _compute_convex_hessians(system, steps)) is None:
            return Finding(None, ("the costs are not convex",))
        mixed = whole[:, -m:, :-m]
        curvature = whole[:, -m:, -m:] - mixed @ _pseudo_inverse(whole[:, :-m, :-m]) @ mixed.mT
    if _least_eigenvalue(curvature) < _ROUNDING:
        return Finding(None, ("the running cost is not strongly convex in the action",))
    modulus = "proved: the running cost is strongly convex in a"
    return Finding(Convexity(np.linalg.inv(curvature)), (shape, modulus))


def entropy(system: System, seats: np.ndarray, steps: int) -> Finding:
    """For the players in `seats`. Call it in float64."""
    declared, m = (system.structure or Structure()).curvature, system.actions.size
    if not degrees(system.drift).is_polynomial(1) or degrees(system.diffusion).total > 0:
        return Finding(None, ("actions do not enter the drift linearly under additive noise",))
    if not (declared or degrees(system.running).is_polynomial(2)):
        return Finding(None, ("the running cost's curvature is neither evident nor declared",))
    curvature = np.eye(m)[None, None] * (declared or 0)
    if not declared:
        curvature = _over_time(_own_curvature, system, steps, system.running)[:, seats]
    if _least_eigenvalue(curvature.reshape(-1, m, m)) < _ROUNDING:
        return Finding(None, ("the running cost is not strongly convex in the action",))
    dynamics = (system.drift, system.diffusion)
    push = _over_time(_pushes, system, steps, *dynamics).swapaxes(1, 2)[:, seats]
    loading = _over_time(_dense_loading, system, steps, *dynamics)[:, None]
    # In each coordinate's own units, a faint noise is not mistaken for none.
    size = np.linalg.norm(loading, axis=3, keepdims=True)
    push, loading = (x / np.where(size > 0, size, 1e-100) for x in (push, loading))
    tilt = np.linalg.pinv(loading) @ push
    gram = tilt.mT @ tilt
    unreached = np.abs(loading @ tilt - push).max(axis=2) > _ROUNDING * np.abs(push).max(axis=2)
    if unreached.any() or _least_eigenvalue(gram.reshape(-1, m, m)) < _ROUNDING:
        return Finding(None, ("some action moves the state in no direction that carries noise",))
    price = 1 / np.linalg.eigvals(np.linalg.solve(curvature, gram)).real.max(axis=(0, 2))
    statements = (
        "proved: actions enter the drift linearly, in directions that carry additive noise",
        f"{'declared' if declared else 'proved'}: running costs are strongly convex in the action",
        REACH,
    )
    return Finding(Entropy(price, tilt @ np.linalg.inv(gram)), statements)


def _over_time(
    coefficient: Callable[..., Array], system: System, steps: int, *functions: UserFunction
) -> np.ndarray:
    """A coefficient that is free of x and a: at each step, or once if it is free of t too."""
    times = np.arange(steps if any(map(reads_time, functions)) else 1) * (system.horizon / steps)
    action = np.tile(system.actions.middle(1.0), (system.players, 1))
    return np.asarray(_mapped(coefficient, system, action, times))


@partial(jax.jit, static_argnums=0)
def _mapped(coefficient: Callable[..., Array], system: System, action: Array, t: Array) -> Array:
    return jax.lax.map(partial(coefficient, system, action), t)


def _own_curvature(system: System, action: Array, t: Array) -> Array:
    def of(seat: Array) -> Array:
        cost = jax.hessian(lambda own: system.cost(t, system.x0, action.at[seat].set(own))[seat])
        return cost(action[seat])

    return jax.vmap(of)(jnp.arange(system.players))


def _joint_curvature(system: System, action: Array, t: Array) -> Array:
    d = system.dimension
    cost = jax.hessian(lambda both: system.cost(t, both[:d], both[None, d:])[0])
    return cost(jnp.append(system.x0, action))


def _pushes(system: System, action: Array, t: Array) -> Array:
    return jax.jacfwd(partial(system.trend, t, system.x0))(action)


def _dense_loading(system: System, action: Array, t: Array) -> Array:
    loading = system.loading(t, system.x0, action)
    return jnp.diag(loading) if loading.ndim == 1 else loading


def _balanced(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With a diagonal of ones, so that units do not matter, and what they were divided by."""
    size = np.sqrt(np.abs(np.diagonal(matrices, axis1=1, axis2=2)))
    size = np.where(size > 0, size, 1e-60)
    scale = size[:, :, None] * size[:, None]
    return matrices / scale, scale


def _least_eigenvalue(matrices: np.ndarray) -> float:
    if not np.isfinite(matrices).all():
        return -np.inf
    return float(np.linalg.eigvalsh(_balanced(matrices)[0]).min())


def _pseudo_inverse(matrices: np.ndarray) -> np.ndarray:
    balanced, scale = _balanced(matrices)
    return np.linalg.pinv(balanced, _ROUNDING, hermitian=True) / scale
