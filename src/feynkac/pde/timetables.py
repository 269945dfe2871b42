"""Grids of time that hold every exercise date, and every break in the problem's functions."""

import math

import numpy as np
from numpy.typing import ArrayLike

from feynkac.core.errors import ProblemError
from feynkac.pde.breaks import INSTANT, breaks
from feynkac.pde.problem import SAME_TIME, SemilinearPDE

CLEARANCE = 65 * SAME_TIME
"""A break this near a date is left to it: the nodes of finer grids between would count as dates."""


def nodes(
    problem: SemilinearPDE,
    start: float,
    steps: int,
    point: np.ndarray | None = None,
    required: ArrayLike = (),
) -> np.ndarray:
    """At least `steps` steps from `start` to the horizon, even between the fixed times.

    Those are the dates, the `breaks` and the `required` times.
    """
    horizon = float(problem.horizon)
    close = SAME_TIME * horizon
    dates = np.zeros(0) if problem.exercise_times is None else np.asarray(problem.exercise_times)
    sudden = breaks(problem, start, point)
    sudden = sudden[np.all(np.abs(sudden[:, None] - dates) > CLEARANCE * horizon, axis=1)]
    between = np.union1d(
        dates[(dates > start + close) & (dates < horizon)], np.append(sudden, required)
    )
    ends = np.concatenate([[start], between, [horizon]])
    longest = min((horizon - start) / steps, problem.process.longest_step)
    counts = np.maximum(np.ceil(np.diff(ends) / longest - 1e-4), 1).astype(int)
    periods = [
        np.linspace(*period, endpoint=False)
        for period in zip(ends[:-1], ends[1:], counts, strict=True)
    ]
    return np.append(np.concatenate(periods), horizon)


def even_nodes(problem: SemilinearPDE, start: float, steps: int) -> np.ndarray:
    """The times, from `start` on, of the scheme that `steps` names. It must hold the dates."""
    horizon = float(problem.horizon)
    if problem.exercise_times is not None:
        position = np.asarray(problem.exercise_times) / horizon * steps
        astray = np.abs(position - np.round(position)) > SAME_TIME * steps
        if astray.any():
            raise ProblemError(
                f"with steps={steps}, exercise_times must be multiples of {horizon / steps:g}; "
                f"got {problem.exercise_times[astray][0]:g}. Change `steps`, or leave it out"
            )
    return np.linspace(0, horizon, steps + 1)[min(round(start / horizon * steps), steps - 1) :]


def subdivided(times: np.ndarray, parts: int) -> np.ndarray:
    """The same times, with each step cut into equal parts.

    A jump is still crossed at once, and steps of no length follow it.
    """
    positions = np.arange(parts * (len(times) - 1) + 1) / parts
    instant = np.append(_find_jumps(times), False)
    positions = np.where(instant[positions.astype(int)], np.ceil(positions), positions)
    return np.interp(positions, np.arange(len(times)), times)


def _find_jumps(times: np.ndarray) -> np.ndarray:
    """Return whether each step crosses a jump. A short pulse is longer than the jumps beside it."""
    lengths = np.diff(times)
    padded, is_jump = np.pad(lengths[lengths > 0], 1, constant_values=np.inf), lengths == 0
    limit = np.minimum(np.minimum(padded[:-2], padded[2:]) / 2, 1.5 * INSTANT * np.ptp(times))
    is_jump[lengths > 0] = padded[1:-1] < limit
    return is_jump


def parts_for(times: np.ndarray, steps: int) -> int:
    """Into how many parts each step must be cut, to make at least this many steps."""
    return math.ceil(steps / (len(times) - 1))
