"""The part of a bound's mean that lies where its sample has too few paths.

A candidate decides where steered paths go, and a payoff can have its mean far in the tail. So the
bounds are also evaluated on Brownian bridges whose end points cover lines in noise space. These
are stratified samples of the same means, out to 400 standard deviations.
"""

import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from feynkac.core.degrees import degree_in
from feynkac.core.entropy import ExponentialMean
from feynkac.core.randomness import stream
from feynkac.pde.borrowed import Borrowed
from feynkac.pde.bounds.recursion import Bridges, Sample
from feynkac.pde.bounds.sampling import Sampler
from feynkac.pde.paths import coefficients_at, probe

MAX_DIRECTIONS = 8
UNDERSAMPLED_DENSITY = 15.0
"""Expected paths per standard deviation. A normal tail below this density holds about 5 paths."""
UNSAMPLED_DENSITY = 0.01
"""The same for paths that the sample says nothing about."""
SAFETY_FACTOR = 2.0
"""Each stratum has only one path."""
# Standard deviations of W(T), finely spaced near zero and geometrically spaced far from it.
_EDGES = 4 * np.sinh(np.linspace(-5.3, 5.3, 257))
_RADII, _WIDTHS = (_EDGES[1:] + _EDGES[:-1]) / 2, np.diff(_EDGES)
_LOG_DENSITY = -(_RADII**2 + math.log(2 * math.pi)) / 2
# A normal peak can lie half a stratum from the nearest end point.
_LOG_WIDTHS = np.log(_WIDTHS) + _WIDTHS**2 / 8


@dataclass(frozen=True)
class TailScan:
    """Bounds along bridges. Arrays begin with the axes (directions, radii)."""

    ends: np.ndarray
    """With a last axis for the two bounds. NaN where a path is outside the theorem."""
    log_density: np.ndarray
    """Per standard deviation of the end point, under the law of the bounds' own sample."""
    is_unbounded: np.ndarray
    """(2,): whether the scan shows that no sample can give the bound."""
    noise_count: int

    @classmethod
    def from_sampler(cls, sampler: Sampler, *path: int) -> TailScan:
        """Scan the sampler's scheme and candidate, with the random stream `path`."""
        problem = sampler.schedule.problem
        lines = [
            _sample_line(sampler, direction, *path, index)
            for index, direction in enumerate(_select_directions(sampler, *path))
        ]
        ends, factors, log_ratio, payoffs, moves = map(np.array, zip(*lines, strict=True))
        # Where only the candidate overflows, the payoff stands in for the path.
        is_finite = np.isfinite(ends).all(axis=2) & np.isfinite(log_ratio)
        ends = np.where(is_finite[..., None], ends, payoffs[..., None])
        is_valid = np.isfinite(ends) & (~(factors < 0) | sampler.is_linear)

        is_constant = np.ptp(payoffs) == 0 and moves.any()
        has_no_evidence = is_constant and degree_in(problem.terminal, "x") == math.inf
        overflows = [
            problem.process.exact
            and sign * tilt >= 0
            and _grows_until_overflow(sign * (payoffs - sampler.centre))
            for sign, tilt in zip((-1, 1), sampler.claim.tilts, strict=True)
        ]
        return cls(
            np.where(is_valid, ends, np.nan),
            _LOG_DENSITY + np.where(is_finite, log_ratio, 0),
            np.array(overflows) | has_no_evidence,
            problem.noises,
        )

    def widen_limits(self, limits: np.ndarray, means: tuple[ExponentialMean, ...]) -> np.ndarray:
        """Move the `limits` of the two `means` outwards by what their samples have missed."""
        return np.array([self._widen_limit(side, limits[side], means[side]) for side in (0, 1)])

    def _widen_limit(self, side: int, limit: float, mean: ExponentialMean) -> float:
        sign, tilt, value = 2 * side - 1, mean.tilt, mean.value
        if self.is_unbounded[side] or not np.isfinite([limit, value]).all():
            return sign * math.inf
        excess = self.ends[..., side] - value
        # The logarithm of |exp(tilt excess) - 1| / |tilt|, which is what the mean averages.
        log_terms = np.log(np.abs(excess))
        if tilt:
            log_terms = np.log(np.expm1(-np.abs(tilt * excess)) / -abs(tilt))
            log_terms += np.maximum(tilt * excess, 0)
        # The margin covers the absence of a few paths that each move the mean by less than this.
        count = mean.average.count
        is_outlier = log_terms > np.log(count * mean.average.standard_error[0] / 4)
        log_masses = np.where(
            is_outlier & (sign * excess > 0), log_terms + self.log_density + _LOG_WIDTHS, -np.inf
        )
        missed, unsampled = (
            np.exp(log_masses[self.log_density < math.log(density / count)]).sum()
            for density in (UNDERSAMPLED_DENSITY, UNSAMPLED_DENSITY)
        )
        margin = abs(np.expm1(tilt * (limit - value)) / tilt if tilt else limit - value)
        # Each direction that was not scanned may hold as much as those that were.
        if self.noise_count > 1 and unsampled * max(self.noise_count / len(excess), 1) > margin:
            return sign * math.inf
        offset = sign * (margin + SAFETY_FACTOR * missed)
        if not tilt:
            return value + offset
        return value + np.log1p(tilt * offset) / tilt if tilt * offset > -1 else sign * math.inf


