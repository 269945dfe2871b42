"""The basins of every player's cost, given a policy for the other players."""

from dataclasses import dataclass, replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.control import theorems
from feynkac.control.basins.search import search_trajectories
from feynkac.control.basins.tracking import (
    OVERFLOW,
    Simulation,
    TrackingPolicy,
    build_tracking_policy,
    simulate_tracking,
)
from feynkac.control.basins.trajectories import OpenLoopPolicy, TrajectoryProblem
from feynkac.control.networks import GivenPolicy, Policy
from feynkac.control.paths import Grid, Start, walk
from feynkac.control.scales import Scales
from feynkac.control.system import System
from feynkac.core.degrees import degrees
from feynkac.core.precision import on_host, precision
from feynkac.core.randomness import draw_seed

MAX_SEARCH_SIZE = 256
"""States plus one player's actions. The tracking policies hold dense matrices of this size."""
MIN_KNOT_COUNT, MAX_KNOT_COUNT = 32, 512
STEPS_PER_KNOT = 4


class ClippedPolicy(eqx.Module):
    """`policy` within `bounds`, of shape (2, players, m)."""

    policy: Policy
    bounds: Any

    def act(self, system: System, t: Array, x: Array, offset: Any = 0.0) -> Array:
        return jnp.clip(self.policy.act(system, t, x, offset), self.bounds[0], self.bounds[1])


@dataclass(frozen=True)
class Landscape:
    """`basins[i]` is a tracking policy of the player `owners[i]`.

    Attributes:
        representatives: For each player, the first player with an identical problem.
        step_count: The Euler steps of a simulation.
        action_bounds: Limits on a simulated policy. One player's deviation leads the others'
            networks far from their training paths, where their outputs can overflow.
    """

    system: System
    basins: list[TrackingPolicy]
    owners: np.ndarray
    representatives: np.ndarray
    step_count: int
    seed: int
    action_bounds: Any = (-np.inf, np.inf)

    def simulate(self, policy: Policy, choices: Any, offsets: Any = 0.0) -> Simulation:
        """See `simulate_tracking`."""
        with precision("float64"):
            return simulate_tracking(
                self.system,
                on_host(ClippedPolicy(policy, np.array(self.action_bounds))),
                self.basins,
                choices,
                self.step_count,
                self.seed,
                offsets,
            )


def find_landscape(
    system: System, policy: Policy, scales: Scales, grid: Grid, rng: np.random.Generator
) -> Landscape | None:
    """Search for basins. Return None if the problem is convex, or no search shows otherwise."""
    has_given_opponents = system.players > 1 and isinstance(policy, GivenPolicy)
    if not _is_searchable(system) or (not has_given_opponents and theorems.is_convex(system)):
        return None
    knot_count = int(np.clip(16 * grid.per_block, MIN_KNOT_COUNT, MAX_KNOT_COUNT))
    knot_count = min(knot_count, grid.steps or knot_count)
    reference, bounds, cost_scales = _summarise_policy(system, policy, grid, knot_count, rng)
    representatives = np.arange(system.players)
    if scales.seating is not None:
        _, first, inverse = np.unique(scales.seating.private(system.x0), True, True, axis=0)
        representatives = first[inverse.ravel()]
    basins, owners = [], []
    with precision("float64"):
        # A learned policy is arbitrary far from its paths, so its mean actions stand in for it.
        opponents = policy if has_given_opponents else OpenLoopPolicy(reference)
        device_system, opponents = jax.device_put((system, opponents))
        for seat in np.unique(representatives).tolist():
            centre = np.array(scales.ranges.centre[seat], float)
            problem = TrajectoryProblem(device_system, opponents, seat, centre)
            for actions in search_trajectories(problem, reference[:, seat], cost_scales[seat], rng):
                basin = build_tracking_policy(problem, actions)
                if not np.abs(basin.states).max() < OVERFLOW:  # No minimum exists without noise.
                    continue
                for player in np.flatnonzero(representatives == seat).tolist():
                    basins.append(_swap_players(basin, scales, seat, player))
                    owners.append(player)
    if not basins:
        return None
    step_count = grid.steps or STEPS_PER_KNOT * knot_count
    seed = int(rng.integers(2**31))
    landscape = Landscape(system, basins, np.array(owners), representatives, step_count, seed)
    has_learned_opponents = system.players > 1 and not has_given_opponents
    return replace(landscape, action_bounds=bounds) if has_learned_opponents else landscape


def _is_searchable(system: System) -> bool:
    """Whether the noise-free problem is small enough, and its optima are informative."""
    if system.dimension + system.actions.size > MAX_SEARCH_SIZE:
        return False
    if not system.controlled_noise or degrees(system.running).in_action > 0:
        return True
    # Only risk limits such an action, so without noise it has no optimum unless it is bounded.
    is_bounded = np.isfinite(system.actions.high - system.actions.low).all()
    return bool(is_bounded and degrees(system.drift).in_action > 0)


def _summarise_policy(
    system: System, policy: Policy, grid: Grid, knot_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean actions at the knots, twice the actions' range, and each cost's mean magnitude."""
    paths = walk(*jax.device_put((system, policy)), grid, Start.of(system, rng), draw_seed(rng))
    order = np.argsort(paths.time, axis=None)
    samples = np.where(np.isfinite(paths.action), paths.action, 0).astype(float)
    low, high = samples.min(axis=(0, 1, 2)), samples.max(axis=(0, 1, 2))
    bounds, actions = np.stack([3 * low - high, 3 * high - low]) / 2, samples.mean(axis=2)
    columns = actions.reshape(paths.time.size, -1)[order].T
    knots = np.arange(knot_count) * float(system.horizon) / knot_count
    reference = np.stack([np.interp(knots, paths.time.ravel()[order], x) for x in columns], axis=1)
    magnitudes = np.where(np.isfinite(paths.total), np.abs(paths.total), 0)
    cost_scales = magnitudes.mean(axis=(0, 1), dtype=float)
    reference = reference.reshape(knot_count, *actions.shape[2:])
    return reference, bounds, np.where(cost_scales > 1e-20, cost_scales, 1.0)


def _swap_players(basin: TrackingPolicy, scales: Scales, seat: int, player: int) -> TrackingPolicy:
    """The basin of `seat`, relabelled for another player of a symmetric game."""
    if scales.seating is None or seat == player:
        return basin
    order = np.arange(basin.states.shape[1])
    private = scales.seating.private(order.copy())
    order[private[[seat, player]]] = private[[player, seat]]
    return basin._replace(gains=basin.gains[..., order], states=basin.states[:, order])
