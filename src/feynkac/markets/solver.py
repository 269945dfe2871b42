"""Solving a market by any of its methods."""

from typing import Any

from feynkac.core.errors import ConvergenceWarning, DivergenceError, warn
from feynkac.core.fictitious_play import FictitiousPlay
from feynkac.core.options import Options
from feynkac.core.results import checked_warm_start
from feynkac.fbsde.methods import AbstractRolloutMethod
from feynkac.markets.assessment import Assessment, Remedy, Shortfall
from feynkac.markets.certificate_descent import CertificateDescent
from feynkac.markets.fictitious_play import FictitiousRun
from feynkac.markets.market import Market
from feynkac.markets.rollouts import RolloutTraining
from feynkac.markets.run import Run
from feynkac.markets.setting import Setting
from feynkac.markets.solution import MarketSolution


def solve_market(
    market: Market, method: Any, options: Options, warm_start: MarketSolution | None = None
) -> MarketSolution:
    """See `feynkac.solve`."""
    checked_warm_start(warm_start, MarketSolution, "the solution of a market")
    method = method or CertificateDescent()
    run = _run(market, method, options)
    has_diverged = False
    try:
        latest: Assessment | None = run.start(warm_start.network if warm_start else None)
        while latest and (shortfalls := latest.shortfalls(options)):
            latest = run.improve(latest, shortfalls)
    except DivergenceError:
        if not any(step > 0 for step in run.assessments):
            raise
        has_diverged = True
    assessment = run.select_best()
    if shortfalls := assessment.shortfalls(options):
        *_, last = run.assessments.values()
        is_regression = has_diverged or assessment is not last
        warn(_advice(shortfalls, options, is_regression), ConvergenceWarning)
    history = run.recorder.history
    return MarketSolution(assessment, method, options, not shortfalls, history, run.stages)


def _run(market: Market, method: Any, options: Options) -> Run:
    if isinstance(method, FictitiousPlay):
        return FictitiousRun(market, method, options)
    if isinstance(method, AbstractRolloutMethod):
        method = RolloutTraining.of(method)
    method.check(market)
    return Run(Setting.of(market, options.steps, method.control_variate), method, options)


def _advice(shortfalls: list[Shortfall], options: Options, is_regression: bool) -> str:
    missed = "; ".join(f"{s.name} {s.error:.2g} against {s.tolerance:.2g}" for s in shortfalls)
    advice = f"Raise `effort` above {options.effort:g}, or raise `rtol`"
    if any(shortfall.remedy is Remedy.NONE for shortfall in shortfalls):
        advice = "More effort would not help here: raise `rtol`, or name a number of `steps`"
    if is_regression:
        advice = (
            "Further training increased the error, so the result is the best earlier field. Lower "
            "the learning rate, or try another method"
        )
    return (
        f"the tolerance was not reached ({missed}). The certificate and the error bars still "
        f"hold. {advice}"
    )
