"""What the solutions of control problems and of games share: a policy, values and simulation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import FunctionType
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.control import theorems
from feynkac.control.assessment import OTHER_BASINS, RARE_EVENTS, TIME_PULSES, Assessment
from feynkac.control.bounds import Candidate, scheme_name
from feynkac.control.paths import rollout
from feynkac.core import validation
from feynkac.core.batching import in_batches
from feynkac.core.compiling import program
from feynkac.core.errors import DivergenceError, ProblemError
from feynkac.core.history import History
from feynkac.core.limits import MAX_STEPS
from feynkac.core.options import Options
from feynkac.core.precision import precision
from feynkac.core.randomness import derive_seed, key_from
from feynkac.core.results import AbstractResult
from feynkac.core.surfaces import at_points
from feynkac.core.tolerance import warn_of_cap

MOST_SIMULATED = 500_000_000
"""Numbers in one simulation: 4 GB."""
_SIMULATION = 26
_ADVICE = {
    OTHER_BASINS: "The cost has several basins, and the policy omits one that may lower it",
    TIME_PULSES: "A coefficient has a pulse in time that is too short to sample. Widen the pulse",
    RARE_EVENTS: "terminal(x) has large values that too few paths reach",
}

Quantity = Callable[..., Array]
"""A function of (candidate, level table, t, x), and of any further arguments."""


@dataclass(frozen=True, repr=False, eq=False)
class ControlledPaths:
    """P Euler paths of K steps.

    `times` has shape (K + 1,) and `states` (P, K + 1, d). `actions`, which hold over each step,
    start with axes (P, K). `totals` holds each path's objective: (P,), or (P, players) in a game.
    """

    times: np.ndarray
    states: np.ndarray
    actions: np.ndarray
    totals: np.ndarray

    def __repr__(self) -> str:
        return f"ControlledPaths({len(self.states)} paths, {len(self.times) - 1} steps)"


@dataclass(frozen=True, repr=False, eq=False)
class AbstractFeedbackSolution(AbstractResult):
    """Functions of (t, x) take x of shape (d,) or (n, d), and work under `jit` and `grad`."""

    problem: Any
    method: Any
    options: Options
    history: History
    _assessment: Assessment = field(kw_only=True)

    @property
    def converged(self) -> bool:
        """Whether every error bar reached the tolerance."""
        return self._assessment.converged

    @property
    def scheme(self) -> str:
        """What the answer belongs to: continuous time, or a named scheme."""
        return scheme_name(self.options.steps) if self.options.steps else "continuous time"

    @property
    def is_global(self) -> bool:
        """Whether convexity proves the optimum global. In a game: each player's best response."""
        return theorems.is_convex(self.problem)

    @property
    def optimality(self) -> str:
        """The words for `is_global`: "global optimum", or else "local optimum"."""
        return "global optimum" if self.is_global else "local optimum"

    @property
    def hypotheses(self) -> tuple[str, ...]:
        """What the certificate assumes, or why no theorem applies. No path is simulated."""
        with precision("float64"):
            return self._find_hypotheses(self.options.steps or self._assessment.resolving_steps)

    def _find_hypotheses(self, steps: int) -> tuple[str, ...]:
        raise NotImplementedError

    def _format_summary(self, estimate: str) -> str:
        status = "converged" if self.converged else "not converged"
        lines = [f"{type(self).__name__}({estimate}, {status}, {self.scheme})"]
        if self._assessment.states_optimality and not self.is_global:
            lines.append(f"  {self.optimality}; the certificate's hypotheses:")
            lines += [f"    {hypothesis}" for hypothesis in self.hypotheses]
        return "\n".join(lines)

    @property
    def network_value(self) -> Any:
        """The learned value at (0, x0), with no correction and no error bar."""
        return self.value(0.0, self.problem.x0)

    def value(self, t: Any, x: Any) -> Any:
        """The learned value; in a game, one for each player. Trust it where paths go."""
        return self._surface(_value, t, x)

    def policy(self, t: Any, x: Any) -> Any:
        """The action, of shape (m,), or (players, m) in a game. It lies in the action set."""
        return self._surface(_action, t, x)

    def simulate(self, paths: int, *, steps: int | None = None, seed: int = 0) -> ControlledPaths:
        """Follow the policy from x0, by default on a grid that resolves the dynamics."""
        problem = self.problem
        steps = self.options.steps or self._assessment.resolving_steps if steps is None else steps
        steps = validation.whole_number("steps", steps, 1, MAX_STEPS)
        paths = validation.whole_number("paths", paths, 1, MOST_SIMULATED)
        numbers = paths * steps * (problem.dimension + problem.players * problem.actions.size)
        if numbers > MOST_SIMULATED:
            raise ProblemError(
                f"these paths hold {numbers:,} numbers; the limit is {MOST_SIMULATED:,}"
            )
        root = derive_seed(validation.seed(seed), _SIMULATION)
        with precision("float64"):
            batch = partial(_simulate, self._candidate, steps, root)
            states, actions, totals = in_batches(batch, 128, np.arange(paths))
        if not np.isfinite(totals).all():
            raise DivergenceError("a simulated path left the finite numbers. Raise `steps`")
        return ControlledPaths(np.linspace(0, problem.horizon, steps + 1), states, actions, totals)

    @cached_property
    def _candidate(self) -> Candidate:
        return self._assessment.candidate

    def _surface(self, quantity: Quantity, t: Any, x: Any, *more: Any) -> Any:
        def function(t: Array, x: Array) -> Array:
            return _evaluate(quantity, self._candidate, self._assessment.level.table, t, x, *more)

        problem, name = self.problem, cast(FunctionType, quantity).__name__.strip("_")
        sizes = {"dimension": problem.dimension, "horizon": problem.horizon}
        return at_points(function, t, x, name=name, dtype="float64", **sizes)

    def _warn_unless_converged(self) -> None:
        if not self.converged:
            estimate, aim = self._assessment.estimate, self._assessment.aim
            worst = np.argmax(estimate.error / aim)
            largest = max(estimate.parts, key=lambda name: estimate.parts[name][worst])
            advice = "Raise `effort` or the method's `width`, or loosen `rtol` or `atol`"
            warn_of_cap(estimate.error[worst], aim[worst], largest, _ADVICE.get(largest, advice))


