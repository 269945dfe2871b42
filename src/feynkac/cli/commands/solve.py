"""The commands that solve."""

from typing import Annotated, Any

import typer

import feynkac
from feynkac.cli.commands import options as o
from feynkac.cli.distributed import join
from feynkac.cli.option_parsing import parse_settings, parse_value_lists
from feynkac.cli.output import CommandOutput, exit_on_error
from feynkac.report.summary import Extras


def solve(
    problem: o.Problem,
    assignments: o.Assignments = None,
    method: o.Method = None,
    choices: o.Choices = None,
    rtol: o.Rtol = 1e-3,
    atol: o.Atol = None,
    steps: o.Steps = None,
    seed: o.Seed = 0,
    effort: o.Effort = 1.0,
    dtype: o.Dtype = "float32",
    gradient: Annotated[
        bool,
        typer.Option("--gradient", description="Also give the gradient at the start: the deltas."),
    ] = False,
    surface: Annotated[
        bool, typer.Option("--surface", description="Also measure the learned surface's own error.")
    ] = False,
    certificate: Annotated[
        bool, typer.Option("--certificate", description="Also give a PDE's proven bounds.")
    ] = False,
    out: Annotated[str | None, typer.Option(description="Save the solution to this file.")] = None,
    overwrite: o.Overwrite = False,
    checkpoint: Annotated[
        str | None,
        typer.Option(description="Keep the work in this file. [default: OUT.checkpoint]"),
    ] = None,
    resume: o.Resume = False,
    warm_start: Annotated[
        str | None, typer.Option(description="A saved solution to tighten, or of a nearby problem.")
    ] = None,
    distributed: o.Distributed = False,
    coordinator: o.Coordinator = None,
    processes: o.Processes = None,
    rank: o.Rank = None,
    as_json: o.AsJson = False,
) -> None:
    """Solve a problem and print its value with a 95% error bar.

    Exit codes: 0 done, 1 failed, 2 bad input, 3 tolerance not reached.
    """
    from feynkac.cli.sources import load

    with exit_on_error():
        settings = parse_settings("--option", choices or [])
        join(distributed, coordinator, processes, rank)
        loaded, reference = load(problem, assignments or [])

        from feynkac.cli.solve_files import SolveFiles
        from feynkac.cli.solving import run_solve

        run_solve(
            loaded,
            reference,
            Extras(gradient, surface, certificate),
            SolveFiles(problem, out, checkpoint, resume, overwrite),
            CommandOutput(as_json),
            method=_method(method, loaded, settings),
            warm_start=feynkac.load(warm_start) if warm_start else None,
            rtol=rtol,
            atol=atol,
            steps=steps,
            seed=seed,
            effort=effort,
            dtype=dtype,
        )


def sweep(
    problem: o.Problem,
    varied: Annotated[
        list[str],
        typer.Option("--vary", metavar="NAME=A,B,C", description="Values to try. May be repeated."),
    ],
    assignments: o.Assignments = None,
    method: o.Method = None,
    choices: o.Choices = None,
    rtol: o.Rtol = 1e-3,
    atol: o.Atol = None,
    steps: o.Steps = None,
    seed: o.Seed = 0,
    effort: o.Effort = 1.0,
    dtype: o.Dtype = "float32",
    out: Annotated[
        str | None, typer.Option(description="A CSV file, written after each row.")
    ] = None,
    plot: Annotated[str | None, typer.Option(description="A .png, .svg or .pdf file.")] = None,
    overwrite: o.Overwrite = False,
    checkpoint: Annotated[
        str | None,
        typer.Option(description="Keep the work in this directory. [default: OUT.checkpoint]"),
    ] = None,
    resume: o.Resume = False,
    distributed: o.Distributed = False,
    coordinator: o.Coordinator = None,
    processes: o.Processes = None,
    rank: o.Rank = None,
    as_json: o.AsJson = False,
) -> None:
    """Solve a problem for every combination of some values, and tabulate the answers."""
    from feynkac.cli.sources import load

    with exit_on_error():
        values, settings = parse_value_lists(varied), parse_settings("--option", choices or [])
        join(distributed, coordinator, processes, rank)
        loaded, _ = load(problem, assignments or [])

        from feynkac.cli.sweeping import SweepFiles, run_sweep

        options = {"rtol": rtol, "atol": atol, "steps": steps, "effort": effort, "dtype": dtype}
        options |= {"seed": seed, "method": _method(method, loaded, settings)}
        files = SweepFiles(
            problem, out=out, plot=plot, checkpoint=checkpoint, resume=resume, overwrite=overwrite
        )
        run_sweep(loaded, values, files, CommandOutput(as_json), **options)


def compare(
    problem: o.Problem,
    assignments: o.Assignments = None,
    methods: Annotated[
        list[str] | None,
        typer.Option("--method", description="Only this method. May be repeated. [default: all]"),
    ] = None,
    rtol: o.Rtol = 1e-3,
    atol: o.Atol = None,
    steps: o.Steps = None,
    seed: o.Seed = 0,
    effort: o.Effort = 1.0,
    dtype: o.Dtype = "float32",
    as_json: o.AsJson = False,
) -> None:
    """Solve a problem by every method that applies, and tabulate value, error and time.

    Exit codes: 0 done, 1 a method diverged, 2 bad input, 3 a tolerance was not reached.
    """
    from feynkac.cli.sources import load

    with exit_on_error():
        loaded, reference = load(problem, assignments or [])

        from feynkac.cli.comparing import run_comparison

        options = {"rtol": rtol, "atol": atol, "steps": steps, "effort": effort, "dtype": dtype}
        output = CommandOutput(as_json)
        run_comparison(loaded, reference, methods or [], output, seed=seed, **options)


def _method(name: str | None, problem: Any, settings: dict[str, Any]) -> Any:
    from feynkac.cli.methods import method_named

    return method_named(name, problem, settings) if name or settings else None
