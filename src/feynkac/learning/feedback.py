"""The critic's Hamiltonian at one point, and the control that minimises it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from feynkac.learning.algebra import product, solve_positive, transposed_product
from feynkac.learning.model import ParametricModel

MAX_NEWTON_STEPS = 100


class Hamiltonian:
    """H(beta, u) = running + V_x . drift + tr(V_xx sigma sigma') / 2, at one (t, x)."""

    def __init__(self, model: ParametricModel, t: Array, x: Array) -> None:
        self._model, self._t, self._x = model, t, x
        self.gradient = jax.grad(model.critic_value, 1)(t, x)
        self.hessian = jax.hessian(model.critic_value, 1)(t, x)

    def projected(self, loading: Array) -> Array:
        """sigma' V_xx sigma."""
        return transposed_product(loading, transposed_product(loading, self.hessian).T)

    def parts(self, beta: Array, u: Array) -> Array:
        """The shares of the drift and of the diffusion."""
        at = (beta, self._t, self._x, u)
        first = product(self.gradient, self._model.trend(*at))
        return jnp.stack([first, jnp.trace(self.projected(self._model.loading(*at))) / 2])

    def __call__(self, beta: Array, u: Array) -> Array:
        return self._model.cost_rate(self._t, self._x, u) + self.parts(beta, u).sum()

    def feedback(self, rho: Array) -> Array:
        """The best control if the parameter is rho; NaN if there is none."""
        model = self._model
        if model.feedback is None:
            return _minimiser(lambda u: self(rho, u), jnp.zeros(model.controls))
        return model.feedback(model.parameters, rho, self._t, self._x).reshape(model.controls)

    def response(self, rho: Array) -> tuple[Array, Array, Array]:
        """The feedback u*, G = H_uu there, and J = du*/drho."""
        best = self.feedback(rho)
        mixed, curvature = jax.jacfwd(jax.grad(self, 1), (0, 1))(rho, best)
        if self._model.feedback is not None:
            return best, curvature, jax.jacfwd(self.feedback)(rho)
        return best, curvature, jnp.where(jnp.any(mixed), -solve_positive(curvature, mixed), 0)


def _minimiser(function: Callable[[Array], Array], start: Array) -> Array:
    """Newton's method, damped as in Levenberg-Marquardt. A quadratic needs one step."""

    def attempt(state: tuple[Any, ...]) -> tuple[Any, ...]:
        u, damping, count, _ = state
        value, slope = jax.value_and_grad(function)(u)
        curvature = jax.hessian(function)(u)
        step = solve_positive(curvature + damping * jnp.eye(len(u)), slope)
        step = jnp.where(jnp.any(slope), step, 0)
        trial = u - step
        size, bend = jnp.abs(u).max(), jnp.abs(curvature).max()
        # So near the minimum, rounding would decide a comparison of values.
        is_near = (jnp.abs(step).max() <= 1e-5 * size) | (
            jnp.abs(product(slope, step)) <= 1e-13 * jnp.abs(value)
        )
        is_better = is_near | (function(trial) < value)
        is_done = is_near & (damping <= 1e-4 * bend)
        least = jnp.maximum(bend, jnp.abs(slope).max() / (1 + size))
        damping = jnp.where(is_better, damping / 10, jnp.where(damping > 0, 10 * damping, least))
        return jnp.where(is_better, trial, u), damping, count + 1, is_done

    best, _, _, is_done = jax.lax.while_loop(
        lambda state: jnp.logical_not(state[3]) & (state[2] < MAX_NEWTON_STEPS),
        attempt,
        (start, 0.0, 0, False),
    )
    return jnp.where(is_done, best, jnp.nan)
