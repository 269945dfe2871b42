"""Finding the points that lie outside the region where a solution's surfaces were learned.

That region is estimated from simulated paths, separately for each interval of time. A point is
outside it if any of several statistics lies beyond the range that the paths give that statistic.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri
lazy from scipy.interpolate import make_interp_spline

from feynkac.api.kinds import kind_of
from feynkac.core.precision import precision
from feynkac.core.randomness import draw_seed, stream
lazy from feynkac.fbsde.audit import coarser
lazy from feynkac.pde.paths import starts
lazy from feynkac.pde.solution import PDESolution
lazy from feynkac.report.pde import sampled

INTERVAL_COUNT = 16
MAX_TIMES_PER_INTERVAL = 3
MIN_PATHS, MAX_PATHS = 128, 1024
MAX_ENTRIES = 10_000_000
"""Times, paths and coordinates, multiplied, that the sample aims to stay under."""
MAX_WHITENED_DIMENSION = 256
TAIL_PROBABILITY = 0.002
"""The chance that a point on a path is flagged, if the statistics have normal tails."""
_STREAM = 91


class PathSample(NamedTuple):
    """`states` has shape (times, paths, coordinates). `times` increases from 0 to the horizon."""

    times: np.ndarray
    states: np.ndarray


def find_extrapolated_rows(result: Any, t: np.ndarray, *states: np.ndarray) -> np.ndarray:
    """Whether each row is outside the learned region. `states` are the arguments after `t`."""
    kind = kind_of(result.problem).name
    flags = np.zeros(len(t), bool)
    if kind == "market" and result.network is None:  # The surfaces are a closed form.
        return flags
    sample, points = _SAMPLERS[kind](result), _join_coordinates(1, *states)
    value_function = getattr(result, "value", None)
    edges = np.linspace(0, result.problem.horizon, INTERVAL_COUNT + 1)
    intervals = np.searchsorted(edges[1:-1], t)
    for interval in np.unique(intervals):
        rows = np.flatnonzero(intervals == interval)
        reference = _select_times(sample, *edges[interval : interval + 2])
        flags[rows] = _find_outliers(reference, t[rows], points[rows], value_function)
    return flags


def _select_times(sample: PathSample, start: float, end: float) -> PathSample:
    """A few times that enclose the interval, so that drift within it is inside the range."""
    rounding = 1e-9 * end
    first = max(np.searchsorted(sample.times, start + rounding) - 1, 0)
    last = min(np.searchsorted(sample.times, end - rounding), len(sample.times) - 1)
    indices = np.unique(np.linspace(first, last, MAX_TIMES_PER_INTERVAL).round().astype(int))
    return PathSample(sample.times[indices], sample.states[indices])


def _find_outliers(
    sample: PathSample, t: np.ndarray, points: np.ndarray, value_function: Callable[..., Any] | None
) -> np.ndarray:
    time_count, path_count, dimension = sample.states.shape
    states = sample.states.swapaxes(0, 1).reshape(-1, dimension)
    times = np.tile(sample.times, path_count)
    is_logarithmic = _find_lognormal_columns(states)
    reference, query = (_take_logarithms(x, is_logarithmic) for x in (states, points))
    flags = _find_out_of_range(reference, query)

    # In many dimensions, a point can be typical in each coordinate but not in their combination.
    if dimension > 1:
        centre, scale = reference.mean(axis=0), reference.std(axis=0)
        scale = np.where(np.ptp(reference, axis=0) > 0, scale, np.inf)
        reference, query = (reference - centre) / scale, (query - centre) / scale
        flags |= _find_out_of_range(reference.mean(1, keepdims=True), query.mean(1, keepdims=True))
        # Distances are calibrated on other paths than those that gave the correlations.
        split = time_count * (path_count // 2)
        whiten = _fit_whitening(reference[:split])
        distances, queried = (np.linalg.norm(whiten(x), axis=1) for x in (reference[split:], query))
        flags |= queried > _estimate_range(distances[:, None])[1]
    if value_function is not None and len(rows := np.flatnonzero(~flags)):
        values = value_function(times, states).reshape(len(times), -1)
        queried = value_function(t[rows], points[rows]).reshape(len(rows), -1)
        flags[rows] = _find_out_of_range(values, queried)
    return flags


def _estimate_range(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's limits, extended from its 10% and 1% quantiles as for a normal tail."""
    z_score = -ndtri(TAIL_PROBABILITY / (2 * samples.shape[1]))
    extension = (z_score - ndtri(0.99)) / (ndtri(0.99) - ndtri(0.9))
    lowest, low, high, highest = np.quantile(samples, [0.01, 0.1, 0.9, 0.99], axis=0)
    # If most paths share one value, such as a worthless option's, the two quantiles coincide.
    margin = 0.02 * (highest - lowest) + 1e-6 * np.maximum(np.abs(lowest), np.abs(highest))
    return (
        lowest - extension * (low - lowest) - margin,
        highest + extension * (highest - high) + margin,
    )


