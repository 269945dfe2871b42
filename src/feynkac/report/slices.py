"""Learned functions of (t, x), shown only at states that paths reach.

A straight line through many dimensions soon leaves the region where a network was trained. So each
picture shows simulated states, against the one statistic of x that best explains the function.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from feynkac.core.estimates import Estimate
from feynkac.report.accuracy import entries
from feynkac.report.panels import INK, Dots, Line, Mark, Panel, Points, shades

SHARES = np.array([0.2, 0.5, 0.9])
"""The times shown, as shares of the horizon."""

PREFERENCE = 0.8
"""A later statistic must leave under this share of what an earlier, plainer one does."""

PICTURE_STREAM = 90
"""Names the random numbers of pictures, apart from those of the solve."""

NO_BAR = "The learned surface has no error bar of its own."
Surface = Callable[[float, np.ndarray], np.ndarray]


class Statistic(NamedTuple):
    """A function of states (n, d), and a direction in which it grows, to take slopes along."""

    name: str
    of: Callable[[np.ndarray], np.ndarray]
    slope_name: str = "sum of d/dx[i]"
    direction: Callable[[np.ndarray], Any] = np.ones_like


def _coordinate(index: int, dimension: int) -> Statistic:
    name = f"x[{index}]" if dimension > 1 else "x"
    return Statistic(
        name, lambda x: x[:, index], f"d/d{name}", lambda _: np.eye(1, dimension, index)
    )


def _norm(x: np.ndarray) -> np.ndarray:
    return np.linalg.norm(x, axis=1)


def _statistics(states: Sequence[np.ndarray]) -> Iterator[Statistic]:
    yield Statistic("mean of x", lambda x: x.mean(axis=1))
    yield Statistic("largest x[i]", lambda x: x.max(axis=1))
    yield Statistic("smallest x[i]", lambda x: x.min(axis=1))
    if min(x.min() for x in states) > 0:
        yield Statistic("geometric mean of x", lambda x: np.exp(np.log(x).mean(axis=1)))
    yield Statistic("|x|", _norm, "d/d|x|", lambda x: x / np.maximum(_norm(x), 1e-300)[:, None])
    yield Statistic(
        "x[0] - mean of x",
        lambda x: x[:, 0] - x.mean(axis=1),
        "d/dx[0]",
        lambda x: np.eye(1, x.shape[1]),
    )


def best_statistic(states: Sequence[np.ndarray], values: Sequence[np.ndarray]) -> Statistic:
    """The statistic against which the values, at each time, lie closest to one curve."""

    def scatter(statistic: Statistic) -> float:
        ordered = (y[np.argsort(statistic.of(x))] for x, y in zip(states, values, strict=True))
        return sum(np.mean(np.diff(y) ** 2) / (y.var() or 1) for y in ordered)

    dimension = states[0].shape[1]
    best = min((_coordinate(index, dimension) for index in range(dimension)), key=scatter)
    for other in _statistics(states) if dimension > 1 else ():
        best = other if scatter(other) < PREFERENCE * scatter(best) else best
    return best


def shown_times(horizon: float, steps: int | None) -> np.ndarray:
    """A few times, which lie on the grid if the answer is a scheme's."""
    return horizon * (np.unique(np.ceil(SHARES * steps)) / steps if steps else SHARES)


class Start(NamedTuple):
    """The corrected figures at (0, x0). `deltas` is None unless they have been worked out."""

    x0: np.ndarray
    value: Estimate
    deltas: Estimate | None

    def marks(self, estimate: Estimate | None) -> list[Mark]:
        """One of those figures, which has a place among the curves only in one dimension."""
        if estimate is None or len(self.x0) > 1 or not np.all(np.isfinite(estimate.error)):
            return []
        return [Points(self.x0, estimate.value, estimate.error, "estimate at t = 0", INK)]

    def deltas_panel(self, symbol: str, gradient: Surface) -> Panel:
        """Each coordinate's delta: the corrected one if it is known, or else the surface's."""
        x_label, label = "coordinate i", f"d{symbol}/dx[i]"
        if self.deltas is not None:
            title = "Estimated deltas at the start"
            panel = entries(title, x_label, label, self.deltas.value, self.deltas.error)
            return replace(panel, shows_zero=True)
        return Panel(
            "Learned deltas at the start (no error bars)",
            x_label,
            label,
            [Points(np.arange(len(self.x0)), gradient(0.0, self.x0[None])[0])],
            "The surface's own slopes at (0, x0). For corrected ones, solve with --gradient.",
            counts=True,
            shows_zero=True,
        )


@dataclass(frozen=True, eq=False)
class Slices:
    """Simulated states (n, d) at each of a few times."""

    times: np.ndarray
    states: Sequence[np.ndarray]

    @classmethod
    def along(cls, times: np.ndarray, paths: np.ndarray) -> Slices:
        """From paths of shape (P, K + 1, d) on an even grid."""
        steps = len(times) - 1
        places = np.unique(np.ceil(SHARES * steps).astype(int))
        return cls(times[places], [paths[:, place] for place in places])

    def read(self, surface: Surface) -> list[np.ndarray]:
        """A surface at every state."""
        return [surface(t, x) for t, x in zip(self.times, self.states, strict=True)]

    def panel(self, title: str, label: str, surface: Surface) -> Panel:
        """One learned number."""
        values = self.read(surface)
        return self._panel(title, label, best_statistic(self.states, values), values)

    def value_and_delta(
        self, symbol: str, value: Surface, gradient: Surface, start: Start
    ) -> Iterator[Panel]:
        """A learned value and then its slopes, beside the corrected figures at the start."""
        values = self.read(value)
        statistic = best_statistic(self.states, values)
        yield self._panel("Learned value", symbol, statistic, values, start.marks(start.value))
        slopes = self.read(lambda t, x: np.sum(gradient(t, x) * statistic.direction(x), axis=1))
        label = statistic.slope_name.replace("d/", f"d{symbol}/")
        yield self._panel("Learned delta", label, statistic, slopes, start.marks(start.deltas))
        if len(start.x0) > 1:
            yield start.deltas_panel(symbol, gradient)

    def _panel(
        self,
        title: str,
        label: str,
        statistic: Statistic,
        values: Sequence[np.ndarray],
        more: Sequence[Mark] = (),
    ) -> Panel:
        dimension, marks = self.states[0].shape[1], list(more)
        colours = shades(len(self.times))
        for t, x, y, colour in zip(self.times, self.states, values, colours, strict=True):
            order = np.argsort(places := statistic.of(x))
            # The odd far state of a heavy tail would squeeze all the others into a corner.
            order = order[len(order) // 100 : len(order) - len(order) // 100]
            mark = Line if dimension == 1 and np.ptp(places) else Dots
            marks.append(mark(places[order], y[order], f"t = {t:.3g}", colour))
        caption = "Each curve spans the states that paths reach by its time."
        if dimension > 1:
            caption = (
                f"Each dot is a simulated state of {dimension:,} coordinates. Where dots scatter, "
                "the function depends on more than the horizontal axis shows."
            )
        return Panel(title, statistic.name, label, marks, f"{caption} {NO_BAR}")
