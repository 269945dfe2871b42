"""The conditional mean and covariance of the state's increment over each transition."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.learning.algebra import covariance
from feynkac.learning.model import ParametricModel
from feynkac.learning.moment_equations import integrate_adaptively, take_heun_step
from feynkac.learning.path_ensemble import simulate_moments
from feynkac.learning.transitions import Step, Transitions, at_rows

_RELATIVE_DIFFERENCE_STEP = 1e-6


class Moments(NamedTuple):
    """Of one transition or, along a first axis, of many."""

    values: Any
    """Shape (1 + d, d): the mean on top of the covariance."""
    derivatives: Any
    """Of `values` in beta, along a last axis."""


def compute_moments(model: ParametricModel, beta: np.ndarray, data: Transitions) -> Moments:
    """The moments under `data.scheme`, with a row of `beta` for each transition.

    A short step needs only Heun's correction, and keeps the derivatives of its Euler step: these
    set weights and standard errors, which they change by at most 2%.
    """
    rows = data.rows
    if (ensemble := data.ensemble) is not None:
        betas = _perturb_unknowns(beta, ensemble.difference_steps)
        solutions = simulate_moments(model, betas, rows, ensemble.substep_count)
        return _take_differences(solutions, ensemble.difference_steps)
    euler, derivatives = at_rows(_compute_euler_moments, model, beta, rows)
    if data.scheme == "euler":
        return Moments(euler, derivatives)
    # The caller reports values that are not finite.
    with np.errstate(all="ignore"):
        values, is_accurate = take_heun_step(model, beta, rows, euler)
        if len(indices := np.flatnonzero(~is_accurate)):
            sizes = np.abs(beta).max(axis=0)
            steps = _RELATIVE_DIFFERENCE_STEP * np.where(sizes > 0, sizes, model.scale)
            betas = _perturb_unknowns(beta[indices], steps)
            solutions = integrate_adaptively(model, betas, rows[indices], euler[indices])
            values[indices], derivatives[indices] = _take_differences(solutions, steps)
    return Moments(values, derivatives)


def compute_noise_variances(
    model: ParametricModel, beta: Array, row: Array, moments: Moments
) -> tuple[Array, bool]:
    """One transition's variances, and whether the model's diffusion is diagonal.

    A coordinate that only the drift makes random counts as noise-free: its variance is so small
    that rounding in the log would decide the estimate.
    """
    assert model.states is not None
    t, dt, x, _, u = Step.of(row, model.states)
    diffusion = model.loading(beta, t + dt / 2, x, u)
    has_noise = (diffusion.reshape(len(x), -1) != 0).any(axis=1)
    variances = jnp.where(has_noise, jnp.maximum(jnp.diag(moments.values[1:]), 0), 0)
    return variances, diffusion.ndim == 1 or len(x) == 1


def _compute_euler_moments(model: ParametricModel, beta: Array, row: Array) -> Moments:
    assert model.states is not None
    t, dt, x, _, u = Step.of(row, model.states)

    def compute_values(value: Array) -> tuple[Array, Array]:
        time = t + 1e-9 * dt  # Inside the transition, in case a coefficient switches at t.
        noise = covariance(model.loading(value, time, x, u))
        noise = jnp.diag(noise) if noise.ndim == 1 else noise
        values = dt * jnp.vstack([model.trend(value, time, x, u), noise])
        return values, values

    derivatives, values = jax.jacfwd(compute_values, has_aux=True)(beta)
    return Moments(values, derivatives)


def _perturb_unknowns(beta: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Each row of beta, and then that row with each unknown in turn moved by its step."""
    return beta[:, None] + np.vstack([0 * steps, np.diag(steps)])


def _take_differences(solutions: np.ndarray, steps: np.ndarray) -> Moments:
    return Moments(solutions[:, 0], np.moveaxis(solutions[:, 1:] - solutions[:, :1], 1, -1) / steps)
