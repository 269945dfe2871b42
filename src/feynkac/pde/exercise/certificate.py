"""Bounds on a stopping problem with no driver: a rule's value below, and its dual bound above."""

from dataclasses import replace

import numpy as np

from feynkac.core.averaging import NORMAL_95
from feynkac.core.certificates import CONFIDENCE, TWO_SIDED_99, Certificate
from feynkac.pde.bounds.widening import further_noise, widened
from feynkac.pde.budget import SAMPLING, TIME_STEP
from feynkac.pde.exercise.budget import RULE, StoppingBudget
from feynkac.pde.exercise.walking import Walker
from feynkac.pde.schemes import scheme_for

_BOUNDS = (
    "The lower bound is the stopping rule's value on fresh paths. The upper bound is the dual "
    "bound of Andersen and Broadie, which holds for any rule."
)


def nested_certificate(budget: StoppingBudget) -> Certificate:
    """For the budget's finest grid, from the samples that it already has."""
    noise = {source: TWO_SIDED_99 / NORMAL_95 * x[0] for source, x in budget.noise.items()}
    value, rounding = budget.averages[SAMPLING].mean[0, 0], budget.biases().rounding[0]
    margins = np.array([noise[SAMPLING], np.hypot(noise[SAMPLING], noise[RULE])])
    low, high = value - margins[0] - rounding, value + budget.gap + margins[1] + rounding
    walker, said = budget.walker, (_BOUNDS, CONFIDENCE)
    bias = None if walker.explicit else 0.0
    holding = Certificate(low, high, _name(walker), _steps(walker), bias, said)
    if TIME_STEP in budget.averages:
        shift, allowance = budget.shortfall
        bias = value + shift - budget.value[0]
        doubt = further_noise(margins, noise[TIME_STEP]) + budget.biases().step + allowance - shift
        least, most = bias - doubt[1], bias + doubt[0]
        if walker.problem.process.exact:  # More dates can only add to the value.
            least, most = min(bias, 0) - doubt[1], 0.0
        holding = widened(holding, least, most)
        bias = float(max(value + shift, budget.immediate) - budget.estimate.value[0])
    low, high = (float(max(end, budget.immediate)) for end in (holding.low, holding.high))
    return replace(holding, low=low, high=high, step_bias=bias)


def _steps(walker: Walker) -> int:
    return int(np.count_nonzero(np.diff(walker.times)))


def _name(walker: Walker) -> str:
    problem = walker.problem
    if walker.explicit:
        return scheme_for(walker.explicit).name
    if problem.is_american:
        name = f"exercise at time 0 and after each of {_steps(walker)} steps"
        return name if problem.process.exact else f"{name} of Euler's rule"
    if problem.process.exact:
        return "exercise on the given dates, with no other time step"
    return f"Euler's rule for X with {_steps(walker)} steps"
