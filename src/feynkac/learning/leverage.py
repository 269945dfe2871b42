"""Bands for estimates that rest on few rows.

A row's leverage is its share in its own fitted value: 1 / n if n like rows decide that value. The
fit bends towards such a row, so its residual hides its noise, and a few residuals are a poor guide
to a variance anyway. A plain sandwich covariance is then far too small.
"""

import numpy as np

_FEW_ROWS = 10
"""With n like rows, this widens a band by about as much as Student's t with n - 1 degrees would."""
_ROWS_OF_TRUST = 20
"""The expected level of noise counts as much as this many residuals."""


def hidden_variances(leverage: np.ndarray, squares: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """What to add to each squared residual. `expected` is its mean under the model, of order 1."""
    dispersion = (squares.sum() + _ROWS_OF_TRUST) / (expected.sum() + _ROWS_OF_TRUST)
    return np.clip(_FEW_ROWS * leverage, 0, 1) * np.maximum(dispersion * expected - squares, 0)


def effective_rows(influence: np.ndarray, gram: np.ndarray, levered: np.ndarray) -> np.ndarray:
    """The rows that each estimate rests on: one over the mean leverage of those that move it.

    `influence` turns summed scores into estimates. `levered` is `gram` with each row's term
    multiplied by that row's leverage.
    """
    whole, weighted = (np.sum(influence @ each * influence, axis=-1) for each in (gram, levered))
    return whole / np.maximum(weighted, 1e-12 * whole + 1e-300)
