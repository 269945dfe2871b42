"""Certificates for semilinear PDEs: from a solution, or from any value function."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from feynkac.core.certificates import Certificate
from feynkac.core.errors import ConvergenceWarning, ProblemError, warn
from feynkac.core.estimates import Estimate
from feynkac.core.history import Recorder
from feynkac.core.options import Options
from feynkac.core.precision import on_host, precision
from feynkac.core.tolerance import Tolerance
from feynkac.pde.approximations import AbstractApproximation, approximation_of
from feynkac.pde.borrowed import Borrowed
from feynkac.pde.bounds.certifier import certificate_from
from feynkac.pde.bounds.claims import obstruction
from feynkac.pde.candidate import Learned, Network
from feynkac.pde.exercise.certificate import nested_certificate
from feynkac.pde.exercise.network import Continuation
from feynkac.pde.exercise.run import StoppingRun
from feynkac.pde.origin import Origin
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.regression import Regression

STOPPING_EFFORT = 0.5
REFUTED = "certificate"
"""The part of an error bar that was added because the certificate excluded the estimate."""


def certificate_of(solution: Any) -> Certificate | None:
    """A solution's own certificate, at its tolerance and for its `steps`; None if it has none."""
    if obstruction(solution.problem) is not None:
        return None
    certificate = _certified(solution.problem, solution.approximation, solution.options)
    _widen_refuted_estimate(solution, certificate)
    return certificate


def _widen_refuted_estimate(solution: Any, certificate: Certificate) -> None:
    """If the certificate excludes the whole error bar, widen the bar to contain the certificate.

    This is the only change that a finished solution undergoes: a proof outranks an estimate.
    """
    estimate, options = solution.estimate, solution.options
    if options.steps and certificate.scheme != solution.scheme:
        return
    below, above = estimate.value - certificate.low, certificate.high - estimate.value
    if min(below, above) >= -estimate.error:
        return
    error = max(below, above)
    parts = {**estimate.parts, REFUTED: error - estimate.error}
    object.__setattr__(solution, "estimate", Estimate(estimate.value, error, parts))
    tolerance = Tolerance.of(options, solution._budget.setting.survey.size)
    if not tolerance.allows(error, estimate.value):
        object.__setattr__(solution, "converged", False)
        warn(
            f"the certificate {certificate} excludes the estimate {estimate}. The error bar is "
            f"now {error:.2g} and converged is False. Check the declared structure, or solve "
            "with another seed or more effort",
            ConvergenceWarning,
        )


def certify_pde(problem: SemilinearPDE, candidate: Any, options: Options) -> Certificate:
    """Bounds from a solution of any method, or from a function of (t, x)."""
    if (reason := obstruction(problem)) is not None:
        raise ProblemError(f"there is no certificate for this problem: {reason}")
    if isinstance(theirs := getattr(candidate, "options", None), Options):
        options = replace(theirs, steps=options.steps or theirs.steps, seed=options.seed)
    return _certified(problem, approximation_of(problem, candidate), options)


def _certified(
    problem: SemilinearPDE, candidate: AbstractApproximation, options: Options
) -> Certificate:
    origin = Origin.of(problem, 0.0, problem.process.x0)
    # The default method's networks also predict the martingale's terms of higher order.
    network = candidate.network if isinstance(candidate, Learned) else None
    if network is not None and network.scales.spread.dtype == np.float64:
        options = replace(options, dtype="float64")
    if problem.obstacle is not None:
        return _with_obstacle(problem, candidate, origin, options)
    if network is None:
        network = Borrowed(candidate)
    with precision("float64" if origin.drowns_in_single_precision(problem) else options.dtype):
        return certificate_from(problem, _on_device(network), options)


def _with_obstacle(
    problem: SemilinearPDE, candidate: AbstractApproximation, origin: Origin, options: Options
) -> Certificate:
    rule = getattr(candidate, "network", None)
    rule = rule if isinstance(rule, Continuation) else None
    method = Regression(width=2 if rule is None else rule.weights.extras.bias.size)
    halved = replace(options, effort=STOPPING_EFFORT * options.effort)
    run = StoppingRun.of(problem, method, origin, halved, Recorder(), None if rule else candidate)
    if not problem.has_driver:
        return nested_certificate(run.solve(rule, may_train=False))
    if rule is not None:
        run.adopt(rule)
    with precision(run.options.dtype):
        return certificate_from(problem, _on_device(run.walker.rule), options)


def _on_device(network: Network) -> Network:
    return jax.device_put(on_host(network))