def _find_out_of_range(samples: np.ndarray, queries: np.ndarray) -> np.ndarray:
    low, high = _estimate_range(samples)
    return ~np.all((queries >= low) & (queries <= high), axis=1)


def _find_lognormal_columns(samples: np.ndarray) -> np.ndarray:
    """Positive columns whose tails are more symmetric in logarithms."""
    low, median, high = np.quantile(samples, [0.01, 0.5, 0.99], axis=0)
    return (samples.min(axis=0) > 0) & (median < ((low + high) / 2 + np.sqrt(abs(low * high))) / 2)


def _take_logarithms(x: np.ndarray, columns: np.ndarray) -> np.ndarray:
    x = x.astype(float)
    x[:, columns] = np.log(np.maximum(x[:, columns], np.finfo(float).tiny))
    return x


def _fit_whitening(standardised: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    count, dimension = standardised.shape
    if dimension > MAX_WHITENED_DIMENSION:
        return lambda x: x
    variances, axes = np.linalg.eigh(standardised.T @ standardised / count)
    matrix = axes / np.sqrt(np.maximum(variances, 0) + dimension / count)
    return lambda x: x @ matrix


def _join_coordinates(batch_axes: int, *arrays: np.ndarray) -> np.ndarray:
    return np.concatenate([x.reshape(*x.shape[:batch_axes], -1) for x in arrays], axis=-1)


def _choose_path_count(entries_per_path: int) -> int:
    return int(np.clip(MAX_ENTRIES // entries_per_path, MIN_PATHS, MAX_PATHS))


def _sample_pde_states(solution: Any) -> PathSample:
    times = np.linspace(0, solution.problem.horizon, 2 * INTERVAL_COUNT + 1)
    count = _choose_path_count(len(times) * solution.problem.dimension)
    # `Regression` trains on paths that the driver steers. The named methods train on plain ones.
    is_regression = type(solution) is PDESolution and solution._own is None
    if is_regression and solution._budget.setting.survey.steered:
        return PathSample(times, _sample_steered_states(solution, times, count))
    return PathSample(times, np.stack(sampled(solution, times, count).states))


def _sample_steered_states(solution: Any, times: np.ndarray, count: int) -> np.ndarray:
    """Each path is recorded at a few times of its own, and is interpolated linearly to `times`."""
    setting, rng = solution._budget.setting, stream(solution.options.seed, _STREAM)
    states: list[np.ndarray] = []
    while len(states) < count:
        points = setting.survey.origin.points(setting.problem, rng)
        with precision(setting.dtype):
            paths = setting.walk(starts(0.0, points), draw_seed(rng), jitter=1.0, proposal=None)
        knots = np.pad(paths.time, [(0, 0), (1, 1)], constant_values=(0, times[-1]))
        nodes = np.concatenate([points[:, None], paths.point, paths.last_point[:, None]], axis=1)
        for path_knots, path_nodes in zip(knots, nodes, strict=True):
            increasing, indices = np.unique(path_knots, return_index=True)
            states.append(make_interp_spline(increasing, path_nodes[indices], k=1)(times))
    return solution.problem.process.state(np.stack(states, axis=1))


def _sample_controlled_paths(solution: Any) -> PathSample:
    paths = solution.simulate(_choose_path_count(128 * solution.problem.dimension))
    return PathSample(paths.times, paths.states.swapaxes(0, 1))


def _sample_fbsde_paths(solution: Any) -> PathSample:
    audit, rng = solution.audit, stream(solution.options.seed, _STREAM)
    decoupled = coarser(audit.frozen)
    count = _choose_path_count(decoupled.steps * solution.problem.dimension)
    batches = [decoupled.wander(rng, audit.point) for _ in range(math.ceil(count / decoupled.rows))]
    return PathSample(batches[0].times, np.concatenate([batch.x for batch in batches], axis=1))


def _sample_market_paths(solution: Any) -> PathSample:
    # `simulate` also prices each step, at up to about twenty evaluations of the network.
    entries = solution.certificate.steps * solution.problem.initial_positions.size
    paths = solution.simulate(_choose_path_count(40 * entries))
    return PathSample(paths.times, _join_coordinates(2, paths.positions, paths.w).swapaxes(0, 1))


_SAMPLERS = {
    "pde": _sample_pde_states,
    "nonlinear": _sample_pde_states,
    "control": _sample_controlled_paths,
    "game": _sample_controlled_paths,
    "fbsde": _sample_fbsde_paths,
    "market": _sample_market_paths,
}
