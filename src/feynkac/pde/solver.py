"""Solving a semilinear PDE by any method, and auditing a function from elsewhere."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax

from feynkac.core.errors import WarmStartError
from feynkac.core.estimates import Estimate
from feynkac.core.history import Recorder
from feynkac.core.identity import own_code
from feynkac.core.memory import check_memory
from feynkac.core.options import Options
from feynkac.core.precision import precision
from feynkac.core.results import checked_warm_start
from feynkac.pde.approximations import AbstractApproximation, approximation_of
from feynkac.pde.methods import AbstractNamedMethod
from feynkac.pde.origin import Origin
from feynkac.pde.planning import finalise_estimate
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.regression import Regression
from feynkac.pde.run import Run
from feynkac.pde.schemes import scheme_for
from feynkac.pde.solution import PDESolution, corrector_of

BYTES_PER_COORDINATE = 250_000
"""Less than a solve's measured peak, so that nothing that would fit is refused."""


def solve_pde(problem: SemilinearPDE, method: Any, options: Options, warm_start: Any) -> Any:
    """Solve from (0, x0)."""
    method = Regression() if method is None else method
    dimension = problem.dimension
    check_memory(BYTES_PER_COORDINATE * dimension, f"a PDE of {dimension:,} coordinates")
    recorder = Recorder(options.progress)
    is_named = isinstance(method, AbstractNamedMethod)
    known = _already_learned(problem, method, options, warm_start) if is_named else None
    if problem.obstacle is not None:
        own = learn(problem, method, options, recorder, known)[1] if is_named else None
        return _solve_stopping(problem, method, options, warm_start, own, recorder)

    warm = warm_network(problem, method, warm_start)
    if is_named:
        run, own = learn(problem, method, options, recorder, known)
        budget = run.solve(warm, False, own)
    else:
        own, base = None, method.base(problem)
        run = Run.of(problem, method, _origin(problem, options), options, recorder, base is None)
        budget = run.solve(warm, True, base)
    estimate, converged = finalise_estimate(budget, run.tolerance)
    estimate = estimate.entry(0)
    return PDESolution(
        problem, method, options, estimate, converged, recorder.history, _budget=budget, _own=own
    )


def _already_learned(problem: SemilinearPDE, method: Any, options: Options, warm: Any) -> Any:
    """A warm start's own surface, if the named method would only learn the same one again."""
    if not isinstance(warm, PDESolution) or not eqx.tree_equal(problem, warm.problem):
        return None
    ours = replace(options, rtol=warm.options.rtol, atol=warm.options.atol, progress=None)
    is_same = ours == replace(warm.options, progress=None) and method == warm.method
    return warm._own if is_same else None


def learn(
    problem: SemilinearPDE,
    method: AbstractNamedMethod,
    options: Options,
    recorder: Recorder,
    known: AbstractApproximation | None = None,
) -> tuple[Run, AbstractApproximation]:
    """A named method's uncorrected surface, and the run that is ready to correct it."""
    origin = _origin(problem, options)
    method.check_problem(problem, origin, options)
    run = Run.of(problem, corrector_of(method), origin, options, recorder, will_train=False)
    if known is not None:
        return run, known
    with precision(run.options.dtype):
        return run, method.learn(method.ground(problem, run.survey, options), options, recorder)


def audit_pde(problem: SemilinearPDE, value_function: Any, options: Options) -> Estimate:
    """Correct and audit a function that was trained elsewhere."""
    candidate = approximation_of(problem, value_function, "value_function")
    if problem.obstacle is not None:
        return _solve_stopping(problem, None, options, None, candidate, Recorder()).estimate
    run = Run.of(problem, Regression(), _origin(problem, options), options, Recorder(), False)
    budget = run.solve(None, False, candidate)
    return finalise_estimate(budget, run.tolerance)[0].entry(0)


def _solve_stopping(*arguments: Any) -> Any:
    from feynkac.pde.exercise.solver import solve_stopping

    return solve_stopping(*arguments)


def _origin(problem: SemilinearPDE, options: Options) -> Origin:
    origin = Origin.of(problem, 0.0, problem.process.x0, problem.region)
    scheme_for(options.steps).check_problem(problem, origin.frame)
    return origin


def warm_network(problem: SemilinearPDE, method: Any, warm_start: Any) -> Any:
    """The network of a warm start, which must fit the problem and the method."""
    if checked_warm_start(warm_start, PDESolution, "a PDE's solution") is None:
        return None
    theirs = (warm_start.problem.dimension, corrector_of(warm_start.method).width)
    if theirs != (problem.dimension, width := corrector_of(method).width):
        raise WarmStartError(
            f"warm_start must have dimension {problem.dimension} and width {width}; "
            f"got {theirs[0]} and {theirs[1]}"
        )
    network = warm_start._budget.setting.network
    if (warm_start.problem.obstacle is None) != (problem.obstacle is None):
        return None
    # A network that adds to other code than this problem's and this method's could not be saved.
    foreign = len({jax.tree.structure(x) for x in (problem, warm_start.problem)}) > 1 or any(
        given is not getattr(method, name, None)
        for name, given in own_code(warm_start.method).items()
        if name != "optimiser"
    )
    return None if network.base is not None and foreign else network
