"""Pictures of how wrong an answer can be: the error bar's parts, and the certificate."""

import math

import numpy as np

from feynkac.core.certificates import Certificate, rounded_up
from feynkac.core.estimates import Estimate
from feynkac.report.panels import GREEN, Mark, Panel, Points, Span, spans_decades
from feynkac.report.summary import Report

MOST_BARS = 6
SOURCES = {
    "sampling": "Monte Carlo noise",
    "time step": "the bias that the time grid leaves",
    "network": "what is left of the network's own error",
    "policy": "the learned policy's estimated distance from optimal",
    "stopping rule": "the learned rule's estimated distance from optimal",
    "other basins": "what the policy could gain in basins that it does not enter",
    "branch": "branches of the characteristics that the paths do not visit",
    "time pulses": "short pulses in time that the grid does not resolve",
    "rare events": "costs on paths too rare for the sample",
    "certificate": "the distance to proven bounds that excluded the estimate",
    "rounding": "floating-point arithmetic",
}


def budget(report: Report) -> Panel | None:
    """The parts of the headline's error bar, if it has a finite one."""
    estimate = report.headline and report.headline.estimate
    if not (estimate and estimate.parts and 0 < estimate.error < np.inf):
        return None
    parts = sorted(((n, x) for n, x in estimate.parts.items() if x > 0), key=lambda item: -item[1])
    bars = [
        Span(row, 0, part, f"{part:.2g}  ({part / estimate.error:.0%})")
        for row, (_, part) in enumerate(parts)
    ]
    return Panel(
        "Error budget of the estimate",
        "part of the 95% error bar",
        marks=bars,
        rows=[name for name, _ in parts],
        x_limits=(0, estimate.error),
    )


def certified(report: Report) -> Panel | None:
    """Bounds beside the estimate, or each agent's epsilon. None if nothing finite is certified."""
    certificate, headline = report.certificate, report.headline
    if certificate is None or headline is None:
        return None
    if isinstance(certificate, Certificate):
        return _bounds(certificate, headline.estimate, headline.label)
    return _epsilons(certificate.epsilon, _noun(report))


def in_words(report: Report) -> tuple[str, str]:
    """A certificate's figure, and what that figure means."""
    certificate = report.certificate
    if isinstance(certificate, Certificate):
        bounds = str(certificate).removesuffix(f" for {certificate.scheme}")
        bounds = bounds.replace("inf", "∞")
        return bounds, f"The true value lies in this range, for {certificate.scheme}"
    game = certificate.scheme
    if str(certificate.steps) not in game:
        game = f"the game with {certificate.steps} steps ({game})"
    if not math.isfinite(largest := certificate.epsilon.max()):
        return "ε ≤ ∞", f"The sample cannot bound every {_noun(report)}'s gain, in {game}"
    meaning = f"No {_noun(report)} gains more than this by deviating alone, in {game}"
    return f"ε ≤ {rounded_up(largest)}", meaning


def _noun(report: Report) -> str:
    return "player" if "players" in report.fields else "agent"


def _bounds(certificate: Certificate, estimate: Estimate, label: str) -> Panel | None:
    bar = (estimate.value - estimate.error, estimate.value + estimate.error)
    bounds = np.array([certificate.low, certificate.high])
    if not np.isfinite(bounds).any():
        return None
    ends = [end for end in (*bar, *bounds, estimate.value) if np.isfinite(end)]
    margin = 0.2 * np.ptp(ends) or 1e-3 * abs(ends[0]) or 1.0
    steps = f"{certificate.steps} steps" if certificate.steps > 1 else "1 step"
    return Panel(
        "Certified bounds beside the estimate",
        label,
        marks=[
            Span(0, *bar, "95% error bar"),
            Span(1, certificate.low, certificate.high, f"99% bounds, {steps}", GREEN),
        ],
        caption="Where the two belong to different time grids, they need not overlap.",
        rows=["estimate", "certificate"],
        x_limits=(min(ends) - margin, max(ends) + margin),
    )


def _epsilons(epsilon: np.ndarray, noun: str) -> Panel | None:
    finite = np.isfinite(epsilon)
    if not finite.any():
        return None
    title, label = f"Certified epsilon of each {noun}", "most gained by deviating (99%)"
    numbers, is_wide = np.arange(len(epsilon)), spans_decades(epsilon)
    if len(epsilon) <= MOST_BARS:
        return Panel(
            title,
            label,
            marks=[Span(n, 0, bound, rounded_up(bound), GREEN) for n, bound in enumerate(epsilon)],
            rows=[f"{noun} {number}" for number in numbers],
            x_limits=(0, 1.1 * epsilon[finite].max() or 1.0),
        )
    marks: list[Mark] = [Points(numbers[finite], epsilon[finite], colour=GREEN)]
    if not finite.all():
        marks.append(Points(numbers[~finite], epsilon[finite].max(), np.inf, "no bound", GREEN, ""))
    return Panel(title, noun, label, marks, counts=True, log_y=is_wide, shows_zero=not is_wide)


def entries(title: str, noun: str, label: str, values: np.ndarray, errors: np.ndarray) -> Panel:
    """An estimate with several entries."""
    marks = [Points(np.arange(len(values)), values, errors)]
    return Panel(title, noun, label, marks, "Estimates, with 95% error bars.", counts=True)
