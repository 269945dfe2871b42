"""From a solution or a user's policy to what a certificate needs."""

from typing import Any

from feynkac.control.assessment import Assessment
from feynkac.control.declarations import check_policy, check_structure
from feynkac.control.feedback import AbstractFeedbackSolution
from feynkac.control.methods import PolicyIteration
from feynkac.control.networks import GivenPolicy
from feynkac.control.ranges import Prospector
from feynkac.control.system import System
from feynkac.control.trainer import Trainer
from feynkac.core.functions import UserFunction
from feynkac.core.history import Recorder
from feynkac.core.options import Options
from feynkac.core.precision import double_if, in_enough_precision
from feynkac.core.training import Training

EVALUATION_STEPS = 400


def assessed(system: System, candidate: Any, seed: int) -> Assessment:
    """A solution's own assessment, or a pilot with a critic trained for the given policy."""
    if isinstance(candidate, AbstractFeedbackSolution):
        if candidate.problem is system:
            return candidate._assessment
        candidate = candidate.policy
    shapes = [system.action_shape] + [system.action_shape[:-1]] * (system.actions.size == 1)
    function = UserFunction.of("policy", ("t", "x"), candidate)
    policy = GivenPolicy(function.require_shape(shapes, system.parameters, (), system.x0.shape))
    method = PolicyIteration()

    def run(options: Options) -> Assessment:
        trainer = Trainer(system, None, method.width, options, Recorder())
        ranges = Prospector(system, None, method.width, trainer.rng).ranges()[0]
        survey = trainer.adopt(policy, ranges)
        double_if(trainer.needs_double_precision)
        check_policy(system, policy, survey, trainer.rng)
        check_structure(system, survey, trainer.rng)
        start = Training(trainer.fresh_critic().weights)
        critic = trainer.evaluate(start, policy, EVALUATION_STEPS, method.learning_rate)
        return Assessment.of(trainer, policy, critic.weights)

    return in_enough_precision(run, Options(seed=seed))
