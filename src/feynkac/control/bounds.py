"""Sampling a policy's cost in the K-step Euler problem, with what each theorem needs of a path."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.control.importance import compute_inflation, compute_tail_weights
from feynkac.control.networks import Critic, Policy
from feynkac.control.paths import rollout
from feynkac.control.system import System
from feynkac.control.theorems import Convexity, Entropy
from feynkac.core import loadings
from feynkac.core.compiling import program
from feynkac.core.errors import DivergenceError
from feynkac.core.randomness import Seed, derive_seed, key_from
from feynkac.core.threads import side_by_side

KINK_OFFSET = 1e-12
"""Relative. The gradient at this distance is a subgradient, to a relative error of this order."""
_ENTRIES_AT_ONCE = 10_000_000


class Candidate(NamedTuple):
    """A policy, and any critic: a poor one widens the bounds and leaves them true."""

    system: System
    policy: Policy
    critic: Critic
    seats: Any


def scheme_name(steps: int) -> str:
    """The problem that bounds and `steps` refer to."""
    return f"the Euler scheme with {steps} steps"


def sample_paths(
    candidate: Candidate, theorem: Convexity | Entropy | None, steps: int, paths: int, *stream: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each path's hedged cost, and its regret under `Convexity`: shapes (paths or more, seats)."""
    cost, regret, _ = _sample_batches(candidate, theorem, steps, paths, 1.0, stream)
    if not np.isfinite(cost + regret).all():
        raise DivergenceError(
            f"a path of {scheme_name(steps)} left the finite numbers. Raise `steps`, or check that "
            "the problem's functions are defined wherever the policy's paths go"
        )
    return cost, regret


def sample_tail_paths(
    candidate: Candidate, theorem: Convexity | Entropy | None, steps: int, paths: int, *stream: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`sample_paths` with an inflated variance of W(T), and each path's likelihood ratio.

    The results may be non-finite, since these paths can leave the problem's domain.
    """
    inflation = compute_inflation(candidate.system.noises)
    cost, regret, endpoints = _sample_batches(candidate, theorem, steps, paths, inflation, stream)
    return cost, regret, compute_tail_weights(endpoints)


def _sample_batches(
    candidate: Candidate,
    theorem: Convexity | Entropy | None,
    steps: int,
    paths: int,
    inflation: float,
    stream: tuple[int, ...],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    system = candidate.system
    entries = steps * (system.dimension + system.noises + system.players * system.actions.size)
    batch = int(np.clip(_ENTRIES_AT_ONCE // entries, 8, 64))
    given = jax.device_put((candidate, theorem))

    def sample_batch(index: int) -> tuple[Array, Array, Array]:
        return _sample(*given, steps, batch, float(inflation), derive_seed(*stream, steps, index))

    batches = side_by_side(sample_batch, range(math.ceil(paths / batch)))
    cost, regret, endpoints = map(np.concatenate, zip(*batches, strict=True))
    return cost, regret, endpoints


def _perturb_state(x: Array, unit: Array) -> Array:
    """Move `x` off any kink, where automatic differentiation need not give a subgradient."""
    return x + KINK_OFFSET * (jnp.abs(x) + unit) * np.sin(np.arange(1.0, len(x) + 1) ** 2)


def _perturb_action(system: System, action: Array, unit: Array) -> Array:
    """The same for a joint action, which stays in its set."""
    weights = 1 + np.sin(np.arange(1.0, action.size + 1) ** 2).reshape(action.shape) / 2
    inward = weights * jnp.where(system.actions.high - action < action - system.actions.low, -1, 1)
    return jax.vmap(system.actions.project)(
        action + KINK_OFFSET * (jnp.abs(action) + unit) * inward
    )


@partial(program, static_argnums=(2, 3))
def _sample(
    candidate: Candidate,
    theorem: Convexity | Entropy | None,
    steps: int,
    batch: int,
    inflation: float,
    seed: Seed,
) -> tuple[Array, Array, Array]:
    """Each path's cost, its regret, and W(T) / sqrt(T) before that is scaled by `inflation`."""
    system, policy, critic, seats = candidate
    h = system.horizon / steps

    def along(normals: Array) -> Array:
        path = rollout(system, policy, system.x0, normals, jnp.zeros(steps))
        state_unit = jnp.ptp(path.states, axis=0) + 1e-30

        def of(index: Array, seat: Array) -> Array:
            def back(carry: Any, given: Any) -> tuple[Any, None]:
                (adjoint, hedge, regret), (k, t, x, action, normal) = carry, given
                gradient = jax.grad(lambda x: critic.value(system, t, x, seat))
                slope, curving = jax.linearize(
                    lambda x: jnp.nan_to_num(gradient(x), posinf=0, neginf=0), x
                )
                shock = jnp.sqrt(h) * loadings.times(system.loading(t, x, action), normal)
                hedge += slope @ shock
                nearby_action = _perturb_action(system, action, critic.scales.ranges.scale)

                def free(gradient: Array) -> Array:
                    return gradient[seat] - system.actions.blocked(action[seat], gradient[seat])

                if isinstance(theorem, Entropy):
                    # The theorem needs a z at which the action played is the best one.
                    pull = jax.grad(
                        lambda a: system.cost(t, x, a)[seat] + system.trend(t, x, a) @ slope
                    )(nearby_action)
                    steering = theorem.steering[k % len(theorem.steering), index]
                    hedge -= jnp.sqrt(h) * normal @ steering @ free(pull)
                if isinstance(theorem, Convexity):
                    # Later actions are held fixed. Terms of mean zero cancel the adjoint's noise.
                    ahead = adjoint - jnp.nan_to_num(curving(shock), posinf=0, neginf=0)

                    def lagrangian(x: Array, a: Array) -> Array:
                        noise = jnp.sqrt(h) * loadings.times(system.loading(t, x, a), normal)
                        moved = ahead @ (x + h * system.trend(t, x, a))
                        return h * system.cost(t, x, a)[seat] + moved + (adjoint - slope) @ noise

                    nearby_state = _perturb_state(x, state_unit)
                    adjoint, pull = jax.grad(lagrangian, (0, 1))(nearby_state, nearby_action)
                    inverse = theorem.inverse_curvature[k % len(theorem.inverse_curvature)]
                    regret += free(pull) @ inverse @ free(pull) / (2 * h)
                return (adjoint, hedge, regret), None

            final_state = _perturb_state(path.states[-1], state_unit)
            last = jax.grad(lambda x: system.final_cost(x)[seat])(final_state)
            given = (jnp.arange(steps), path.times, path.states[:-1], path.actions, normals)
            _, hedge, regret = jax.lax.scan(back, (last, 0.0, 0.0), given, reverse=True)[0]
            return jnp.stack([path.total(system)[seat] - hedge, regret])

        return jax.vmap(of, out_axes=1)(jnp.arange(len(seats)), seats)

    normals = jax.random.normal(key_from(seed), (batch, steps, system.noises))
    mean = normals.mean(axis=1, keepdims=True)
    cost, regret = jax.vmap(along, out_axes=1)(normals + (inflation - 1) * mean)
    return cost, regret, np.sqrt(steps) * mean[:, 0]
