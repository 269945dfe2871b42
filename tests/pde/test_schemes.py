"""With `steps`, the answer belongs to the explicit backward Euler scheme."""

import jax.numpy as jnp
import numpy as np
import pytest

import feynkac as fk


def payoff(x):
    return jnp.sin(2 * x[0]) + x[0] + 3


def driver(t, x, y, z):
    return jnp.cos(y) - 0.4 * z[0] ** 2 + t * x[0]


def drift(t, x):
    return 0.5 - x


def volatility(t, x):
    return 0.6 + 0.2 * jnp.cos(x)


CONSTANT = fk.SemilinearPDE(fk.BrownianMotion([0.2], 0.3, 0.7), 1.0, payoff, driver)
VARYING = fk.SemilinearPDE(fk.Diffusion([0.2], drift, volatility), 1.0, payoff, driver)


def on_a_grid(problem, steps, first=0):
    """The scheme itself, by Gauss-Hermite quadrature on a grid."""
    x, h = np.linspace(-6, 6, 4801), 1 / steps
    nodes, weights = np.polynomial.hermite_e.hermegauss(32)
    weights, y = weights / weights.sum(), np.sin(2 * x) + x + 3
    trend, sigma = (0.5 - x, 0.6 + 0.2 * np.cos(x)) if problem is VARYING else (0.3, 0.7)
    moved = (x + h * trend)[:, None] + np.sqrt(h) * np.outer(sigma, nodes)
    for step in reversed(range(first, steps)):
        later = np.interp(moved, x, y)
        p, z = later @ weights, later @ (weights * nodes) / np.sqrt(h)
        y = p + h * (np.cos(p) - 0.4 * z**2 + step * h * x)
    return np.interp(0.2, x, y)


@pytest.mark.parametrize(
    ("problem", "steps", "rtol"), [(CONSTANT, 1, 5e-3), (CONSTANT, 3, 5e-3), (VARYING, 20, 1e-3)]
)
@pytest.mark.slow
def test_the_answer_is_the_schemes(problem, steps, rtol, assert_covers):
    solution = fk.solve(problem, steps=steps, rtol=rtol)
    assert_covers(solution.estimate, on_a_grid(problem, steps), 1.01 * rtol)
    assert solution.scheme.endswith(f"{steps} steps")
    assert solution.estimate.parts["time step"] == 0
    assert solution.network_value == pytest.approx(on_a_grid(problem, steps), rel=0.05)


def test_later_values_exist_only_on_the_schemes_grid(assert_covers):
    solution = fk.solve(CONSTANT, steps=4, rtol=5e-3)
    assert_covers(solution.at(0.5, [0.2]), on_a_grid(CONSTANT, 4, first=2), 5.05e-3)
    with pytest.raises(fk.ProblemError, match=r"multiple of 0\.25"):
        solution.at(0.3, [0.2])


@pytest.mark.slow
def test_without_steps_the_answer_is_the_schemes_limit(assert_covers):
    limit = 2 * on_a_grid(VARYING, 64) - on_a_grid(VARYING, 32)
    assert abs(on_a_grid(VARYING, 20) / limit - 1) > 2e-3
    assert_covers(fk.solve(VARYING, rtol=5e-4).estimate, limit, 5.1e-4)