def _sample_bridges(
    sampler: Sampler, directions: np.ndarray, radii: np.ndarray, *path: int
) -> Sample:
    """Return a batch whose first paths end `radii` standard deviations along unit `directions`."""
    rows = np.arange(sampler.paths) % len(radii)
    duration = np.ptp(sampler.schedule.times)
    bridges = Bridges(directions[rows], radii[rows] * math.sqrt(duration))
    return sampler.batch(*path, bridges=bridges)


def _sample_line(sampler: Sampler, direction: np.ndarray, *path: int) -> list[np.ndarray]:
    """Return, by radius: ends, least factors, log ratio, payoff, and whether noise moved X."""
    last, parts = sampler.schedule.table().last, []
    for first in range(0, len(_RADII), sampler.paths):
        radii = _RADII[first : first + sampler.paths]
        batch = _sample_bridges(sampler, np.tile(direction, (len(radii), 1)), radii, *path, first)
        points, payoffs = batch.rows.point[last], batch.rows.value[last]
        moves = np.any(points != points[0], axis=1)
        columns = batch.ends, batch.least_factor, batch.log_ratio, payoffs, moves
        parts.append([column[: len(radii)] for column in columns])
    return [np.concatenate(column, dtype=float) for column in zip(*parts, strict=True)]


def _select_directions(sampler: Sampler, *path: int) -> list[np.ndarray]:
    """Return distinct unit vectors in noise space along which the payoff changes, near or far."""
    problem, count = sampler.schedule.problem, sampler.paths
    if problem.noises == 1:
        return [np.ones(1)]
    trials = _normalise_rows(stream(*sampler.seed, *path).standard_normal((count, problem.noises)))
    radii = math.sqrt(problem.noises) * np.geomspace(1, 60, count)
    batch, last = _sample_bridges(sampler, trials, radii, *path), sampler.schedule.table().last
    points, payoffs = batch.rows.point[last].astype(float), batch.rows.value[last]

    times = np.full(count, float(problem.horizon))
    gradients = probe(problem, Borrowed(), times, points).payoff_slope
    diffusion = coefficients_at(problem, times, points)[1]
    z = gradients * diffusion if diffusion.ndim == 2 else (gradients[:, None] @ diffusion)[:, 0]
    z = np.nan_to_num(z, posinf=0, neginf=0)
    steepest = _normalise_rows(z[np.argsort(-np.linalg.norm(z, axis=1))])
    principal = np.linalg.svd(steepest, full_matrices=False)[2][0]
    # A payoff that jumps has no useful gradient, but its outliers share a direction.
    departures = np.nan_to_num(np.abs(payoffs - np.nanmedian(payoffs[: count // 4])))
    is_outlier = (departures >= np.quantile(departures, 0.9, method="lower")) & (departures > 0)

    selected = [principal]
    for direction in (*_normalise_rows(is_outlier[None] @ trials), *steepest):
        if direction.any() and np.abs(np.array(selected) @ direction).max() < 0.99:
            selected.append(direction)
    return selected[:MAX_DIRECTIONS]


def _normalise_rows(rows: np.ndarray) -> np.ndarray:
    return np.nan_to_num(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def _grows_until_overflow(payoffs: np.ndarray) -> bool:
    """Whether payoff times density still grows where a line's payoff overflows."""
    largest = float(jnp.finfo(jnp.result_type(float)).max)
    profile = np.log(np.clip(payoffs, 0, largest)) + _LOG_DENSITY
    for outward in (np.flatnonzero(_RADII > 0), np.flatnonzero(_RADII < 0)[::-1]):
        for line, values in zip(profile[:, outward], payoffs[:, outward], strict=True):
            for first in np.flatnonzero(values == np.inf)[:1]:
                if np.any(np.diff(line[max(first - 2, 0) : first + 1]) > 0):
                    return True
    return False
