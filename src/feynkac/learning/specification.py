"""Specification tests: whether the data contradict the fitted model or its basis.

Each test has a size of about 1e-6, and returns a message that names the cause, or None.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtri

from feynkac.learning.curves import Curves
from feynkac.learning.inflation import compute_inflation_factor
from feynkac.learning.residuals import MIN_SCALE, Residuals
from feynkac.learning.transitions import Transitions

_TEST_SIZE = 1e-6
_MAX_SAMPLE_ENTRIES = 500_000
_BINS_PER_COEFFICIENT, _MIN_ROWS_PER_BIN = 4, 50


class _ConsecutivePairs(NamedTuple):
    """Indices of transitions, and of the transitions after them in their episodes."""

    earlier: np.ndarray
    later: np.ndarray


def check_log(residuals: Residuals) -> str | None:
    """Test for faults of the recording, which bias every mode."""
    return _check_repeated_states(residuals) or _check_control_alignment(residuals)


def check_mean(residuals: Residuals) -> str | None:
    """Test that nothing known at a transition's start predicts its residual."""
    steps, (earlier, later) = residuals.data.steps, _sample_pairs(residuals.data)
    if not len(later):  # Every episode has one transition.
        later = np.arange(len(steps.t))[:_MAX_SAMPLE_ENTRIES]
    drift_cause = "the drift has a wrong or missing term"
    instruments = {
        ("have a mean other than zero", drift_cause): np.ones((len(later), 1)),
        ("depend on the state", drift_cause): _compute_polynomials(steps.x[later]),
        ("depend on the control", drift_cause): _compute_polynomials(steps.u[later]),
    }
    if len(earlier):
        noise_cause = (
            "states are measured with noise or rounded, several episodes are read as one, or the "
            "model lacks a state"
        )
        delay_cause = "controls act with a delay, or are logged one row early"
        innovations = _remove_projection(steps.u[earlier], _add_intercept(steps.u[later]))
        instruments |= {
            ("are autocorrelated", noise_cause): residuals.standardised[earlier],
            ("depend on the previous control", delay_cause): innovations,
        }
    z = residuals.standardised[later]
    scores = {key: _compute_z_scores(z, values) for key, values in instruments.items()}
    (finding, cause), worst = max(scores.items(), key=lambda item: item[1].max())
    if worst.max() < _compute_critical_value(sum(each.size for each in scores.values())):
        return None
    state_index, column = np.unravel_index(worst.argmax(), worst.shape)
    terms = z[:, state_index] * instruments[finding, cause][:, column]
    largest = later[np.argsort(-terms * np.sign(terms.sum()), kind="stable")]
    return (
        f"the residuals of x{state_index + 1} {finding} (z = {worst.max():.1f}), most of all at "
        f"{residuals.data.format_locations(largest)}. Possible cause: {cause}"
    )


def check_variance(residuals: Residuals) -> str | None:
    """Test that each state's standardised residuals have a mean square of 1."""
    order = residuals.data.episode_order
    for state_index, mask in enumerate(residuals.has_noise.T):
        squares = residuals.standardised[order[mask[order]], state_index] ** 2
        if len(squares) < _MIN_ROWS_PER_BIN:
            continue
        error = max(squares.std(), np.sqrt(2)) / np.sqrt(len(squares))
        ratio = abs(squares.mean() - 1) / error / _compute_critical_value(residuals.raw.shape[1])
        if ratio > 1 and ratio > compute_inflation_factor(squares, 1, residuals.is_heavy_tailed):
            return (
                f"the noise of x{state_index + 1} has {np.sqrt(squares.mean()):.3g} times the "
                "standard deviation that the model's diffusion gives"
            )
    return None


