"""Newton's method for spline coefficients, whatever their scale."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from feynkac.learning.transitions import UndefinedError

_RANK_TOLERANCE = 1e-10
_GROWTH_AFTER_A_TURN = 1.4
"""Two growths must not undo a halving, or the steps could circle a root for ever."""


class Proposal(NamedTuple):
    """The full Newton step from some coefficients, and the covariance of where it lands."""

    step: np.ndarray
    covariance: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        return np.sqrt(np.maximum(self.covariance.diagonal(), 0))


class Root(NamedTuple):
    coefficients: np.ndarray
    proposal: Proposal
    is_settled: bool


def find_root(
    propose: Callable[[np.ndarray], Proposal],
    start: np.ndarray,
    owners: np.ndarray,
    scale: np.ndarray,
    *,
    tolerance: float,
    passes: range,
) -> Root:
    """Step until no coefficient moves by more than `tolerance` standard errors.

    Each unknown's steps are capped, at first by its `scale`. The cap grows while it binds, and
    falls when the steps turn back. The number of passes lies in `passes`.
    """
    coefficients, cap, taken = start, scale.copy(), np.zeros_like(start)
    proposal, growth = propose(coefficients), np.full(len(scale), 2.0)

    def largest(step: np.ndarray) -> np.ndarray:
        return np.array([np.abs(step[owners == j]).max() for j in range(len(scale))])

    for count in range(1, passes.stop):
        step = proposal.step
        rounding = 1e-9 * largest(coefficients)[owners]
        if count >= passes.start and (np.abs(step) <= tolerance * proposal.errors + rounding).all():
            return Root(coefficients + step, proposal, True)
        size, last = largest(step), largest(taken)
        turned = (np.bincount(owners, step * taken) < 0) & (size > last / 2)
        growth[turned] = _GROWTH_AFTER_A_TURN
        cap = np.where(turned, last / 2, np.where(last >= 0.99 * cap, growth * cap, cap))
        taken = step * (cap / np.maximum(size, cap))[owners]
        try:
            proposal, coefficients = propose(coefficients + taken), coefficients + taken
        except UndefinedError:
            cap, taken = np.where(size > 0, np.minimum(cap, size) / 4, cap), np.zeros_like(start)
    return Root(coefficients, proposal, False)


def partial_inverse(
    matrix: np.ndarray, row_sizes: np.ndarray, column_sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The inverse where there is one, and each unknown's share of the directions that it misses.

    Rank is judged after dividing rows and columns by their natural sizes, so units do not matter.
    """
    rows, columns = (1 / np.where(s > 0, s, np.inf) for s in (row_sizes, column_sizes))
    left, values, right = np.linalg.svd(matrix * rows[:, None] * columns)
    seen = values > _RANK_TOLERANCE
    inverse = (right[seen].T / values[seen]) @ left[:, seen].T
    return inverse * columns[:, None] * rows, np.sum(right[~seen] ** 2, axis=0)
