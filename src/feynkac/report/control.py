"""What is said about the solution of a control problem."""

from collections.abc import Iterator

from feynkac.control.feedback import AbstractFeedbackSolution
from feynkac.control.problem import ControlProblem
from feynkac.control.solution import ControlSolution
from feynkac.core.validation import summary
from feynkac.report.panels import Panel
from feynkac.report.paths import feedback_panels
from feynkac.report.summary import UNASKED, Extras, Report, with_error


def report(problem: ControlProblem, solution: ControlSolution, extras: Extras) -> Report:
    result = Report({"dimension": problem.dimension})
    result.add_estimate(solution.estimate, solution.scheme)
    add_optimality(result, solution)
    if extras.computes:
        action = solution.policy(0.0, problem.x0)
        result.add("initial action", summary(action), initial_action=action)
    if extras.computes and problem.temperature:
        variance = solution.policy_variance(0.0, problem.x0)
        result.add("its variance", summary(variance.diagonal()), initial_variance=variance)
    shortfall = solution.shortfall
    result.add(
        "shortfall",
        f"{shortfall}: the policy's estimated distance from optimal",
        shortfall=with_error(shortfall),
    )
    if extras.computes or extras.certificate:
        result.add_certificate(solution.certificate, solution.no_certificate_reason)
    else:
        result.add_certificate(None, solution.no_certificate_reason or UNASKED)
    add_hypotheses(result, solution)
    return result


def add_optimality(result: Report, solution: AbstractFeedbackSolution) -> None:
    """Say whether the optimum is proved global."""
    reason = "the problem is convex" if solution.is_global else "nothing proves it global"
    result.add("optimality", f"{solution.optimality}: {reason}", optimality=solution.optimality)


def add_hypotheses(result: Report, solution: AbstractFeedbackSolution) -> None:
    """List the certificate's hypotheses once. A local optimum has them even with no certificate."""
    if result.certificate is None and solution.is_global:
        return
    hypotheses = (result.certificate or solution).hypotheses
    result.fields["hypotheses"] = hypotheses
    if "hypotheses" not in dict(result.lines):
        for index, hypothesis in enumerate(hypotheses):
            result.add("" if index else "hypotheses", hypothesis)


def panels(solution: ControlSolution) -> Iterator[Panel]:
    return feedback_panels(solution)
