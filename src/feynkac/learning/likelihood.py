"""The baseline: the Gaussian quasi-likelihood of the transitions, solved by Fisher scoring.

An unknown of the drift alone is estimated from the conditional mean alone. It also changes the
variance over a step, but using that would bias it whenever the model's noise level is wrong.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.errors import DivergenceError, ProblemError
from feynkac.learning import identification
from feynkac.learning.algebra import product, solve_positive
from feynkac.learning.bases import Layout
from feynkac.learning.calibration import RawEstimate
from feynkac.learning.cells import Cell, Cells, by_powers
from feynkac.learning.curves import Curves
from feynkac.learning.leverage import effective_rows, hidden_variances
from feynkac.learning.model import ParametricModel
from feynkac.learning.moments import Moments, compute_noise_variances
from feynkac.learning.newton import Proposal, find_root, partial_inverse
from feynkac.learning.nonlinearity import compute_nonlinearity_factors, sample_probe_rows
from feynkac.learning.survey import Survey
from feynkac.learning.transitions import Step, Transitions, UndefinedError

_RIDGE = 1e-9


class _ScoreSums(NamedTuple):
    score: np.ndarray
    jacobian: np.ndarray
    """Minus the expected derivative of the score."""
    information: np.ndarray
    """The score's covariance under the model."""
    meat: np.ndarray
    levered: np.ndarray
    """`information`, with each row's term times its leverage."""
    influences: np.ndarray

    def invert_matrix(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`partial_inverse` in the units of the information."""
        norms = np.sqrt(np.maximum(self.information.diagonal(), 0))
        return partial_inverse(matrix, norms, norms)


class Likelihood:
    """The search for the maximum. `coefficients` is its last iterate."""

    _sums: _ScoreSums

    def __init__(
        self, model: ParametricModel, layout: Layout, start: np.ndarray, max_passes: int
    ) -> None:
        self.coefficients = start
        self._model, self._layout, self._max_passes = model, layout, max_passes

    def find_maximum(self, data: Transitions, survey: Survey) -> np.ndarray:
        """The coefficients at which the score is zero."""
        model, layout = self._model, self._layout
        cells = Cells(model, data, layout)

        def propose(coefficients: np.ndarray) -> Proposal:
            sums = _sum_scores(cells, survey, coefficients)
            self.coefficients, self._sums = coefficients, sums
            inverse, _ = sums.invert_matrix(sums.jacobian)
            return Proposal(inverse @ sums.score, inverse @ sums.meat @ inverse.T)

        try:
            root = find_root(
                propose,
                self.coefficients,
                layout.owners,
                model.scale,
                tolerance=0.1,
                passes=range(1, self._max_passes),
            )
        except UndefinedError as error:
            raise ProblemError(f"the likelihood is not finite at {error}") from None
        if not root.is_settled:
            raise DivergenceError(
                f"the likelihood had no maximum within {self._max_passes} passes; it may have none "
                "if the noise vanishes at some control, or if the model cannot produce these data"
            )
        return root.coefficients

    def finish(self, data: Transitions, survey: Survey) -> RawEstimate:
        """The estimate, with a sandwich covariance."""
        model, layout, maximum = self._model, self._layout, self.find_maximum(data, survey)
        inverse, unseen = self._sums.invert_matrix(self._sums.jacobian)
        identification.require_rank(model, layout, unseen, is_decision=False)
        sums = _sum_scores(Cells(model, data, layout), survey, self.coefficients, self._sums)
        rows = effective_rows(inverse, sums.information, sums.levered)
        identification.require_support(model, layout, rows, ~survey.in_diffusion)
        covariance = inverse @ sums.meat @ inverse.T
        curves = Curves(model.names, model.horizon, layout, maximum, covariance)
        probe_cells = Cells(model, sample_probe_rows(data, layout.size), layout)

        def compute_covariance(coefficients: np.ndarray) -> np.ndarray:
            probe = _sum_scores(probe_cells, survey, coefficients)
            return probe.invert_matrix(probe.information)[0]

        factors = compute_nonlinearity_factors(curves, compute_covariance)
        return RawEstimate(curves.scale_errors(factors), sums.influences)


def cautious_start(curves: Curves, scale: np.ndarray) -> np.ndarray:
    """Another estimate, less its wild coefficients, which could lead to a false maximum."""
    owners, variances = curves.layout.owners, curves.covariance.diagonal()
    weights = 1 / (variances + 1e-6 * scale[owners] ** 2)
    levels = np.bincount(owners, weights * curves.coefficients) / np.bincount(owners, weights)
    return np.where(variances > scale[owners] ** 2, levels[owners], curves.coefficients)


def _sum_scores(
    cells: Cells, survey: Survey, coefficients: np.ndarray, previous: _ScoreSums | None = None
) -> _ScoreSums:
    """One pass. Leverage and influences need a `previous` one at the same coefficients."""
    unknowns, size = cells.model.unknowns, len(coefficients)
    score, (jacobian, information, meat, levered) = np.zeros(size), np.zeros((4, size, size))
    influences = np.zeros((unknowns, 0 if previous is None else len(cells.data.rows)))
    if previous is not None:
        inverse = previous.invert_matrix(previous.information)[0]
        contrasts = cells.layout.averaging_matrix @ previous.invert_matrix(previous.jacobian)[0]
    for cell, powers, values in cells.sweep(_score, coefficients, survey.in_diffusion):
        lift, scores = cell.lift.reshape(-1, size), by_powers(values[:unknowns], powers)
        (each, derivatives), pairs = np.split(values[unknowns:], 2), by_powers(powers, powers)
        score += scores.sum(axis=1) @ lift
        jacobian += _lifted(cell, derivatives @ pairs.T)
        information += _lifted(cell, each @ pairs.T)
        meat += lift.T @ (scores @ scores.T) @ lift
        if previous is not None:
            influences[:, cell.start : cell.stop] = contrasts @ lift.T @ scores
            local = lift @ inverse @ lift.T
            blocks = local.reshape(cell.lift.shape[:2] * 2).swapaxes(1, 2).reshape(len(each), -1)
            leverage = np.sum(blocks @ pairs * each, axis=0)
            informs = leverage > 0
            squares = np.sum(local @ scores * scores, axis=0) / np.where(informs, leverage, np.inf)
            meat += _lifted(cell, each * hidden_variances(leverage, squares, informs) @ pairs.T)
            levered += _lifted(cell, each * leverage @ pairs.T)
    return _ScoreSums(score, jacobian, information, meat, levered, influences)


def _lifted(cell: Cell, sums: np.ndarray) -> np.ndarray:
    """A matrix over the coefficients, from sums by pair of unknowns and by pair of powers."""
    unknowns, powers, size = cell.lift.shape
    lift, local = cell.lift.reshape(-1, size), sums.reshape(unknowns, unknowns, powers, powers)
    return lift.T @ local.swapaxes(1, 2).reshape(len(lift), -1) @ lift


def _score(
    model: ParametricModel, in_diffusion: Array, beta: Array, row: Array, moments: Moments
) -> Array:
    """One transition's terms of `score`, `information` and `jacobian`, end to end.

    Coordinates with no noise are left out. Under a diagonal diffusion, so are the correlations
    that the drift creates within the step, which costs a little efficiency and no bias.
    """
    assert model.states is not None
    variances, is_diagonal = compute_noise_variances(model, beta, row, moments)
    d_covariance = moments.derivatives[1:]
    unit = jnp.where(variances > 0, jax.lax.rsqrt(variances), 0)
    residual = (Step.of(row, model.states).dx - moments.values[0]) * unit
    d_mean = moments.derivatives[0] * unit[:, None]
    if is_diagonal:
        relative = jnp.diagonal(d_covariance).T * unit[:, None] ** 2
        mean_score, variance_score = product(residual, d_mean), product(residual**2 - 1, relative)
        mean_information, traces = product(d_mean.T, d_mean), product(relative.T, relative)
    else:
        units, identity = jnp.outer(unit, unit), jnp.eye(model.states)
        correlation = moments.values[1:] * units + jnp.diag(_RIDGE + (unit == 0))
        inverse, d_covariance = (
            solve_positive(correlation, identity),
            d_covariance * units[..., None],
        )
        weighted = product(inverse, residual)
        relative = jnp.stack([product(inverse, d_covariance[..., j]) for j in range(len(beta))])
        excess = jnp.outer(weighted, weighted) - inverse
        mean_score = product(weighted, d_mean)
        variance_score = jnp.sum(excess[..., None] * d_covariance, axis=(0, 1))
        mean_information = product(d_mean.T, product(inverse, d_mean))
        traces = jnp.sum(relative[:, None] * relative.transpose(0, 2, 1), axis=(2, 3))
    traces = in_diffusion[:, None] * traces / 2
    return jnp.hstack(
        [
            mean_score + in_diffusion * variance_score / 2,
            (mean_information + traces * in_diffusion).ravel(),
            (mean_information + traces).ravel(),
        ]
    )
