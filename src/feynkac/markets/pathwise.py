"""The bound on each agent's regret, made least on each path.

For any Y_0 .. Y_{K-1}, with Y_K = 0 and r_k = (Y_{k+1} - Y_k - dM_k) / h + pull_k, her regret is at
most the mean of

    sum over k of h [r_k' c_k^-1 r_k / 2 + G(v_k) + G*(Y_k) - Y_k . v_k].

Y may look into the future, so each path can have its own. docs/markets.md has the proof.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, solveh_banded

from feynkac.markets.scaling import Model

NEWTON_STEPS = 30
HALVINGS = 30
ENOUGH = 1e-3
"""Newton's method stops at a relative decrease below this. Every iterate is a valid bound."""


class Play(NamedTuple):
    """What the theorem needs of some paths. `sigma` has shape (P, K); the rest (P, K, N, A)."""

    rate: np.ndarray
    marginal: np.ndarray
    pull: np.ndarray
    martingale: np.ndarray
    sigma: np.ndarray


def pathwise_bound(model: Model, h: float, play: Play) -> np.ndarray:
    """One sample of the bound for each path and agent, of shape (P, N)."""
    rate, dual, offset = (
        np.moveaxis(array, 2, 1)
        for array in (play.rate, play.marginal, play.pull - play.martingale / h)
    )
    tolerance = 1 / (model.aversion[:, None] * play.sigma[:, None, :] ** 2)[..., None]
    costs, paid = model.costs, model.costs.paid(rate)

    def bound_at(dual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bound, and the change of position that would make the most of each residual."""
        residual = np.diff(dual, axis=2, append=0) / h + offset
        change = tolerance * _times(residual, model.precision)
        gaps = np.maximum(paid + costs.conjugate(dual) - dual * rate, 0)
        return h * np.sum(residual * change / 2 + gaps, axis=(2, 3)), change

    with np.errstate(over="ignore", invalid="ignore"):
        bound, change = bound_at(dual)
        for _ in range(NEWTON_STEPS):
            gradient = costs.rate(dual) - rate - np.diff(change, axis=2, prepend=0) / h
            curvature = np.broadcast_to(costs.rate_slope(dual), dual.shape)
            try:
                step = _solve(model.precision / h**2, tolerance, curvature, -gradient)
            except LinAlgError:
                break
            promised = -h * np.sum(gradient * step, axis=(2, 3)) / 2
            searching = promised > ENOUGH * bound.mean(axis=0) + 1e-14 * h * paid.sum(axis=(2, 3))
            if not searching.any():
                break
            for _ in range(HALVINGS):
                better = searching & (bound_at(dual + step)[0] < bound)
                dual = np.where(better[..., None, None], dual + step, dual)
                searching, step = searching & ~better, step / 2
                if not searching.any():
                    break
            bound, change = bound_at(dual)
    return bound


def terminal_bound(model: Model, h: float, play: Play) -> tuple[np.ndarray, np.ndarray]:
    """Samples of R^2 (P, N, A) and of the bound (P, N) that it gives, under quadratic costs.

    Y is rolled forward from the field's first value so that every r_k is zero, and ends at R, not
    0. The cheapest way to mend that costs R' C_K R / 2. Where the rates are not those of the rolled
    Y, their gap adds to this as a second side of a triangle.
    """
    scale, steps = model.costs.scale, play.rate.shape[1]
    changes = play.martingale - h * play.pull
    rolled = play.marginal[:, :1] + np.cumsum(changes, axis=1)
    gaps = h * np.sum((rolled - changes - play.marginal) ** 2 / scale, axis=(1, 3)) / 2
    risk = model.aversion[:, None, None] * model.covariance
    constant = np.zeros_like(risk)
    for _ in range(steps):
        constant = np.linalg.inv(h * risk + np.linalg.inv(constant + np.diag(h / scale)))
    miss = rolled[:, -1]
    mending = np.einsum("pna,nab,pnb->pn", miss, constant, miss) / 2
    return miss**2, (np.sqrt(mending) + np.sqrt(gaps)) ** 2


def _times(array: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return (array.reshape(-1, len(matrix)) @ matrix).reshape(array.shape)


def _solve(
    precision: np.ndarray, tolerance: np.ndarray, curvature: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """Solve the block-tridiagonal Newton systems of all paths and agents as one banded system."""
    assets = len(precision)
    before = np.zeros_like(tolerance)
    before[:, :, 1:] = tolerance[:, :, :-1]
    linking = tolerance.copy()
    linking[:, :, -1] = 0
    # Column a of a step's block holds these entries on and below the diagonal.
    within, between = np.zeros((2, assets, 2 * assets))
    for asset in range(assets):
        within[asset, : assets - asset] = precision[asset:, asset]
        between[asset, assets - asset : 2 * assets - asset] = -precision[:, asset]
    bands = (tolerance + before)[..., None] * within + linking[..., None] * between
    bands[..., 0] += curvature
    flat = bands.reshape(-1, 2 * assets).T
    solved = solveh_banded(flat, target.ravel(), overwrite_ab=True, lower=True, check_finite=False)
    return solved.reshape(target.shape)
