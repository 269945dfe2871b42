"""What a policy loses by ignoring a basin, which no local audit can measure.

When an action costs `temperature` times its relative entropy, the optimal policy enters basin k
with probability proportional to exp(-cost_k / temperature), and the optimal value is the soft
minimum of the basins' costs. So even a costlier basin lowers the value. The same formula serves as
an estimate for other problems, with a temperature fitted to each pair of basins.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np
from jax import Array
from scipy.special import softmax, xlogy

from feynkac.control.basins.landscape import STEPS_PER_KNOT, Landscape
from feynkac.control.basins.tracking import FOLLOW_POLICY, Simulation
from feynkac.control.networks import Policy
from feynkac.control.system import System
from feynkac.core.compiling import program
from feynkac.core.estimates import Estimate
from feynkac.core.precision import precision

VISIT_FACTOR = 3.0
"""The local audit covers a basin that is visited within this factor of its optimal frequency."""
MIN_VISITED_FRACTION = 0.02
"""Below this frequency, a basin's cost is taken to be as low as the evidence allows."""
DISCRETISATION_ALLOWANCE = 0.01
"""The fraction of a cost by which Euler steps may favour a tracking policy."""


@dataclass(frozen=True)
class Comparison:
    """One player's basins against a policy. Arrays have an entry for each of `indices`.

    Attributes:
        indices: Of the landscape's basins.
        visited: The fraction of the policy's paths that are nearest to each basin.
        retained: The same fraction for the paths of that basin's own tracking policy.
        gaps: Each basin's cost less that of the most visited one.
        optimistic_gaps: Their lower estimates.
        savings: Lower confidence limits of the policy's cost less each tracking policy's.
        spillovers: (basins, players): how a move to each basin changes the other players' costs.
        cost, cost_deviation: The mean and standard deviation of the policy's cost.
    """

    seat: int
    indices: np.ndarray
    visited: np.ndarray
    retained: np.ndarray
    gaps: np.ndarray
    optimistic_gaps: np.ndarray
    temperatures: np.ndarray
    savings: np.ndarray
    spillovers: np.ndarray
    cost: float
    cost_deviation: float

    @property
    def current(self) -> int:
        """The position in `indices` of the most visited basin."""
        return int(np.argmax(self.visited))

    def compute_probabilities(self) -> np.ndarray:
        """The frequency with which an optimal policy enters each basin."""
        cheapest = np.argmin(self.gaps)
        temperatures = self.temperatures[slice(None) if cheapest == self.current else cheapest]
        return softmax(-self.gaps / temperatures)

    def compute_gains(self, is_optimistic: bool = False) -> np.ndarray:
        """Each basin's part of the saving from entering all at their optimal frequencies."""
        is_unvisited = is_optimistic & (self.visited < MIN_VISITED_FRACTION)
        gaps = np.where(is_unvisited, self.optimistic_gaps, self.gaps)
        with np.errstate(all="ignore"):
            log_expected = np.log(self.retained * self.visited.max()) - gaps / self.temperatures
            ratio = np.exp(np.minimum(np.log(VISIT_FACTOR * self.visited) - log_expected, 0))
            # The relative entropy between the visited and the expected frequency.
            log_missing = log_expected + np.log(np.maximum(1 - ratio + xlogy(ratio, ratio), 0))
        log_missing[np.isnan(log_missing) | (np.arange(len(gaps)) == self.current)] = -np.inf
        if np.all(log_missing == -np.inf):
            return np.zeros(len(gaps))
        total = np.logaddexp.reduce(np.append(log_missing, 0))
        return self.temperatures * softmax(log_missing) * total


def compare_policy(landscape: Landscape, policy: Policy) -> list[Comparison]:
    """Compare `policy` with the basins of each distinct player, on shared noise."""
    baseline = landscape.simulate(policy, FOLLOW_POLICY).replace_failed_paths(0.5)
    if baseline is None:
        return []
    seats = np.intersect1d(landscape.representatives, landscape.owners)
    with np.errstate(all="ignore"):
        comparisons = [_compare_player(landscape, policy, baseline, int(seat)) for seat in seats]
    return [comparison for comparison in comparisons if comparison is not None]


