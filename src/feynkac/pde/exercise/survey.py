"""A first look at a stopping problem, along paths that never stop. It finds every scale."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from feynkac.core.errors import ProblemError
from feynkac.core.precision import epsilon
from feynkac.core.randomness import draw_seed
from feynkac.pde import timetables
from feynkac.pde.borrowed import Borrowed
from feynkac.pde.exercise.importance import WIDENING, select_basis
from feynkac.pde.exercise.network import Continuation, random_weights
from feynkac.pde.exercise.rewards import rewards_at
from feynkac.pde.exercise.walking import ROWS, Trace, Walker, paths_in_trace, starting_points
from feynkac.pde.geometry import Cloud
from feynkac.pde.origin import Origin
from feynkac.pde.paths import Reading, probe
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.rare import rarity
from feynkac.pde.steering import fastest_rate
from feynkac.pde.stretches import BLOCKS, Grid
from feynkac.pde.survey import (
    JUMPING,
    Survey,
    blank_network,
    fit_level,
    input_scales,
    require_finite,
    roughness_of,
)

PLAIN_STEPS, EULER_STEPS = 16, 128


def survey(
    walker: Walker, origin: Origin, required: np.ndarray, rng: np.random.Generator
) -> tuple[Survey, Walker]:
    """The survey, and `walker` with an untrained network in place of its `blank` one.

    The survey's grid holds the `required` times.
    """
    problem, length = walker.problem, walker.problem.horizon - origin.time
    trace = _plain_trace(walker, origin, required, rng)
    dates = problem.exercisable(trace.times[:-1])
    nodes = np.unique(np.linspace(0, len(dates), BLOCKS + 1).round().astype(int))
    times, u = trace.times[nodes], trace.points[nodes].transpose(1, 0, 2)
    read = partial(probe, problem, Borrowed())
    rewards = partial(rewards_at, problem, trace.times[np.append(dates, False)])
    earned = _earnings(problem, trace, dates)

    elapsed = (times - origin.time) / length
    independent = problem.process.exact and origin.loading.ndim == 2
    cloud = Cloud.of(u, elapsed, independent, epsilon(), 0.0)
    level, spread = earned.mean(axis=1), float(np.sqrt(earned.var(axis=1).mean()))

    def with_rewards(t: np.ndarray, u: np.ndarray, y: Any) -> Reading:
        reading = read(t, u, y)
        return reading._replace(payoff=np.maximum(reading.payoff, rewards(t, u)[0].max(1)[:, None]))

    unseen = rarity(with_rewards, times, u, level[nodes])
    rare = unseen.size if unseen.alone else 0.0
    spread = max(spread, rare / 30, level.std() / 10, 1e-6 * np.abs(level).max()) or 1.0
    readings = [read(t, u[:, k], level[nodes[k]]) for k, t in enumerate(times)]
    reward, reward_slope = rewards(times, u)
    hop = 0.04 * (np.roll(u[:, -1], 1, axis=0) - u[:, -1])
    ends = [_with_reward(read, rewards, times[-1], x) for x in (u[:, -1], u[:, -1] + hop)]
    jumps = roughness_of(ends[0], ends[1], hop) > JUMPING

    slopes = [readings[-1].payoff_slope, reward_slope[::4, 1:].reshape(-1, problem.dimension)]
    slopes += [r.source_slope[k::BLOCKS] * length / 2 for k, r in enumerate(readings[:-1])]
    white_slopes = cloud.whiten_slopes(np.concatenate(slopes))
    scales_with, covectors = input_scales(origin.time, length, cloud, white_slopes, jumps, rng)
    scales = scales_with(
        payoff=np.append(_standardiser(trace.payoff, spread, jumps), 0.0),
        level=fit_level(elapsed, level[nodes]),
        level_size=np.float64(max(spread, level.std())),
        spread=np.float64(spread),
    )
    lowest = earned.min() - spread
    network = replace(
        walker.network,
        scales=scales,
        weights=random_weights(rng, scales, walker.network.weights.extras.bias.size),
        reward_scales=np.append(lowest, _standardiser(np.maximum(reward, lowest), spread, jumps)),
        floor=np.float64(_floor(read, trace, dates, times, u)),
    )
    # Between identical paths, `fastest_rate` would measure only rounding.
    is_random = np.ptp(u, axis=0).any()
    rate = fastest_rate(readings[:-1], u, cloud) if is_random else np.abs(readings[0].rate).max()
    found = Survey(
        origin=origin,
        scales=scales,
        grid=Grid(1),
        covectors=covectors,
        unvisited=cloud.unvisited,
        jumps=jumps,
        steered=False,
        memory=length / max(length * rate, 1),
        size=max(float(np.abs(earned[0]).mean()), rare / 20, spread / 100),
        unseen=unseen,
        dispersion=np.array([1.0, 0.0]),
    )
    offset = _locate_rare_rewards(read, rewards, times, u)
    basis = select_basis(origin.loading[0], covectors, offset)
    return found, replace(walker, network=network, tail_basis=basis)


def _locate_rare_rewards(read: Any, rewards: Any, times: np.ndarray, u: np.ndarray) -> np.ndarray:
    """Return the mean offset of the widened paths on which the obstacle most exceeds g."""
    offsets = WIDENING * (u - u.mean(axis=0))
    points = u.mean(axis=0) + offsets
    reward = rewards(times, points)[0]
    with np.errstate(invalid="ignore"):
        excess = np.nan_to_num(reward - read(times, points).payoff)
    scores = excess if np.ptp(excess.max(axis=1)) else reward
    peaks = scores.max(axis=1)
    is_outlier = peaks > np.quantile(peaks, 0.9, method="lower")
    is_outlier |= peaks == peaks.max()
    return offsets[np.arange(len(u)), scores.argmax(axis=1)][is_outlier].mean(axis=0)


def blank(problem: SemilinearPDE, width: int, base: Any) -> Continuation:
    """A network that adds nothing to `base`, and never stops."""
    scales = blank_network(problem.dimension, 2).scales
    return Continuation(
        scales,
        random_weights(np.random.default_rng(0), scales, width),
        base,
        problem=problem,
        reward_scales=np.zeros(3),
        floor=np.float64(np.inf),
        spacing=np.float64(0),
    )


def _plain_trace(
    walker: Walker, origin: Origin, required: np.ndarray, rng: np.random.Generator
) -> Trace:
    problem = walker.problem
    if not walker.explicit:
        steps = PLAIN_STEPS if problem.process.exact else EULER_STEPS
        walker = replace(
            walker, times=timetables.nodes(problem, origin.time, steps, origin.point, required)
        )
    u = starting_points(problem, origin, paths_in_trace(walker, 2 * ROWS), rng)
    trace = walker.trace(u, draw_seed(rng), steering=0.0)
    if not (finite := np.isfinite(trace.points).all(axis=(1, 2))).all():
        raise ProblemError(
            f"the process leaves the finite numbers by t = {trace.times[finite.argmin()]:g}. "
            "Define drift and diffusion everywhere: write sqrt(maximum(x, 0)) for sqrt(x)"
        )
    return trace


def _earnings(problem: SemilinearPDE, trace: Trace, dates: np.ndarray) -> np.ndarray:
    """From each node on: the mean of what never stopping earns, and what hindsight does."""
    steps, driver = trace.steps, problem.driver or problem.gradient_driver
    require_finite(problem, str(problem.terminal), trace.payoff, problem.horizon, trace.points[-1])
    for node, (t, u) in enumerate(zip(trace.times[:-1], trace.points, strict=False)):
        if dates[node]:  # Minus infinity forbids stopping.
            reward = np.where(steps.reward[node] == -np.inf, 0, steps.reward[node])
            require_finite(problem, str(problem.obstacle), reward, t, u)
        require_finite(problem, str(driver), steps.value.income[node], t, u)
    never = trace.returns(lambda node, later: False)[0]
    best = trace.returns(lambda node, later: dates[node] & (steps.reward[node] > later))[0]
    return np.vstack([(never + best) / 2, trace.payoff])


def _with_reward(read: Any, rewards: Any, t: float, u: np.ndarray) -> Reading:
    """The payoff plus the obstacle, which jumps if either does."""
    reading, (reward, slope) = read(t, u), rewards(t, u)
    reward = np.where(np.isfinite(reward), reward, 0)
    return reading._replace(
        payoff=reading.payoff + reward, payoff_slope=reading.payoff_slope + slope
    )


def _standardiser(values: np.ndarray, spread: float, jumps: bool) -> np.ndarray:
    """The centre and inverse spread of an input. One that jumps or is constant is not read."""
    readable = not jumps and values.std() > 1e-3 * spread
    return np.array([values.mean(), 1 / values.std() if readable else 0.0])


def _floor(read: Any, trace: Trace, dates: np.ndarray, times: np.ndarray, u: np.ndarray) -> float:
    """The least payoff, if it is often paid and the driver never pulls a value below it."""
    least = trace.payoff.min()
    common = np.mean(trace.payoff == least) > 0.005 or np.any(trace.steps.reward[dates] == least)
    if not common and least > 0:
        least, common = 0.0, True
    return least if common and (read(times[:-1], u[:, :-1], least).source >= 0).all() else -np.inf
