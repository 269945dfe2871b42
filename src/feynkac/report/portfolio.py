"""What is said about a learned portfolio."""

from collections.abc import Iterator

import numpy as np

from feynkac.learning.portfolio import Portfolio
from feynkac.learning.prices import Prices
from feynkac.report.panels import GREY, INK, ORANGE, Line, Mark, Panel, Points
from feynkac.report.summary import Extras, Headline, Report


def portfolio_report(portfolio: Portfolio, seen: Prices, unseen: Prices | None) -> Report:
    """With a backtest. In JSON, `value` and `error` are those of the excess return."""
    outcomes = portfolio.backtest(seen if unseen is None else unseen)
    rows = [[name, *(f"{figure:.3f}" for figure in row)] for name, row in outcomes.items()]
    result = Report(table=[["wealth at the horizon", "mean", "deviation", "Sharpe"], *rows])
    result.fields["backtest"] = {name: outcome._asdict() for name, outcome in outcomes.items()}
    result.add("learned from", repr(seen), prices=len(seen), certificate=None)
    result.fields["skipped_rows"] = seen.skipped_row_count
    tested = "the same prices, which flatters; see --holdout" if unseen is None else repr(unseen)
    result.add("tested on", tested, out_of_sample=unseen is not None)
    return _with_rules(result, portfolio)


def report(problem: None, portfolio: Portfolio, extras: Extras) -> Report:
    """With no backtest, since a portfolio does not keep its prices."""
    return _with_rules(Report(), portfolio)


def _with_rules(result: Report, portfolio: Portfolio) -> Report:
    for label, key in (("q-learning", "learned"), ("plug-in", "plug_in")):
        rule = getattr(portfolio, key)
        result.add(label, f"hold {rule.slope:.4g} ({rule.level:.4g} - wealth)", **{key: rule})
    excess, volatility = portfolio.excess_return, portfolio.volatility
    result.headline = Headline("yearly excess return", excess)
    result.add(
        "excess return",
        f"{excess} a year" + ("" if portfolio.is_sign_known else ", so its sign is unknown"),
        value=excess.value,
        error=excess.error,
        is_sign_known=portfolio.is_sign_known,
    )
    result.add("volatility", str(volatility), volatility=volatility)
    for message in portfolio.suspected_splits:
        result.add("suspected split", message)
    status = "reached in sample" if portfolio.converged else "NOT reached in sample"
    result.add(
        "target",
        "NOT confirmed, since a split is suspected" if portfolio.suspected_splits else status,
        converged=portfolio.converged,
        suspected_splits=portfolio.suspected_splits,
    )
    return result


def panels(portfolio: Portfolio) -> Iterator[Panel]:
    x0, learned = portfolio.x0, portfolio.learned
    wealth = np.array([0, 2 * x0])
    marks: list[Mark] = [
        Line(wealth, learned(wealth), "q-learning"),
        Line(wealth, portfolio.plug_in(wealth), "plug-in", ORANGE, "--"),
        Line(wealth, wealth, "buy and hold", GREY, ":"),
        Points(x0, learned(x0), label="at the start", colour=INK),
    ]
    caption = "Above the dotted line a rule borrows, and below zero it sells short."
    yield Panel("Investment rules", "discounted wealth", "money in the asset", marks, caption)
