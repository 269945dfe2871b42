"""One player's cost with the noise removed, as a function of her open-loop actions."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.control.basins.activations import compute_activations
from feynkac.control.networks import Policy
from feynkac.control.system import System
from feynkac.core.compiling import program

BATCH_SIZE = 64


class OpenLoopPolicy(eqx.Module):
    """`actions` has shape (steps, players, m), on a uniform grid."""

    actions: Any

    def act(self, system: System, t: Array, x: Array, offset: Any = 0.0) -> Array:
        index = jnp.round(t / system.horizon * len(self.actions)).astype(int)
        return self.actions[index] + offset


class Relaxation(NamedTuple):
    """A surrogate objective for each trajectory of a batch. The default is the true cost.

    Attributes:
        action_weight: Multiplies the part of the running cost that is due to the action.
        activation_index: If positive, the objective is instead the mean of
            (activation / activation_unit + activation_offset)^2 over the steps from `first_step`.
    """

    action_weight: Any = 1.0
    activation_index: Any = 0
    activation_unit: Any = 1.0
    activation_offset: Any = 0.0
    first_step: Any = 0


class Evaluation(NamedTuple):
    """Each field has a leading axis of trajectories.

    Attributes:
        actions: The actions after projection on their set, of shape (steps, m).
        objective, gradient: The relaxed objective and its projected gradient.
        cost: The true cost.
        action_cost: The part of it that the central action would save along the same states.
        activations: Their values at the horizon.
    """

    actions: Any
    objective: Any
    gradient: Any
    cost: Any
    action_cost: Any
    activations: Any


@dataclass(frozen=True)
class TrajectoryProblem:
    """The player in `seat` deviates from `opponents`. `centre` is her central action."""

    system: System
    opponents: Policy
    seat: int
    centre: np.ndarray

    def evaluate(self, actions: np.ndarray, relaxation: Relaxation | None = None) -> Evaluation:
        """Evaluate any number of trajectories. One that is not finite costs infinity."""
        count = len(actions)
        fields = [np.broadcast_to(field, count) for field in relaxation or Relaxation()]
        arguments = (self.system, self.opponents, np.int32(self.seat), self.centre)
        batches = []
        for start in range(0, count, BATCH_SIZE):
            rows = np.arange(start, start + BATCH_SIZE) % count
            batch = Relaxation(*(field[rows] for field in fields))
            batches.append(jax.device_get(_evaluate_batch(*arguments, actions[rows], batch)))
        result = Evaluation(*(np.concatenate(x)[:count] for x in zip(*batches, strict=True)))
        return result._replace(
            objective=np.where(np.isfinite(result.objective), result.objective, np.inf),
            cost=np.where(np.isfinite(result.cost), result.cost, np.inf),
            gradient=np.where(np.isfinite(result.gradient), result.gradient, 0),
        )


@program
def _evaluate_batch(
    system: System,
    opponents: Policy,
    seat: Array,
    centre: Array,
    actions: Array,
    relaxations: Relaxation,
) -> Evaluation:
    step_count = actions.shape[1]
    h = system.horizon / step_count
    times = h * jnp.arange(step_count)

    def take_step(x: Array, inputs: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        t, own_action = inputs
        action = opponents.act(system, t, x).at[seat].set(own_action)
        return x + h * system.trend(t, x, action), (x, action)

    def evaluate_coefficients(t: Array, action: Array, x: Array) -> tuple[Array, Array]:
        return system.cost(t, x, action), system.trend(t, x, action)

    def compute_running_terms(t: Array, x: Array, action: Array) -> tuple[Array, ...]:
        cost, base = (system.cost(t, x, a)[seat] for a in (action, action.at[seat].set(centre)))
        coefficients = partial(evaluate_coefficients, t, action.at[seat].set(centre))
        return h * cost, h * (cost - base), compute_activations(coefficients, x)

    def compute_objective(own_actions: Array, relaxation: Relaxation) -> tuple[Array, Any]:
        x0 = jnp.asarray(system.x0)
        last, (states, joint_actions) = jax.lax.scan(take_step, x0, (times, own_actions))
        costs, action_costs, running = jax.vmap(compute_running_terms)(times, states, joint_actions)
        terminal = compute_activations(system.final_cost, last)
        cost, action_cost = costs.sum() + system.final_cost(last)[seat], action_costs.sum()
        table = jnp.hstack([running, jnp.broadcast_to(terminal, (step_count, len(terminal)))])
        residuals = table[:, relaxation.activation_index] / relaxation.activation_unit
        is_counted = jnp.arange(step_count) >= relaxation.first_step
        objective = jnp.where(
            relaxation.activation_index > 0,
            jnp.mean((residuals + relaxation.activation_offset) ** 2, where=is_counted),
            cost + (relaxation.action_weight - 1) * action_cost,
        )
        return objective, (cost, action_cost, table[-1])

    def evaluate_trajectory(own_actions: Array, relaxation: Relaxation) -> Evaluation:
        feasible = jax.vmap(system.actions.project)(own_actions)
        differentiate = jax.value_and_grad(compute_objective, has_aux=True)
        (objective, details), gradient = differentiate(feasible, relaxation)
        gradient -= jax.vmap(system.actions.blocked)(feasible, gradient)
        return Evaluation(feasible, objective, gradient, *details)

    return jax.vmap(evaluate_trajectory)(actions, relaxations)
