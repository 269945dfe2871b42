"""One pass of split least-squares q-learning: each channel's error regressed on the exploration.

The q-function's slope in the trial value is zero at the best one. Each channel's weighted
regression gives its share of that slope, as a spline in time.
"""

from typing import NamedTuple

import numpy as np

from feynkac.learning.cells import Cells, by_powers
from feynkac.learning.channels import Terms, channel_terms
from feynkac.learning.leverage import hidden_variances

_RIDGE = 1e-13
_WEIGHT_FLOOR = 0.01
"""No transition counts as less noisy than this share of the median one, for its leverage."""
_LEAST_FREEDOM = 0.01


class Sums(NamedTuple):
    """Weighted sums of products. The first axis is the channel; Z stands for its regressors."""

    gram: np.ndarray
    """Z'Z, after the baseline has been projected out."""
    sensitivity: np.ndarray
    """Z'S, where S is the derivative of the residuals in the estimate's coefficients."""
    errors: np.ndarray
    """Z'y."""
    regressor_squares: np.ndarray
    """The diagonal of Z'Z before the projection."""
    sensitivity_squares: np.ndarray
    meat: np.ndarray
    """The sum of squares of Z times the residual, with both channels side by side."""
    levered: np.ndarray
    """`gram`, with each row's term times its leverage in the regression."""
    curvatures: np.ndarray
    """Each cell's mean of the upper triangle of M."""
    idle: int
    """The number of transitions at which the trial value has no effect."""
    influences: np.ndarray
    """`contrasts` times each transition's term of `errors`, with a column per transition."""


def regression_sums(
    cells: Cells,
    coefficients: np.ndarray,
    slopes: np.ndarray,
    active: np.ndarray,
    inverses: np.ndarray | None,
    contrasts: np.ndarray | None,
) -> Sums:
    """The sums at the estimate `coefficients`.

    `slopes` are the slopes expected of each channel, and serve to form its residuals. The layout
    of `cells` may have one more spline than there are unknowns, for the q-function's curvature.
    `active` says which of its coefficients each channel regresses on. Given the `inverses` of the
    channels' Gram matrices, the meat allows for rows of high leverage. `contrasts` has the shape
    (unknowns, 2, coefficients), and is needed only for `influences`.
    """
    unknowns, size, extended = cells.model.unknowns, len(coefficients), cells.layout.size
    gram, sensitivity = np.zeros((2, extended, extended)), np.zeros((2, extended, size))
    errors, meat = np.zeros((2, extended)), np.zeros((2, extended, 2, extended))
    squares, sensitivity_squares = np.zeros((2, extended)), np.zeros((2, size))
    levered = np.zeros_like(gram)
    channels, curvatures, idle = np.flatnonzero(active.any(axis=1)), [], 0
    influences = np.zeros((unknowns, 0 if contrasts is None else len(cells.data.rows)))
    for cell, powers, values in cells.sweep(channel_terms, coefficients):
        curvatures.append(Terms.of(values, unknowns).curvatures.mean(axis=1))
        if not (moved := values[-1] > 0).all():
            values, powers, idle = values[:, moved], powers[:, moved], idle + (~moved).sum()
            if not moved.any():
                continue
        terms = Terms.of(values, unknowns)
        lift = cell.lift.reshape(-1, extended)
        count, own = len(lift), lift[: unknowns * len(powers), :size]
        deviations, scores = terms.deviations[: len(cell.lift)], {}
        for c in channels:
            moves, expected = terms.sensitivities[c], lift @ slopes[c]
            if extended > size:
                moves = moves + (expected[len(own) :] @ powers) * deviations[:unknowns]
            root = _root_weights(terms.variances[c], terms.leverage)
            baseline = _Baseline(by_powers(terms.curvatures * root, powers))
            raw = left = by_powers(np.concatenate([deviations, moves]) * root, powers)
            if len(powers) > 1:
                # Times a power of t, the part that follows the state would escape the baseline.
                explored = by_powers(baseline.removed_from(deviations * root), powers)
                left = np.concatenate([explored, raw[count:]])
            left = baseline.removed_from(np.concatenate([left, terms.errors[c, None] * root]))
            before, after = raw @ raw.T, lift.T @ (left[:count] @ left.T)
            gram[c] += after[:, :count] @ lift
            sensitivity[c] += after[:, count:-1] @ own
            errors[c] += after[:, -1]
            squares[c] += (before[:count, :count] @ lift * lift).sum(axis=0)
            sensitivity_squares[c] += (before[count:, count:] @ own * own).sum(axis=0)
            regressors = left[:count]
            residuals = (left[-1] - expected @ regressors) / np.sqrt(baseline.freedom)
            scores[c] = regressors * residuals
            if contrasts is not None:
                indices = cell.start + np.flatnonzero(moved)
                influences[:, indices] += contrasts[:, c] @ lift.T @ scores[c]
            if inverses is not None:
                fitted = lift @ inverses[c] @ lift.T @ regressors
                leverage = np.sum(fitted * regressors, axis=0) / baseline.freedom
                hidden = hidden_variances(leverage, residuals**2, terms.variances[c] * root**2)
                meat[c, :, c] += lift.T @ (regressors * hidden @ regressors.T) @ lift
                levered[c] += lift.T @ (regressors * leverage @ regressors.T) @ lift
        for c, score in scores.items():
            for other, other_score in scores.items():
                meat[c, :, other] += lift.T @ (score @ other_score.T) @ lift
    return Sums(
        gram,
        sensitivity,
        errors,
        squares,
        sensitivity_squares,
        meat.reshape(2 * extended, -1),
        levered,
        np.array(curvatures),
        int(idle),
        influences,
    )


def _root_weights(variances: np.ndarray, leverage: np.ndarray) -> np.ndarray:
    noise = np.sqrt(variances) / leverage
    middle = len(noise) // 2
    # A channel with no noise at all is weighted by leverage alone.
    typical = np.partition(noise, middle)[middle] or noise.mean() or 1.0
    return 1 / (np.maximum(noise, _WEIGHT_FLOOR**0.5 * typical) * leverage)


class _Baseline:
    """The part of a cell's rows that the state explains, and so exploration does not."""

    def __init__(self, terms: np.ndarray) -> None:
        gram = terms @ terms.T
        norms = np.sqrt(gram.diagonal())
        units = np.outer(norms, norms)
        units[units == 0] = np.inf
        self._terms = terms
        self._inverse = np.linalg.inv(gram / units + _RIDGE * len(gram) * np.eye(len(gram))) / units
        self.freedom = np.maximum(1 - np.sum(self._inverse @ terms * terms, axis=0), _LEAST_FREEDOM)
        """The share of each row's variance that is left once it is removed."""

    def removed_from(self, rows: np.ndarray) -> np.ndarray:
        # An inverse this near to singular is inexact, so the projection is made twice.
        for _ in range(1 + (len(self._terms) > 1)):
            rows = rows - (rows @ self._terms.T @ self._inverse) @ self._terms
        return rows
