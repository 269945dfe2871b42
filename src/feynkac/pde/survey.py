"""A first look at a problem along plain paths. It finds every scale, and refuses bad functions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from feynkac.core.errors import ProblemError
from feynkac.core.options import Options
from feynkac.core.precision import double_if, epsilon, in_enough_precision
from feynkac.core.randomness import draw_seed
from feynkac.core.tolerance import Tolerance
from feynkac.core.validation import summary
from feynkac.pde.branches import Branches, find_branches, measure_curvature
from feynkac.pde.candidate import LEADING_DIRECTIONS, LEVEL_DEGREE, Network, Scales, Weights
from feynkac.pde.geometry import LONGEST_WHITENED, Cloud, leading_directions
from feynkac.pde.mode_search import ShiftSimulator
from feynkac.pde.origin import Origin
from feynkac.pde.paths import Reading, probe, starts, walk
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.rare import Rarity, amplified, rarity
from feynkac.pde.schemes import Scheme
from feynkac.pde.steering import fastest_rate, measure_diffusion_rate, steering_effect
from feynkac.pde.stretches import BLOCKS, Grid
from feynkac.pde.tails import TailAnalysis, analyse_tail, has_suspect_tail
from feynkac.pde.time_nodes import (
    GROUP_SIZE,
    TimeNodes,
    average_over_blocks,
    find_time_nodes,
    tabulate_blocks,
)

# How far the payoff is from its tangents over short hops, relative to its change over them.
KINKED, JUMPING = 0.01, 0.3
# Directions that the survey did not single out still learn, at this share of the full rate.
OTHER_DIRECTIONS = 0.1
FINEST_FIRST_GRID = 128


@dataclass(frozen=True)
class Survey:
    """What the plain paths showed."""

    origin: Origin
    scales: Scales
    grid: Grid
    """The coarsest grid worth trying."""
    covectors: np.ndarray
    """(2, d) or (1, d): the slopes that the solution most likely has."""
    unvisited: np.ndarray
    jumps: bool
    steered: bool
    """Whether the driver's dependence on the slope changes the solution's size."""
    memory: float
    """The time over which paths, or the value, forget where they were."""
    size: float
    """The mean magnitude of what a path earns."""
    unseen: Rarity
    dispersion: np.ndarray
    """(2,): the mean square of the standardised coordinates at the start, and its change."""
    may_cancel: bool = True
    """False if the earnings vary but have one sign, so that the value cannot be zero."""
    is_uninformative: bool = False
    """Whether a payoff that depends on the state was constant on every path that was tried."""
    is_unbounded: bool = False
    """See `Branches.is_unbounded`."""

    def needs_double_precision(self, tolerance: Tolerance) -> bool:
        """Whether float32 rounding would be felt in the tolerance, or would swamp the slopes."""
        scales = self.scales
        magnitude = np.abs(scales.level).sum() + scales.spread
        aim = max(tolerance.atol, tolerance.rtol * self.size)
        reach = np.max((np.abs(scales.centre[0]) + np.abs(scales.centre[1])) / scales.width)
        return bool(0 < aim < 2e-5 * magnitude or scales.spread < 1e-4 * magnitude or reach > 1e4)


def in_suitable_precision(
    start: Callable[[Options], Any], problem: SemilinearPDE, origin: Origin, options: Options
) -> Any:
    """The run that `start` surveys. Its options ask for float64 where float32 would not do."""

    def surveyed(options: Options) -> Any:
        double_if(origin.drowns_in_single_precision(problem))
        run = start(options)
        double_if(run.survey.needs_double_precision(Tolerance.of(options, run.survey.size)))
        return run

    return in_enough_precision(surveyed, options)


def survey(
    problem: SemilinearPDE,
    blank: Network,
    scheme: Scheme,
    origin: Origin,
    options: Options,
    rng: np.random.Generator,
) -> tuple[Survey, Branches | None]:
    """Survey from `origin`, and search for the branches of a steered problem.

    `blank` only has the network's shapes, so that programs are shared.
    """
    nodes = find_time_nodes(problem, origin.time, origin.point) if scheme.refinable else None
    double_if(nodes is not None)
    table = tabulate_blocks(np.linspace(origin.time, problem.horizon, BLOCKS + 1), nodes)
    times, u, per_block = _plain_paths(problem, blank, scheme, origin, table, rng)
    length = problem.horizon - origin.time
    elapsed = (times - origin.time) / length
    independent = problem.process.exact and origin.loading.ndim == 2
    # A gradient driver can read the slope, and steer, across directions that noise barely enters.
    degenerate = problem.gradient_driver and origin.frame.rank < problem.dimension
    cloud = Cloud.of(u, elapsed, independent, epsilon(), 0.2 if degenerate else 0.0)

    read = partial(probe, problem, blank)

    end = read(problem.horizon, u[:, -1])
    require_finite(problem, str(problem.terminal), end.payoff, problem.horizon, u[:, -1])
    apart = u[:, -1] - np.roll(u[:, -1], 1, axis=0)
    roughness = roughness_of(end, read(problem.horizon, u[:, -1] - 0.04 * apart), -0.04 * apart)
    read_pointwise, read = read, read if nodes is None else average_over_blocks(read, table)
    earned, readings = _earnings(problem, read, times, u, end.payoff)

    shrinkage, steering = steering_effect(read, times, u, earned, readings, end, cloud)
    spread = shrinkage * float(np.sqrt(earned.var(axis=1).mean()))
    level = earned.mean(axis=1)
    unseen = rarity(read, times, u, level)
    rare = unseen.size if unseen.alone else 0.0
    stiffness = length * max(fastest_rate(readings, u, cloud), steering)

    substep_count = 1 if problem.process.exact else max(4 * per_block, math.ceil(stiffness / 4))
    # In the tail, an Euler step of the coarsest coupled grid must change the diffusion but little.
    tail_grid = min(
        math.ceil(4 * length * measure_diffusion_rate(problem, origin)), FINEST_FIRST_GRID
    )
    substep_count = max(substep_count, tail_grid)
    create_simulator = partial(ShiftSimulator, problem, origin, table, substep_count, level[1:])
    branches = tail = None
    if curvature := measure_curvature(problem, read_pointwise, times, u, level):
        branches = find_branches(create_simulator(), curvature, rng)
    elif has_suspect_tail(problem, earned[0], unseen):
        tail = analyse_tail(create_simulator(), options.atol or 0.0, options.rtol, rng)
    is_uninformative = tail is not None and tail.allowance.size == math.inf
    if tail is None or is_uninformative:
        tail = TailAnalysis(amplified(unseen, read, times, u, level))
    # Far from the plain paths, the candidate's terms are many times the weighted earnings.
    double_if(tail.proposal is not None)

    # Sampling the source at random times is noisy even if the paths are not.
    in_time = length / BLOCKS * np.std([reading.source.mean() for reading in readings]) / 10
    spread = max(spread, rare / 30, tail.standard_deviation, in_time, 1e-6 * np.abs(level).max())
    spread = spread or 1.0
    jumps = roughness > JUMPING
    slopes = [
        end.payoff_slope,
        *(r.source_slope[k::BLOCKS] * length / 2 for k, r in enumerate(readings)),
    ]
    white_slopes = cloud.whiten_slopes(np.concatenate(slopes))
    if jumps:  # Derivatives miss a jump; a regression on the state does not.
        fitted = (end.payoff - end.payoff.mean()) @ cloud.whiten(u[:, -1] - u[:, -1].mean(axis=0))
        white_slopes = np.vstack([white_slopes, fitted / np.sqrt(len(u))])

    payoffs = np.array([reading.payoff for reading in (*readings, end)])
    readable = not jumps and np.isfinite(payoffs).all() and payoffs.std() > 1e-30
    scales_with, covectors = input_scales(origin.time, length, cloud, white_slopes, jumps, rng)
    scales = scales_with(
        payoff=_payoff_scales(payoffs, spread) if readable else np.zeros(3),
        level=fit_level(elapsed, level[-1] + shrinkage * (level - level[-1])),
        level_size=np.float64(max(spread, np.sqrt(shrinkage) * level.std())),
        spread=np.float64(spread),
    )
    grading = 3.0 if jumps else 1.7 if roughness > KINKED else 1.0
    per_block = max(per_block, 0 if nodes is None else nodes.segment_count)
    per_block = max(per_block, 0 if tail.proposal is None else tail_grid)
    per_block = scheme.first_grid(stiffness * grading, per_block)
    grid = Grid(per_block, grading=grading, nodes=nodes, proposal=tail.proposal)
    size = max(shrinkage * float(np.abs(earned[0]).mean()), rare / 20, spread / 100)
    is_one_signed = earned[0].min() >= 0 or earned[0].max() <= 0
    found = Survey(
        origin,
        scales,
        grid,
        covectors,
        cloud.unvisited,
        jumps,
        shrinkage < 1,
        length / max(stiffness, 1),
        tail.mean_magnitude or size,
        tail.allowance,
        np.polynomial.polynomial.polyfit(elapsed, np.mean(u.var(axis=0) / cloud.width**2, 1), 1),
        may_cancel=not (is_one_signed and (np.ptp(earned[0]) > 0 or tail.allowance.size > 0)),
        is_uninformative=is_uninformative,
        is_unbounded=branches is not None and branches.is_unbounded,
    )
    return found, branches


def input_scales(
    start: float,
    length: float,
    cloud: Cloud,
    white_slopes: np.ndarray,
    jumps: bool,
    rng: np.random.Generator,
) -> tuple[Callable[..., Scales], np.ndarray]:
    """`Scales` with its fields for time and state filled in, and the survey's `covectors`."""
    axes, shares, other_share = leading_directions(white_slopes, rng)
    learning_share = (1 if jumps else OTHER_DIRECTIONS**2) / len(cloud.width)
    scales_with = partial(
        Scales,
        start=np.float64(start),
        horizon=np.float64(length),
        centre=cloud.centre,
        width=cloud.width,
        whitening=cloud.whitening,
        leading=axes * np.sqrt(np.maximum(shares - other_share, learning_share)),
        others=np.sqrt([other_share, max(other_share, learning_share)]),
    )
    return scales_with, cloud.covectors(axes.T[:2])


