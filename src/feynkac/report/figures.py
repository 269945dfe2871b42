"""One figure for any result."""

from typing import Any

from matplotlib.figure import Figure

from feynkac.report import accuracy, convergence
from feynkac.report.drawing import figure_of
from feynkac.report.subjects import Subject


def plot(result: Any) -> Figure:
    """The pictures that suit the result's subject, then its errors and its convergence.

    The figure is not known to pyplot. Write it with `savefig`, or end a notebook's cell with it.
    """
    subject = Subject.of(result)
    report, title = subject.report(), subject.name
    panels = [
        *subject.panels(),
        accuracy.budget(report),
        accuracy.certified(report),
        *convergence.panels(result),
    ]
    if report.headline:
        title += f": {report.headline.label} {report.headline.text}"
    if not result.converged:
        title += ", NOT converged"
    return figure_of([panel for panel in panels if panel], title)
