"""The coefficients of a linear equilibrium, at every time."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

CONTINUOUS_ROWS = 4097

# A time this close below a step's start, in steps, is that start after rounding.
TIME_ROUNDING = 1e-3


class Stage(NamedTuple):
    """One time, or a batch of them. `step` is 0 in continuous time; `linear` has the rest."""

    remaining: Any
    step: Any
    gain: Any
    loading: Any
    sigma: Any
    slope: Any
    level: Any

    def take(self, index: Any) -> Stage:
        """The stages of a batch at `index`."""
        return Stage(*(column[index] for column in self))


@dataclass(frozen=True, eq=False)
class Timetable:
    """Stages in order of the time that remains. Look-ups take NumPy or JAX arrays.

    `linear` is the market that they solve, if any, and steps them back exactly.
    """

    stages: Stage
    steps: int | None
    linear: Any = None

    @property
    def horizon(self) -> float:
        """The time that remains at the start."""
        return float(self.stages.remaining[-1])

    def at(self, remaining: Any) -> Stage:
        """The stage in force with this much time left."""
        xp = remaining.__array_namespace__()
        stages = Stage(*map(xp.asarray, self.stages))
        if self.steps:
            left = xp.ceil(remaining * (self.steps / self.horizon) - TIME_ROUNDING)
            return stages.take(xp.clip(left, 0, self.steps).astype(int))
        times = stages.remaining
        index = xp.clip(xp.searchsorted(times, remaining), 1, len(times) - 1)
        share = (remaining - times[index - 1]) / (times[index] - times[index - 1])
        below, above = stages.take(index - 1), stages.take(index)
        return Stage(
            *(
                low + (high - low) * (share if low.ndim == share.ndim else share[..., None])
                for low, high in zip(below, above, strict=True)
            )
        )

    def pair(self, remaining: Any, h: float) -> tuple[Stage, Stage]:
        """The stages at both ends of a step. In continuous time, h is any short time."""
        remaining = remaining.__array_namespace__().maximum(remaining, h)
        later = self.at(remaining - h)
        if self.steps:
            return self.at(remaining), later
        now = interpolated = self.at(remaining)
        if self.linear:
            # Differences of interpolated rows would be far less accurate than the rows themselves.
            now = self.linear.earlier(later, h)
            # A stage's sigma is that of the step that starts there, so `now.sigma` is the value at
            # the end of this step. The field depends on sigma, so its drift needs the next one too.
            later = later._replace(sigma=now.sigma + (later.sigma - interpolated.sigma))
        return now._replace(step=now.step + h), later._replace(step=later.step + h)


def continuous_grid(horizon: float, fastest: float) -> np.ndarray:
    """Remaining times, densest near the horizon, where the gains change fastest."""
    grid = np.sinh(np.linspace(0, np.arcsinh(horizon * fastest), CONTINUOUS_ROWS))
    return horizon * (grid / grid[-1])
