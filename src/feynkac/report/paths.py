"""Pictures of simulated paths."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from feynkac.report.panels import GREY, SERIES, Band, Line, Mark, Panel, thinned
from feynkac.report.slices import Slices

MOST_TIMES = 256
MOST_FANS = 3
SAMPLE_PATHS = 3


def fan(title: str, symbol: str, times: np.ndarray, paths: np.ndarray) -> Panel:
    """The median and spread of paths (P, K, ...), for the first few entries of the last axes."""
    shape, kept = paths.shape[2:], thinned(paths.shape[1], MOST_TIMES)
    entries = paths.reshape(*paths.shape[:2], -1)
    count, times = entries.shape[2], times[kept]
    marks: list[Mark] = []
    for entry, colour in zip(range(min(count, MOST_FANS)), SERIES, strict=False):
        own = entries[:, kept, entry]
        low, median, high = np.quantile(own, [0.05, 0.5, 0.95], axis=0)
        name = f"{symbol}{[int(place) for place in np.unravel_index(entry, shape)]}"
        if count == 1 and np.allclose(low, high, rtol=1e-9, atol=0):
            return Panel(
                title, "time", symbol, [Line(times, median)], "It is the same on all paths."
            )
        if count == 1:
            marks.append(Line(times, own[:SAMPLE_PATHS].T, "single paths", GREY, width=0.6))
        marks += [
            Band(times, low, high, "90% of paths" if count == 1 else "", colour, 0.13),
            Line(times, median, "median" if count == 1 else name, colour),
        ]
    if count > MOST_FANS:
        title += f" (first {MOST_FANS} of {count:,})"
    caption = f"The median of {len(paths)} paths, in a band that holds 90% of them."
    legend = "median, 90% of paths" if count > 1 else ""
    return Panel(title, "time", symbol, marks, caption, legend_title=legend)


def feedback_panels(solution: Any, whose: str = "") -> Iterator[Panel]:
    """The policy, value and paths of a control problem, or of a game's first player."""
    paths = solution.simulate(256 if solution.problem.dimension <= 200 else 128)
    slices, action = Slices.along(paths.times, paths.states), paths.actions.shape[2:]
    label = f"a{[0] * len(action)}" if np.prod(action) > 1 else "a"

    def first(surface: Any) -> Any:
        return lambda t, x: surface(t, x).reshape(len(x), -1)[:, 0]

    # Magnified, the ripples of a constant policy would pass for its shape.
    low, high = np.quantile(paths.actions.reshape(-1, np.prod(action))[:, 0], [0.01, 0.99])
    is_level = bool(high - low < 0.1 * abs(high))
    policy = slices.panel(f"Learned policy{whose}", label, first(solution.policy))
    yield replace(policy, shows_zero=is_level)
    yield slices.panel(f"Learned value{whose}", "v", first(solution.value))
    yield fan("States under the policy", "x", paths.times, paths.states)
    actions = fan("Actions under the policy", "a", paths.times, paths.actions)
    yield replace(actions, shows_zero=is_level)
