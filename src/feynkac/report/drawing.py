"""Panels on Matplotlib figures. Nothing here touches pyplot or Matplotlib's settings."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator

from feynkac.report.panels import GREY, INK, Panel, thinned

WIDTH, HEIGHT = 4.5, 3.1
"""Of one panel, in inches."""

FULL_ROWS = 4
"""Fewer bars than this are not stretched to fill a panel of a grid."""

LONGEST_LABEL = 56
MAX_CATEGORY_TICKS = 10
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Users' names may hold dollar signs and backslashes."""


class Picture(Figure):
    """A figure that shows in a notebook even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return encoded(self, format="png")


def figure_of(panels: Sequence[Panel], title: str = "") -> Figure:
    """The panels in a grid, under their titles."""
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    size = (WIDTH * max(columns, 1.4), HEIGHT * max(rows, 1.3) + 0.4 * bool(title))
    layout = ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.1)
    figure = Picture(size, facecolor="white", layout=layout)
    for place, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        _draw(panel, axes)
        if 0 < len(panel.rows) < FULL_ROWS:
            spare = (FULL_ROWS - len(panel.rows)) / 2
            axes.set_ylim(len(panel.rows) - 0.4 + spare, -0.6 - spare)
        heading = _shortened(panel.title)
        axes.set_title(heading, loc="left", size=10, weight="bold", color=INK, pad=14, **_LITERAL)
    if title:
        figure.suptitle(textwrap.fill(title, int(9 * size[0])), size=12, color=INK, **_LITERAL)
    return figure


def svg_of(panel: Panel) -> bytes:
    """One panel with no title, for a page that sets the title as text."""
    height = 0.65 + 0.3 * len(panel.rows) if panel.rows else HEIGHT
    figure = Figure((WIDTH * 1.12, height), facecolor="white", layout="constrained")
    _draw(panel, figure.add_subplot())
    return encoded(figure, format="svg", dpi=190, metadata=dict.fromkeys(("Creator", "Date")))


def encoded(figure: Figure, **options: Any) -> bytes:
    """What `savefig` would write."""
    buffer = io.BytesIO()
    figure.savefig(buffer, **options)
    return buffer.getvalue()


def _draw(panel: Panel, axes: Axes) -> None:
    if not panel.marks:
        axes.set_axis_off()
        axes.text(0, 1, textwrap.fill(panel.caption, 55), va="top", size=9, **_LITERAL)
        return
    _frame(panel, axes)
    handles = [(mark.label, mark.draw(axes)) for mark in panel.marks]
    if named := {_shortened(label): handle for label, handle in handles if label}:
        legend = axes.legend(
            named.values(),
            named.keys(),
            title=_shortened(panel.legend_title),
            ncols=1 + (len(named) > 6),
            fontsize=8,
            title_fontsize=8,
            framealpha=0.85,
            edgecolor="none",
            labelspacing=0.3,
        )
        for text in (legend.get_title(), *legend.get_texts()):
            text.set(**_LITERAL)


def _frame(panel: Panel, axes: Axes) -> None:
    axes.set(facecolor="white", axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_color(GREY)
    axes.grid(axis="x" if panel.rows else "both", color="#e8ebef", linewidth=0.7)
    axes.tick_params(which="both", labelsize=8.5, color=GREY, labelcolor=INK)
    axes.ticklabel_format(useOffset=False, scilimits=(-3, 6))
    axes.locator_params(nbins=4 if panel.rows else 6)
    axes.set_xlabel(_shortened(panel.x_label), size=9, color=INK, **_LITERAL)
    axes.set_ylabel(_shortened(panel.y_label), size=9, color=INK, **_LITERAL)
    for axis in (axes.xaxis, axes.yaxis):
        axis.get_offset_text().set(size=8.5, color=INK)
    if panel.counts:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    if panel.x_categories:
        ticks = thinned(len(panel.x_categories), MAX_CATEGORY_TICKS)
        labels = [_shortened(panel.x_categories[tick]) for tick in ticks]
        axes.set_xticks(ticks, labels, rotation=20, ha="right", **_LITERAL)
    if panel.shows_zero:
        axes.axhline(0, color=GREY, linewidth=0.7)
    if panel.log_x:
        axes.set_xscale("log")
    if panel.log_y:
        axes.set_yscale("log", nonpositive="mask")
    if panel.x_limits:
        axes.set_xlim(panel.x_limits)
    if panel.rows:
        axes.set_yticks(range(len(panel.rows)), panel.rows)
        axes.set_ylim(len(panel.rows) - 0.4, -0.6)
        axes.tick_params(axis="y", length=0)


def _shortened(text: str) -> str:
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"
