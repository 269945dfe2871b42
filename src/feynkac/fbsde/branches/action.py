"""Ranking branches by their action, which selects the vanishing-viscosity solution.

Suppose that for a matrix M(t) the characteristics are Hamiltonian in (x, p = M y), with H concave
in p. Then M u is the gradient of a value function, which without noise is the least action (the
Lax-Oleinik formula), and with noise weights each branch by exp(-action / temperature). The action's
differential needs only the coefficients:

    dS = int [M dy . (B - x') + dx . M (F + y')] dt + dx_T . M (G - y_T).

It is integrated along the segment between two branches, where the structure is also tested.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from feynkac.core.degrees import degree_in
from feynkac.fbsde.branches.characteristics import (
    Linearisation,
    evaluate_rates,
    evaluate_terminal,
    linearise_system,
)
from feynkac.fbsde.branches.search import Branch, BranchSearch

MAX_LINEARISED_SIZE = 256
"""The largest d + k whose Jacobians are formed."""
STRUCTURE_TOLERANCE = 1e-2
RUNNING_NODE_COUNT, TERMINAL_NODE_COUNT = 64, 4096
QUADRATURE_ERROR = 1e-3
"""A floor for the error of an action difference, relative to its total variation."""


class Ranking(NamedTuple):
    """The branches relative to the one of least action.

    Attributes:
        is_valid: Whether the Hamiltonian structure was verified. If not, the rest is heuristic.
        weights: (branches,): estimated upper limits of their weights, with 1 for the best.
        log_weight_gradients: (branches, d): the gradients in x of the log weights.
    """

    best_index: int
    is_valid: bool
    weights: np.ndarray
    log_weight_gradients: np.ndarray


def rank_branches(search: BranchSearch, branches: list[Branch]) -> Ranking:
    """Rank `branches` under the first matrix M that passes the structure test."""
    count, system = len(branches), search.system
    fallback = Ranking(0, count <= 1, np.ones(count), np.zeros((count, len(search.origin))))
    if count <= 1 or not can_linearise(search):
        return fallback
    # A diffusion that reads y or z changes the Rankine-Hugoniot condition.
    is_supported = (
        degree_in(system.problem.diffusion, "y", "z") <= 0
        and not (system.reads_z and system.problem.components > 1)
        and all(branch.is_regular for branch in branches)
    )
    action = _Action(search, branches)
    try:
        candidates = [action.propagate_matrix(matrix) for matrix in action.propose_matrices()]
        valid = [matrices for matrices in candidates if action.is_hamiltonian(matrices)]
        ranking = action.rank_branches((valid or candidates)[0], is_supported and bool(valid))
    except np.linalg.LinAlgError:
        return fallback
    return ranking if np.isfinite(ranking.weights).all() else fallback


def can_linearise(search: BranchSearch) -> bool:
    """Whether the Jacobians of the system are small enough to form."""
    return len(search.origin) + search.system.component_count <= MAX_LINEARISED_SIZE


def solve_riccati(search: BranchSearch, branch: Branch) -> np.ndarray:
    """Return dy/dx along `branch`, of shape (K + 1, k, d)."""
    running = _linearise_path(search, branch.x, branch.y)
    terminal = _linearise_terminal(search, np.tile(branch.x[-1], (len(search.times) - 1, 1)))
    slopes, identity = [terminal[0]], np.eye(len(search.origin))
    for index, h in reversed(list(enumerate(np.diff(search.times)))):
        at, slope = Linearisation(*(part[index] for part in running)), slopes[-1]
        dx = identity - h * (at.drift_x + at.drift_y @ slope)
        dy = slope + h * (at.driver_x + at.driver_y @ slope)
        slopes.append(np.linalg.solve(dx.T, dy.T).T)
    return np.array(slopes[::-1])


@dataclass(frozen=True, eq=False)
class _Action:
    """Action differences from `branches[0]`. Arrays of M have the shape (K + 1, d, k)."""

    search: BranchSearch
    branches: list[Branch]

    @cached_property
    def reference(self) -> Linearisation:
        return _linearise_path(self.search, self.branches[0].x, self.branches[0].y)

    @cached_property
    def terminal_jacobians(self) -> np.ndarray:
        """dG/dx along each segment, including the direction of a jump of G."""
        start, jacobians = self.branches[0].x[-1], []
        fractions = _place_nodes(len(self.search.times) - 1)[:, None]
        for end in (branch.x[-1] for branch in self.branches[1:]):
            jacobians.append(_linearise_terminal(self.search, start + fractions * (end - start)))
            jacobians.append(_find_jump_jacobians(self.search, start, end))
        return np.concatenate(jacobians)

    def propose_matrices(self) -> list[np.ndarray]:
        """Return candidates for M(T): that of the Cole-Hopf transform, and y as the costate."""
        last, scale = Linearisation(*(part[-1] for part in self.reference)), self.search.scale
        rows = np.concatenate([self.terminal_jacobians, last.driver_x[None]]) * scale
        rows = rows / np.maximum(np.abs(rows).max(axis=(0, 2), keepdims=True), 1e-300)
        _, singular_values, axes = np.linalg.svd(rows.reshape(-1, len(scale)), full_matrices=False)
        # Only the directions in which G or F varies carry a shock.
        basis = (axes[singular_values >= 1e-6 * singular_values[0]] / scale).T
        precision = np.linalg.pinv(basis.T @ last.covariance @ basis, hermitian=True)
        cole_hopf = -basis @ precision @ basis.T @ last.drift_y
        costate = np.eye(*last.drift_y.shape, k=int(self.search.system.is_extended))
        return [cole_hopf, costate * (-1 if np.sum(costate * last.drift_y) > 0 else 1)]

    def propagate_matrix(self, terminal: np.ndarray) -> np.ndarray:
        """Solve M' = M F_y - B_x' M backward along the first branch."""
        matrices = [terminal]
        for index, h in reversed(list(enumerate(np.diff(self.search.times)))):
            at = Linearisation(*(part[index] for part in self.reference))
            middle = matrices[-1] - h / 2 * _compute_matrix_rate(matrices[-1], at)
            matrices.append(matrices[-1] - h * _compute_matrix_rate(middle, at))
        return np.array(matrices[::-1])

    def is_hamiltonian(self, matrices: np.ndarray) -> bool:
        """Whether dS is closed and H is concave in p, at sample points between the branches."""
        search, first, middle = self.search, self.branches[0], _average_nodes(matrices)
        x_scale = search.scale
        y_scale = np.ptp([branch.y for branch in self.branches], axis=0).max(axis=0)
        x_metric, y_metric = np.outer(x_scale, x_scale), np.outer(y_scale, y_scale)
        if not _is_symmetric(x_metric * (matrices[-1] @ self.terminal_jacobians)):
            return False
        rate, metric = _compute_matrix_rate(middle, self.reference), np.outer(x_scale, y_scale)
        rate_limit = STRUCTURE_TOLERANCE * np.abs(metric * middle).max() / np.ptp(search.times)
        for branch in self.branches[1:]:
            fractions = search.rng.permutation(_place_nodes(len(search.times)))[:, None]
            x, y = (a + fractions * (b - a) for a, b in zip(first[:2], branch[:2], strict=True))
            at = _linearise_path(search, x, y)
            convexity = -y_metric * (middle.mT @ at.drift_y)
            eigenvalues = np.linalg.eigvalsh(convexity + convexity.mT)
            if not (
                _is_symmetric(x_metric * (middle @ at.driver_x))
                and _is_symmetric(convexity)
                and eigenvalues.min() > -1e-6 * eigenvalues.max()
                and np.abs(metric * (_compute_matrix_rate(middle, at) - rate)).max() <= rate_limit
            ):
                return False
        return True

    def rank_branches(self, matrices: np.ndarray, is_valid: bool) -> Ranking:
        """Return the ranking under these `matrices`."""
        integrals = [self._integrate_action(matrices, branch) for branch in self.branches]
        actions, errors = np.transpose(integrals)
        errors += self._measure_front_curvature(matrices, actions)
        corrections = np.array([self._compute_correction(matrices, x) for x in self.branches])
        best_index = int(np.argmin(actions + corrections))
        best, corrections = self.branches[best_index], corrections - corrections[best_index]
        gaps = actions - actions[best_index] + corrections
        gaps -= errors + errors[best_index] + 0.25 * np.abs(corrections)
        inverse_temperatures = np.array(
            [self._compute_inverse_temperature(matrices, best, x) for x in self.branches]
        )
        momenta = np.array([matrices[0] @ (branch.y[0] - best.y[0]) for branch in self.branches])
        weights = np.exp(-np.maximum(gaps, 0) * inverse_temperatures)
        return Ranking(best_index, is_valid, weights, -inverse_temperatures[:, None] * momenta)

    def _measure_front_curvature(self, matrices: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return the even part of each action's change when the noise displaces its segment.

        If y has fewer components than x, a shock front can be curved although the structure holds
        on the segment, and the noise then moves the front.
        """
        search, changes = self.search, []
        if search.system.component_count >= len(search.origin):
            return np.zeros_like(actions)
        covariance = np.tensordot(np.diff(search.times), self.reference.covariance, 1)
        variances, axes = np.linalg.eigh(covariance / np.outer(search.scale, search.scale))
        for signs in search.rng.choice([-1.0, 1.0], (4, len(variances))):
            shift = search.scale * (axes @ (signs * np.sqrt(variances.clip(0))))
            shifted = [
                [self._integrate_action(matrices, branch, side)[0] for branch in self.branches]
                for side in (shift, -shift)
            ]
            changes.append(np.mean(shifted, axis=0) - actions)
        return 2 * np.abs(changes).mean(axis=0)

    def _integrate_action(
        self, matrices: np.ndarray, branch: Branch, shift: np.ndarray | float = 0.0
    ) -> tuple[float, float]:
        """Return the action of `branch` less that of the first, and its quadrature error."""
        system, times, first = self.search.system, self.search.times, self.branches[0]
        dx, dy, lengths = branch.x - first.x, branch.y - first.y, np.diff(times)[:, None]
        fractions = _place_nodes(RUNNING_NODE_COUNT)[:, None, None]
        x, y = first.x + shift + fractions * dx, first.y + fractions * dy
        drift, driver = evaluate_rates(
            system, _average_nodes(times), _average_nodes(x, 1), _average_nodes(y, 1)
        )
        middle = _average_nodes(matrices)
        x_defect, y_defect = (
            lengths * drift - np.diff(x, axis=1),
            lengths * driver + np.diff(y, axis=1),
        )
        running = np.tensordot(x_defect, np.matvec(middle, _average_nodes(dy)))
        running += np.tensordot(y_defect, np.vecmat(_average_nodes(dx), middle))
        fractions = _place_nodes(TERMINAL_NODE_COUNT)[:, None]
        terminal = evaluate_terminal(system, first.x[-1] + shift + fractions * dx[-1])
        terminal = (terminal - first.y[-1] - fractions * dy[-1]) @ (dx[-1] @ matrices[-1])
        error = sum(
            QUADRATURE_ERROR * np.abs(part).mean()
            + abs(part[1::4].mean() + part[2::4].mean() - 2 * part.mean())
            for part in (running, terminal)
        )
        return running.mean() + terminal.mean(), error

    def _compute_correction(self, matrices: np.ndarray, branch: Branch) -> float:
        """Return the action's first-order term in the noise: int tr(sigma sigma' M Du) dt / 2."""
        hessians = (matrices @ solve_riccati(self.search, branch))[:-1]
        covariance = _linearise_path(self.search, branch.x, branch.y).covariance
        return np.einsum("kij,kij->k", covariance, hessians) @ np.diff(self.search.times) / 2

    def _compute_inverse_temperature(
        self, matrices: np.ndarray, best: Branch, branch: Branch
    ) -> float:
        """Return -dp.dB / (dp' sigma sigma' dp), the rate of the viscous shock profile.

        It is constant under the Cole-Hopf transform. Otherwise this is the lower of its initial
        and its mean value.
        """
        dy = _average_nodes(branch.y - best.y)
        dp, lengths = np.matvec(_average_nodes(matrices), dy), np.diff(self.search.times)
        at = _linearise_path(self.search, (branch.x + best.x) / 2, (branch.y + best.y) / 2)
        speeds = -np.vecdot(dp, np.matvec(at.drift_y, dy))
        variances = np.vecdot(dp, np.matvec(at.covariance, dp)) + 1e-12 * np.abs(speeds) + 1e-300
        return max(min(speeds[0] / variances[0], speeds @ lengths / (variances @ lengths)), 0.0)


