"""What is said about the solution of a PDE."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from feynkac.core.precision import precision
from feynkac.core.randomness import derive_seed, key_from
from feynkac.pde.ground import Ground
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.solution import PDESolution
from feynkac.report.extras import add_gradient, add_surface, held_gradient
from feynkac.report.panels import Panel
from feynkac.report.slices import PICTURE_STREAM, Slices, Start, shown_times
from feynkac.report.summary import UNASKED, Extras, Report

STATES = 340
_points_at = jax.jit(lambda ground, seed, times: ground.points_at(key_from(seed), times))


def report(problem: SemilinearPDE, solution: PDESolution, extras: Extras) -> Report:
    result = Report({"dimension": problem.dimension})
    is_certified = extras.certificate or _is_certified_unasked(problem, extras)
    # A certificate that excludes the estimate widens it, so it is computed first.
    certificate = solution.certificate if is_certified else None
    result.add_estimate(solution.estimate, solution.scheme)
    reason = solution.no_certificate_reason
    if is_certified:
        result.add_certificate(certificate, reason)
        if reason is not None:
            result.add("certificate", f"none: {reason}")
    else:
        result.add_certificate(None, reason or UNASKED)
    if extras.surface:
        add_surface(result, solution, "value", "z")
    if extras.gradient:
        add_gradient(result, solution, "dv/dx")
    return result


def _is_certified_unasked(problem: SemilinearPDE, extras: Extras) -> bool:
    """Whether the bounds cost nothing, or a file declares structure, which has no other use."""
    is_free = problem.obstacle is not None and not problem.has_driver
    origin = getattr(problem, "origin", None)
    is_declared = origin is not None and "structure" in origin.document
    return is_free or (is_declared and extras.computes)


def panels(solution: Any) -> Iterator[Panel]:
    """For any PDE's solution, semilinear or not."""
    problem = solution.problem
    x0, times = problem.process.x0, shown_times(problem.horizon, solution.options.steps)
    slices = sampled(solution, times, STATES)
    start = Start(x0, solution.estimate, held_gradient(solution))
    yield from slices.value_and_delta("v", solution.value, solution.gradient, start)


def sampled(solution: Any, times: np.ndarray, count: int) -> Slices:
    """States from the law of the process at each time, as training and audits meet them."""
    seed = derive_seed(solution.options.seed, PICTURE_STREAM)
    if isinstance(solution, PDESolution):
        ground = Ground.of(solution.problem, solution._budget.setting.survey, None, seed)
    else:
        ground = solution.approximation.ground
    with precision("float64"):
        u = np.asarray(_points_at(ground, seed, np.repeat(times, count)))
    states = solution.problem.process.state(u).reshape(len(times), count, -1)
    return Slices(times, list(states))
