"""The networks that a solve starts from."""

from feynkac.control.assessment import Assessment
from feynkac.control.declarations import check_structure
from feynkac.control.networks import Actor, Critic
from feynkac.control.scales import Ranges
from feynkac.control.scouting import scout
from feynkac.control.trainer import Trainer
from feynkac.core.errors import DivergenceError, ProblemError, WarmStartError
from feynkac.core.precision import double_if


def opening(
    trainer: Trainer, ranges: Ranges, warm: Assessment | None, iterating: bool
) -> tuple[Actor, Critic, Assessment | None]:
    """A warm start's networks with a pilot, if they suit these paths; or else a scouted policy."""
    networks = _warm_networks(trainer, warm) if warm else None
    actor, critic = networks or (scout(trainer, ranges, iterating), trainer.fresh_critic())
    double_if(trainer.needs_double_precision)
    check_structure(trainer.host, trainer.survey, trainer.rng)
    return actor, critic, Assessment.of(trainer, actor, critic.weights) if networks else None


def _warm_networks(trainer: Trainer, warm: Assessment) -> tuple[Actor, Critic] | None:
    _, actor, critic, _ = warm.candidate
    ours, theirs = (
        (system.dimension, system.players, system.actions.size, width, seating is not None)
        for system, width, seating in (
            (trainer.host, trainer.width, trainer.seating),
            (warm.system, len(critic.weights.first.bias), critic.scales.seating),
        )
    )
    if ours != theirs or not isinstance(actor, Actor):
        raise WarmStartError(
            "warm_start must have the same numbers of states, players, actions and units, and the "
            f"same symmetry: {ours}; got {theirs}"
        )
    if trainer.host.horizon != warm.system.horizon:  # The critic meets g at its own horizon.
        return None
    try:
        survey = trainer.adopt(actor, actor.scales.ranges)
    except ProblemError, DivergenceError:  # The old policy need not keep these paths finite.
        return None
    if not survey.resembles(actor.scales) or survey.anchored != critic.anchored:
        return None
    trainer.scales = actor.scales
    return actor, critic
