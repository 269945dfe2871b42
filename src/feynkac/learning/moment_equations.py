"""The moment equations of an SDE over one transition, with the control held:

    dm/dt = b(m) + b_xx(m) : P / 2
    dP/dt = b_x(m) P + P b_x(m)' + a(m) + a_xx(m) : P / 2,      a = sigma sigma'

They are exact if b is affine and a is at most quadratic in the state. Otherwise they are a
second-order closure. A solution has the shape (1 + d, d): the mean increment on its covariance.

Only the right-hand side is compiled. A compiled loop takes many times longer to build, and makes
every row of a batch take as many substeps as the worst.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.learning.algebra import covariance
from feynkac.learning.model import ParametricModel
from feynkac.learning.transitions import Step, at_rows

_MAX_HEUN_CORRECTION = 0.02
"""Relative to the Euler step. Heun's own error is then below 3e-4."""
_RTOL = 5e-4
"""Of the embedded third-order solution. The fourth-order one is then within 1e-4."""
_INDIRECT_TOLERANCE_FACTOR = 30
_MIN_SUBSTEP = 1 / 256
"""As a fraction of the transition. It bounds the work at a discontinuity of the drift."""
# Kutta's 3/8 rule and the difference from its embedded third-order rule.
_TABLEAU = ([], [1 / 3], [-1 / 3, 1], [1, -1, 1], [1 / 8, 3 / 8, 3 / 8, 1 / 8])
_ERROR_WEIGHTS = [1 / 24, -1 / 8, 1 / 8, 1 / 8, -1 / 6]


def take_heun_step(
    model: ParametricModel, beta: np.ndarray, rows: np.ndarray, euler: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's solution from its Euler step, and whether that solution is accurate."""
    ones = np.ones(len(rows))
    correction = (at_rows(_compute_increment, model, beta, rows, ones, ones, euler) - euler) / 2
    solution = euler + correction
    errors = _compute_relative_errors(correction, solution, euler, mean_weight=0.03)
    return solution, errors <= _MAX_HEUN_CORRECTION


def integrate_adaptively(
    model: ParametricModel, betas: np.ndarray, rows: np.ndarray, euler: np.ndarray
) -> np.ndarray:
    """The solutions for `betas` of shape (rows, variants, unknowns).

    A row's variants share the substeps of the first, so that their differences are smooth.
    """
    assert model.states is not None
    row_count, variant_count, _ = betas.shape
    solutions = np.zeros((row_count, variant_count, 1 + model.states, model.states))
    fractions, substeps, active = np.zeros(row_count), np.ones(row_count), np.arange(row_count)
    while len(active):
        s, start = fractions[active], solutions[active]
        h = np.minimum(substeps[active], 1 - s)
        beta = betas[active].reshape(-1, model.unknowns)
        points = rows[active].repeat(variant_count, axis=0)
        increments = np.zeros((len(_TABLEAU), *start.shape))
        for stage, weights in enumerate(_TABLEAU):
            proposal = start + np.tensordot(weights, increments[:stage], 1)
            times = (each.repeat(variant_count) for each in (s + sum(weights) * h, h))
            values = proposal.reshape(-1, *start.shape[2:])
            values = at_rows(_compute_increment, model, beta, points, *times, values)
            increments[stage] = values.reshape(start.shape)
        errors = np.tensordot(_ERROR_WEIGHTS, increments[:, :, 0], 1)
        ratios = _compute_relative_errors(errors, proposal[:, 0], euler[active], 1e-3) / _RTOL
        is_accepted = (ratios <= 1) | (h <= _MIN_SUBSTEP)
        solutions[active[is_accepted]] = proposal[is_accepted]
        fractions[active] = np.where(is_accepted, s + h, s)
        substeps[active] = np.maximum(h * np.clip(0.9 * ratios**-0.25, 0.2, 4), _MIN_SUBSTEP)
        is_finite = np.isfinite(solutions[active, 0]).all(axis=(1, 2))
        active = active[(fractions[active] < 1 - 1e-12) & is_finite]
    return solutions


def _compute_relative_errors(
    errors: np.ndarray, solutions: np.ndarray, euler: np.ndarray, mean_weight: float
) -> np.ndarray:
    """Each row's largest relative error of a mean or a variance; infinite if it is not finite.

    A mean's scale is its standard deviation plus `mean_weight` times its size. A coordinate that is
    random only through the others has a variance of order dt^3, which no estimate depends on,
    so only its mean is tested, and more loosely.
    """
    largest, is_direct = np.zeros(len(errors)), np.diagonal(euler[:, 1:], axis1=1, axis2=2).T > 0
    for k, is_indirect in enumerate(~is_direct & is_direct.any(axis=0)):
        variances = np.abs(solutions[:, 1 + k, k]) + 1e-300
        weights = mean_weight * np.where(is_indirect, _INDIRECT_TOLERANCE_FACTOR, 1)
        mean_scales = np.sqrt(variances) + weights * np.abs(solutions[:, 0, k])
        largest = np.maximum(largest, np.abs(errors[:, 0, k]) / mean_scales)
        largest = np.maximum(largest, ~is_indirect * np.abs(errors[:, 1 + k, k]) / variances)
    return np.where(np.isnan(largest), np.inf, largest)


def _compute_increment(
    model: ParametricModel, beta: Array, row: Array, fraction: Array, h: Array, solution: Array
) -> Array:
    """The right-hand side at this `fraction` of the transition, times the fraction `h` of dt."""
    assert model.states is not None
    t, dt, x, _, u = Step.of(row, model.states)
    # A coefficient that switches at a logged time must be read inside this transition.
    time, mean = t + dt * jnp.clip(fraction, 1e-9, 1 - 1e-9), x + solution[0]

    def compute_coefficients(state: Array) -> tuple[Array, Array]:
        return model.trend(beta, time, state, u), covariance(model.loading(beta, time, state, u))

    def differentiate_twice(axis: Array, column: Array) -> tuple[Array, tuple[Array, Array]]:
        first, second = jax.jvp(
            lambda state: jax.jvp(compute_coefficients, (state,), (column,))[1], (mean,), (axis,)
        )
        return first[0], second

    # A singular derivative, as of sqrt(x) at x = 0, contributes no correction.
    transport, curvatures = jax.tree.map(
        lambda term: jnp.where(jnp.isfinite(term), term, 0),
        jax.vmap(differentiate_twice)(jnp.eye(len(x)), solution[1:]),
    )
    drift, noise = (
        value + curvature.sum(axis=0) / 2
        for value, curvature in zip(compute_coefficients(mean), curvatures, strict=True)
    )
    noise = jnp.diag(noise) if noise.ndim == 1 else noise
    return h * dt * jnp.vstack([drift, transport + transport.T + noise])
