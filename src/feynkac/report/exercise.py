"""What is said about the solution of a PDE with early exercise."""

from collections.abc import Iterator

import numpy as np

from feynkac.pde.exercise.solution import ExerciseSolution
from feynkac.report import pde
from feynkac.report.panels import BLUE, GREY, ORANGE, Band, Dots, Line, Mark, Panel, thinned
from feynkac.report.pde import report
from feynkac.report.slices import best_statistic

__all__ = ["panels", "report"]

MOST_DATES = 32
LEVELS = 512
DOTS = 2400
RANGE_STATES = 20_000
"""At each date, so that the range of states grows smoothly."""


def panels(solution: ExerciseSolution) -> Iterator[Panel]:
    if len(dates := _dates(solution)):
        yield _boundary(solution, dates)
    yield from pde.panels(solution)


def _dates(solution: ExerciseSolution) -> np.ndarray:
    """Times of a real choice: none at the horizon, and none at 0, where all states are one."""
    problem = solution.problem
    dates = problem.exercise_times
    if dates is None:
        dates = np.linspace(0, problem.horizon, (solution.options.steps or MOST_DATES + 1) + 1)
    dates = dates[(dates > 0) & (dates < problem.horizon * (1 - 1e-5))]
    return dates[thinned(len(dates), MOST_DATES)]


def _boundary(solution: ExerciseSolution, dates: np.ndarray) -> Panel:
    if solution.problem.dimension == 1:
        slices = pde.sampled(solution, dates, RANGE_STATES)
        name, marks = "x", _region(solution, dates, np.hstack(slices.states))
        caption = "The learned rule, over the states that paths reach."
    else:
        slices = pde.sampled(solution, dates, min(DOTS // len(dates), pde.STATES))
        statistic = best_statistic(slices.states, slices.read(solution.value))
        name, stops = statistic.name, np.array(slices.read(solution.should_exercise))
        places = np.array([statistic.of(x) for x in slices.states])
        gap = np.diff(dates, prepend=0).min()
        times = dates[:, None] + gap * np.linspace(-0.3, 0.3, stops.shape[1])
        marks = [
            Dots(times[~stops], places[~stops], "hold", GREY),
            Dots(times[stops], places[stops], "exercise", ORANGE),
        ]
        caption = (
            "The learned rule at simulated states, spread sideways about each date. Where the "
            "colours mix, the choice depends on more than the vertical axis shows."
        )
    return Panel("Learned exercise boundary", "time", name, marks, caption)


def _region(solution: ExerciseSolution, dates: np.ndarray, states: np.ndarray) -> list[Mark]:
    """In one dimension: every stretch of states at which the rule stops, and their inner ends."""
    low, high = np.quantile(states, [0.005, 0.995], axis=0)
    levels = np.linspace(low, high, LEVELS, axis=1)
    stops = solution.should_exercise(np.repeat(dates, LEVELS), levels.reshape(-1, 1))
    stops = stops.reshape(levels.shape)
    half = np.diff(dates, prepend=0).min() * (0.5 if solution.problem.is_american else 0.2)
    marks: list[Mark] = []
    for date, level, stop in zip(dates, levels, stops, strict=True):
        ends = np.flatnonzero(np.diff(stop)) + 1
        for stretch in np.split(np.arange(LEVELS), ends):
            look = ("exercise", ORANGE, 0.45) if stop[stretch[0]] else ("hold", BLUE, 0.12)
            first, last = level[stretch[[0, -1]]]
            marks.append(Band([date - half, date + half], first, last, *look))
    rows, columns = np.nonzero(np.diff(stops))
    if len(rows):
        style = "-" if solution.problem.is_american and len(set(rows)) == len(rows) else "o"
        marks.append(Line(dates[rows], levels[rows, columns], "boundary", ORANGE, style))
    return marks
