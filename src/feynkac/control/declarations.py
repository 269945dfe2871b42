"""Testing declared structure, and a user's policy, at sampled points."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.control.networks import GivenPolicy
from feynkac.control.survey import Survey
from feynkac.control.system import System
from feynkac.core.errors import ProblemError
from feynkac.core.precision import precision
from feynkac.core.validation import summary

PAIRS = 2048
_CLAIMS = (
    "drift(t, x, a) is affine",
    "diffusion(t, x, a) is affine",
    "terminal(x) is convex as a cost",
    "running(t, x, a) is convex as a cost, with the declared curvature",
)


def check_structure(system: System, survey: Survey, rng: np.random.Generator) -> None:
    """Refuse a declaration that fails between two points, near the paths or far from them."""
    structure = system.structure
    if structure is None or not structure.declared:
        return
    t, x, action = survey.sample(PAIRS, rng)
    _, other, _ = survey.sample(PAIRS, rng)
    reach = 10 ** rng.uniform(-1.5, 1.3, (PAIRS, 1))
    # Half the pairs differ in the action alone, so that the state's convexity cannot mask a fault.
    moves = np.arange(PAIRS)[:, None] % 2 * structure.convex
    states = x[:, None] + np.array([[1], [-0.5]]) * (moves * reach * (other - x))[:, None]
    seat = rng.integers(system.players, size=PAIRS)
    jumps = rng.standard_normal((PAIRS, 2, *action.shape[1:])) * survey.scales.ranges.scale
    own = (seat[:, None] == np.arange(system.players))[:, None, :, None]
    actions = action[:, None] + own * reach[..., None, None] * jumps
    with precision("float64"):
        excess, actions = jax.device_get(_excesses(system, t, states, actions, seat))
    failed = np.nan_to_num(excess)[:, 0 if structure.convex else 3 :] > 1e-8
    if failed.any():
        pair, claim = np.argwhere(failed)[0]
        ends = (
            f"x = {summary(states[pair, k])}, a = {summary(actions[pair, k, seat[pair]])}"
            for k in (0, 1)
        )
        raise ProblemError(
            f"{structure} is false: it needs that {_CLAIMS[claim - failed.shape[1]]}, which fails "
            f"at t = {t[pair]:g} between {' and '.join(ends)}"
        )


@jax.jit
def _excesses(system: System, *pairs: Array) -> tuple[Array, Array]:
    """How far each function's value at a midpoint exceeds its chord, relative to its size."""
    curvature = system.structure.curvature if system.structure else None

    def at(t: Array, x: Array, action: Array, seat: Array) -> tuple[Array, Array]:
        action = jax.vmap(jax.vmap(system.actions.project))(action)
        points = [jnp.concatenate([v, v.mean(axis=0, keepdims=True)]) for v in (x, action)]

        def excess(
            function: Callable[[Array, Array], Array], allowance: Array | float = 0
        ) -> Array:
            first, second, middle = values = jax.vmap(function)(*points)
            return (middle - (first + second) / 2 + allowance) / (jnp.abs(values).max() + 1e-300)

        bend = (curvature or 0) * jnp.sum((action[0] - action[1]) ** 2) / 8
        excesses = [
            *(jnp.abs(excess(partial(f, t))).max() for f in (system.trend, system.loading)),
            excess(lambda x, _: system.final_cost(x)[seat]),
            excess(lambda x, a: system.cost(t, x, a)[seat], bend),
        ]
        return jnp.stack(excesses), action

    return jax.vmap(at)(*pairs)


def check_policy(
    system: System, policy: GivenPolicy, survey: Survey, rng: np.random.Generator
) -> None:
    """Refuse a policy that leaves the action set by more than rounding."""
    t, x, _ = survey.sample(PAIRS, rng)
    with precision("float64"):
        given, feasible = jax.device_get(_given_and_feasible(system, policy, t, x))
    gap = np.abs(given - feasible) > 1e-5 * (np.abs(feasible) + survey.scales.ranges.scale)
    if gap.any():
        row, seat, _ = np.argwhere(gap)[0]
        raise ProblemError(
            f"policy(t, x) must stay in {system.actions}; it gives {summary(given[row, seat])} at "
            f"t = {t[row]:g}, x = {summary(x[row])}"
        )


@jax.jit
def _given_and_feasible(system: System, policy: GivenPolicy, t: Array, x: Array) -> tuple:
    return tuple(jax.vmap(partial(f, system))(t, x) for f in (policy.intended, policy.act))
