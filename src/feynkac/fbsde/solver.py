"""Solving a coupled FBSDE."""

from dataclasses import replace
from typing import Any

from feynkac.core.degrees import degrees
from feynkac.core.errors import ProblemError, WarmStartError
from feynkac.core.history import Recorder
from feynkac.core.options import Options
from feynkac.core.results import checked_warm_start
from feynkac.fbsde.audit import MOST_STATES
from feynkac.fbsde.field import Field
from feynkac.fbsde.frozen import Point
from feynkac.fbsde.methods import AbstractRolloutMethod, FeedbackBSDE
from feynkac.fbsde.problem import CoupledFBSDE
from feynkac.fbsde.run import Run
from feynkac.fbsde.solution import FBSDESolution, reported

MOST_STEPS = 2048


def solve_fbsde(
    problem: CoupledFBSDE, method: AbstractRolloutMethod | None, options: Options, warm_start: Any
) -> FBSDESolution:
    """See `feynkac.solve`."""
    method = method or FeedbackBSDE()
    most = min(MOST_STATES // problem.dimension, MOST_STEPS)
    if options.steps and options.steps > most:
        raise ProblemError(
            f"steps must be at most {most:,} for this FBSDE; got {options.steps:,}. "
            "Leave it out to solve in continuous time"
        )
    checked_warm_start(warm_start, FBSDESolution, "an FBSDE's solution")
    run = Run(problem, method, Point(0.0, problem.x0), options, Recorder(options.progress))
    audit = run.solve(None if warm_start is None else _warm_field(run, warm_start))
    estimate, history = reported(audit), run.recorder.history
    return FBSDESolution(problem, method, options, estimate, audit.is_converged, history, audit)


def _warm_field(run: Run, warm_start: FBSDESolution) -> Field:
    problem, field = run.problem, warm_start.audit.frozen.field

    def traits(problem: CoupledFBSDE, width: int, free_z: bool) -> str:
        sizes = f"d = {problem.dimension}, n = {problem.components}, m = {problem.noises}"
        return f"{sizes}, width {width} and {'Euler steps' if free_z else 'continuous time'}"

    ours = traits(problem, run.method.width, run.free_z)
    theirs = traits(field.problem, warm_start.method.width, field.network.hedge is not None)
    if ours != theirs:
        raise WarmStartError(f"warm_start must have {ours}; got {theirs}")
    blank = run.blank_field()
    # A field on a distant branch is not built on g, even if g is smooth.
    if blank.pinned != replace(field, smooth=degrees(field.problem.terminal).smooth).pinned:
        raise WarmStartError(
            "warm_start must come from a problem whose terminal function is as smooth as this "
            "one's, solved with the same kind of control_variate"
        )
    blank = replace(blank, smooth=blank.smooth and field.smooth)
    return replace(blank, scales=field.scales, guide=field.guide, network=field.network)
