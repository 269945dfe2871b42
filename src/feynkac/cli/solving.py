"""`feynkac solve`: the estimate is printed and saved before any further figure is computed."""

import time
from contextlib import ExitStack
from typing import Any

from feynkac.api.kinds import kind_of
from feynkac.catalogue import Reference
from feynkac.cli.distributed import exit_unless_first
from feynkac.cli.output import BAD_INPUT, CommandOutput, collect_warnings
from feynkac.cli.progress import show_progress
from feynkac.cli.solve_files import SolveFiles
from feynkac.core.errors import ProblemError
from feynkac.core.history import print_diagnostic
from feynkac.report.subjects import Subject
from feynkac.report.summary import Extras, Report, aligned

LABEL_WIDTH = 18
"""Of the longest usual label, so that lines printed at different times share a column."""


def run_solve(
    problem: Any,
    reference: Reference | None,
    extras: Extras,
    files: SolveFiles,
    output: CommandOutput,
    **options: Any,
) -> None:
    """Solve, print, save, compute `extras` and the usual certificate, and print and save again."""
    kind = kind_of(problem).name
    if (extras.gradient or extras.surface) and kind not in {"pde", "fbsde"}:
        raise ProblemError(f"--gradient and --surface are for PDEs and FBSDEs, not a {kind}")
    started = time.perf_counter()
    with ExitStack() as uninterruptible:
        with collect_warnings(), show_progress() as progress:
            solution = files.solve(problem, progress=progress, **options)
            exit_unless_first()
            uninterruptible.enter_context(output.defer_interrupt())
        seconds = time.perf_counter() - started
        first = _describe_estimate(solution, output)
        printed = first.lines + _describe_status(solution, reference, seconds).lines
        if output.as_json:  # Standard output takes one object, which needs the further figures.
            print_diagnostic(aligned(printed[:1]))
        else:
            output.print_text(Report(lines=_pad_labels(printed), table=first.table).text())
        is_saved = files.result is not None and output.write_file(files.result, solution.save)
        saved_attributes = set(vars(solution))

    report, network_value = None, None
    if not output.is_interrupted:
        with (
            output.catch_failure("compute the certificate and further figures", BAD_INPUT),
            collect_warnings(),
            show_progress("further figures"),
        ):
            report = Subject.of(solution).compute_report(extras)
            network_value = getattr(solution, "network_value", None)

    with output.defer_interrupt():
        report = report or _describe_estimate(solution, output)
        status = _describe_status(solution, reference, seconds)
        if output.as_json:
            failures = {"failures": output.failures} if output.failures else {}
            fields = {"network_value": network_value} | report.fields | status.fields | failures
            output.print_report(Report(fields))
        elif lines := [line for line in report.lines + status.lines if line not in printed]:
            if first.headline and report.headline != first.headline:
                lines.insert(0, ("revised", "the certificate contradicts the estimate above"))
            output.print_text(aligned(_pad_labels(lines)))
        new_figures = [name for name in vars(solution).keys() - saved_attributes if name[0] != "_"]
        if files.result and is_saved and new_figures:
            output.write_file(files.result, solution.save)
        if is_saved or not output.failures:
            files.checkpoint.remove()
    output.raise_exit(solution.converged)


def _pad_labels(lines: list[tuple[str, str]]) -> list[tuple[str, str]]:
    return [(label.ljust(LABEL_WIDTH), text) for label, text in lines]


def _describe_estimate(solution: Any, output: CommandOutput) -> Report:
    """The figures that `solution` holds already."""
    with output.catch_failure("summarise the solution"):
        return Subject.of(solution).report(computes=False)
    return Report(lines=[("solution", repr(solution))])


def _describe_status(solution: Any, reference: Reference | None, seconds: float) -> Report:
    report = Report({"reference": reference, "converged": solution.converged, "seconds": seconds})
    if reference is not None:
        report.add("reference", format_reference(reference))
    outcome = "reached" if solution.converged else "NOT reached"
    report.add("tolerance", f"{outcome} after {seconds:.1f} s")
    return report


def format_reference(reference: Reference) -> str:
    """The true value, and how it is known."""
    is_visible = reference.uncertainty > 1e-9 * abs(reference.value)
    uncertainty = f" ± {reference.uncertainty:.1g}" if is_visible else ""
    return f"{reference.value:.9g}{uncertainty} ({reference.method})"
