"""What each player gains by a freshly trained best response: a lower estimate of her epsilon."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.control.assessment import Assessment
from feynkac.control.networks import Actor, Policy
from feynkac.control.pacing import waiting_steps
from feynkac.control.system import System
from feynkac.control.trainer import Trainer
from feynkac.core.estimates import Estimate
from feynkac.core.history import Recorder
from feynkac.core.precision import precision
from feynkac.core.training import Training

RESPONSE_STEPS, RESPONSE_RATE = 600, 0.015


class Deviation(eqx.Module):
    """One player follows `response`, and the others `policy`."""

    policy: Policy
    response: Actor
    seat: Any

    def act(self, system: System, t: Array, x: Array, offset: Any = 0.0) -> Array:
        own = (jnp.arange(system.players) == self.seat)[:, None]
        mine, theirs = (p.act(system, t, x, offset) for p in (self.response, self.policy))
        return jnp.where(own, mine, theirs)


def best_response_gains(assessment: Assessment) -> Estimate:
    """What each player saves by a freshly trained best response, on the same noise."""
    policy, (_, actor, critic, _) = assessment.auditor.policy, assessment.candidate
    assert isinstance(actor, Actor)
    scales, width = critic.scales, len(critic.weights.first.bias)
    with precision(assessment.options.dtype):
        trainer = Trainer(assessment.system, scales.seating, width, assessment.options, Recorder())
        trainer.step = 2 * assessment.step
        trainer.adopt(actor, scales.ranges)
        trainer.scales = scales
        start = Training((actor.weights, trainer.fresh_critic().weights))
        steps = waiting_steps(scales) + RESPONSE_STEPS
        trained = trainer.iterate(start, steps, RESPONSE_RATE, policy)
        response = jax.device_put(Actor(trainer.scales, trained.weights[0]))
        savings = [
            assessment.saving(Deviation(policy, response, np.int32(seat)), seat)
            for seat in assessment.seats
        ]
    means, errors = np.array([(saving.mean, saving.error) for saving in savings]).T
    # A player can always keep her policy, so a response that does worse shows no gain.
    return Estimate.from_parts(np.maximum(means, 0), {"sampling": errors}).entry(assessment.alike)