def check_basis(
    curves: Curves, data: Transitions, influences: np.ndarray, factors: np.ndarray
) -> str | None:
    """Test that each unknown's influence terms sum to zero in time bins finer than its basis.

    `factors` are the inflation factors of the unknowns' standard errors.
    """
    times = data.parameter_times
    for name, basis, terms, factor in zip(
        curves.names, curves.layout.bases, influences, factors, strict=True
    ):
        bin_count = min(_BINS_PER_COEFFICIENT * basis.size, len(times) // _MIN_ROWS_PER_BIN)
        starts = np.unique(np.searchsorted(times, times[:: -(-len(times) // max(bin_count, 1))]))
        if len(starts) <= basis.size:
            continue
        # Noise-free data leave only rounding errors, which need not be independent.
        rounding = 1e-7 * np.abs(curves.coefficients).max() / len(starts)
        variances = factor**2 * np.add.reduceat(terms**2, starts) + rounding**2 + 1e-300
        statistics = np.add.reduceat(terms, starts) ** 2 / variances
        if chdtrc(len(starts), statistics.sum()) < _TEST_SIZE:
            return (
                f"{name} changes faster than a {basis} can follow, most of all near t = "
                f"{times[starts[statistics.argmax()]]:.3g}. Give it a larger Spline in `basis`"
            )
    return None


def _check_repeated_states(residuals: Residuals) -> str | None:
    """Test for more zero increments than the rounding of a state explains."""
    data = residuals.data
    for state_index, mask in enumerate(residuals.has_noise.T):
        sizes = np.abs(data.steps.dx[:, state_index])
        indices = np.flatnonzero(mask & (sizes == 0))
        # Fewer than this shift a variance by less than its standard error.
        if len(indices) <= (allowed := np.sqrt(2 * mask.sum())):
            continue
        resolution = sizes.min(where=sizes > 0, initial=np.inf)
        if len(indices) > allowed + np.count_nonzero((sizes > 0) & (sizes < 1.5 * resolution)):
            return (
                f"x{state_index + 1} does not change in {len(indices):,} transitions, though the "
                f"model gives it noise; they end at {data.format_locations(indices)}. Remove rows "
                "that are repeated or forward-filled"
            )
    return None


def _check_control_alignment(residuals: Residuals) -> str | None:
    """Test whether the next row's control explains an increment, and its own row's adds nothing.

    Under feedback, too, the next control depends on the increment. But then it does so through the
    next state, or else the logged control remains significant.
    """
    data, steps = residuals.data, residuals.data.steps
    current, following = _sample_pairs(data)
    if data.row_numbers is None or len(current) < _MIN_ROWS_PER_BIN * data.rows.shape[1]:
        return None
    u, next_u, z = steps.u[current], steps.u[following], residuals.standardised[current]
    known = _add_intercept(_compute_polynomials(steps.x[following]), u)
    scores = _compute_z_scores(_remove_projection(z, known), _remove_projection(next_u, known))
    if scores.max() < _compute_critical_value(scores.size):
        return None
    root_dt = np.sqrt(steps.dt[current, None])
    known = _add_intercept(_compute_polynomials(steps.x[current]), next_u) * root_dt
    increments = _remove_projection(steps.dx[current] / root_dt, known)
    increments /= increments.std(axis=0) + 1e-300
    own_scores = _compute_z_scores(increments, _remove_projection(u * root_dt, known))
    if not 0 < own_scores.max() < _compute_critical_value(own_scores.size):
        return None
    return (
        f"each increment follows the control of the row at which it ends (z = {scores.max():.1f}), "
        "and not that of the row at which it starts. The controls appear to be logged one row "
        "late: a row's control must act until the next row"
    )


def _sample_pairs(data: Transitions) -> _ConsecutivePairs:
    order = data.episode_order
    positions = np.flatnonzero(np.diff(data.episode_indices[order]) == 0)
    positions = positions[:: len(positions) * data.rows.shape[1] // _MAX_SAMPLE_ENTRIES + 1]
    return _ConsecutivePairs(order[positions], order[positions + 1])


def _compute_critical_value(test_count: int) -> float:
    """Two-sided, with Bonferroni's correction."""
    return float(-ndtri(_TEST_SIZE / (2 * test_count)))


def _compute_z_scores(residuals: np.ndarray, instruments: np.ndarray) -> np.ndarray:
    """The self-normalised sum of products, in absolute value, for each pair of columns."""
    variances = (residuals**2 + MIN_SCALE**2).T @ instruments**2
    return np.abs(residuals.T @ instruments) / np.sqrt(variances + 1e-300)


def _compute_polynomials(values: np.ndarray) -> np.ndarray:
    """Orthogonal polynomials of degrees 1 to 3 in each column, side by side."""
    centred = values - np.median(values, axis=0)
    scaled, basis = centred / (np.abs(centred).mean(axis=0) + 1e-300), [np.ones_like(values)]
    for degree in (1, 2, 3):
        column = scaled if degree == 1 else basis[-1] * np.clip(scaled, -4, 4)
        for lower in basis:
            column = column - lower * np.mean(column * lower, axis=0)
        norms = np.sqrt(np.mean(column**2, axis=0))
        basis.append(column / np.where(norms > 1e-6, norms, np.inf))
    return np.hstack(basis[1:])


def _add_intercept(*columns: np.ndarray) -> np.ndarray:
    return np.hstack([np.ones((len(columns[0]), 1)), *columns])


def _remove_projection(values: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    """The least-squares residuals of each column; zero where only rounding errors remain."""
    regressors = regressors / (np.linalg.norm(regressors, axis=0) + 1e-300)
    remainder = values - regressors @ np.linalg.lstsq(regressors, values, rcond=1e-10)[0]
    return remainder * (np.linalg.norm(remainder, axis=0) > 1e-6 * np.linalg.norm(values, axis=0))