def blank_network(dimension: int, width: int) -> Network:
    """The zero function."""
    zero, one = np.float64(0), np.float64(1)
    scales = Scales(
        start=zero,
        horizon=one,
        centre=np.zeros((2, dimension)),
        width=np.full(dimension, 1e15),
        whitening=np.zeros((dimension,) * (2 if dimension <= LONGEST_WHITENED else 1)),
        leading=np.zeros((dimension, min(dimension, LEADING_DIRECTIONS))),
        others=np.array([zero, one]),
        payoff=np.zeros(3),
        level=np.zeros(LEVEL_DEGREE + 1),
        level_size=one,
        spread=one,
    )
    return Network(scales, Weights.random(np.random.default_rng(0), scales, width))


def _plain_paths(
    problem: SemilinearPDE,
    blank: Network,
    scheme: Scheme,
    origin: Origin,
    table: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, int]:
    """Times (BLOCKS + 1,), points (paths, BLOCKS + 1, d), and the coarsest grid that may do."""
    coarsest = 1
    while True:
        grid = Grid(scheme.first_grid(0, coarsest if problem.process.exact else 8 * coarsest))
        if (segment_count := table.shape[1] - 1) > 1:
            grid = _align_blocks(table, math.ceil(grid.per_block / GROUP_SIZE / segment_count))
        batches = [
            walk(
                problem,
                blank,
                scheme,
                grid,
                starts(origin.time, origin.points(problem, rng)),
                draw_seed(rng),
            )
            for _ in range(4 if problem.dimension <= LONGEST_WHITENED else 1)
        ]
        times = np.append(np.asarray(batches[0].time, float)[0], problem.horizon)
        u = np.concatenate(
            [np.hstack([b.point, np.asarray(b.last_point)[:, None]]) for b in batches], dtype=float
        )
        if np.isfinite(u).all():
            return times, u, coarsest
        coarsest = 8 * coarsest
        if problem.process.exact or coarsest > FINEST_FIRST_GRID:
            block = int(np.argmin(np.isfinite(u).all(axis=(0, 2))))
            raise ProblemError(
                f"the process leaves the finite numbers by t = {times[block]:g}. Steps can cross a "
                "boundary that the exact process respects, so define drift and diffusion "
                "everywhere: write sqrt(maximum(x, 0)) for sqrt(x)"
            )