def _find_jump_jacobians(search: BranchSearch, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return (jump of G) x (normal of the jump) if G jumps between two states, as (0 or 1, k, d).

    Automatic differentiation does not see a jump. Bisection locates it on parallel segments.
    """
    system, dimension = search.system, len(start)
    fractions = np.linspace(0, 1, TERMINAL_NODE_COUNT)
    values = evaluate_terminal(system, start + fractions[:, None] * (end - start))
    changes = np.abs(np.diff(values, axis=0)) / np.maximum(np.abs(values).max(axis=0), 1e-300)
    index, component = np.unravel_index(changes.argmax(), changes.shape)
    if not changes.max() > 0.05:
        return np.zeros((0, values.shape[1], dimension))
    jump, level = values[index + 1] - values[index], values[index : index + 2, component].mean()
    shifts = 1e-7 * search.scale
    starts = start + np.vstack([np.zeros(dimension), np.diag(shifts)])
    roots = np.full(dimension + 1, fractions[index : index + 2].mean())
    for step in fractions[1] / 2.0 ** np.arange(42):
        value = evaluate_terminal(system, starts + roots[:, None] * (end - start))[:, component]
        roots -= step * np.sign((value - level) * jump[component])
    return np.outer(jump, (roots[0] - roots[1:]) / shifts)[None]


def _linearise_path(search: BranchSearch, x: np.ndarray, y: np.ndarray) -> Linearisation:
    return linearise_system(search.system, *map(_average_nodes, (search.times, x, y)))


def _linearise_terminal(search: BranchSearch, x: np.ndarray) -> np.ndarray:
    y = np.zeros((len(x), search.system.component_count))
    return linearise_system(search.system, search.times[1:], x, y).terminal_x


def _compute_matrix_rate(matrix: np.ndarray, at: Linearisation) -> np.ndarray:
    return matrix @ at.driver_y - at.drift_x.mT @ matrix


def _is_symmetric(matrices: np.ndarray) -> bool:
    return np.abs(matrices - matrices.mT).max() <= STRUCTURE_TOLERANCE * np.abs(matrices).max()


def _average_nodes(array: np.ndarray, axis: int = 0) -> np.ndarray:
    return (np.delete(array, 0, axis) + np.delete(array, -1, axis)) / 2


def _place_nodes(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count
