"""Branches of a steered PDE: distinct local optima of the control problem behind its driver.

With f = c |z|^2 / 2 the value is log E exp(c R) / c for earnings R, and each mode of that tilted
distribution is a branch. Policy iteration finds the nearest one, and its audit sees no other. So
the modes are searched for directly, and the steered paths are checked to visit each of them.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.degrees import degree_in
from feynkac.pde.approximations import AbstractApproximation
from feynkac.pde.candidate import Scales
from feynkac.pde.frames import row_times
from feynkac.pde.mode_search import MAX_DISTANCE, ShiftSimulator, compute_norms, find_modes
from feynkac.pde.paths import Reading, coefficients_at
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.stretches import Grid
from feynkac.pde.time_nodes import TimeNodes

MIN_LOG_GAIN = 2.5
"""A payoff that raises c R by less than this cannot move much mass beyond the plain paths."""
MIN_DISTANCE = 2.5
"""Plain paths reach modes within this many standard deviations."""
LOG_MASS_RANGE = 14.0
"""Branches whose mass is below exp(-LOG_MASS_RANGE) of the largest are dropped."""
SAMPLE_COUNT, MIN_EFFECTIVE_SAMPLE_SIZE = 1024, 10
FORK_GRID = 8


class Curvature(NamedTuple):
    """The driver's secant curvature c in z."""

    value: float
    is_quadratic: bool


class BranchMixture(AbstractApproximation):
    """The soft maximum (minimum if c < 0) of k branches.

    With s = slope.(u - point), a branch is exact for the payoff value + s - concavity s^2 / 2.
    """

    curvature: Any
    times: Any
    """(n,)."""
    values: Any
    variances: Any
    """Both (n, k). The second is the variance that s has still to gain."""
    points: Any
    slopes: Any
    """Both (n, k, d)."""
    concavities: Any
    """(k,)."""

    def __call__(self, t: Array, u: Array) -> tuple[Array, Array]:
        weights = jnp.maximum(1 - jnp.abs(self._locate_time(t) - np.arange(len(self.times))), 0)
        tables = (self.values, self.variances, self.points, self.slopes)
        values, variances, points, slopes = (jnp.tensordot(weights, x, 1) for x in tables)
        s, c = jnp.sum(slopes * (u - points), axis=1), self.curvature
        spreading = 1 + c * self.concavities * variances
        damping = self.concavities * s / spreading
        exponents = c * (values + s * (1 - damping / 2)) - jnp.log(spreading) / 2
        slope = (jax.nn.softmax(exponents) * (1 - damping)) @ slopes
        return jax.nn.logsumexp(exponents) / c, slope

    def _locate_time(self, t: Array) -> Array:
        return (t - self.times[0]) / (self.times[-1] - self.times[0]) * (len(self.times) - 1)

    def adapt_scales(self, scales: Scales) -> Scales:
        """Return `scales` recentred and widened, so that inputs are of order one on each branch."""
        low, high = self.points.min(axis=1), self.points.max(axis=1)
        centre = np.polynomial.polynomial.polyfit(scales.elapsed(self.times), (low + high) / 2, 1)
        factor = np.maximum((high - low).max(axis=0) / scales.width / 4, 1)
        travel = np.abs(self.points[-1] - scales.centre.sum(axis=0)).max(axis=0) / scales.width
        return replace(
            scales,
            centre=centre,
            width=scales.width * factor,
            whitening=(scales.whitening.T / factor).T,
            payoff=scales.payoff * [1, 1 / max(travel.max() / 2, 1), 0],
        )


