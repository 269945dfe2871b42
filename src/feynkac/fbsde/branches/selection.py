"""The branches from one point, and the error of a field whose paths do not visit all of them.

The audit follows the field's own paths, so it cannot see a branch that those paths never reach.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator

from feynkac.core.paired_grids import build_time_grid
from feynkac.fbsde.branches.action import Ranking, can_linearise, rank_branches, solve_riccati
from feynkac.fbsde.branches.characteristics import Characteristics
from feynkac.fbsde.branches.search import Branch, BranchSearch
from feynkac.fbsde.expansion import STEPS, Expansion
from feynkac.fbsde.frozen import Point, Walk
from feynkac.fbsde.problem import CoupledFBSDE

STEP_COUNT = 64
MAX_ROUND_COUNT = 4
MAX_BRANCH_COUNT = 128
SAFETY_FACTOR = 2.0
MIN_VISIT_FRACTION = 0.007
DISTANT_DISPLACEMENT = 4.0
"""In standard deviations of the noise."""


class BranchCheck(NamedTuple):
    """What the search implies for one field.

    Attributes:
        count: The number of branches found.
        value_error, gradient_error: (n,) and (n, d): the possible effect of the branches that the
            field's paths do not visit. Infinite if one of them may be the solution.
        is_ranked: Whether the branches could be ranked by their action.
    """

    count: int
    value_error: np.ndarray
    gradient_error: np.ndarray
    is_ranked: bool


@dataclass(frozen=True, eq=False)
class BranchSet:
    """The branches that one search found, which may be none."""

    search: BranchSearch
    branches: list[Branch]
    ranking: Ranking

    @property
    def is_audit_sufficient(self) -> bool:
        """Whether there is no branch but the one that the paths of any accurate field follow."""
        return len(self.branches) + self.search.system.reads_z <= 1

    def build_expansion(self) -> Expansion | None:
        """Return the linearisation about the best branch, if g is a poor start for the field.

        That is so if there are several branches, or if the path is long relative to the noise.
        """
        search = self.search
        if not self.branches or not can_linearise(search):
            return None
        best = self.branches[self.ranking.best_index]
        path = best.x - search.origin
        is_distant = np.any(np.abs(path) > DISTANT_DISPLACEMENT * search.scale)
        if len(self.branches) == 1 and not (is_distant and best.is_regular):
            return None
        value = best.y[:, : search.system.problem.components]
        try:
            slope = (
                best.y[:, None, 1:] if search.system.is_extended else solve_riccati(search, best)
            )
        except np.linalg.LinAlgError:
            return None
        affine = np.concatenate([slope, (value - np.matvec(slope, path))[..., None]], axis=-1)
        if not np.isfinite(affine).all():
            return None
        times = np.linspace(search.times[0], search.times[-1], STEPS + 1)
        with np.errstate(all="ignore"):
            return Expansion(*(PchipInterpolator(search.times, x)(times) for x in (path, affine)))

    def is_best_visited(self, walk: Walk) -> bool:
        """Whether the paths of `walk` reach the branch of least action."""
        return self.is_audit_sufficient or bool(self._find_visited(walk)[self.ranking.best_index])

    def check_paths(self, walk: Walk) -> BranchCheck:
        """Bound the effect of the branches that the paths of `walk` do not visit."""
        problem, ranking = self.search.system.problem, self.ranking
        errors = np.zeros(problem.components), np.zeros((problem.components, problem.dimension))
        if not self.is_audit_sufficient and not (is_visited := self._find_visited(walk)).all():
            if ranking.is_valid and is_visited[ranking.best_index]:
                effects = SAFETY_FACTOR * (ranking.weights * ~is_visited)[:, None]
                effects = effects * self._compute_sensitivities()
                errors = effects.sum(axis=0), effects.T @ np.abs(ranking.log_weight_gradients)
            else:
                errors = errors[0] + np.inf, errors[1] + np.inf
        return BranchCheck(len(self.branches), *errors, ranking.is_valid)

    def _compute_sensitivities(self) -> np.ndarray:
        """Return the change of Y per unit weight of each branch, of shape (branches, n)."""
        initial = np.array([branch.y[0] for branch in self.branches])
        differences = np.abs(initial - initial[self.ranking.best_index])
        if not self.search.system.is_extended:
            return differences
        # Y is then the soft minimum of the actions, and changes by the temperature.
        rates = np.abs(self.ranking.log_weight_gradients) @ self.search.scale
        return (differences[:, 1:] @ self.search.scale / np.maximum(rates, 1e-300))[:, None]

    def _find_visited(self, walk: Walk) -> np.ndarray:
        """Compare each branch with the paths at the middle and the end, by Mahalanobis distance."""
        indices = [len(walk.times) // 2, -1]
        states = np.hstack(list(walk.x[indices]))
        if not np.isfinite(states).all():
            return np.zeros(len(self.branches), bool)
        paths = np.stack([branch.x for branch in self.branches], axis=1)
        targets = np.hstack(list(PchipInterpolator(self.search.times, paths)(walk.times[indices])))
        mean = states.mean(axis=0)
        motion = np.abs(mean - np.tile(self.search.origin, 2))
        scale = states.std(axis=0) + 0.1 * np.ptp(targets, axis=0) + 1e-2 * motion
        scale = np.where(scale > 0, scale, np.tile(self.search.scale, 2))
        states, targets = (states - mean) / scale, (targets - mean) / scale
        # The floors allow for the time step's bias and for the sample covariance's low rank.
        if len(targets) > 1:
            distances = np.linalg.norm(targets[:, None] - targets, axis=-1)
            floors = (0.15 * np.sort(distances, axis=1)[:, 1]) ** 2 + 1e-12
        else:
            floors = [np.sum((0.03 * motion / scale) ** 2) + len(mean) / len(states)]
        _, singular_values, axes = np.linalg.svd(states / len(states) ** 0.5, full_matrices=False)
        is_visited = []
        for target, floor in zip(targets, floors, strict=True):
            explained = singular_values**2 / (singular_values**2 + floor)
            direction = (target - (explained * (axes @ target)) @ axes) / floor
            squared_distance = direction @ target
            fraction = np.mean(states @ direction >= 0.85 * squared_distance)
            is_visited.append(squared_distance <= 4 or fraction >= MIN_VISIT_FRACTION)
        return np.array(is_visited)


def find_branches(
    problem: CoupledFBSDE, point: Point, switch_times: tuple[float, ...], rng: np.random.Generator
) -> BranchSet | None:
    """Search from `point`, and again from each new best branch. None if no search is needed."""
    system = Characteristics.from_problem(problem)
    if system.is_trivial:
        return None
    times = build_time_grid(point.time, problem.horizon, STEP_COUNT, switch_times)
    search = BranchSearch(system, times, point.x, rng)
    with np.errstate(all="ignore"):
        branches = search.search_near_origin()
        base = branches[0].x if branches else np.tile(point.x, (len(times), 1))
        explored = {0} if branches else set()
        for _ in range(MAX_ROUND_COUNT):
            branches = search.merge_branches(branches + search.search_rays(base))
            ranking = rank_branches(search, branches)
            is_complete = system.component_count == 1 or len(branches) > MAX_BRANCH_COUNT
            if is_complete or not branches or ranking.best_index in explored:
                break
            explored.add(ranking.best_index)
            base = branches[ranking.best_index].x
    return BranchSet(search, branches, ranking)
