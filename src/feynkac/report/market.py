"""What is said about the solution of a market."""

from collections.abc import Iterator
from dataclasses import asdict, astuple
from typing import Any

import numpy as np

from feynkac.core.certificates import rounded_up
from feynkac.core.estimates import Estimate
from feynkac.core.validation import summary
from feynkac.markets.analytic import frictionless_equilibrium
from feynkac.markets.market import Market
from feynkac.markets.solution import MarketSolution
from feynkac.markets.trajectories import MarketPaths
from feynkac.report.panels import GREEN, Line, Mark, Panel, shades, spans_decades, thinned
from feynkac.report.paths import MOST_TIMES, fan
from feynkac.report.summary import Extras, Headline, Report, is_held, with_error

PATH_ENTRIES = 200_000
"""Paths times steps times agents times assets that the pictures aim at."""

MOST_STEPS = 4000
MOST_AGENTS, MOST_NAMED = 100, 5

_ON_DEMAND = ("liquidity_premium", "trading_volume")
_FIGURES = ("welfare_loss", "initial_price", "initial_volatility", *_ON_DEMAND)


def report(market: Market, solution: Any, extras: Extras) -> Report:
    result, certificate = Report(certificate=solution.certificate), solution.certificate
    for name in _FIGURES:
        if name in _ON_DEMAND and not (extras.computes or is_held(solution, name)):
            continue
        estimate: Estimate | None = getattr(solution, name)
        result.fields[name] = estimate and with_error(estimate)
        if estimate is None:
            continue
        if "value" in result.fields:
            result.add(name.replace("_", " "), str(estimate))
            continue
        result.headline = Headline(name.replace("_", " "), estimate)
        headline = with_error(estimate) | {"parts": estimate.parts}
        result.add(name.replace("_", " "), f"{estimate} (95% error bar)", **headline)
    steps = solution.steps
    scheme = f"{steps} steps: {certificate.scheme}" if steps else "continuous time"
    result.add("scheme", scheme, scheme=scheme, agents=market.agents, assets=market.assets)
    if extras.computes:
        rates = solution.trading_rate(0.0, market.initial_positions, 0.0)
        result.add("initial rates", summary(rates), initial_rates=rates)
        rows = zip(
            range(market.agents), market.risk_aversion, market.initial_positions, rates, strict=True
        )
        result.roster = [("agent", "risk aversion", "initial position", "initial rate")] + [
            tuple(map(summary, row)) for row in rows
        ]
    result.add(
        "certificate",
        f"no agent gains more than {rounded_up(certificate.epsilon.max())} by deviating, "
        f"in the game with {certificate.steps} steps (99% confidence)",
        certificate=asdict(certificate) | {"share": certificate.share},
        no_certificate_reason=None,
    )
    result.add(
        "summed epsilon",
        f"{rounded_up(certificate.epsilon.sum())}, which is {certificate.share:.2g} of the "
        "costs borne",
    )
    if certificate.terminal_bound is not None and solution.network is not None:
        loss, bound = certificate.terminal_loss.sum(), certificate.terminal_bound.sum()
        result.add(
            "terminal loss", f"{loss:.2g}, whose rollout bounds the summed regret by {bound:.2g}"
        )
    if solution.stages:
        result.fields["stages"] = solution.stages
        result.table = [("stage", "terminal loss", "clearing error", "summed epsilon")] + [
            (str(number), *(f"{figure:.2e}" for figure in astuple(stage)))
            for number, stage in enumerate(solution.stages, 1)
        ]
    if certificate.dividend_mismatch is not None:
        mismatch = f"{certificate.dividend_mismatch:.2g} in mean square, outside the certificate"
        result.add("dividend mismatch", mismatch)
    return result


def panels(solution: MarketSolution) -> Iterator[Panel]:
    market, steps = solution.market, solution._path_steps
    if steps > MOST_STEPS:
        reason = f"Paths that follow the fastest agents need {steps:,} steps: call simulate."
        yield Panel("Paths are not drawn", caption=reason)
    else:
        size = steps * market.initial_positions.size
        paths = solution.simulate(int(np.clip(PATH_ENTRIES // size, 20, 400)))
        yield from _trading(market, paths)
        yield fan("Excess return", "μ", paths.times, paths.returns)
        if paths.prices is not None:
            yield fan("Price", "S", paths.times, paths.prices)
            yield fan("Volatility", "\N{GREEK SMALL LETTER SIGMA}", paths.times, paths.volatilities)
    x_label, (x, epsilon) = "training step", solution.epsilon_history
    if solution.stages:
        epsilon = np.array([stage.epsilon for stage in solution.stages])
        x_label, x = "stage of fictitious play", np.arange(1, len(epsilon) + 1)
    if len(x) > 1:
        yield Panel(
            "Certified epsilon by stage" if solution.stages else "Certified epsilon in training",
            x_label,
            "epsilon, summed over agents",
            [Line(x, epsilon, colour=GREEN, style="o-")],
            "Each is a bound for the strategies as they then were, on the grid then used.",
            counts=True,
            log_y=spans_decades(epsilon),
        )


def _trading(market: Market, paths: MarketPaths) -> Iterator[Panel]:
    """The first asset along the first path, for agents in the order of their risk aversion."""
    ranks = thinned(market.agents, MOST_AGENTS)
    agents = np.argsort(market.risk_aversion, kind="stable")[ranks]
    is_few, kept = len(agents) <= MOST_NAMED, thinned(len(paths.times) - 1, MOST_TIMES)
    times, free = paths.times[kept], frictionless_equilibrium(market)

    def lines(series: np.ndarray, style: str = "-", width: float = 1.3) -> list[Mark]:
        series = series.reshape(len(times), market.agents, -1)[..., 0]
        marks: list[Mark] = []
        for agent, colour in zip(agents, shades(len(agents)), strict=True):
            is_named = style == "-" and (is_few or agent in agents[[0, -1]])
            label = f"agent {agent}, risk aversion {market.risk_aversion[agent]:.3g}"
            weight = width if len(agents) <= 20 else width / 2
            marks.append(
                Line(times, series[:, agent], label if is_named else "", colour, style, weight)
            )
        return marks

    positions, about = lines(paths.positions[0, kept]), "One simulated path."
    if len(agents) < market.agents:
        about += f" It shows {len(agents)} of the {market.agents:,} agents."
    trailing = ""
    if is_few:
        targets = [free.positions(t, w) for t, w in zip(times, paths.w[0, kept], strict=True)]
        positions = lines(np.array(targets), ":", 0.9) + positions
        trailing = " Dotted lines are what each agent would hold if trading were free."
    asset = " in asset 0" if market.assets > 1 else ""
    title, caption = f"Positions{asset} along one path", about + trailing
    yield Panel(title, "time", "units held", positions, caption)
    yield Panel(
        f"Trading rates{asset} along that path",
        "time",
        "units bought per unit of time",
        lines(paths.rates[0, kept]),
        "The rates of all agents sum to zero: the market clears.",
    )
