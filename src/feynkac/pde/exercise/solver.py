"""Solving a problem with an obstacle."""

from typing import Any

from feynkac.core.history import Recorder
from feynkac.core.options import Options
from feynkac.core.results import checked_warm_start
from feynkac.pde.approximations import AbstractApproximation
from feynkac.pde.exercise.run import StoppingRun
from feynkac.pde.exercise.solution import ExerciseSolution
from feynkac.pde.origin import Origin
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.regression import Regression
from feynkac.pde.schemes import scheme_for
from feynkac.pde.solution import corrector_of
from feynkac.pde.solver import warm_network


def solve_stopping(
    problem: SemilinearPDE,
    method: Any,
    options: Options,
    warm_start: Any,
    candidate: AbstractApproximation | None,
    recorder: Recorder,
) -> ExerciseSolution:
    """Solve from (0, x0). Training, if it is needed, adds to a `candidate` continuation value."""
    method = Regression() if method is None else method
    corrector = corrector_of(method)
    origin = Origin.of(problem, 0.0, problem.process.x0, problem.region)
    scheme_for(options.steps).check_problem(problem, origin.frame)
    checked_warm_start(warm_start, ExerciseSolution, "the solution of a problem with an obstacle")
    warm = warm_network(problem, method, warm_start)
    base = candidate or corrector.base(problem)
    run = StoppingRun.of(problem, corrector, origin, options, recorder, base)
    budget = run.solve(warm)
    outcome = budget.estimate.entry(0), run.warn_unless_met(budget), recorder.history
    return ExerciseSolution(problem, method, options, *outcome, _budget=budget, _own=candidate)