class Branches(NamedTuple):
    """The k branches that the search found."""

    mixture: BranchMixture
    end_points: np.ndarray
    """(k, paths, d): where each branch's paths end."""
    log_weights: np.ndarray
    """(k, paths): terms whose exponential mean is the branch's part of exp(c v)."""
    is_unbounded: bool
    """Whether the gain still outgrows the steering cost at the limit of the search."""
    separation: float
    """The largest distance between two of the modes, in standard deviations."""

    def refine_grid(self, grid: Grid) -> Grid:
        """Return a grid that resolves the fork, which paths leave within T / separation^2."""
        grid = grid._replace(per_block=max(grid.per_block, FORK_GRID))
        if grid.nodes is not None or self.separation < 5:
            return grid
        start, end = self.mixture.times[[0, -1]]
        fractions = np.array([0, 2 / self.separation**2, 12 / self.separation**2, 1])
        nodes = TimeNodes(start + (end - start) * fractions, np.array([0, 0.3, 0.6, 1]))
        return grid._replace(nodes=nodes)

    def estimate_bias(self, value: float, end_points: np.ndarray, metric: np.ndarray) -> float:
        """Bound the error in `value` from branches that steered paths visit too rarely.

        `end_points` are those paths' last points, and `metric` is the scales' whitening.
        """
        c, log_masses, frequencies = float(self.mixture.curvature), [], []
        steered = row_times(end_points[None], metric[None])[0]
        for points, log_weights in zip(self.end_points, self.log_weights, strict=True):
            points = row_times(points[None], metric[None])[0]
            direction = points.mean(axis=0) - steered.mean(axis=0)
            threshold = np.quantile(points @ direction, 0.1)
            log_mass = np.logaddexp.reduce(log_weights[points @ direction >= threshold])
            log_masses.append(log_mass - math.log(len(points)))
            frequencies.append(np.mean(steered @ direction >= threshold))
        masses, visits = np.array(log_masses), np.array(frequencies)
        # The visited branches calibrate the masses, which are exact only for a quadratic driver.
        log_shares = masses - masses[visits > 0.25].max(initial=c * value)
        is_missed = visits < np.exp(np.minimum(log_shares, 0)) / 4
        return float(np.logaddexp.reduce([0, *(log_shares[is_missed] + math.log(2))]) / abs(c))