@partial(jax.jit, static_argnums=0)
def _evaluate(
    quantity: Quantity, candidate: Candidate, table: Array, t: Array, x: Array, *more: Array
) -> Array:
    # Each point has a time of its own, and so a matrix of its own.
    batch = max(1, min(len(t), 2_000_000 // candidate.critic.weights.polynomial.shape[1]))
    return jax.lax.map(
        lambda row: quantity(candidate, table, *row, *more), (t, x), batch_size=batch
    )


def _value(candidate: Candidate, table: Array, t: Array, x: Array) -> Array:
    system, knots = candidate.system, jnp.linspace(0, 1, table.shape[1])

    def of(seat: Array) -> Array:
        level = jnp.interp(t / system.horizon, knots, table[seat % len(table)])
        return candidate.critic.value(system, t, x, seat) + level

    costs = jnp.where(
        t < system.horizon, jax.vmap(of)(jnp.arange(system.players)), system.final_cost(x)
    )
    return system.sign * costs.reshape(system.action_shape[:-1])


def _action(candidate: Candidate, table: Array, t: Array, x: Array) -> Array:
    system = candidate.system
    return system.visible(candidate.policy.act(system, t, x))


@partial(program, static_argnums=1)
def _simulate(candidate: Candidate, steps: int, seed: Array, numbers: Array) -> tuple[Array, ...]:
    system = candidate.system

    def one(number: Array) -> tuple[Array, ...]:
        key = jax.random.fold_in(key_from(seed), number)
        normals = jax.random.normal(key, (steps, system.noises))
        path = rollout(system, candidate.policy, system.x0, normals, jnp.zeros(steps))
        actions = jax.vmap(system.visible)(path.actions)
        return (
            path.states,
            actions,
            system.sign * path.total(system).reshape(system.action_shape[:-1]),
        )

    return jax.vmap(one)(numbers)
