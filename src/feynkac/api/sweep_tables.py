"""The result of a sweep: its rows as text, as CSV and as a plot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from feynkac.core.errors import ProblemError
from feynkac.core.estimates import Estimate
from feynkac.core.exports import csv_text, numbered
from feynkac.core.validation import summary


@dataclass(frozen=True, repr=False, eq=False)
class Sweep:
    """A table of answers.

    Attributes:
        names: What was varied. The last varies fastest.
        rows: For each solve, a dict of those names and of "value", "error" (the 95% half-width),
            "converged", "seconds" and "failure". A solve that failed has its reason in "failure",
            and None for its value and error.
        solutions: Each row's solution, or None where it failed.
        complete: False if Ctrl-C ended the sweep early.
    """

    names: tuple[str, ...]
    rows: tuple[dict[str, Any], ...]
    solutions: tuple[Any, ...]
    complete: bool

    @property
    def converged(self) -> bool:
        """Whether every solve was made, and reached its tolerance."""
        return self.complete and all(row["converged"] for row in self.rows)

    def plot(self) -> Any:
        """A Matplotlib figure of the values, with their error bars."""
        answered = [row for row in self.rows if row["failure"] is None]
        if not answered:
            raise ProblemError("the sweep has no value to plot")
        return import_module("feynkac.report").plot_sweep(self.names, answered)

    def csv(self) -> str:
        """The rows as text. A value with an entry for each player has a column for each."""
        return format_csv(self.rows)

    def table(self) -> list[tuple[str, ...]]:
        """The rows as people read them, below their headings."""
        headings = (*self.names, "value", "seconds", "tolerance")
        return [headings, *(format_row(self.names, row) for row in self.rows)]

    def __repr__(self) -> str:
        text = import_module("feynkac.report.summary").aligned(self.table())
        return text if self.complete else f"{text}\n(interrupted)"


def format_row(names: Sequence[str], row: Mapping[str, Any]) -> tuple[str, ...]:
    """A row's cells under the headings of `Sweep.table`."""
    answer = str(Estimate(row["value"], row["error"])) if row["failure"] is None else "failed"
    settings = (x if isinstance(x := row[name], str) else summary(x) for name in names)
    outcome = "reached" if row["converged"] else "NOT reached"
    return *settings, answer, f"{row['seconds']:.1f}", outcome


def format_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """See `Sweep.csv`."""
    flat = [_flatten_row(row) for row in rows]
    names = dict.fromkeys(name for row in sorted(flat, key=len, reverse=True) for name in row)
    return csv_text({name: [row.get(name) for row in flat] for name in names})


def _flatten_row(row: Mapping[str, Any]) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for name, x in row.items():
        if x is not None or name == "failure":
            cells |= {n: column.tolist()[0] for n, column in numbered(name, [x]).items()}
    return cells
