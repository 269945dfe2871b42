"""The picture of a sweep."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from feynkac.core.errors import ProblemError
from feynkac.core.validation import summary
from feynkac.report.drawing import figure_of
from feynkac.report.panels import INK, Line, Mark, Panel, Points, shades, spans_decades

MOST_ENTRIES = 6
MOST_NAMED = 10
Row = Mapping[str, Any]


class Encoding(NamedTuple):
    """One name's setting in each row, as a number: itself, or an index into `categories`."""

    codes: list[float]
    categories: list[str]

    def format_setting(self, row_index: int) -> str:
        code = self.codes[row_index]
        return self.categories[int(code)] if self.categories else f"{code:g}"


class Curve(NamedTuple):
    """The rows that differ only in the last name, with that name's codes."""

    label: str
    x: list[float]
    rows: list[Row]


def plot_sweep(names: Sequence[str], rows: Sequence[Row]) -> Figure:
    """Values against the last of `names`, with a curve for each setting of the others.

    A row holds each name's setting, "value", "error" and "converged". Where values are vectors,
    each of the first six entries gets a panel. Settings that are not numbers, such as vectors,
    are spaced evenly in the order of the rows.
    """
    if not (names and rows):
        raise ProblemError("a sweep's plot needs at least one varied name and one finished row")
    encodings = [_encode_settings([row[name] for row in rows]) for name in names]
    points = [tuple(encoding.codes[index] for encoding in encodings) for index in range(len(rows))]
    curves: dict[tuple[float, ...], Curve] = {}
    for index in sorted(range(len(rows)), key=points.__getitem__):
        label = ", ".join(encoding.format_setting(index) for encoding in encodings[:-1])
        curve = curves.setdefault(points[index][:-1], Curve(label, [], []))
        curve.x.append(points[index][-1])
        curve.rows.append(rows[index])
    count = max(np.size(row["value"]) for row in rows)
    x_codes, x_categories = encodings[-1]
    panels = []
    for entry in range(min(count, MOST_ENTRIES)):
        label = f"value[{entry}]" if count > 1 else "value"
        panels.append(
            Panel(
                f"Estimated {label}, with 95% error bars",
                names[-1],
                label,
                _create_marks(list(curves.values()), entry),
                legend_title=", ".join(names[:-1]),
                x_categories=x_categories,
                log_x=_is_geometric(np.unique(x_codes)),
            )
        )
    title = f"The first {MOST_ENTRIES} of {count} values" if count > MOST_ENTRIES else ""
    return figure_of(panels, title)


def _encode_settings(settings: Sequence[Any]) -> Encoding:
    arrays = [np.asarray(setting) for setting in settings]
    if all(array.size == 1 and array.dtype.kind in "biuf" for array in arrays):
        return Encoding([float(array.item()) for array in arrays], [])
    # Long vectors can share a summary, so a setting is identified by all its entries.
    keys = [repr(array.tolist()) for array in arrays]
    distinct = dict(zip(keys, arrays, strict=True))
    codes = {key: float(index) for index, key in enumerate(distinct)}
    labels = [summary(x) if x.dtype.kind in "biuf" else str(x) for x in distinct.values()]
    if len(set(labels)) < len(labels):
        labels = [f"{index + 1}: {label}" for index, label in enumerate(labels)]
    return Encoding([codes[key] for key in keys], labels)


def _create_marks(curves: Sequence[Curve], entry: int) -> list[Mark]:
    marks: list[Mark] = []
    flags: list[Mark] = []
    named = np.linspace(0, len(curves) - 1, MOST_NAMED).round()
    for index, (curve, colour) in enumerate(zip(curves, shades(len(curves)), strict=True)):
        x, rows = np.array(curve.x), curve.rows
        value, error = (
            np.array([_get_entry(r[key], entry) for r in rows]) for key in ("value", "error")
        )
        label = curve.label if index in named else ""
        marks += [Line(x, value, label, colour, width=1.2), Points(x, value, error, "", colour)]
        if (unbounded := ~np.isfinite(error) & np.isfinite(value)).any():
            flags.append(Line(x[unbounded], value[unbounded], "no error bar", INK, "|"))
        if (missed := np.array([not row["converged"] for row in rows])).any():
            flags.append(Points(x[missed], value[missed], 0, "NOT converged", INK, "X"))
    return marks + flags


def _get_entry(figure: Any, entry: int) -> float:
    """NaN if there is none: a sweep may vary the number of players."""
    entries = np.asarray(figure, float).ravel()
    return entries[entry] if entry < len(entries) else np.nan


def _is_geometric(x: np.ndarray) -> bool:
    """Whether the points are more evenly spread on a logarithmic axis."""
    if len(x) < 3 or not spans_decades(x):
        return False
    plain, logarithmic = (gaps.std() / gaps.mean() for gaps in (np.diff(x), np.diff(np.log(x))))
    return bool(logarithmic < plain)
