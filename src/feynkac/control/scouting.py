"""Finding a rough linear policy, whose paths give the scales for all later training."""

from copy import copy
from dataclasses import replace

import jax
import numpy as np

from feynkac.control.losses import iteration_loss, scouting_loss
from feynkac.control.networks import Actor, Weights
from feynkac.control.paths import TIMES
from feynkac.control.ranges import constant_actor
from feynkac.control.scales import Ranges
from feynkac.control.survey import Survey
from feynkac.control.trainer import LONGEST_ROLLOUT, Trainer
from feynkac.core.errors import DivergenceError, ProblemError
from feynkac.core.threads import Pool
from feynkac.core.training import Training, compile_step

SCOUTING_ROUNDS, SCOUTING_STEPS, SCOUTING_RATE = 16, 60, 0.06


def scout(trainer: Trainer, ranges: Ranges, iterating: bool = False) -> Actor:
    """A rough policy, by direct minimisation. Its paths give the scales of the optimal ones.

    If policy iteration will follow, its programs are compiled meanwhile.
    """
    trainer.adopt(constant_actor(trainer.host, ranges, trainer.seating, trainer.width), ranges, 1.0)
    actor = Actor.random(trainer.rng, trainer.scales, trainer.width)
    with Pool(1) as pool:
        if iterating:
            pool.start(_compile_iteration, copy(trainer), actor, trainer.fresh_critic().weights)
        return _improved(trainer, actor)


def _compile_iteration(trainer: Trainer, actor: Actor, critic: Weights) -> None:
    rows = trainer.rows(critic, lambda _: jax.device_put(actor))(0)(None, 0)
    compile_step(iteration_loss, (actor.weights, critic), rows)


def _improved(trainer: Trainer, actor: Actor) -> Actor:
    length = min(TIMES * trainer.survey.grid.per_block, trainer.options.steps or LONGEST_ROLLOUT)
    first, rate = trainer.scales, SCOUTING_RATE
    for _ in range(SCOUTING_ROUNDS):
        before, draws = trainer.survey, trainer.shocks(actor, None, length)
        try:
            start = Training(actor.weights.polynomial)
            linear = trainer.train(scouting_loss, draws, start, SCOUTING_STEPS, rate).weights
            improved = Actor(actor.scales, replace(actor.weights, polynomial=linear))
            after = _adopt_actor(trainer, improved)
            harmed = np.sum(after.cost - before.cost - 2 * before.scales.spread) > 0
        except DivergenceError, ProblemError:
            harmed = True
        if harmed:
            trainer.survey, trainer.scales, rate = before, before.scales, rate / 3
            continue
        actor = after.rescaled(improved)
        if after.resembles(before.scales):
            break
    if np.any(trainer.scales.spread > 1e4 * first.spread):
        raise DivergenceError(
            "the objective kept improving as the actions grew, so it seems to have no optimum. "
            "Check `sense`, make large actions costlier, bound them or shorten the horizon"
        )
    return actor


def _adopt_actor(trainer: Trainer, actor: Actor) -> Survey:
    ranges = actor.scales.ranges
    survey = trainer.adopt(actor, ranges)
    varied = survey.variation(actor)
    if trainer.seating is not None or trainer.host.actions.has_one_scale:
        varied = varied.mean(axis=0 if trainer.seating is not None else 1, keepdims=True)
    scale = np.maximum(ranges.nudge, varied)
    trainer.scales = replace(survey.scales, ranges=ranges._replace(scale=scale))
    trainer.survey = replace(survey, scales=trainer.scales)
    return trainer.survey
