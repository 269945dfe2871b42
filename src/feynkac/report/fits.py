"""What is said about learned parameters."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from feynkac.core.estimates import Estimate
from feynkac.learning.curves import Curves
from feynkac.learning.fit import Fit
from feynkac.learning.model import ParametricModel
from feynkac.report.panels import ORANGE, Band, Line, Mark, Panel
from feynkac.report.summary import Extras, Report

MOST_UNKNOWNS = 12


def report(model: ParametricModel, fit: Fit, extras: Extras) -> Report:
    return fit_report(fit, 11 if extras.computes else 5)


def fit_report(fit: Fit, points: int) -> Report:
    """In JSON, `value` and `error` have a row for each time and a column for each unknown."""
    varies = [basis.size > 1 for basis in fit.layout.bases]
    times = np.linspace(0, fit.horizon, points if any(varies) else 1)
    ours = _banded(fit, times)
    baseline = None if fit.likelihood is None else _banded(fit.likelihood, times)
    shown = {"": ours}
    if baseline is not None and fit.mode != "likelihood":
        shown[" by likelihood"] = baseline
    columns = [["t", *(f"{t:.4g}" if any(varies) else "all" for t in times)]]
    for j, name in enumerate(fit.names):
        for suffix, band in shown.items():
            pairs = zip(band["value"][:, j], band["error"][:, j], strict=True)
            columns.append([name + suffix, *(str(Estimate(*pair)) for pair in pairs)])
    result = Report(table=list(zip(*columns, strict=True)))
    result.fields |= {"names": fit.names, "times": times, **ours, "certificate": None}
    result.fields |= {"likelihood": baseline, "change_p_value": None}
    result.add("bands", "95% at each time" if fit.has_valid_bands else "infinite")
    if any(varies) and fit.has_valid_bands:
        p_values = fit.change_test().p_value
        verdicts = [
            f"{name}: {'yes' if p < 0.05 else 'not shown'} (p = {p:.2g})"
            for name, p in zip(fit.names, p_values, strict=True)
        ]
        result.add("changes", ", ".join(verdicts), change_p_value=p_values)
    data = f"{fit.episodes:,} episodes"
    data += f", {fit.transitions:,} transitions" if fit.transitions else ""
    data += f", of which {fit.idle:,} told nothing" if fit.idle else ""
    result.add("data", data, episodes=fit.episodes, transitions=fit.transitions, idle=fit.idle)
    result.fields["no_likelihood_reason"] = fit.no_likelihood_reason
    if fit.no_likelihood_reason:
        result.add("no likelihood", fit.no_likelihood_reason)
    result.fields |= {"scheme": fit.scheme, "diagnostics": fit.diagnostics}
    for message in fit.diagnostics:
        result.add("residuals", message)
    outcome = fit.mode if fit.converged else f"{fit.mode}, NOT converged"
    result.add("mode", outcome, mode=fit.mode, converged=fit.converged)
    return result


def _banded(curves: Curves, times: np.ndarray) -> dict[str, Any]:
    value = curves.parameter(times)
    return {
        "value": value,
        "error": curves.band(times)[1] - value,
        "simultaneous_error": curves.band(times, simultaneous=True)[1] - value,
    }


def panels(fit: Fit) -> Iterator[Panel]:
    times = np.linspace(0, fit.horizon, 121)
    bands = _banded(fit, times)
    baseline = fit.likelihood if fit.mode != "likelihood" else None
    for j, name in enumerate(fit.names[:MOST_UNKNOWNS]):
        value, error, whole = (figures[:, j] for figures in bands.values())
        marks: list[Mark] = [Line(times, value, "estimate")]
        if fit.has_valid_bands:
            marks.append(
                Band(times, value - error, value + error, "95% at each time", opacity=0.25)
            )
        if fit.has_valid_bands and fit.layout.bases[j].size > 1:
            marks.append(Band(times, value - whole, value + whole, "95% at all times", opacity=0.1))
        if baseline is not None:
            marks.append(
                Line(times, baseline.parameter(times)[:, j], "by likelihood", ORANGE, "--")
            )
        caption = "Bands cover sampling error." if fit.has_valid_bands else fit.diagnostics[0]
        yield Panel(f"Estimate of {name}", "time", name, marks, caption)
    if (rest := len(fit.names) - MOST_UNKNOWNS) > 0:
        yield Panel("Not drawn", caption=f"{rest} more unknowns: see parameter(t) and band(t).")
