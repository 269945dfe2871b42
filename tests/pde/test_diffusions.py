"""Awkward processes and scales, each against a closed form."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import feynkac as fk

pytestmark = pytest.mark.slow


def black(forward, strike, variance):
    upper = np.log(forward / strike) / np.sqrt(variance) + np.sqrt(variance) / 2
    return forward * norm.cdf(upper) - strike * norm.cdf(upper - np.sqrt(variance))


def call(x, *, strike):
    return jnp.maximum(x - strike, 0)


def black_scholes(spot, strike, volatility, **keywords):
    asset = fk.GeometricBrownianMotion([spot], 0.05, volatility)
    return fk.SemilinearPDE(
        asset, 1.0, call, discount=0.05, parameters={"strike": strike}, **keywords
    )


def price(spot, strike, volatility):
    return np.exp(-0.05) * black(spot * np.exp(0.05), strike, volatility**2)


def test_one_solve_prices_spots_far_from_its_paths(assert_covers):
    solution = fk.solve(black_scholes(28.0, 28.0, 0.04))
    for spot in (26.6, 36.6, 40.2):
        assert_covers(solution.at(0.0, [spot]), price(spot, 28, 0.04), 1.01e-3)
    worthless = solution.at(0.9, [20.0])
    assert abs(worthless.value) <= 1.8 * worthless.error < 1e-3


def compute_terminal(x, *, weights):
    return weights[0] * jnp.tanh(x[0]) + weights[1]


def compute_source(t, x, y, z, *, rates):
    return rates[0] * jnp.cos(2 * t) + rates[1] * (x[0] > 0) + rates[2] * y**2


def build_brownian_problem(weights=(0, 0), rates=(0, 0, 0)):
    """Problems that differ only in parameters share their compiled programs."""
    parameters = {"weights": weights, "rates": rates}
    motion = fk.BrownianMotion([0.0])
    return fk.SemilinearPDE(motion, 1.0, compute_terminal, compute_source, parameters=parameters)


def test_a_source_that_depends_on_time_alone(assert_covers):
    problem = build_brownian_problem(rates=(1, 0, 0))
    assert_covers(fk.solve(problem).estimate, np.sin(2) / 2, 1.01e-3)


def test_the_gradient_where_the_driver_jumps():
    problem = build_brownian_problem(rates=(0, 1, 0))
    gradient = fk.solve(problem, rtol=5e-3).gradient_at(0.0, [0.0], rtol=0.03)
    assert abs(gradient.value[0] - np.sqrt(2 / np.pi)) <= 1.8 * gradient.error[0] < 0.05


def test_a_region_widens_the_surface():
    solution = fk.solve(black_scholes(100.0, 100.0, 0.2, region=fk.Uniform(50, 200)), rtol=2e-3)
    spots = np.linspace(55, 195, 15)
    np.testing.assert_allclose(solution.value(0, spots[:, None]), price(spots, 100, 0.2), atol=0.6)


def test_an_asian_option_by_adding_a_state(assert_covers):
    process = fk.Diffusion(
        [100.0, 0.0],
        drift=lambda t, x: jnp.array([0.05 * x[0], jnp.log(x[0])]),
        diffusion=lambda t, x: jnp.array([[0.3 * x[0]], [0.0]]),
    )
    problem = fk.SemilinearPDE(
        process, 1.0, lambda x: jnp.maximum(jnp.exp(x[1]) - 100, 0), discount=0.05
    )
    forward = 100 * np.exp((0.05 - 0.045) / 2 + 0.09 / 6)
    truth = np.exp(-0.05) * black(forward, 100, 0.03)
    assert_covers(fk.solve(problem, rtol=3e-3).estimate, truth, 3.1e-3)


def test_a_tiny_bond_over_ten_years(assert_covers):
    rate = fk.OrnsteinUhlenbeck([0.01], reversion=0.7, mean=0.06, volatility=0.05)
    problem = fk.SemilinearPDE(rate, 10.0, lambda x: 1e-6, lambda t, x, y, z: -x[0] * y)
    duration = (1 - np.exp(-7)) / 0.7
    level = (0.06 - 0.05**2 / (2 * 0.7**2)) * (duration - 10) - 0.05**2 * duration**2 / 2.8
    assert_covers(fk.solve(problem).estimate, 1e-6 * np.exp(level - 0.01 * duration), 1.01e-3)


def test_noise_that_single_precision_would_lose(assert_covers):
    far = fk.BrownianMotion([1e9], volatility=0.5)
    problem = fk.SemilinearPDE(far, 1.0, lambda x: jnp.abs(x[0] - 1e9))
    assert_covers(fk.solve(problem, rtol=5e-3).estimate, 0.5 * np.sqrt(2 / np.pi), 5.1e-3)


def test_a_gradient_driver_steers_a_coordinate_that_has_no_noise(assert_covers):
    # Two separate problems min E[int a^2 dt + x^2], worth x^2 / 2 + sigma^2 log 2 each.
    process = fk.Diffusion([1.0, 2.0], lambda t, x: 0.0, lambda t, x: jnp.array([0.5 + 0 * t, 0]))
    problem = fk.SemilinearPDE(
        process, 1.0, lambda x: x @ x, gradient_driver=lambda t, x, y, p: -(p @ p) / 4
    )
    solution = fk.solve(problem, rtol=3e-3)
    assert_covers(solution.estimate, 2.5 + 0.25 * np.log(2), 3.1e-3)
    gradient = solution.gradient_at(0.0, [1.0, 2.0], rtol=0.015)
    assert np.all(np.abs(gradient.value - [1, 2]) <= 2 * gradient.error)
    assert np.all(gradient.error < 0.05)


def test_a_value_of_zero_ends():
    solution = fk.solve(build_brownian_problem(weights=(1, 0)), rtol=5e-3)
    assert solution.converged
    assert abs(solution.estimate.value) <= 1.8 * solution.estimate.error < 2e-3


def test_a_solution_that_blows_up_gives_no_answer():
    # y' = y^2 from y = 2 reaches infinity half-way to time zero.
    with pytest.raises(fk.DivergenceError):
        fk.solve(build_brownian_problem(weights=(0, 2), rates=(0, 0, 1)), effort=0.1)
