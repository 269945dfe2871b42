"""The manual's example, which has a closed form, through everything that a solution offers."""

import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import feynkac as fk

pytestmark = pytest.mark.slow

UNEVEN = np.linspace(0.1, 0.4, 10)


def closed_form(t, x, strike=100.0, volatility=0.2):
    """The value and the deltas, for x of shape (..., 10)."""
    volatility, left = np.broadcast_to(volatility, 10), 1 - t
    variance = left * (volatility.sum() ** 2 + volatility @ volatility) / 200
    drift = left * (0.03 - np.mean(volatility**2) / 2)
    forward = np.exp(np.mean(np.log(x), axis=-1) + drift + variance / 2)
    upper = np.log(forward / strike) / np.sqrt(variance) + np.sqrt(variance) / 2
    asset_leg = np.exp(-0.06 * left) * forward * norm.cdf(upper)
    value = asset_leg - np.exp(-0.06 * left) * strike * norm.cdf(upper - np.sqrt(variance))
    return value, asset_leg[..., None] / (10 * x)


@pytest.fixture(scope="module")
def example(run_example):
    return run_example("pde")


@pytest.fixture(scope="module")
def solution(example):
    return example["solution"]


@pytest.fixture(scope="module")
def basket(example):
    """The example's problem, on other assets."""

    def build(spot=100.0, volatility=0.2):
        assets = fk.GeometricBrownianMotion([spot] * 10, 0.03, volatility, correlation=0.5)
        functions = example["call"], example["default_loss"]
        return fk.SemilinearPDE(assets, 1.0, *functions, parameters={"strike": spot})

    return build


@pytest.fixture(scope="module")
def points():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 1, 5000)
    shocks = np.sqrt(0.5) * (rng.standard_normal((5000, 10)) + rng.standard_normal((5000, 1)))
    return t, 100 * np.exp(0.01 * t[:, None] + 0.2 * np.sqrt(t)[:, None] * shocks)


def test_default_options_reach_a_tenth_of_a_percent(solution, assert_covers):
    assert closed_form(0, np.full(10, 100.0))[0] == pytest.approx(6.6822, abs=1e-4)
    assert_covers(solution.estimate, 6.6822, 1.01e-3)
    assert solution.converged
    assert solution.scheme == "continuous time"
    assert sum(solution.estimate.parts.values()) == pytest.approx(solution.estimate.error)
    assert solution.network_value == pytest.approx(6.6822, rel=0.02)
    assert {record.stage for record in solution.history} >= {"learn", "audit", "correct"}


def test_the_surface_is_close_along_paths_and_knows_its_error(solution, points):
    t, x = points
    value, deltas = closed_form(t, x)
    z = (deltas * x) @ solution.problem.process.sigma
    value_error = np.linalg.norm(solution.value(t, x) - value) / np.linalg.norm(value)
    z_error = np.linalg.norm(solution.z(t, x) - z) / np.linalg.norm(z)
    assert value_error < 0.01
    assert z_error < 0.05
    assert np.linalg.norm(solution.gradient(t, x) - deltas) < 0.1 * np.linalg.norm(deltas)
    assert 0.5 < solution.surface_error.value / value_error < 2
    assert 0.5 < solution.surface_error.z / z_error < 2


def test_deltas_are_within_their_bars_and_two_percent(example, solution):
    elsewhere = np.linspace(90, 115, 10)
    for deltas, (_, truth) in [
        (example["deltas"], closed_form(0.0, np.full(10, 100.0))),
        (solution.gradient_at(0.5, elsewhere), closed_form(0.5, elsewhere)),
    ]:
        np.testing.assert_allclose(deltas.value, truth, rtol=0.02)
        assert np.all(np.abs(deltas.value - truth) <= 2 * deltas.error)


def test_the_value_at_another_point_has_its_own_bar(solution, assert_covers):
    x = np.linspace(95, 130, 10)
    assert_covers(solution.at(0.4, x), closed_form(0.4, x)[0], 1.01e-3)
    assert solution.at(1.0, [120.0] * 10).value == pytest.approx(20, rel=1e-5)


