"""Pictures of a run's history."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from feynkac.core.history import Record
from feynkac.report.panels import GREY, Band, Line, Mark, Panel, Points, spans_decades


def panels(result: Any) -> Iterator[Panel]:
    """The estimate at each check, and the training loss, as far as they were recorded."""
    history = getattr(result, "history", ())
    checks = [(r.value, r.error) for r in history if None not in (r.value, r.error)]
    checks = [check for check, _ in groupby(checks)]
    if len(checks) > 1:
        yield _estimates(checks)
    elif len(values := [r.value for r in history if r.value is not None and r.error is None]) > 1:
        marks = [Line(np.arange(len(values)) + 1, values, style="o-")]
        caption = "A value that has settled may still be wrong."
        yield Panel("Network's value (no error bar)", "stage", "value", marks, caption, counts=True)
    if len(losses := [record for record in history if record.loss is not None]) > 1:
        yield _losses(losses)


def _estimates(checks: Sequence[tuple[float, float]]) -> Panel:
    values, errors = np.array(checks, float).T
    numbers = np.arange(1, len(checks) + 1)
    marks: list[Mark] = [Points(numbers, values, errors, "95% error bar")]
    if np.isfinite(errors[-1]):
        ends = [0.6, len(checks) + 0.4]
        marks.append(Band(ends, values[-1] - errors[-1], values[-1] + errors[-1], "last bar"))
    caption = "The solver checks its answer after each stage of training or sampling."
    return Panel("Estimate at each check", "check", "estimate", marks, caption, counts=True)


def _losses(records: Sequence[Record]) -> Panel:
    steps, losses = np.array([(record.step, record.loss) for record in records], float).T
    # A second network counts its steps from zero again.
    restarts = np.flatnonzero(np.diff(steps) <= 0) + 1
    for restart in restarts[::-1]:
        steps[restart:] += steps[restart - 1]
    steps, losses = (np.insert(series, restarts, np.nan) for series in (steps, losses))
    return Panel(
        "Training loss (not an error)",
        "training step",
        "loss",
        [Line(steps, losses, colour=GREY, style=".-")],
        "A loss only steers training. It is neither an error bar nor a bound.",
        log_y=spans_decades(losses),
    )
