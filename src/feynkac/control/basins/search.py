"""Multi-start optimisation of noise-free trajectories, over a range that the costs determine.

An action is in range while its running cost is below a multiple of the budget: the largest saving
in the remaining costs that any trajectory has shown.
"""

import numpy as np

from feynkac.control.basins.lbfgs import minimise_batch
from feynkac.control.basins.trajectories import BATCH_SIZE, Relaxation, TrajectoryProblem

MAX_BASIN_COUNT = 12
MAX_ACTIVATION_STARTS = 4 * BATCH_SIZE
SAMPLE_COUNT = 16 * BATCH_SIZE
BUDGET_FACTOR = 4.0
RELAXED_ACTION_WEIGHT = 0.03
RELAXED_ITERATIONS, ITERATIONS, FINAL_ITERATIONS = 30, 60, 150
_AMPLITUDES = np.geomspace(1e-12, 1e12, BATCH_SIZE)
_SEGMENT_FRACTIONS = np.array([0.1, 0.3, 0.5, 0.7, 0.9])


def search_trajectories(
    problem: TrajectoryProblem, reference: np.ndarray, cost_scale: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the distinct local minima of `problem`, of shape (basins, steps, m).

    The result is empty if the cost has one minimum and is convex on the segment to it from the
    actions `reference`, of shape (steps, m). `cost_scale` is the initial budget.
    """
    with np.errstate(all="ignore"):
        return _Search(problem, reference, cost_scale, rng).find_minima()


class _Search:
    def __init__(
        self,
        problem: TrajectoryProblem,
        reference: np.ndarray,
        cost_scale: float,
        rng: np.random.Generator,
    ) -> None:
        self.problem, self.reference, self.rng = problem, reference, rng
        self.centre = np.broadcast_to(problem.centre, reference.shape)
        self.baseline = problem.evaluate(np.stack([self.centre, reference]))
        self.budget = cost_scale
        self.axis_costs = [self._scan_axis(axis) for axis in np.eye(reference.shape[1])]

    def find_minima(self) -> np.ndarray:
        if not np.isfinite(self.baseline.cost).any():
            return self.reference[None][:0]
        distant = self._draw_trajectories(10 ** self.rng.uniform(-1, 5, SAMPLE_COUNT))
        distant_starts = self._select_starts(distant, BATCH_SIZE // 4)
        targeted = self._minimise(self._target_activations(), ITERATIONS)
        # The perturbation moves a start off a saddle point, such as a centre of symmetry.
        local = self._draw_trajectories(np.full(2, 1e-4))
        local[1] += self.reference - self.centre
        nearby = self._draw_trajectories(self._draw_amplitudes(SAMPLE_COUNT))
        starts = np.concatenate([local, distant_starts, self._select_starts(nearby, 24)])
        relaxed = self._draw_trajectories(self._draw_amplitudes(2 * BATCH_SIZE - len(starts)))
        weights = np.where(np.arange(len(relaxed)) % 2, RELAXED_ACTION_WEIGHT, 1.0)
        relaxed[:BATCH_SIZE] = self._minimise(
            relaxed[:BATCH_SIZE], RELAXED_ITERATIONS, Relaxation(weights[:BATCH_SIZE])
        )
        minima = self._minimise(np.concatenate([starts, relaxed]), ITERATIONS)
        distinct = self._select_distinct(np.concatenate([minima, targeted]), 2 * MAX_BASIN_COUNT)
        # The basin of `reference` is kept whatever its rank.
        refined = self._minimise(np.concatenate([minima[1:2], distinct]), FINAL_ITERATIONS)
        cheapest = self._select_distinct(refined, MAX_BASIN_COUNT - 1)
        basins = self._select_distinct(np.concatenate([refined[:1], cheapest]), MAX_BASIN_COUNT)
        if len(basins) == 1 and self._is_convex_between(basins[0], self.reference[None])[0]:
            return basins[:0]
        return basins

    def _scan_axis(self, axis: np.ndarray) -> np.ndarray:
        """The action cost and the total cost at each of `_AMPLITUDES`, in the cheaper direction."""
        offsets = _AMPLITUDES[:, None, None] * axis
        results = self.problem.evaluate(self.centre + np.concatenate([offsets, -offsets]))
        costs = np.stack([results.action_cost, results.cost - self.baseline.cost[0]])
        # A projected action says nothing of the range, unless both directions are blocked.
        distances = np.abs(results.actions[:, 0] - self.problem.centre).max(axis=1)
        is_reached = distances > 0.4 * np.tile(_AMPLITUDES, 2)
        is_reached |= np.tile(1e-14 * np.abs(self.problem.centre @ axis) > _AMPLITUDES, 2)
        costs = np.where(is_reached & np.isfinite(costs), costs, np.inf)
        return costs.reshape(2, 2, -1).min(axis=1)

    def _compute_ranges(self) -> np.ndarray:
        """For each action coordinate, the amplitude at which it exhausts the budget."""
        limit, ranges = BUDGET_FACTOR * self.budget, []
        for action_cost, total_cost in self.axis_costs:
            is_free = np.all(np.abs(action_cost[np.isfinite(action_cost)]) < limit)
            is_outside = action_cost > limit
            if is_free and not is_outside.any():
                is_outside = total_cost > 25 * limit
            ranges.append(_AMPLITUDES[np.argmax(is_outside)] if is_outside.any() else 1.0)
        if self.problem.system.actions.has_one_scale:
            return np.full(len(ranges), max(ranges))
        return np.array(ranges)

    def _update_budget(self, cost: np.ndarray, action_cost: np.ndarray) -> None:
        savings = self.baseline.cost.min() - (cost - action_cost)
        is_in_range = np.isfinite(savings) & (action_cost <= BUDGET_FACTOR * savings)
        self.budget = np.max(savings, where=is_in_range, initial=self.budget)

    def _draw_amplitudes(self, count: int) -> np.ndarray:
        """Up to the corners of the box of `_compute_ranges`, and mostly inside its ellipsoid."""
        size = self.reference.shape[1]
        return self.rng.random(count) ** 1.5 * size ** (self.rng.random(count) ** 2 / 2)

    def _draw_trajectories(self, amplitudes: np.ndarray) -> np.ndarray:
        """Smooth random actions, whose root mean square norms are `amplitudes` ranges."""
        (step_count, size), count = self.reference.shape, len(amplitudes)
        modes = np.cos(np.pi * np.outer((np.arange(step_count) + 0.5) / step_count, np.arange(3)))
        weights = self.rng.uniform(0, 1.5, (count, 1, 1)) ** (2 * np.arange(3)[:, None])
        offsets = modes @ (weights * self.rng.standard_normal((count, 3, size)))
        factors = amplitudes * np.sqrt(step_count) / np.linalg.norm(offsets, axis=(1, 2))
        return self.centre + self._compute_ranges() * factors[:, None, None] * offsets

    def _select_starts(self, samples: np.ndarray, count: int) -> np.ndarray:
        """The sample of least state cost, among those in range, in each of `count` shells."""
        results = self.problem.evaluate(samples)
        self._update_budget(results.cost, results.action_cost)
        is_in_range = np.isfinite(results.cost)
        is_in_range &= results.action_cost <= BUDGET_FACTOR * self.budget
        indices = np.flatnonzero(is_in_range)
        norms = np.linalg.norm((samples - self.centre) / self._compute_ranges(), axis=(1, 2))
        shells = np.array_split(indices[np.argsort(norms[indices])], count)
        state_cost = results.cost - results.action_cost
        return samples[[shell[np.argmin(state_cost[shell])] for shell in shells if len(shell)]]

    def _target_activations(self) -> np.ndarray:
        """Trajectories that each drive one activation to zero, or beyond."""
        probes = self.problem.evaluate(self._draw_trajectories(np.ones(BATCH_SIZE))).activations
        units = self.baseline.activations[0]
        indices = np.flatnonzero((probes != units).any(axis=0) & np.isfinite(1 / units + units))
        if not len(indices):
            return self.centre[None]
        # Every activation is first targeted at the last step, and then from earlier steps on.
        count = int(np.clip(2 * len(indices), BATCH_SIZE, MAX_ACTIVATION_STARTS))
        chosen = np.resize(self.rng.permutation(indices), count)
        is_first = np.arange(count) < len(indices)
        step_count = len(self.reference)
        relaxation = Relaxation(
            activation_index=chosen,
            activation_unit=units[chosen],
            activation_offset=np.where(is_first, 0.05, self.rng.choice([0.0, 0.05, 1.0], count)),
            first_step=np.where(
                is_first, step_count - 1, self.rng.integers(step_count, size=count)
            ),
        )
        starts = self._draw_trajectories(np.full(count, 1e-4))
        return self._minimise(starts, RELAXED_ITERATIONS, relaxation)

    def _minimise(
        self, starts: np.ndarray, iteration_count: int, relaxation: Relaxation | None = None
    ) -> np.ndarray:
        ranges = self._compute_ranges()

        def compute_objective(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            results = self.problem.evaluate(ranges * rows.reshape(starts.shape), relaxation)
            feasible, gradients = results.actions / ranges, results.gradient * ranges
            return feasible.reshape(rows.shape), results.objective, gradients.reshape(rows.shape)

        rows = (starts / ranges).reshape(len(starts), -1)
        initial_step = 0.003 * np.sqrt(len(self.reference))
        rows = minimise_batch(compute_objective, rows, initial_step, iteration_count)[0]
        results = self.problem.evaluate(ranges * rows.reshape(starts.shape))
        self._update_budget(results.cost, results.action_cost)
        return results.actions

    def _select_distinct(self, minima: np.ndarray, max_count: int) -> np.ndarray:
        """The cheapest trajectory of each basin, in order of cost."""
        costs = self.problem.evaluate(minima).cost
        remaining, distinct = minima[np.argsort(costs)[: np.isfinite(costs).sum()]], []
        while len(remaining) and len(distinct) < max_count:
            distinct.append(remaining[0])
            is_merged = self._is_convex_between(remaining[0], remaining)
            remaining = remaining[1:][~is_merged[1:]]
        return np.reshape(distinct, (-1, *self.reference.shape))

    def _is_convex_between(self, start: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Whether the cost stays below its chord on the segment from `start` to each end."""
        fractions = np.concatenate([[0, 1], _SEGMENT_FRACTIONS])[:, None]
        points = start + fractions[..., None, None] * (ends - start)
        costs = self.problem.evaluate(points.reshape(-1, *start.shape)).cost
        costs = costs.reshape(len(fractions), -1)
        rise = costs[1] - costs[0]
        tolerance = 0.02 * np.abs(rise) + 1e-5 * self.budget + 1e-12 * np.abs(costs[0])
        return np.all(costs - costs[0] - fractions * rise <= tolerance, axis=0)
