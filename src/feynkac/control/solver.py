"""Solving a control problem."""

from typing import Any

from feynkac.control.allowances import add_final_allowances
from feynkac.control.assessment import Assessment
from feynkac.control.basins.restarts import InitialState, train_with_restarts
from feynkac.control.exploration import exploratory
from feynkac.control.methods import PolicyGradient, PolicyIteration
from feynkac.control.networks import Actor
from feynkac.control.opening import opening
from feynkac.control.paths import TIMES
from feynkac.control.problem import ControlProblem
from feynkac.control.ranges import Prospector
from feynkac.control.solution import ControlSolution
from feynkac.control.stages import to_tolerance
from feynkac.control.trainer import LONGEST_ROLLOUT, Trainer
from feynkac.core.errors import ProblemError
from feynkac.core.history import Recorder
from feynkac.core.options import Options
from feynkac.core.precision import in_enough_precision
from feynkac.core.randomness import stream
from feynkac.core.results import checked_warm_start
from feynkac.core.training import Training

_RANGES = 23


def solve_control(
    problem: ControlProblem, method: Any, options: Options, warm_start: Any
) -> ControlSolution:
    """See `feynkac.solve`."""
    method = method or PolicyIteration()
    checked_warm_start(warm_start, ControlSolution, "a control problem's solution")
    if problem.temperature and options.steps:
        raise ProblemError(
            "a problem with a temperature is solved in continuous time; omit `steps`"
        )
    recorder, warm = Recorder(options.progress), warm_start._assessment if warm_start else None

    def run(options: Options) -> Assessment:
        prospector = Prospector(problem, None, method.width, stream(options.seed, _RANGES))
        system, ranges = exploratory(problem, *prospector.ranges())
        trainer = Trainer(system, None, method.width, options, recorder)
        iterating = not isinstance(method, PolicyGradient)
        train = _by_iteration if iterating else _by_gradient
        assessment, _ = train_with_restarts(
            trainer,
            InitialState(*opening(trainer, ranges, warm, iterating)),
            lambda initial: (train(trainer, method, initial), None),
        )
        return add_final_allowances(assessment)

    assessment = in_enough_precision(run, options)
    solution = ControlSolution(problem, method, options, recorder.history, _assessment=assessment)
    solution._warn_unless_converged()
    return solution


def _by_iteration(trainer: Trainer, method: Any, initial: InitialState) -> Assessment:
    actor, critic, pilot, incumbent_cost = initial

    def stage(training: Training, steps: int, slowing: float) -> tuple[Training, Actor, Any]:
        training = trainer.iterate(training, steps, slowing * method.learning_rate)
        return training, Actor(trainer.scales, training.weights[0]), training.weights[1]

    start = Training((actor.weights, critic.weights))
    return to_tolerance(trainer, stage, start, method.training_steps, pilot, incumbent_cost)


def _by_gradient(trainer: Trainer, method: Any, initial: InitialState) -> Assessment:
    actor, critic, pilot, incumbent_cost = initial
    State = tuple[Training, Training, int]

    def stage(state: State, steps: int, slowing: float) -> tuple[State, Actor, Any]:
        acting, judging, length = state
        rate, third = slowing * method.learning_rate, max(steps // 3, 1)
        judging = trainer.evaluate(judging, Actor(trainer.scales, acting.weights), third, rate)
        critic = trainer.equation(judging.weights).critic
        acting = trainer.descend(acting, critic, trainer.options.steps or length, third, rate)
        policy = Actor(trainer.scales, acting.weights)
        judging = trainer.evaluate(judging, policy, third, rate)
        return (
            (acting, judging, max(min(2 * length, LONGEST_ROLLOUT), length)),
            policy,
            judging.weights,
        )

    start = Training(actor.weights), Training(critic.weights), 2 * TIMES * trainer.grid.per_block
    return to_tolerance(trainer, stage, start, method.training_steps, pilot, incumbent_cost)