def measure_curvature(
    problem: SemilinearPDE,
    read: Callable[..., Reading],
    times: np.ndarray,
    u: np.ndarray,
    levels: np.ndarray,
) -> Curvature | None:
    """Return the curvature if the driver could steer beyond the plain paths `u`, or else None."""
    driver = problem.driver or problem.gradient_driver
    if driver is None or degree_in(driver, "z", "grad") <= 1:
        return None
    few, centre = u[:128], u.mean(axis=0)
    widened = np.concatenate([centre + scale * (few - centre) for scale in (1, 3, 12)])
    midpoints, lengths = (times[1:] + times[:-1]) / 2, np.diff(times)
    end = read(times[-1], widened[:, -1])
    running = read(midpoints, widened[:, :-1], levels[:-1])
    earnings = end.payoff + running.source @ lengths
    gains = np.nan_to_num(earnings - np.median(earnings[: len(few)]), posinf=0, neginf=0)
    nearest = [x for x in np.abs(gains).reshape(3, -1) if x.any()]
    if not nearest:
        return None

    slopes = (end.payoff_slope + lengths @ running.source_slope)[:: len(widened) // 16]
    fallback = np.random.default_rng(0).choice([-1, 1], slopes.shape) / (
        np.ptp(u, axis=(0, 1)) + 1e-30
    )
    slopes = np.where(slopes.any(axis=1, keepdims=True), slopes, fallback)
    slopes = slopes / np.abs(slopes).max(axis=1, keepdims=True)
    loading = coefficients_at(problem, midpoints, centre[:-1])[1]
    z = row_times(np.broadcast_to(slopes, (len(lengths), *slopes.shape)), loading)
    norms = np.sqrt(lengths @ np.sum(z**2, axis=2))
    if not (norms > 0).any():
        return None
    slopes = (slopes[norms > 0] / norms[norms > 0, None])[:, None]
    points = np.broadcast_to(centre[:-1], (len(slopes), *centre[:-1].shape))

    def compute_secant(scale: float) -> float:
        up, flat, down = (
            read(midpoints, points, levels[:-1], sign * scale * slopes).source
            for sign in (1, 0, -1)
        )
        return float(np.nan_to_num(np.mean((up + down - 2 * flat) @ lengths) / scale**2))

    scale = float(np.median(nearest[0][nearest[0] > 0]))
    near, far = compute_secant(scale), compute_secant(100 * scale)
    is_quadratic = abs(near - far) < 0.1 * abs(near)
    # A driver k |z| has c |z| = 2 k, and steers by at most k sqrt(T) standard deviations.
    is_bounded = abs(far) < abs(near) / 30 and 50 * scale * abs(far) < 1.5
    if is_bounded or np.max(near * gains) < MIN_LOG_GAIN:
        return None
    return Curvature(near, is_quadratic)


def find_branches(
    simulator: ShiftSimulator, curvature: Curvature, rng: np.random.Generator
) -> Branches | None:
    """Search for branches. Return None if the plain paths reach all that matter."""
    c = curvature.value
    modes, objective = find_modes(simulator, lambda earnings: c * earnings, rng)
    if curvature.is_quadratic and len(modes):
        modes = modes[objective > objective[0] - 2 * LOG_MASS_RANGE]
    distances = compute_norms(modes)
    if distances.max(initial=0) < MIN_DISTANCE:
        return None
    with np.errstate(all="ignore"):
        found = [(mode, *_evaluate_branch(simulator, curvature, mode, rng)) for mode in modes]
    found = [branch for branch in found if all(np.isfinite(x).all() for x in branch)]
    is_unbounded = curvature.is_quadratic and distances[0] > 0.99 * MAX_DISTANCE
    if not found:
        return None
    modes, ends, log_weights, concavities, *tables = map(np.stack, zip(*found, strict=True))
    log_masses = np.logaddexp.reduce(log_weights, axis=1)
    kept = log_masses > log_masses.max() - LOG_MASS_RANGE
    values, variances, points, slopes = (x[kept].swapaxes(0, 1) for x in tables)
    mixture = BranchMixture(
        np.float64(c), simulator.block_times, values, variances, points, slopes, concavities[kept]
    )
    separation = float(compute_norms(modes[kept, None] - modes[kept]).max())
    return Branches(mixture, ends[kept], log_weights[kept], bool(is_unbounded), separation)


def _evaluate_branch(
    simulator: ShiftSimulator, curvature: Curvature, mode: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """Steer by the open-loop slopes of `mode` under the true driver, and return the branch."""
    c, times, count = curvature.value, simulator.block_times, simulator.limit_count(SAMPLE_COUNT)
    path = simulator.evaluate(mode[None]).points[0]
    loading = coefficients_at(simulator.problem, (times[1:] + times[:-1]) / 2, path[:-1])[1]
    z = mode / np.sqrt(np.diff(times))[:, None] / c
    if loading.ndim == 2:
        slopes = np.divide(z, loading, out=np.zeros_like(z), where=loading != 0)
    else:
        slopes = (z[:, None] @ np.linalg.pinv(np.nan_to_num(loading)))[:, 0]

    # Under any other driver the mode gives only the direction, so several magnitudes are tried.
    factors = [1.0] if curvature.is_quadratic else [0.125, 0.25, 0.5, 0.7, 1.0, 1.4, 2.0]
    shifts = np.zeros((count, *simulator.shape))
    trials = [simulator.sample(shifts, rng, factor * slopes)[0] for factor in factors]
    best = int(np.argmax([np.nan_to_num(c * x.earnings.mean(), nan=-np.inf) for x in trials]))
    paths, slopes = trials[best], factors[best] * slopes
    values, points = paths.remaining.mean(axis=0), paths.points.mean(axis=0)
    variances = np.append(np.cumsum(np.sum(mode[::-1] ** 2, axis=1))[::-1], 0) / c**2
    log_weights, concavity = np.full(count, c * values[0]), 0.0
    if curvature.is_quadratic:
        log_weights = c * (paths.earnings - paths.martingale)
        log_mass = np.logaddexp.reduce(log_weights) - math.log(count)
        precision_ratio = _measure_narrowing(paths.martingale, log_weights)
        if precision_ratio > 2 and compute_norms(mode) > MIN_DISTANCE:
            # In a well, the mean over paths is far from the value on the mode's own path.
            concavity = (precision_ratio - 1) / (c * variances[0])
            central = simulator.sample(shifts[:1], None, slopes)[0]
            values, points = central.remaining[0], central.points[0]
            log_mass += math.log(precision_ratio) / 2
        values = values + (log_mass / c - values[0]) * np.linspace(1, 0, len(values))
    padded = np.concatenate([slopes[:1], slopes, slopes[-1:]])
    tables = (values, variances, points, (padded[1:] + padded[:-1]) / 2)
    return paths.points[:, -1], log_weights, np.array(concavity), *tables


def _measure_narrowing(samples: np.ndarray, log_weights: np.ndarray) -> float:
    """Return the factor by which the weights shrink the variance, or 1 if too few samples count."""
    weights = np.exp(log_weights - np.logaddexp.reduce(log_weights))
    if not np.sum(weights**2) < 1 / MIN_EFFECTIVE_SAMPLE_SIZE:
        return 1.0
    return float(samples.var() / (weights @ (samples - weights @ samples) ** 2))
