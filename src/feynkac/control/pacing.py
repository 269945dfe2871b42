"""The optimiser of policy iteration, which takes more care when the state has many coordinates."""

from dataclasses import replace
from typing import Any, cast

import jax
import numpy as np

from feynkac.control.scales import Scales
from feynkac.core.optimisers import Portable
from feynkac.core.training import DEFAULT_OPTIMISER

FEW_INPUTS = 20
WAIT_PER_INPUT = 20


def waiting_steps(scales: Scales) -> int:
    """The steps that the actor's network takes to gather its full pace."""
    return WAIT_PER_INPUT * max(len(scales.centre) - FEW_INPUTS, 0)


def paced_optimiser(scales: Scales) -> Portable:
    """For the weights of (actor, critic).

    With n inputs the critic has n^2 curvatures to learn from one residual at each point. Steps of
    the usual size leave them mostly noise, which the actor's network is quick to follow. So the
    curvatures take steps of order 1 / n, and that network gathers pace over a time of order n.
    """
    inputs, wait = len(scales.centre), waiting_steps(scales)
    if not wait:
        return DEFAULT_OPTIMISER
    form = np.pad(np.full((inputs, inputs), FEW_INPUTS / inputs), (0, 1), constant_values=1)
    paces = np.tile(np.append(1, form), scales.heads).astype(np.float32)

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        (actor, critic), state = cast(Any, DEFAULT_OPTIMISER.update(updates, state, params))
        pace = min(int(state[0]) / wait, 1.0)
        slowed = jax.tree.map(lambda direction: pace * direction, actor)
        actor = replace(slowed, polynomial=actor.polynomial)
        return (actor, replace(critic, polynomial=paces * critic.polynomial)), state

    return Portable(DEFAULT_OPTIMISER.init, update)
