"""What is said about the solution of a fully nonlinear PDE."""

from dataclasses import asdict

from feynkac.pde.nonlinear import NonlinearPDE, NonlinearSolution
from feynkac.report.pde import panels
from feynkac.report.summary import Extras, Headline, Report

__all__ = ["panels", "report"]


def report(problem: NonlinearPDE, solution: NonlinearSolution, extras: Extras) -> Report:
    value, residual, reason = (
        solution.network_value,
        solution.residual,
        solution.no_error_bar_reason,
    )
    result = Report(headline=Headline("value", solution.estimate))
    result.add("value", f"{value:.6g}", value=value, network_value=value, error=None)
    result.add("error bar", f"none: {reason}", no_error_bar_reason=reason)
    result.add(
        "residual",
        f"{residual.equation:.2g} in the equation and {residual.terminal:.2g} at the horizon "
        "(root mean squares on fresh points)",
        residual=asdict(residual),
    )
    if (correction := solution.correction) is not None:
        text = f"{correction:+.2g} to first order (not applied, and no bound)"
        result.add("correction", text, correction=correction)
    result.add("training", "has settled" if solution.converged else "has NOT settled")
    result.add_certificate(solution.certificate, solution.no_certificate_reason)
    result.fields["dimension"] = problem.dimension
    return result
