"""The estimating equation of exploratory control: the channels' slopes add up to zero."""

from functools import partial

import numpy as np
from scipy.linalg import block_diag

from feynkac.core.errors import ConvergenceWarning, DivergenceError, ProblemError, warn
from feynkac.learning import identification
from feynkac.learning.bases import Layout
from feynkac.learning.calibration import RawEstimate
from feynkac.learning.cells import Cells
from feynkac.learning.curves import Curves
from feynkac.learning.leverage import effective_rows
from feynkac.learning.model import ParametricModel
from feynkac.learning.newton import Proposal, Root, find_root, partial_inverse
from feynkac.learning.nonlinearity import compute_nonlinearity_factors, sample_probe_rows
from feynkac.learning.regression import Sums, regression_sums
from feynkac.learning.survey import Survey
from feynkac.learning.transitions import Transitions, UndefinedError

MAX_PASSES = 100
_SURVIVING_SHARE = 1e-20
"""Of a regressor's sum of squares; less than this, after the baseline is removed, is rounding."""


class Estimator:
    """The running estimate. Directions that the data so far cannot see are left as they are."""

    def __init__(self, model: ParametricModel, layout: Layout, is_decision: bool) -> None:
        self.coefficients = model.guess[layout.owners]
        self._model, self._layout, self._is_decision = model, layout, is_decision
        finest = max(layout.bases, key=lambda basis: basis.size)
        self._regressors = Layout(layout.bases + (finest,) * is_decision)
        self._slopes = np.zeros((2, self._regressors.size))

    def improve(self, data: Transitions, survey: Survey) -> None:
        """Move near the root, but only the coefficients that these data can be trusted with."""
        start = self.coefficients
        root = self._root(data, survey, tolerance=3.0, passes=range(1, MAX_PASSES // 2))
        allowed = np.maximum(
            self._model.scale[self._layout.owners], np.abs(root.coefficients - start) / 2
        )
        self.coefficients = np.where(root.proposal.errors <= allowed, root.coefficients, start)

    def finish(self, data: Transitions, survey: Survey) -> RawEstimate:
        """The root of the estimating equation on all the data."""
        # The first pass has no residuals to trust.
        root = self._root(data, survey, tolerance=0.1, passes=range(2, MAX_PASSES))
        self.coefficients = root.coefficients
        identification.require_rank(self._model, self._layout, self._unseen, self._is_decision)
        step, covariance = root.proposal.step, self._final_covariance(survey)
        if not root.is_settled:
            worst = self._layout.owners[np.argmax(np.abs(step) - root.proposal.errors)]
            trouble = (
                f"the estimate of {self._model.names[worst]} had not settled after {MAX_PASSES} "
                "passes. Give the model a `guess` and a `scale` near its likely size, use more "
                "data or a smaller basis, or check that the model can produce these data"
            )
            if (np.abs(step) > root.proposal.errors).any():
                raise DivergenceError(trouble)
            warn(trouble, ConvergenceWarning)
            covariance = covariance + np.outer(step, step)
        curves = Curves(
            self._model.names, self._model.horizon, self._layout, root.coefficients, covariance
        )
        probe_cells = Cells(
            self._model, sample_probe_rows(data, self._layout.size), self._regressors
        )
        factors = compute_nonlinearity_factors(
            curves, partial(self._compute_covariance, probe_cells)
        )
        return RawEstimate(curves.scale_errors(factors), self._sums.influences, root.is_settled)

    def get_exploration_summary(self) -> tuple[int, tuple[np.ndarray, np.ndarray]]:
        """`Fit.idle` and `Fit.curvatures`, after `finish`."""
        times = np.array([cell.centre for cell in self._cells.cells])
        return self._sums.idle, (times, self._sums.curvatures)

    def _compute_covariance(self, cells: Cells, coefficients: np.ndarray) -> np.ndarray:
        """The estimate's covariance if the model holds with these coefficients."""
        sums = regression_sums(cells, coefficients, self._slopes, self._active, None, None)
        _, influence, _ = self._invert_sums(sums)
        return influence @ block_diag(*sums.gram) @ influence.T

    def _final_covariance(self, survey: Survey) -> np.ndarray:
        """The last pass again, now that it has told each row's leverage and influence."""
        assert self._trend is not None
        contrasts = (self._layout.averaging_matrix @ self._influence).reshape(
            self._model.unknowns, 2, -1
        )
        covariance = self._propose(self._trend[1], self._inverses, contrasts).covariance
        gram, levered = block_diag(*self._sums.gram), block_diag(*self._sums.levered)
        rows = effective_rows(self._influence, gram, levered)
        is_noise_known = ~survey.in_diffusion & (not self._is_decision)
        identification.require_support(self._model, self._layout, rows, is_noise_known)
        return covariance

    def _root(self, data: Transitions, survey: Survey, tolerance: float, passes: range) -> Root:
        model = self._model
        self._cells = Cells(model, data, self._regressors)
        used = np.stack([survey.in_drift, survey.in_diffusion])
        if self._is_decision:
            used = np.column_stack([np.ones_like(used), [survey.has_curved_drift, True]])
        self._active = used[:, self._regressors.owners]
        self._slopes = self._slopes * self._active
        self._trend: tuple[np.ndarray, np.ndarray] | None = None
        try:
            return find_root(
                self._propose,
                self.coefficients,
                self._layout.owners,
                model.scale,
                tolerance=tolerance,
                passes=passes,
            )
        except UndefinedError as error:
            raise ProblemError(
                f"the model's functions or their derivatives are not finite at {error}. "
                + identification.undefined_advice(model)
            ) from None

    def _propose(
        self,
        coefficients: np.ndarray,
        known: np.ndarray | None = None,
        contrasts: np.ndarray | None = None,
    ) -> Proposal:
        expected = self._slopes
        if self._trend is not None:
            derivatives, last = self._trend
            expected = expected + derivatives @ (coefficients - last)
        sums = regression_sums(self._cells, coefficients, expected, self._active, known, contrasts)
        inverses, influence, self._unseen = self._invert_sums(sums)
        self._slopes = np.einsum("cij,cj->ci", inverses, sums.errors)
        self._trend = inverses @ sums.sensitivity, coefficients
        self._sums, self._inverses, self._influence = sums, inverses, influence
        return Proposal(-influence @ sums.errors.ravel(), influence @ sums.meat @ influence.T)

    def _invert_sums(self, sums: Sums) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The inverse Gram matrices, the map from errors to the estimate, and its null space."""
        size = self._layout.size
        inverses, collinear = np.zeros_like(sums.gram), np.zeros(size)
        for c, gram in enumerate(sums.gram):
            survives = gram.diagonal() > _SURVIVING_SHARE * sums.regressor_squares[c]
            norms = np.sqrt(np.where(self._active[c] & survives, gram.diagonal(), 0))
            inverses[c], missed = partial_inverse(gram, norms, norms)
            # With the curvature unseen, the slope of every unknown is in doubt.
            collinear += missed[:size] + (missed * self._active[c])[size:].sum() / size
        inverse, unseen = partial_inverse(
            (inverses @ sums.sensitivity)[:, :size].sum(axis=0),
            np.sqrt(np.maximum(inverses.sum(axis=0).diagonal()[:size], 0)),
            np.sqrt(sums.sensitivity_squares.sum(axis=0)),
        )
        # Parameter mode's equation is valid whatever its regressors; decision mode's is not.
        unseen = unseen + collinear * self._is_decision
        return inverses, inverse @ np.hstack([*inverses[:, :size]]), unseen