def _align_blocks(table: np.ndarray, group_count: int) -> Grid:
    """Return a grid whose blocks are the rows of `table`, with `group_count` groups a segment."""
    times = np.append(table[:, :-1], table[-1, -1])
    nodes = TimeNodes(times, np.linspace(0, 1, len(times)))
    return Grid(GROUP_SIZE * group_count * (table.shape[1] - 1), nodes=nodes)


def require_finite(
    problem: SemilinearPDE, name: str, values: np.ndarray, t: float, u: np.ndarray, more: str = ""
) -> None:
    """Refuse the function `name` if one of its `values`, at the points u, is not finite."""
    bad = ~np.isfinite(values)
    if bad.any():
        raise ProblemError(
            f"{name} must be finite wherever paths go; it is {values[bad][0]} at t = {t:g}, "
            f"x = {summary(problem.process.state(u[bad][0]))}{more}"
        )


def roughness_of(here: Reading, there: Reading, hop: np.ndarray) -> float:
    """The figure that `KINKED` and `JUMPING` are compared with."""
    change = np.nan_to_num(there.payoff - here.payoff, posinf=0, neginf=0)
    miss = change - np.sum((here.payoff_slope + there.payoff_slope) * hop, axis=1) / 2
    return float(np.linalg.norm(miss) / np.linalg.norm(change)) if change.any() else 0.0