def _compare_player(
    landscape: Landscape, policy: Policy, baseline: Simulation, seat: int
) -> Comparison | None:
    system, simulations = landscape.system, {}
    is_player = np.arange(system.players) == seat
    for index in np.flatnonzero(landscape.owners == seat):
        simulation = landscape.simulate(policy, np.where(is_player, index, FOLLOW_POLICY))
        # Where the action sets the risk, a path that fails is evidence against the basin.
        if finite := simulation.replace_failed_paths(0.0 if system.controlled_noise else 0.5):
            simulations[index] = finite
    if not simulations:
        return None
    paths = list(simulations.values())
    mean_states = np.array([simulation.states.mean(axis=0) for simulation in paths])
    variances = np.median([simulation.states.var(axis=0) for simulation in paths], axis=0)
    count_visits = partial(_count_visits, mean_states, variances)
    visited = count_visits(baseline.states)
    current = int(np.argmax(visited))
    all_costs = np.array([simulation.costs for simulation in paths])
    costs, policy_costs = all_costs[..., seat], baseline.costs[:, seat]
    gaps, gap_errors = _average_pairs(costs - costs[current])
    savings, saving_errors = _average_pairs(policy_costs - costs)
    temperatures = _fit_temperatures(system, seat, paths, current)
    model_costs = np.array([landscape.basins[index].model_cost for index in simulations])
    # In a game the model omits the other players' feedback, so only its differences are used.
    model_gaps = model_costs - (
        policy_costs.mean() if system.players == 1 else model_costs[current]
    )
    # The model's grid is coarser than the simulation's, so their difference measures Euler bias.
    biases = np.nan_to_num(model_costs - costs.mean(axis=1), posinf=0) / (STEPS_PER_KNOT - 1)
    gap_errors += np.maximum(biases, 0) + max(-biases[current], 0)
    optimistic_gaps = np.fmin(gaps - gap_errors, model_gaps) - temperatures / 2
    if system.controlled_noise:  # Neither the model nor the soft minimum prices risk.
        optimistic_gaps = gaps = np.where(savings > saving_errors, gaps, np.inf)
        optimistic_gaps[current] = 0
    return Comparison(
        seat=seat,
        indices=np.array(list(simulations)),
        visited=visited,
        retained=np.array([count_visits(x.states)[k] for k, x in enumerate(paths)]),
        gaps=gaps,
        optimistic_gaps=optimistic_gaps,
        temperatures=temperatures,
        savings=savings - saving_errors - DISCRETISATION_ALLOWANCE * np.abs(policy_costs).mean(),
        spillovers=np.abs((all_costs - all_costs[current]).mean(axis=1)) * ~is_player,
        cost=float(policy_costs.mean()),
        cost_deviation=float(policy_costs.std()),
    )


def _average_pairs(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each row of antithetic pairs, and three standard errors."""
    pairs = (samples[:, ::2] + samples[:, 1::2]) / 2
    return pairs.mean(axis=1), 3 * pairs.std(axis=1) / np.sqrt(pairs.shape[1])


def _count_visits(means: np.ndarray, variances: np.ndarray, states: np.ndarray) -> np.ndarray:
    """The fraction of paths that are nearest to each mean path, in standardised coordinates."""
    scale = variances + 0.1 * means.var(axis=0).mean(axis=0)
    weights = 1 / np.where(scale > 0, scale, np.inf)
    distances = [np.sum((states - mean) ** 2 * weights, axis=(1, 2)) for mean in means]
    return np.bincount(np.argmin(distances, axis=0), minlength=len(means)) / len(states)


def _fit_temperatures(
    system: System, seat: int, simulations: list[Simulation], current: int
) -> np.ndarray:
    """For each basin, variance / (2 drift) of its cost to go less that of basin `current`.

    The drift is the Bregman divergence of the running cost between the two basins' actions. It
    is floored at the standard deviation, which bounds the value of switching for a free action.
    """
    own = simulations[current]
    states, actions = own.states.mean(axis=0), own.actions.mean(axis=0)
    temperatures = []
    for simulation in simulations:
        differences = simulation.costs[:, seat] - own.costs[:, seat]
        deviation = np.ptp(np.quantile(differences, [0.1, 0.9])) / 2.563
        other_actions = actions.copy()
        other_actions[:, seat] = simulation.actions[:, :, seat].mean(axis=0)
        with precision("float64"):
            divergences = _compute_divergences(system, own.times, states, actions, other_actions)
        drift = float(system.horizon) * np.asarray(divergences)[:, seat].mean()
        temperatures.append(deviation**2 / (2 * np.fmax(drift, deviation) + 1e-300))
    return np.maximum(temperatures, 1e-12 * np.abs(own.costs[:, seat]).mean() + 1e-100)


@program
def _compute_divergences(system: System, *rows: Array) -> Array:
    def compute_divergence(t: Array, x: Array, first: Array, second: Array) -> Array:
        ends = system.cost(t, x, first) + system.cost(t, x, second)
        return 2 * ends - 4 * system.cost(t, x, (first + second) / 2)

    return jax.vmap(compute_divergence)(*rows)


def update_gaps(
    comparison: Comparison, trained: Mapping[int, Estimate | None], value: float
) -> Comparison:
    """Replace the uncertain costs of basins in which a policy has been trained.

    `trained` maps a basin's index to its estimated optimal cost, or to None if training left it.
    `value` is the estimated optimal cost in the current basin.
    """
    gaps, optimistic_gaps = comparison.gaps.copy(), comparison.optimistic_gaps.copy()
    for position, index in enumerate(comparison.indices):
        if index not in trained or position == comparison.current:
            continue
        lower_limit = gaps[position]
        if (estimate := trained[index]) is not None:
            lower_limit = estimate.value - estimate.error - value
            gaps[position] = np.clip(gaps[position], lower_limit, estimate.value - value)
        optimistic_gaps[position] = min(max(optimistic_gaps[position], lower_limit), gaps[position])
    return replace(comparison, gaps=gaps, optimistic_gaps=optimistic_gaps)
