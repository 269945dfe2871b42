"""Every applicable method on one problem, in one table."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from feynkac.api.kinds import kind_of
from feynkac.api.solve import solve
from feynkac.catalogue import Reference
from feynkac.cli.methods import method_named
from feynkac.cli.output import INTERRUPTED, CommandOutput, collect_warnings
from feynkac.cli.progress import show_progress
from feynkac.cli.solving import format_reference
from feynkac.core.errors import ProblemError, describe_error
from feynkac.core.estimates import Estimate
from feynkac.core.history import print_diagnostic
from feynkac.core.validation import summary
from feynkac.report.subjects import Subject
from feynkac.report.summary import Report, with_error

_FORMS: dict[str, dict[str, dict[str, Any]]] = {
    "DBDP": {"DBDP1": {"form": 1}, "DBDP2": {"form": 2}}
}


class MethodResult(NamedTuple):
    """One row of the table."""

    estimate: Estimate
    network_value: Any
    converged: bool
    seconds: float


class Baseline(NamedTuple):
    """What the differences are taken from: "reference", or a method's label."""

    name: str
    estimate: Estimate


def run_comparison(
    problem: Any,
    reference: Reference | None,
    names: Sequence[str],
    output: CommandOutput,
    **options: Any,
) -> None:
    """A method that refuses the problem, or fails, gets a line below the table that says why."""
    chosen = [type(method_named(name, problem, {})).__name__ for name in names]
    methods = {
        label: (name, settings)
        for name in chosen or kind_of(problem).methods
        for label, settings in _FORMS.get(name, {name: {}}).items()
    }
    results: dict[str, MethodResult | Exception] = {}
    try:
        for label, (name, settings) in methods.items():
            print_diagnostic(f"{label}:")
            try:
                result = _run_method(problem, method_named(name, problem, settings), options)
            except Exception as error:
                results[label] = error
                if not isinstance(error, ProblemError):
                    output.record_failure(f"{label}: {describe_error(error)}")
            else:
                results[label] = result
                print_diagnostic(f"{label}: {result.estimate}")
    except KeyboardInterrupt:
        message = f"interrupted after {len(results)} of {len(methods)} methods"
        output.record_failure(message, INTERRUPTED)

    refusals = [result for result in results.values() if isinstance(result, ProblemError)]
    if len(refusals) == len(methods):
        raise refusals[0]
    with output.defer_interrupt():
        report = _create_report(results, reference, is_continuous=options.get("steps") is None)
        report.fields["complete"] = len(results) == len(methods)
        report.fields["converged"] &= not output.failures
        if results:
            output.print_report(report)
    output.raise_exit(report.fields["converged"])


def _run_method(problem: Any, method: Any, options: dict[str, Any]) -> MethodResult:
    jax.clear_caches()  # No method's time may profit from an earlier one's compilation.
    started = time.perf_counter()
    with collect_warnings(), show_progress() as progress:
        solution = solve(problem, method, progress=progress, **options)
    seconds = time.perf_counter() - started
    fields = Subject.of(solution).report(computes=False).fields
    estimate = Estimate(fields["value"], np.inf if fields["error"] is None else fields["error"])
    try:
        network_value = getattr(solution, "network_value", None)
    except ProblemError:  # The surface is not finite at x0.
        network_value = None
    return MethodResult(estimate, network_value, solution.converged, seconds)


def _choose_baseline(
    finished: dict[str, MethodResult], reference: Reference | None
) -> Baseline | None:
    """The reference, or else the narrowest finite error bar, preferring converged methods."""
    if reference is not None:
        return Baseline("reference", Estimate(reference.value, reference.uncertainty))
    ranks = {
        label: (not result.converged, np.max(result.estimate.error))
        for label, result in finished.items()
        if np.isfinite(result.estimate.error).all()
    }
    if not ranks:
        return None
    label = min(ranks, key=ranks.__getitem__)
    return Baseline(label, finished[label].estimate)


def _subtract_baseline(value: Any, error: Any, baseline: Baseline | None) -> Estimate | None:
    """The bars are added: they include biases, and the methods share a seed."""
    if baseline is None or value is None or np.shape(value) != np.shape(baseline.estimate.value):
        return None
    return Estimate(value - baseline.estimate.value, error + baseline.estimate.error)


def _format_difference(difference: Estimate | None) -> str:
    if difference is None:
        return ""
    is_exact = np.ndim(difference.value) == 0 and difference.error < 1e-6 * abs(difference.value)
    return f"{difference:.3g}" if is_exact else str(difference)


def _create_report(
    results: dict[str, MethodResult | Exception], reference: Reference | None, is_continuous: bool
) -> Report:
    finished = {label: x for label, x in results.items() if isinstance(x, MethodResult)}
    # A reference value belongs to continuous time, not to a scheme of `steps` steps.
    baseline = _choose_baseline(finished, reference if is_continuous else None)
    report = Report({"reference": reference, "baseline": baseline and baseline.name})
    table = [("method", "value", "difference", "uncorrected", "difference", "seconds", "tolerance")]
    rows: list[dict[str, Any]] = []
    for label, result in results.items():
        if isinstance(result, Exception):
            rows.append({"method": label, "failure": describe_error(result)})
            report.add(label, f"gave no answer: {describe_error(result)}")
            continue
        estimate, network_value, converged, seconds = result
        difference = _subtract_baseline(estimate.value, estimate.error, baseline)
        if baseline and baseline.name == label:
            difference = None
        network_difference = _subtract_baseline(network_value, 0.0, baseline)
        rows.append(
            {"method": label, **with_error(estimate), "network_value": network_value}
            | {"difference": difference and with_error(difference)}
            | {"network_difference": network_difference and with_error(network_difference)}
            | {"converged": converged, "seconds": seconds}
        )
        table.append(
            (
                label,
                str(estimate),
                _format_difference(difference),
                "" if network_value is None else summary(network_value),
                _format_difference(network_difference),
                f"{seconds:.1f}",
                "reached" if converged else "NOT reached",
            )
        )
    if finished:
        report.table = table
        if baseline:
            origin = "the reference" if baseline.name == "reference" else f"{baseline.name}'s value"
            report.add("differences", f"are from {origin}; their bars add the two error bars")
    if reference is not None:
        report.add("reference", format_reference(reference))
    report.fields |= {"methods": rows, "converged": all(x.converged for x in finished.values())}
    return report
