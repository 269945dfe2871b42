"""What is said about the solution of a coupled FBSDE."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from feynkac.core.randomness import stream
from feynkac.fbsde.audit import coarser
from feynkac.fbsde.problem import CoupledFBSDE
from feynkac.fbsde.solution import FBSDESolution
from feynkac.report import accuracy
from feynkac.report.extras import add_entries, add_gradient, add_surface, held_gradient
from feynkac.report.panels import Panel
from feynkac.report.paths import fan
from feynkac.report.slices import PICTURE_STREAM, Slices, Start
from feynkac.report.summary import Extras, Headline, Report, with_error


def report(problem: CoupledFBSDE, solution: FBSDESolution, extras: Extras) -> Report:
    estimate = solution.estimate
    result = Report({"dimension": problem.dimension})
    if problem.value_shape:
        result.headline = Headline("value[0]", estimate.entry(0))
        add_entries(result, "value", estimate, " (95% error bar)")
        result.fields |= with_error(estimate) | {"parts": estimate.parts}
        result.add("scheme", solution.scheme, scheme=solution.scheme)
    else:
        result.add_estimate(estimate, solution.scheme)
    result.add("branches", f"uniqueness {solution.uniqueness}", uniqueness=solution.uniqueness)
    result.add_certificate(None, solution.no_certificate_reason)
    if extras.surface:
        add_surface(result, solution, "Y", "Z")
    if extras.gradient:
        add_gradient(result, solution, "dY/dx")
    return result


def panels(solution: FBSDESolution) -> Iterator[Panel]:
    """Of a vector Y, the slices are those of its first component."""
    problem, estimate, audit = solution.problem, solution.estimate, solution.audit
    deltas = held_gradient(solution)
    symbol, first = ("Y[0]", np.s_[:, 0]) if problem.value_shape else ("Y", np.s_[:])
    if problem.value_shape:
        title = "Each component of Y at the start"
        yield accuracy.entries(title, "component", "Y", estimate.value, estimate.error)
        estimate, deltas = estimate.entry(0), deltas and deltas.entry(0)
    walk = coarser(audit.frozen).wander(stream(solution.options.seed, PICTURE_STREAM), audit.point)
    x, y = walk.x.swapaxes(0, 1), walk.value.swapaxes(0, 1)

    def leading(surface: Any) -> Any:
        return lambda t, x: surface(t, x)[first]

    surfaces = leading(solution.value), leading(solution.gradient)
    start = Start(problem.x0, estimate, deltas)
    yield from Slices.along(walk.times, x).value_and_delta(symbol, *surfaces, start)
    yield fan("Paths of X", "X", walk.times, x)
    yield fan("Paths of the learned Y", "Y", walk.times, y)