def _earnings(
    problem: SemilinearPDE, read: Any, times: np.ndarray, u: np.ndarray, payoff: np.ndarray
) -> tuple[np.ndarray, list[Reading]]:
    """What each path earns from each time on, with the driver read at the mean value and z = 0."""
    earned, readings = [payoff], []
    for block in reversed(range(BLOCKS)):
        t, h, y = times[block], times[block + 1] - times[block], earned[-1]
        mean = y.mean()
        reading = read(t, u[:, block], mean)
        if h > 0:
            name = str(problem.driver or problem.gradient_driver)
            require_finite(problem, name, reading.source, t, u[:, block], f", y = {mean:g}, z = 0")
            exponent = min(reading.rate.mean() * h, 1.0)
            damping = np.expm1(exponent) / exponent if exponent else 1.0
            y = mean + np.exp(exponent) * (y - mean) + h * damping * reading.source
        earned.append(y)
        readings.append(reading)
    return np.array(earned[::-1]), readings[::-1]


def _payoff_scales(payoffs: np.ndarray, spread: float) -> np.ndarray:
    gain = np.clip(payoffs.std() / spread - 1, 0, 20)
    return np.array([payoffs[-1].mean(), 1 / payoffs.std(), gain])


def fit_level(elapsed: np.ndarray, level: np.ndarray) -> np.ndarray:
    """`Scales.level`, from the mean value at some shares of the horizon."""
    # A coarse scheme has fewer distinct times than the polynomial has coefficients.
    dense = np.linspace(0, 1, 33)
    return np.polynomial.legendre.legfit(
        2 * dense - 1, np.interp(dense, elapsed, level), LEVEL_DEGREE
    )
