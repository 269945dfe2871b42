"""One run for a stopping problem: learn a rule, then sample its value and its shortfall."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from feynkac.core import validation
from feynkac.core.errors import DivergenceError
from feynkac.core.history import Record, Recorder
from feynkac.core.options import Options
from feynkac.core.precision import double_if, on_host, precision
from feynkac.core.randomness import stream
from feynkac.core.tolerance import Tolerance
from feynkac.core.training import Training, train
from feynkac.pde import timetables
from feynkac.pde.budget import SAMPLING
from feynkac.pde.exercise.budget import StoppingBudget, has_step_bias
from feynkac.pde.exercise.hindsight import Hindsight
from feynkac.pde.exercise.learning import Teacher, continuation_loss
from feynkac.pde.exercise.network import Continuation
from feynkac.pde.exercise.planning import PILOT, Planner
from feynkac.pde.exercise.rewards import rewards_at
from feynkac.pde.exercise.setting import StoppingSetting
from feynkac.pde.exercise.shortfall import Nesting
from feynkac.pde.exercise.survey import blank, survey
from feynkac.pde.exercise.walking import Walker
from feynkac.pde.origin import Origin
from feynkac.pde.planning import warn_of_miss
from feynkac.pde.problem import MAX_EXERCISE_TIMES, SemilinearPDE
from feynkac.pde.regression import Regression
from feynkac.pde.survey import in_suitable_precision
from feynkac.pde.targets import Value

FIRST_STAGE, LOOSE_FIRST_STAGE = 400, 200
# Both caps grow with `effort`. Sampling is counted in steps of single paths.
TRAINING_CAP = 6_000
SAMPLING_CAP = 50_000_000
TRAINING_STEP_COST = 8_000
COARSEST_STEPS = 8
FINEST_GRID = 512
SHORTEST_SINGLE_STEP = 2e-3
"""A coarsest step below this fraction of the time left needs float64."""
ATTEMPTS = 3
STREAM = 40
_SURVEY, _TRAINING, _SAMPLING, _HINDSIGHT = range(4)


class StoppingRun:
    """One solve from one origin."""

    def __init__(
        self,
        problem: SemilinearPDE,
        method: Regression,
        origin: Origin,
        options: Options,
        recorder: Recorder,
        base: Any,
    ) -> None:
        self.problem, self.method, self.options, self.recorder = problem, method, options, recorder
        recorder(Record("survey", 0, 0.0))
        times = np.array([origin.time, problem.horizon])
        if options.steps:
            validation.whole_number(
                "steps, with an obstacle,", options.steps, 1, MAX_EXERCISE_TIMES
            )
            times = timetables.even_nodes(problem, origin.time, options.steps)
        self.hindsight, self.required_nodes = None, np.zeros(0)
        if problem.is_american and not options.steps:
            seed = (options.seed, STREAM, _HINDSIGHT)
            self.hindsight = Hindsight.from_origin(problem, origin.time, origin.point, *seed)
            self.required_nodes = self.hindsight.nodes
            shortest = np.diff(np.union1d(times, self.required_nodes)).min()
            double_if(shortest < SHORTEST_SINGLE_STEP * np.ptp(times))
        walker = Walker(problem, blank(problem, method.width, base), times, options.steps)
        rng = stream(options.seed, STREAM, _SURVEY)
        self.survey, walker = survey(walker, origin, self.required_nodes, rng)
        network = walker.network
        if base is not None:
            network = replace(network, scales=network.scales.about(0.0, network.scales.spread / 2))
        self.walker = self._on_first_grid(replace(walker, network=network))
        reward, _ = rewards_at(problem, times[:1], origin.time, origin.point[None])
        self.immediate = float(reward[0]) if self.walker.dates[0] else -math.inf
        self.training = Training(network.weights)
        self.training_left = TRAINING_CAP * options.effort
        tolerance = Tolerance.of(options, self.survey.size)
        self.planner = Planner(tolerance, SAMPLING_CAP * options.effort)

    @classmethod
    def of(
        cls,
        problem: SemilinearPDE,
        method: Regression,
        origin: Origin,
        options: Options,
        recorder: Recorder,
        base: Any = None,
    ) -> StoppingRun:
        """In the precision asked for, or in float64 where float32 would spoil the answer."""
        start = partial(cls, problem, method, origin, recorder=recorder, base=base)
        return in_suitable_precision(start, problem, origin, options)

    def _on_first_grid(self, walker: Walker, spacing: float = math.inf) -> Walker:
        """With steps that are short for the fastest rate, and no longer than `spacing`."""
        if walker.explicit:
            return walker
        origin = self.survey.origin
        nodes = partial(
            timetables.nodes,
            self.problem,
            origin.time,
            point=origin.point,
            required=self.required_nodes,
        )
        length = self.problem.horizon - origin.time
        if not has_step_bias(walker):
            return replace(walker, times=nodes(COARSEST_STEPS))
        steps = max(COARSEST_STEPS, 2 * length / self.survey.memory, length / spacing / 4 - 0.01)
        coarsest = nodes(min(math.ceil(steps), FINEST_GRID // 4))
        return replace(walker, times=timetables.subdivided(coarsest, 4))

    def adopt(self, network: Continuation) -> None:
        """Take another solve's network, with its scales."""
        was_american = network.problem.is_american
        network = on_host(network)
        network = replace(network, problem=self.problem, floor=self.walker.network.floor)
        spacing = float(network.spacing) if self.problem.is_american and was_american else math.inf
        self.walker = self._on_first_grid(replace(self.walker, network=network), spacing)
        self.training = Training(network.weights)

    def solve(self, warm: Continuation | None = None, may_train: bool = True) -> StoppingBudget:
        """The final budget. Training goes on while the rule, or noise that it cancels, is dear."""
        with precision(self.options.dtype):
            return self._solve(warm, may_train)

    def warn_unless_met(self, budget: StoppingBudget) -> bool:
        """Whether the final budget meets the tolerance."""
        estimate, tolerance = budget.estimate, self.planner.tolerance
        if not (met := tolerance.allows(estimate.error, estimate.value)):
            warn_of_miss(budget, tolerance)
        return met

    def _solve(self, warm: Continuation | None, may_train: bool) -> StoppingBudget:
        steps = FIRST_STAGE if self.options.rtol < 3e-3 else LOOSE_FIRST_STAGE
        if not may_train:
            self.training_left = 0
        elif self.method.training_steps is not None:
            self.training_left = steps = self.method.training_steps
        budget = self._opening(warm, may_train)
        while True:
            steps = min(steps, int(self.training_left))
            if budget is None or (steps and self._needs_training(budget, steps)):
                budget, steps = self._stage(steps, budget), 2 * steps
            elif may_train and self._needs_finer_grid(budget):
                finer = timetables.subdivided(self.walker.times, 2)
                self.walker = replace(self.walker, times=finer)
                # American dates have doubled, and the rule for them is not learned yet.
                budget = self._stage(steps // 2 if self.problem.is_american else 0, budget)
            elif (better := self.planner.improved(budget)) is not None:
                budget = better
                self._report("correct", budget)
            else:
                return budget

    def _opening(self, warm: Continuation | None, may_train: bool) -> StoppingBudget | None:
        """A pilot of the warm network or of the given candidate, unless it is of no use."""
        fresh = self.walker, self.training
        if warm is not None:
            self.adopt(warm)
        if not may_train:
            return self._pilot(None)
        is_fixed = self.method.training_steps is not None
        if warm or (self.walker.network.base and not is_fixed):
            try:
                budget = self._pilot(None)
                if _spread(budget) < 0.4 * self.survey.scales.spread or warm is None:
                    return None if is_fixed else budget
            except DivergenceError:
                pass
            self.walker, self.training = fresh
        return None

    def _needs_training(self, budget: StoppingBudget, steps: int) -> bool:
        if steps < LOOSE_FIRST_STAGE / 2 or self.planner.met(budget):
            return False
        return self.planner.rule_is_poor(budget) or (
            0.3 * self.planner.work_to_finish(budget) > steps * TRAINING_STEP_COST
        )

    def _needs_finer_grid(self, budget: StoppingBudget) -> bool:
        possible = 2 * self.walker.steps <= FINEST_GRID and not self.planner.met(budget)
        return possible and self.planner.grid_is_coarse(budget)

    def _stage(self, steps: int, before: StoppingBudget | None) -> StoppingBudget:
        """Train and take a pilot. A stage that diverges or does harm is tried again, slower."""
        walker, training, rate = self.walker, self.training, self.method.learning_rate
        acceptable = 3 * (_spread(before) if before else self.survey.scales.spread)
        for attempt in range(ATTEMPTS):
            self.training_left = max(self.training_left - steps, 0)
            try:
                if steps:
                    self._train(steps, rate / 3**attempt, attempt)
                budget = self._pilot(before)
                if not steps or _spread(budget) <= acceptable + 1e-3 * self.survey.scales.spread:
                    return budget
            except DivergenceError:
                pass
            self.walker, self.training = walker, training
        if before is None:
            raise DivergenceError(
                "training diverged, even at smaller steps. Check that the solution stays finite "
                "over the whole horizon, and that the driver is defined for every y and z"
            )
        self.training_left = 0
        return self._pilot(before)

    def _train(self, steps: int, rate: float, attempt: int) -> None:
        walker = self.walker
        if has_step_bias(walker) and not self.problem.is_american:
            walker = replace(walker, times=walker.times[::2])
        seed = (self.options.seed, STREAM, _TRAINING, attempt)
        self.training = train(
            continuation_loss,
            lambda _: Teacher(walker, self.survey.origin, *seed),
            self.training,
            steps=steps,
            recorder=self.recorder,
            **self.method.descent(rate),
        )
        network = replace(self.walker.network, weights=self.training.weights)
        self.walker = replace(self.walker, network=network)

    def _pilot(self, before: StoppingBudget | None) -> StoppingBudget:
        setting = StoppingSetting.of(self.walker, self.survey)
        setting = replace(setting, rounds=before.setting.rounds) if before else setting
        path = (self.options.seed, STREAM, _SAMPLING, self.training.step, self.walker.steps)
        budget = StoppingBudget(setting, Value(setting), path, immediate=self.immediate)
        if self.hindsight is not None:
            unresolved_bias = self.hindsight.estimate_unresolved_bias(self.walker.times)
            budget = replace(budget, unresolved_bias=unresolved_bias)
        budget = budget.extended({SAMPLING: PILOT[SAMPLING]})
        nesting = (before.nesting if before else None) or Nesting(0.0)
        budget = replace(budget, nesting=nesting._replace(noise=_spread(budget)))
        budget = self.planner.piloted(budget)
        self._report("audit", budget)
        return budget

    def _report(self, stage: str, budget: StoppingBudget) -> None:
        estimate = budget.estimate
        value, error = float(estimate.value[0]), float(estimate.error[0])
        done = min(self.planner.aim(budget) / (error or 1e-300), 1) ** 2
        self.recorder(Record(stage, self.training.step, done, value=value, error=error))


def _spread(budget: StoppingBudget) -> float:
    return float(np.sqrt(budget.averages[SAMPLING].variance[0, 0]))
