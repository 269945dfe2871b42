"""Testing the declared range of a solution's values against sampled bounds."""

from dataclasses import replace

import numpy as np

from feynkac.core.errors import ProblemError
from feynkac.core.structure import Structure
from feynkac.core.validation import summary
from feynkac.pde.bounds.recursion import Sample
from feynkac.pde.bounds.sampling import Bounds, Sampler
from feynkac.pde.problem import SemilinearPDE

PATHS = 512
SURE = 5.0
"""Standard errors by which a bound must leave the declared values, to refute them."""


def check_values(sampler: Sampler, look: Sample, size: float, *path: int) -> None:
    """Look for values outside the declared range: at the horizon, and where paths suggest one."""
    schedule, (low, high) = sampler.schedule, sampler.claim.values
    problem, last = schedule.problem, schedule.steps * schedule.hedges
    points, payoffs = look.rows.point.astype(float), look.rows.value[last]
    slack = 1e-5 * size
    for which in np.flatnonzero((payoffs < low - slack) | (payoffs > high + slack))[:1]:
        raise _refusal(problem, problem.horizon, points[last, which], f"{payoffs[which]:.6g}")
    for node in sorted({0, schedule.steps // 2, schedule.steps - 1}, reverse=True):
        row, later = node * schedule.hedges, replace(schedule, times=schedule.times[node:])
        guessed, earned = look.rows.value[row], look.along[row].mean(axis=1)
        for end, sign in ((low, -1), (high, 1)):
            if np.max(sign * np.append(guessed, earned)) > sign * end:
                for which in {np.argmax(sign * guessed), np.argmax(sign * earned)}:
                    there = replace(sampler, schedule=later, start=points[row, which], centre=end)
                    require_within_values(there, there.bounds(PATHS, *path), slack)


def require_within_values(sampler: Sampler, bounds: Bounds, slack: float) -> None:
    """The bounds follow from the declared range, so if they leave it then it is false."""
    (low, high), schedule = sampler.limits(bounds, SURE), sampler.schedule
    lowest, highest = sampler.claim.values
    if low > highest + slack or high < lowest - slack:
        finding = f"at least {low:.6g}" if low > highest else f"at most {high:.6g}"
        raise _refusal(schedule.problem, schedule.times[0], sampler.start, finding)


def _refusal(problem: SemilinearPDE, t: float, u: np.ndarray, finding: str) -> ProblemError:
    """The error for a solution that is seen outside its declared range."""
    ends = summary((problem.structure or Structure()).values)
    return ProblemError(
        f"the declared structure is false: the solution leaves values={ends}. At t = {t:g}, "
        f"x = {summary(problem.process.state(u))}, it is {finding}"
    )
