"""Pictures as plain data. Importing this module does not load Matplotlib."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

BLUE, ORANGE, GREEN, GREY, INK = "#2563a8", "#d9772b", "#2a8a62", "#8a929c", "#20262e"
"""Green is kept for what is certified."""

SERIES = (BLUE, ORANGE, "#7d5ba6", "#c0435a", "#3aa6b9", "#8c6d46")
_RAMP = np.array([[232, 163, 61], [192, 67, 90], [96, 76, 160], [24, 78, 134]])
MANY_POINTS = 30
NOTE_SHARE = 0.33
"""Of a panel's width, that the note of a `Span` may need."""


def shades(count: int) -> list[str]:
    """Colours from amber to deep blue, for series that have an order."""
    places, knots = np.linspace(1, 0, count)[::-1], np.linspace(0, 1, len(_RAMP))
    channels = [np.interp(places, knots, channel).astype(int) for channel in _RAMP.T]
    return ["#{:02x}{:02x}{:02x}".format(*colour) for colour in zip(*channels, strict=True)]


@dataclass(frozen=True, eq=False)
class Line:
    """A curve, or one for each column of `y`. NaN breaks it."""

    x: Any
    y: Any
    label: str = ""
    colour: str = BLUE
    style: str = "-"
    width: float = 1.6

    def draw(self, axes: Axes) -> Any:
        look: dict[str, Any] = {"color": self.colour, "linewidth": self.width, "markersize": 3.5}
        return axes.plot(self.x, self.y, self.style, **look)[0]


@dataclass(frozen=True, eq=False)
class Band:
    """The area between two curves. Where either is infinite, it fills the panel's height."""

    x: Any
    low: Any
    high: Any
    label: str = ""
    colour: str = BLUE
    opacity: float = 0.16

    def draw(self, axes: Axes) -> Any:
        look: dict[str, Any] = {"color": self.colour, "alpha": self.opacity, "linewidth": 0}
        x, low, high = np.broadcast_arrays(self.x, self.low, self.high)
        if (is_unbounded := np.isinf(low) | np.isinf(high)).any():
            full_height = axes.get_xaxis_transform()
            axes.fill_between(x, 0, 1, where=is_unbounded, transform=full_height, **look)
        return axes.fill_between(x, low, high, **look)


@dataclass(frozen=True, eq=False)
class Dots:
    """A cloud of sampled points."""

    x: Any
    y: Any
    label: str = ""
    colour: str = BLUE

    def draw(self, axes: Axes) -> Any:
        look: dict[str, Any] = {"color": self.colour, "alpha": 0.6, "markeredgewidth": 0}
        return axes.plot(self.x, self.y, "o", markersize=3.2, rasterized=True, **look)[0]


@dataclass(frozen=True, eq=False)
class Points:
    """Values with error bars. One whose bar is infinite gets a dotted line across the panel."""

    x: Any
    y: Any
    error: Any = 0.0
    label: str = ""
    colour: str = BLUE
    marker: str = "o"

    def draw(self, axes: Axes) -> Any:
        x, y, error = np.broadcast_arrays(*map(np.atleast_1d, (self.x, self.y, self.error)))
        for place in x[np.isinf(error)]:
            axes.axvline(place, color=self.colour, linestyle=":", linewidth=1)
        is_crowded = len(x) > MANY_POINTS
        return axes.errorbar(
            x,
            y,
            np.where(np.isfinite(error), error, 0) if np.any(error) else None,
            fmt=self.marker,
            color=self.colour,
            markersize=2.5 if is_crowded else 5,
            elinewidth=0.6 if is_crowded else 1.2,
            capsize=0 if is_crowded else 2.5,
            zorder=3,
        )


@dataclass(frozen=True, eq=False)
class Span:
    """A horizontal bar in one of a panel's `rows`. An infinite end runs off the panel."""

    row: int
    low: float
    high: float
    note: str = ""
    colour: str = BLUE
    label: str = ""

    def draw(self, axes: Axes) -> Any:
        left, right = axes.get_xlim()
        low, high = np.clip([self.low, self.high], left, right)
        for end, place, head in ((self.low, left, "<"), (self.high, right, ">")):
            if np.isinf(end):
                axes.plot(place, self.row, head, color=self.colour, markersize=18, clip_on=False)
        room = NOTE_SHARE * (right - left)
        is_before = right - high < room and high - low < room
        is_inside = right - high < room <= high - low
        is_after = not (is_before or is_inside)
        axes.annotate(
            self.note,
            (low if is_before else high, self.row),
            (5 if is_after else -8, -0.5),
            textcoords="offset points",
            ha="left" if is_after else "right",
            va="center",
            fontsize=8.5,
            color="white" if is_inside else INK,
        ).set_in_layout(False)
        look: dict[str, Any] = {"color": self.colour, "edgecolor": self.colour, "linewidth": 0.8}
        return axes.barh(self.row, high - low, 0.56, low, **look)


Mark = Line | Band | Dots | Points | Span


@dataclass(frozen=True, eq=False)
class Panel:
    """One chart. With no marks, its caption stands in its place and says why.

    Attributes:
        caption: How to read it, on a page. The title and labels must be honest without it.
        rows: Names for the rows of `Span`s, from the top. They need `x_limits`.
        x_categories: Names for x = 0, 1, ..., where x is not a number.
        counts: Whether x is a whole number, such as a stage or an agent.
        shows_zero: Whether y = 0 stays in view, so that small differences look small.
    """

    title: str
    x_label: str = ""
    y_label: str = ""
    marks: Sequence[Mark] = ()
    caption: str = ""
    _: KW_ONLY
    legend_title: str = ""
    rows: Sequence[str] = ()
    x_limits: tuple[float, float] | None = None
    x_categories: Sequence[str] = ()
    counts: bool = False
    shows_zero: bool = False
    log_x: bool = False
    log_y: bool = False


def spans_decades(values: Any) -> bool:
    """Whether these numbers need a logarithmic axis, and can have one."""
    values = np.asarray(values, float)
    values = values[np.isfinite(values)]
    return bool(values.size and values.min() > 0 and values.max() > 12 * values.min())


def thinned(count: int, most: int) -> np.ndarray:
    """Evenly spread indices of at most `most` of `count` things, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