def test_surfaces_work_under_jit_and_grad(solution, points):
    x = points[1][0]
    derivative = jax.jit(jax.grad(solution.value, 1))(0.3, x)
    np.testing.assert_allclose(derivative, solution.gradient(0.3, x), rtol=1e-3)
    gain = jax.jit(lambda x: solution.value(0.3, x) - solution.value(0.0, [100.0] * 10))(x)
    assert gain == pytest.approx(solution.value(0.3, x) - solution.network_value, abs=1e-4)
    assert isinstance(solution.gradient(0.3, x), np.ndarray)


def test_a_value_does_not_depend_on_its_batch(solution, points):
    t, x = points
    assert solution.value(t[4000], x[4000]) == pytest.approx(solution.value(t, x)[4000], abs=1e-4)


@pytest.mark.parametrize("spot", [1e-6, 1.0, 1e6, 1e9])
def test_the_answer_scales_with_the_units(basket, spot, assert_covers):
    assert_covers(fk.solve(basket(spot), rtol=5e-3).estimate, 0.066822 * spot, 5.1e-3)


def test_each_asset_keeps_its_volatility_and_new_numbers_compile_nothing(
    basket, solution, assert_covers, caplog
):
    with caplog.at_level(logging.WARNING), jax.log_compiles():
        uneven = fk.solve(basket(volatility=UNEVEN), rtol=5e-3)
    assert "Compiling" not in caplog.text
    truth = closed_form(0, np.full(10, 100.0), volatility=UNEVEN)[0]
    assert_covers(uneven.estimate, truth, 5.1e-3)


def test_a_warm_start_saves_training(example, solution, assert_covers):
    nearby = example["nearby"]
    assert_covers(nearby.estimate, closed_form(0, np.full(10, 100.0), 101.0)[0], 1.01e-3)
    assert nearby.history[-1].step < solution.history[-1].step


def test_a_seed_fixes_the_result(basket):
    first, again, other = (fk.solve(basket(), rtol=0.02, seed=s).estimate for s in (0, 0, 1))
    assert first == again
    assert first.value != other.value


def test_a_run_that_meets_its_cap_says_so_and_stays_honest(basket, assert_covers):
    with pytest.warns(fk.ConvergenceWarning, match="Raise `effort`"):
        starved = fk.solve(basket(), effort=0.001)
    assert not starved.converged
    assert_covers(starved.estimate, 6.6822, 0.1)


@pytest.mark.parametrize(
    ("t", "x", "message"),
    [
        (1.5, [100.0] * 10, "between 0 and the horizon"),
        (0.5, [100.0] * 9, r"x must have shape \(10,\)"),
        (0.5, [-1.0] * 10, "x must be positive"),
        (np.nan, [100.0] * 10, "t must be finite"),
    ],
)
def test_bad_points_are_refused(solution, t, x, message):
    for method in (solution.value, solution.at, solution.gradient_at):
        with pytest.raises(fk.ProblemError, match=message):
            method(t, x)


def test_everything_prints_in_a_few_lines(solution):
    wide = fk.BrownianMotion(np.zeros(1000), correlation=0.1)
    things = [
        fk.SemilinearPDE(wide, 1, jnp.sum, region=fk.Uniform(-1, 1), parameters={"w": wide.sigma}),
        fk.Diffusion([1.0], lambda t, x: x, lambda t, x: x),
        fk.OrnsteinUhlenbeck([0.0] * 50, 1.0),
        fk.Estimate(np.arange(100.0), np.ones(100)),
        fk.Regression(),
        solution,
        solution.history,
        solution.surface_error,
    ]
    for thing in things:
        assert repr(thing).startswith(type(thing).__name__)
        assert len(repr(thing)) < 300


def test_solving_changes_no_global_setting(solution):
    assert not jax.config.jax_enable_x64
    assert jax.config.jax_default_matmul_precision is None
