"""Where and when a value is wanted."""

from dataclasses import dataclass

import numpy as np

from feynkac.core.errors import ProblemError
from feynkac.core.precision import precision
from feynkac.core.processes import GeometricBrownianMotion
from feynkac.core.regions import Uniform
from feynkac.core.validation import summary
from feynkac.pde.breaks import find_problem_switch_times
from feynkac.pde.frames import NULL, Frame
from feynkac.pde.paths import BATCH, coefficients_at
from feynkac.pde.problem import SemilinearPDE

FINEST_SINGLE = 1e-3
"""Single precision is not trusted with noise below this share of what it is added to."""
MAX_TOTAL_VOLATILITY = 15.0
"""The limit on a lognormal volatility times sqrt(T). Beyond it, variances overflow float64."""
SUSPECT_VOLATILITY, SUSPECT_TOTAL_VOLATILITY = 5.0, 6.0
"""A volatility above the first is probably a percentage, and its limit is the second."""


@dataclass(frozen=True)
class Origin:
    """A time and a point in the process's coordinates, with the drift and diffusion there."""

    time: float
    point: np.ndarray
    trend: np.ndarray
    loading: np.ndarray
    frame: Frame
    region: Uniform | None

    @classmethod
    def of(
        cls, problem: SemilinearPDE, time: float, x: np.ndarray, region: Uniform | None = None
    ) -> Origin:
        """The origin at state `x`."""
        point = problem.process.coordinates(x)
        with precision("float64"):
            trend, loading = coefficients_at(problem, np.array([time], float), point[None])
        if not np.isfinite(loading).all():
            raise ProblemError(f"diffusion(t, x) is not finite at t = {time:g}, x = {summary(x)}")
        _check_volatility(problem, time, point, loading)
        return cls(time, point, trend[0], loading, Frame.of(loading, None), region)

    def points(self, problem: SemilinearPDE, rng: np.random.Generator) -> np.ndarray:
        """A batch of starting points: a quarter at the origin, the rest over any region."""
        points = np.tile(self.point, (BATCH, 1))
        if self.region is not None:
            elsewhere = np.arange(BATCH) % 4 > 0
            drawn = self.region.sample(rng, int(elsewhere.sum()), problem.dimension)
            points[elsewhere] = problem.process.coordinates(drawn)
        return points

    def drowns_in_single_precision(self, problem: SemilinearPDE) -> bool:
        """Whether rounding would swallow the time left, a pulse, or the motion in a direction."""
        switch_times = find_problem_switch_times(problem, self.time)
        if switch_times.requires_float64(self.time, problem.horizon):
            return True
        process, loading = problem.process, self.loading[0]
        left = problem.horizon - self.time
        noise = np.linalg.norm(loading.reshape(len(loading), -1), axis=1) * np.sqrt(left)
        motion = np.where(noise > 0, noise, np.abs(self.trend) * left)
        # Both the coordinate and the state that it stands for are rounded.
        size = np.abs(self.point)
        size = np.maximum(size, np.abs(process.state(self.point) / process.stretch(self.point)))
        weakest = 1 / max(np.abs(self.frame.inverse_root).max(), NULL)
        faint = (motion > 0) & (motion * min(weakest, 1) < FINEST_SINGLE * size)
        return bool(faint.any() or min(weakest, left / problem.horizon) < FINEST_SINGLE)


def _check_volatility(
    problem: SemilinearPDE, time: float, point: np.ndarray, loading: np.ndarray
) -> None:
    """Refuse a lognormal process whose mean rests on paths too rare to simulate."""
    volatility = np.linalg.norm(loading[0].reshape(len(point), -1), axis=1)
    if not isinstance(problem.process, GeometricBrownianMotion):
        if problem.constant_loading:
            return
        times = np.array([time + 0.618 * (problem.horizon - time)])
        with precision("float64"):
            here, doubled = (coefficients_at(problem, times, k * point[None]) for k in (1, 2))
        pairs = zip(here, doubled, strict=True)
        if not all(np.allclose(2 * a, b, rtol=1e-9, atol=0) for a, b in pairs):
            return
        later = np.linalg.norm(here[1][0].reshape(len(point), -1), axis=1)
        volatility = np.minimum(volatility, later) / np.where(point > 0, point, np.inf)
    largest = float(volatility.max())
    total = largest * np.sqrt(problem.horizon - time)
    limit = SUSPECT_TOTAL_VOLATILITY if largest > SUSPECT_VOLATILITY else MAX_TOTAL_VOLATILITY
    if total > limit:
        raise ProblemError(
            f"volatility {largest:g} gives a total volatility of {total:.3g} over the horizon, at "
            f"which almost every simulated path ends at zero; the limit is "
            f"{limit:g}. Volatility is a fraction: if {largest:g} means "
            f"{largest:g}%, write {largest / 100:g}"
        )
