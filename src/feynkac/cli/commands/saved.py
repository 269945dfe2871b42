"""The commands that read a saved result."""

from pathlib import Path
from typing import Annotated

import typer

from feynkac.cli.commands import options as o
from feynkac.cli.option_parsing import parse_headings
from feynkac.cli.output import CommandOutput, collect_warnings, exit_on_error, write_stdout
from feynkac.core.errors import ProblemError
lazy from feynkac.core.output_files import OutputFile, create_bytes_writer, write_recovery_file


def evaluate(
    solution: o.Saved,
    points: Annotated[str, typer.Argument(description="A CSV file with columns t, x1, x2, ...")],
    quantities: Annotated[
        list[str] | None,
        typer.Option("--only", description="Such as value, gradient or action. May be repeated."),
    ] = None,
    time: Annotated[
        float | None, typer.Option(description="The time, if no column gives it.")
    ] = None,
    states: o.States = "",
    corrected: Annotated[
        bool,
        typer.Option("--corrected", description="Solve at each row, to give error bars."),
    ] = False,
    out: Annotated[str | None, typer.Option(description="A CSV file. [default: print]")] = None,
    overwrite: o.Overwrite = False,
    decimal: o.Decimal = None,
) -> None:
    """Evaluate a saved solution at your points: values, gradients or actions, as CSV."""
    output = CommandOutput()
    with exit_on_error(), collect_warnings():
        file = _open_output_file(out, solution, overwrite) if out else None

        from feynkac.cli.evaluating import Points, evaluate_points
        from feynkac.core.exports import csv_bytes
        from feynkac.saving import load

        result = load(solution)
        read = Points.read(points, result.problem, parse_headings(states), time, decimal)
        columns = evaluate_points(result, read, quantities or [], corrected, output)
        with output.defer_interrupt():
            table = csv_bytes(columns)
            if not (file and output.write_file(file, create_bytes_writer(table))):
                _print_table(table, Path(points), corrected, output)
    output.raise_exit()


def _print_table(table: bytes, points: Path, is_expensive: bool, output: CommandOutput) -> None:
    """If stdout fails, write a recovery file, unless a reader such as `head` left a cheap table."""
    try:
        write_stdout(table.decode())
    except OSError as error:
        message = f"cannot write to standard output: {error.strerror or error}"
        if is_expensive or not isinstance(error, BrokenPipeError):
            with output.catch_failure("save the table"):
                intended = Path(f"{points.stem}.csv")
                message += f". Wrote {write_recovery_file(create_bytes_writer(table), intended)}"
        output.record_failure(message)


def report(
    solution: o.Saved,
    out: Annotated[
        str | None, typer.Option(description="The page. [default: SOLUTION.html]")
    ] = None,
    title: Annotated[str | None, typer.Option(description="Its heading.")] = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Write one self-contained HTML page about a saved solution or fit."""
    output = CommandOutput()
    with exit_on_error(), collect_warnings():
        path = out or f"{solution.removesuffix(Path(solution).suffix)}.html"
        file = _open_output_file(path, solution, overwrite)

        from feynkac.report import page
        from feynkac.saving import load

        html = page(load(solution), title).encode()
        with output.defer_interrupt():
            if output.write_file(file, create_bytes_writer(html)):
                output.print_text(str(file))
    output.raise_exit()


def _open_output_file(path: str, solution: str, overwrite: bool) -> OutputFile:
    if Path(path).resolve() == Path(solution).resolve():
        raise ProblemError(f"--out must not be the saved solution itself, {solution}")
    file = OutputFile(path, overwrite)
    file.check_writable()
    return file
