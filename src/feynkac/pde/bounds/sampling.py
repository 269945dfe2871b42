"""Sampling the bounds of one candidate on one scheme."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import jax
import numpy as np

from feynkac.core.averaging import Average, average
from feynkac.core.certificates import ONE_SIDED_99, TWO_SIDED_99
from feynkac.core.entropy import ExponentialMean
from feynkac.core.errors import DivergenceError, ProblemError
from feynkac.core.randomness import derive_seed
from feynkac.core.threads import side_by_side
from feynkac.pde.bounds import recursion
from feynkac.pde.bounds.claims import Claim
from feynkac.pde.bounds.schedules import Schedule
from feynkac.pde.candidate import Network
from feynkac.pde.paths import BATCH

LARGEST_RECORD = 30_000_000
"""Numbers that a batch may keep for its way back."""
FEWEST_PATHS = 8


@dataclass(frozen=True)
class Bounds:
    """Samples of the lower and the upper bound."""

    means: tuple[ExponentialMean, ...]
    least_factor: np.ndarray

    def __add__(self, other: Bounds) -> Bounds:
        means = tuple(map(add, self.means, other.means, strict=True))
        return Bounds(means, np.minimum(self.least_factor, other.least_factor))

    @property
    def count(self) -> int:
        """Of paths."""
        return self.means[0].average.count


@dataclass(frozen=True)
class Sampler:
    """A candidate on one scheme, from one point."""

    network: Network
    claim: Claim
    schedule: Schedule
    start: np.ndarray
    seed: tuple[int, ...]
    centre: float = 0.0
    """A first guess at the value."""

    @property
    def paths(self) -> int:
        """In one batch."""
        problem = self.schedule.problem
        record = len(self.schedule.table().times) * (problem.dimension + problem.noises + 12)
        if record * FEWEST_PATHS > LARGEST_RECORD:
            raise ProblemError(
                f"a certificate with {self.schedule.steps:,} steps in dimension "
                f"{problem.dimension:,} would not fit in memory; ask for fewer steps"
            )
        return min(BATCH, LARGEST_RECORD // record)

    @property
    def deviations(self) -> float:
        """Standard errors that give 99% confidence."""
        return TWO_SIDED_99 if all(self.claim.sides) else ONE_SIDED_99

    def batch(self, *path: int, bridges: recursion.Bridges | None = None) -> recursion.Sample:
        """One batch, as NumPy arrays."""
        schedule, seed = self.schedule, derive_seed(*self.seed, *path)
        if bridges is None:
            directions = np.zeros((self.paths, schedule.problem.noises))
            bridges = recursion.Bridges(directions, np.zeros(self.paths))
        arguments = (schedule.problem, self.network, self.claim, schedule.table(), self.start, seed)
        return jax.tree.map(np.asarray, recursion.sample(self.paths, *arguments, bridges))

    def bounds(self, paths: float, *path: int) -> Bounds:
        """From at least this many fresh paths."""

        def draw(index: int) -> Bounds:
            batch = self.batch(*path, index)
            sides = zip(batch.ends.T, self.claim.tilts, batch.controls.T, strict=True)
            means = tuple(ExponentialMean.of(x, tilt, self.centre, c) for x, tilt, c in sides)
            if not all(np.isfinite(mean.average.fourths).all() for mean in means):
                raise DivergenceError("the moments of the sampled bounds overflow")
            return Bounds(means, batch.least_factor.min(axis=0))

        return reduce(add, side_by_side(draw, self._batches(paths)))

    def limits(self, bounds: Bounds, deviations: float) -> np.ndarray:
        """(low, high). A side is infinite unless a theorem gives it."""
        valid = np.array(self.claim.sides) & self.is_ordered(bounds)
        limits = [bounds.means[0].limit(-deviations), bounds.means[1].limit(deviations)]
        return np.where(valid, limits, [-math.inf, math.inf])

    @property
    def is_linear(self) -> bool:
        """Whether the steps are linear, and so need not be increasing."""
        return self.claim.affine and self.schedule.problem.obstacle is None

    def is_ordered(self, bounds: Bounds | recursion.Sample) -> np.ndarray:
        """Whether each side's steps were increasing, or need not be."""
        return ~np.any(np.atleast_2d(bounds.least_factor) < 0, axis=0) | self.is_linear

    def pull(self, batch: recursion.Sample) -> float:
        """The root of the largest sum of h |f_z|^2, if paths are weighted by f_z, not steered."""
        squares = self.schedule.table().ahead @ np.nan_to_num(batch.rows.steepness) ** 2
        return math.sqrt(squares.max()) if self.schedule.explicit else 0.0

    def halving(self, paths: float, *path: int) -> Average:
        """How much the middle of the bounds falls when the step is halved."""
        coarse, fine = (replace(self, schedule=schedule) for schedule in self.schedule.halved())
        sides = np.array(self.claim.sides) / sum(self.claim.sides)

        def terms(sampler: Sampler, index: int) -> np.ndarray:
            batch = sampler.batch(*path, index)
            ends = zip(batch.ends.T, self.claim.tilts, strict=True)
            excess = np.array([ExponentialMean.terms(x, tilt, self.centre) for x, tilt in ends])
            return sides @ (excess - batch.controls.T)

        return average(lambda i: terms(coarse, i) - terms(fine, i), fine._batches(paths))

    def with_claim(self, **changes: float) -> Sampler:
        """With new values for some fields of `claim`."""
        return replace(self, claim=replace(self.claim, **changes))

    def _batches(self, paths: float) -> range:
        return range(max(math.ceil(paths / self.paths), 1))
