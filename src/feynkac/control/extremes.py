"""The cost at the ends of the action set: where it is singular, or falls without limit."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.control.system import System
from feynkac.core.compiling import program
from feynkac.core.degrees import degrees
from feynkac.core.errors import ProblemError
from feynkac.core.precision import precision


def singular_ends(system: System) -> np.ndarray:
    """(2, m): the finite ends at which the running cost or its slope is not finite.

    On the way, it refuses a cost that falls without limit faster than the state responds.
    """
    actions, m = system.actions, system.actions.size
    ends = np.stack([actions.low, actions.high])
    proven = [degrees(f).in_action for f in (system.drift, system.running)]
    if np.isinf(ends).all(axis=0).any() and max(proven) == 1 and not system.controlled_noise:
        reason = "the drift and running(t, x, a) are both linear in it, so nothing holds it back"
        raise unbounded_error(system, reason)
    middle = actions.middle(1.0)
    far = np.array([1e15, 1e21])[:, None, None] * np.sign(ends)
    # Axes: two distances, two sides, the coordinate that moves, and the action's coordinates.
    trials = np.where(np.eye(m, dtype=bool), np.where(np.isinf(ends), far, ends)[..., None], middle)
    with precision("float64"):
        readings = _along_axes(system, middle, trials.reshape(-1, m))
    cost, slope, response = (np.asarray(x).reshape(2, 2, m) for x in readings)
    with np.errstate(all="ignore"):
        outruns = np.abs(cost[1]) * response[0] >= 10 * np.abs(cost[0]) * response[1]
        falls = (cost[0] < 0) & (cost[1] <= 1.2 * cost[0]) & outruns & np.isfinite(response[1])
    if np.any(falls & np.isinf(ends)):
        index = np.flatnonzero((falls & np.isinf(ends)).any(axis=0))[0]
        raise unbounded_error(
            system, f"running(t, x, a) improves without limit as a[{index}] grows"
        )
    return (
        np.isfinite(ends)
        & ~(np.isfinite(cost) & np.isfinite(slope))[0]
        & (actions.low < actions.high)
    )


@program
def _along_axes(system: System, middle: Array, trials: Array) -> tuple[Array, ...]:
    """How the first player's cost, its slope and the dynamics change as she tries each action."""
    t, x = system.horizon / 2, system.x0
    base = jnp.tile(middle, (system.players, 1))

    def at(trial: Array) -> tuple[Array, ...]:
        action = base.at[0].set(trial)
        cost, slope = jax.value_and_grad(lambda a: system.cost(t, x, a)[0])(action)
        response = jnp.sum(jnp.abs(system.trend(t, x, action) - system.trend(t, x, base)))
        response += jnp.sum((system.loading(t, x, action) - system.loading(t, x, base)) ** 2)
        return cost - system.cost(t, x, base)[0], jnp.sum(slope), response

    return jax.lax.map(at, trials, batch_size=64)


def unbounded_error(system: System, reason: str) -> ProblemError:
    """The refusal of an objective that has no optimum."""
    kind = "reward" if system.sign < 0 else "cost"
    return ProblemError(
        f"the {kind} is unbounded in the action, so no action is best: {reason}. Check `sense`, "
        "make large actions costly, or bound them with Box(low, high)"
    )
