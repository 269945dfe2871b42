"""An initial actor that imitates tracking policies.

Least squares on paths pooled from several basins gives the conditional mean action. That is the
Markov policy which enters each basin with the pooled frequency (Gyöngy, 1986).
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.control.basins.landscape import Landscape
from feynkac.control.basins.tracking import PATH_COUNT, Simulation
from feynkac.control.cloud import input_scales, width_of
from feynkac.control.networks import MODES, Actor, Critic, Weights, modes
from feynkac.control.paths import GROUP, over_rows
from feynkac.control.scales import Scales
from feynkac.control.system import System
from feynkac.control.trainer import BOLDNESS, Trainer
from feynkac.core.errors import DivergenceError
from feynkac.core.precision import double_if
from feynkac.core.randomness import stream
from feynkac.core.training import Training

IMITATION_STEPS, EVALUATION_STEPS, LEARNING_RATE = 300, 200, 0.015
REGRESSION_PATH_COUNT, RIDGE = 256, 1e-5
_IMITATION = 28


class ImitationBatch(NamedTuple):
    """Rows of states that share a time, and every player's target action."""

    system: System
    scales: Scales
    times: Any
    states: Any
    actions: Any


def initialise_networks(
    trainer: Trainer, landscape: Landscape, policy: Actor, choices: np.ndarray
) -> tuple[Actor, Critic]:
    """Fit an actor to the paths of `choices`, and a critic to that actor. Reset the scales."""
    offsets = trainer.rng.standard_normal((PATH_COUNT, *np.shape(policy.scales.ranges.nudge)))
    offsets *= BOLDNESS * np.asarray(policy.scales.ranges.nudge)
    offsets[::2] = 0
    paths = landscape.simulate(policy, choices, offsets).replace_failed_paths(0.9)
    if paths is None:
        raise DivergenceError(
            "the paths towards a cheaper basin are not finite. Check that the optimal value is "
            "finite, or bound the actions with Box(low, high)"
        )
    scales = _compute_scales(trainer, jax.device_get(policy.scales), paths)
    weights = Actor.random(trainer.rng, scales, trainer.width).weights
    weights = replace(weights, polynomial=_fit_linear_policy(scales, paths))
    if np.ptp(choices, axis=0).any():
        weights = _fit_network(trainer, scales, weights, paths)
    measured = trainer.adopt(Actor(scales, weights), scales.ranges).scales
    trainer.scales = replace(scales, payoff=measured.payoff, spread=measured.spread)
    double_if(trainer.needs_double_precision)
    # An actor that descends an untrained critic's Hamiltonian can leave its basin.
    actor, start = Actor(trainer.scales, weights), Training(trainer.fresh_critic().weights)
    evaluated = trainer.evaluate(start, actor, EVALUATION_STEPS, LEARNING_RATE)
    return actor, Critic(trainer.scales, evaluated.weights, trainer.survey.anchored)


def _compute_scales(trainer: Trainer, previous: Scales, paths: Simulation) -> Scales:
    seating, ranges = trainer.seating, previous.ranges
    centre, deviation = paths.actions.mean(axis=(0, 1)), paths.actions.std(axis=(0, 1))
    if seating is not None:
        private = seating.private(paths.states).reshape(-1, seating.each)
        seating = replace(seating, centre=private.mean(axis=0), width=width_of(private))
        centre, deviation = (np.broadcast_to(x.mean(axis=0), x.shape) for x in (centre, deviation))
    if trainer.host.actions.has_one_scale:
        deviation = deviation.mean(axis=1, keepdims=True)
    ranges = ranges._replace(centre=centre.copy(), scale=np.maximum(ranges.nudge, deviation))
    times = np.broadcast_to(paths.times, paths.states.shape[:2])
    inputs = input_scales(trainer.system, times, paths.states, paths.actions, seating, trainer.rng)
    horizon = np.float64(trainer.host.horizon)
    return Scales(horizon, *inputs, ranges, previous.payoff, previous.spread, seating)


def _fit_linear_policy(scales: Scales, paths: Simulation) -> np.ndarray:
    """The actor's polynomial weights, by ridge regression."""
    states, actions = (x[:REGRESSION_PATH_COUNT] for x in (paths.states, paths.actions))
    targets = (actions - scales.ranges.centre) / scales.ranges.scale
    if scales.seating is None:
        inputs = scales.inputs(states, 0)[0]
    else:
        seats = np.arange(len(states)) % scales.seating.players
        inputs = np.array([scales.inputs(*pair)[0] for pair in zip(states, seats, strict=True)])
        targets = targets[np.arange(len(states)), :, seats]
    design = modes(1 - paths.times / scales.horizon)[..., None] * inputs[..., None, :]
    design = design.reshape(-1, MODES * inputs.shape[2]) / np.sqrt(inputs.shape[2])
    gram = design.T @ design
    gram += RIDGE * np.diag(np.diag(gram) + 1e-6 * np.diag(gram).mean())
    return np.linalg.solve(gram, design.T @ targets.reshape(len(design), -1)).reshape(MODES, -1)


def _fit_network(trainer: Trainer, scales: Scales, weights: Weights, paths: Simulation) -> Weights:
    device_scales = jax.device_put(scales)

    def draw_batch(_: Any, step: int) -> ImitationBatch:
        rows = stream(trainer.options.seed, _IMITATION, step).integers(
            len(paths.states), size=GROUP
        )
        states, actions = (x[rows].swapaxes(0, 1) for x in (paths.states, paths.actions))
        return ImitationBatch(trainer.system, device_scales, paths.times, states, actions)

    start = Training(weights)
    return trainer.train(
        imitation_loss, lambda _: draw_batch, start, IMITATION_STEPS, LEARNING_RATE
    ).weights


def imitation_loss(weights: Weights, batch: ImitationBatch) -> Array:
    """The mean squared distance from the target actions, in units of their scale."""
    act = partial(Actor(batch.scales, weights).raw, batch.system)
    errors = over_rows(act)(batch.times, batch.states) - batch.actions
    return jnp.mean((errors / batch.scales.ranges.scale) ** 2)
