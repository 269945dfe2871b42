"""The commands that learn from data."""

from typing import Annotated, Any

import typer

from feynkac.cli.commands.options import AsJson, Assignments, Decimal, Overwrite, States
from feynkac.cli.option_parsing import parse_headings, parse_settings
from feynkac.cli.output import BAD_INPUT, CommandOutput, collect_warnings, exit_on_error
from feynkac.core.errors import ProblemError
from feynkac.core.history import print_diagnostic


def learn(
    model: Annotated[str, typer.Argument(description="A TOML file; see 'feynkac new model'.")],
    log: Annotated[str, typer.Argument(description="A CSV file: episode, t, x1, ..., u1, ...")],
    mode: Annotated[
        str,
        typer.Option(
            description="parameter, decision, likelihood, or costs (columns rho and cost)."
        ),
    ] = "parameter",
    basis: Annotated[
        int | None, typer.Option(description="B-splines per unknown; 1 is a constant. [default: 8]")
    ] = None,
    points: Annotated[int, typer.Option(ge=2, le=10_001, description="Times to report.")] = 11,
    assignments: Assignments = None,
    out: Annotated[str | None, typer.Option(description="Save the fit to this file.")] = None,
    overwrite: Overwrite = False,
    episode: Annotated[str | None, typer.Option(description="The heading of the episodes.")] = None,
    time: Annotated[str | None, typer.Option(description="The heading of the times.")] = None,
    states: States = "",
    controls: Annotated[
        str, typer.Option(description="Headings of the controls, with commas.")
    ] = "",
    trial: Annotated[str, typer.Option(description="The heading of the trial values.")] = "rho",
    cost: Annotated[str, typer.Option(description="The heading of the costs.")] = "cost",
    decimal: Decimal = None,
    as_json: AsJson = False,
) -> None:
    """Learn a model's unknown parameters from a log, with 95% bands.

    Exit codes: 0 done, 1 failed, 2 bad input or not identified, 3 not converged.
    """
    from feynkac.files import read_problem

    with exit_on_error(), collect_warnings():
        loaded: Any = read_problem(model, **parse_settings("--set", assignments or []))

        from feynkac.core.output_files import OutputFile
        from feynkac.learning import front
        from feynkac.learning.bases import Spline
        from feynkac.learning.logs import Log
        from feynkac.report.fits import fit_report

        file = OutputFile(out, overwrite) if out else None
        if file:
            file.check_writable()
        source = Log(
            log,
            episode=episode,
            time=time,
            states=parse_headings(states),
            controls=parse_headings(controls),
            trial=trial,
            cost=cost,
            decimal=decimal,
        )
        shape = Spline((1 if mode == "costs" else 8) if basis is None else basis)
        fit = front.learn(loaded, source, mode=mode, basis=shape)

    output, report = CommandOutput(as_json), None
    with output.defer_interrupt(), collect_warnings():
        with output.catch_failure("summarise the fit"):
            report = fit_report(fit, points)
        if report:
            output.print_report(report)
        if file:
            output.write_file(file, fit.save)
        if not report:
            print_diagnostic(fit)
    output.raise_exit(fit.converged)


def portfolio(
    prices: Annotated[str, typer.Argument(description="A CSV file of dates and daily prices.")],
    target: Annotated[
        float, typer.Option(description="Mean discounted wealth wanted, from 1.")
    ] = 1.4,
    horizon: Annotated[float, typer.Option(description="In years.")] = 1.0,
    rate: Annotated[float, typer.Option(description="The riskless interest rate.")] = 0.02,
    holdout: Annotated[
        float,
        typer.Option(description="The share of the prices, at their end, kept for a backtest."),
    ] = 0.0,
    temperature: Annotated[
        float | None, typer.Option(description="The reward for entropy. [default: from the target]")
    ] = None,
    episodes: Annotated[int, typer.Option(description="Random windows to learn from.")] = 20_000,
    seed: Annotated[int, typer.Option(description="One seed gives one result.")] = 0,
    column: Annotated[str | None, typer.Option(description="The heading of the prices.")] = None,
    date_format: Annotated[str | None, typer.Option(description="Such as %d/%m/%Y.")] = None,
    decimal: Decimal = None,
    check_jumps: Annotated[
        bool, typer.Option(description="Treat a jump that looks like a split as an error.")
    ] = True,
    as_json: AsJson = False,
) -> None:
    """Learn a mean-variance portfolio from prices, by exploratory q-learning.

    Exit codes: 0 done, 1 failed, 2 bad input, 3 target not reached.
    """
    from feynkac.learning.prices import Prices

    with exit_on_error(), collect_warnings():
        if not 0 <= holdout < 1:
            raise ProblemError(f"--holdout must be from 0 to less than 1; got {holdout:g}")
        history = Prices.read(
            prices, column=column, date_format=date_format, decimal=decimal, check_jumps=check_jumps
        )
        cut = round(len(history) * (1 - holdout))

        from feynkac.learning.portfolio import learn_portfolio
        from feynkac.report.portfolio import portfolio_report
        from feynkac.report.subjects import Subject

        learned = learn_portfolio(
            history[:cut],
            target=target,
            horizon=horizon,
            rate=rate,
            temperature=temperature,
            episodes=episodes,
            seed=seed,
        )

    output, report = CommandOutput(as_json), None
    with output.defer_interrupt(), collect_warnings():
        with output.catch_failure("run the backtest", BAD_INPUT):
            held_out = history[cut - 1 :] if holdout else None
            report = portfolio_report(learned, history[:cut], held_out)
        output.print_report(report or Subject.of(learned).report(computes=False))
    output.raise_exit(learned.converged)
