"""The commands and their options. Each imports the module that does its work only when run."""

from typing import Annotated

import typer

import feynkac
from feynkac.cli.commands.learn import learn, portfolio
from feynkac.cli.commands.saved import evaluate, report
from feynkac.cli.commands.solve import compare, solve, sweep
from feynkac.cli.output import CommandOutput, exit_on_error
from feynkac.report.summary import aligned

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"feynkac {feynkac.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_show_version, is_eager=True, description="Show the version."
        ),
    ] = False,
) -> None:
    """Solve high-dimensional problems, and say how wrong each answer can be."""


for command in (solve, sweep, compare, evaluate, report, learn, portfolio):
    app.command("eval" if command is evaluate else None)(command)


@app.command("list")
def list_problems() -> None:
    """List the catalogue of ready-made problems."""
    from feynkac import catalogue

    rows = [(name, number or "", text) for name, number, text in catalogue.listings()]
    _print_and_exit(aligned([("name", "no.", "description"), *rows]))


@app.command()
def new(
    kind: Annotated[
        str, typer.Argument(description="pde, nonlinear, control, fbsde, game, market or model.")
    ],
) -> None:
    """Print a commented problem file to start from."""
    from feynkac.files import template

    with exit_on_error():
        _print_and_exit(template(kind).removesuffix("\n"))


def _print_and_exit(text: str) -> None:
    output = CommandOutput()
    output.print_text(text)
    output.raise_exit()
