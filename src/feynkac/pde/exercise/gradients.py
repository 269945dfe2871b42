"""The gradient of a stopping problem's value at a point, with its error bar."""

import numpy as np

from feynkac.core.estimates import Estimate
from feynkac.core.tolerance import Tolerance
from feynkac.pde.budget import ROUNDING, SAMPLING
from feynkac.pde.exercise.budget import RULE, Shortfall, StoppingBudget
from feynkac.pde.exercise.planning import Planner
from feynkac.pde.exercise.rewards import rewards_at
from feynkac.pde.exercise.run import SAMPLING_CAP
from feynkac.pde.planning import warn_of_miss
from feynkac.pde.targets import Gradient


def gradient_of(solved: StoppingBudget, tolerance: Tolerance, effort: float) -> Estimate:
    """At the origin of a budget for the value, by central differences under its rule."""
    setting, walker = solved.setting, solved.walker
    origin, problem = setting.survey.origin, walker.problem
    stretch = problem.process.stretch(origin.point)
    _, slope = rewards_at(problem, walker.times[:1], origin.time, origin.point[None])
    stopped = slope[0] / stretch
    # American exercise pastes smoothly onto the obstacle. On a separate date, the value has a kink.
    kinked = solved.immediate > -np.inf and bool(walker.explicit or not problem.is_american)
    holding = solved.holding
    advantage = (holding.value[0] - solved.immediate) / max(holding.error[0], 1e-300)
    if advantage < -1:
        return Estimate.from_parts(
            stopped, {ROUNDING: 8 * np.finfo(setting.dtype).eps * abs(stopped)}
        )

    # The shortfall is at least zero, and changes over the distance that paths go before they stop.
    life = max(solved.averages[SAMPLING].mean[1, 0], walker.times[1] - walker.times[0])
    frame = setting.frame(np.array([origin.time]), origin.point[None], complete=True)[1]
    allowance = 2 * solved.gap / (frame.size[0] * np.sqrt(life) * stretch)
    target = Gradient(setting, solved.audit.newton_tail)
    planner = Planner(tolerance, SAMPLING_CAP * effort / 4)
    budget = StoppingBudget(setting, target, (*solved.path, 1), given=Shortfall(0.0, allowance))
    budget = planner.piloted(budget)
    while (better := planner.improved(budget)) is not None:
        budget = better
    estimate = budget.estimate
    if not tolerance.allows(budget.norm(estimate.error), budget.norm(estimate.value)):
        warn_of_miss(budget, tolerance)
    if kinked and advantage < 1:
        either = estimate.parts[RULE] + np.abs(stopped - estimate.value)
        return Estimate.from_parts(estimate.value, {**estimate.parts, RULE: either})
    return estimate
