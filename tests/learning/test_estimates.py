import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from scipy.interpolate import BSpline
from scipy.stats import norm

import feynkac as fk
from feynkac.learning.newton import Proposal, find_root


def ramp(t):
    return 1 - 0.8 * t


@pytest.fixture(scope="module")
def fit(stock, stock_log):
    return fk.learn(stock, stock_log())


def test_the_euler_likelihood_is_least_squares_for_a_linear_drift(stock, stock_log):
    log = stock_log(uneven=True)
    steps = log.with_columns(pl.col("t", "x1").diff().shift(-1).over("episode").name.prefix("d"))
    t, x, u, dt, dx = steps.drop_nulls().drop("episode").to_numpy().T
    knots = np.pad(np.linspace(0, 1, 6), 3, "edge")
    design = BSpline.design_matrix(t, knots, 3).toarray() * (u * dt**0.5)[:, None]
    expected = np.linalg.lstsq(design, (dx + 0.5 * x * dt) / dt**0.5)[0]
    for mode in ("parameter", "likelihood"):
        found = fk.learn(stock, log, mode=mode, scheme="euler")
        np.testing.assert_allclose(found.likelihood.coefficients, expected, rtol=1e-8)
        assert found.transitions == len(t)


@pytest.mark.slow
def test_bands_cover_at_their_level_with_uneven_steps_and_episodes(stock, stock_log):
    times, pointwise, whole, rejections = np.linspace(0, 0.95, 20), [], [], []
    for seed in range(60):
        log = stock_log(lambda t: 0.7, episodes=100, seed=seed, uneven=True)
        fit = fk.learn(stock, log.filter(pl.col("t") < 0.5 + pl.col("episode") / 100))
        for record, bands in (
            (pointwise, fit.band(times)),
            (whole, fit.band(times, simultaneous=True)),
        ):
            record.append((bands[0] <= 0.7) & (bands[1] >= 0.7))
        rejections.append(fit.change_test().p_value[0] < 0.05)
    # A seed's curve holds about eight independent errors.
    assert abs(np.mean(pointwise) - 0.95) < 3.5 * np.sqrt(0.95 * 0.05 / (60 * 8))
    assert np.mean(np.all(whole, axis=1)) > 0.95 - 3.5 * np.sqrt(0.95 * 0.05 / 60)
    assert np.mean(rejections) < 0.05 + 3.5 * np.sqrt(0.95 * 0.05 / 60)


def test_a_change_over_time_is_found(fit, assert_band_covers):
    assert_band_covers(fit, ramp, 0.15)
    assert fit.change_test().p_value[0] < 1e-6


def test_one_long_path(stock, stock_log, assert_band_covers):
    log = stock_log(episodes=1, steps=20_000, jitter=30.0).drop("episode")
    assert_band_covers(fk.learn(stock, log), ramp, 0.07)


@pytest.mark.parametrize(("state", "control"), [(1e-6, 1e-6), (1e9, 1e9), (1, 1e6), (1, 1e-4)])
def test_units_do_not_matter(stock, stock_log, fit, state, control):
    log = stock_log().with_columns(pl.col("x1") * state, pl.col("u1") * control)
    scaled, unit = fk.learn(stock.with_parameters(noise=0.3 * state), log), state / control
    np.testing.assert_allclose(scaled.band([0.1, 0.6]), unit * np.array(fit.band([0.1, 0.6])), 1e-3)


def test_the_gibbs_density(fit):
    rho, centre = np.linspace(-1, 2, 7), fit.parameter(0.4)[0]
    # H = u^2 + 2 x beta u with u = -rho x, which is x^2 (rho - beta)^2 and a constant.
    expected = norm.pdf(rho, centre, np.sqrt(0.5 / (2 * 1.5**2)))
    np.testing.assert_allclose(fit.density(rho, 0.4, [1.5], temperature=0.5), expected, rtol=1e-9)
    mean_square = 1 + 0.5**2
    peak = fit.density(fit.parameter(0.0), 0.0)
    assert peak == pytest.approx(np.sqrt(mean_square / np.pi), rel=0.1)
    with pytest.raises(fk.ProblemError, match="no Gibbs density"):
        fit.density(rho, 0.4, [0.0])


def test_the_parameter_works_under_jit_and_grad(fit):
    slope = np.diff(fit.parameter([0.299, 0.301])[:, 0])[0] / 0.002
    assert jax.jit(jax.grad(lambda t: fit.parameter(t)[0]))(0.3) == pytest.approx(slope, abs=1e-3)
    with pytest.raises(fk.ProblemError, match=r"from 0 to the horizon, 1; got 1\.5"):
        fit.band([0.5, 1.5])
    with pytest.raises(fk.ProblemError, match="give x0"):
        fit.control_problem()


@pytest.mark.slow
def test_vector_controls_and_a_volatility_far_from_the_guess(assert_band_covers):
    mixing = np.array([[1.0, 0.5], [-0.3, 1.0]])
    model = fk.ParametricModel(
        2.0,
        2,
        2,
        drift=lambda beta, t, x, u: beta[0] * (mixing @ u),
        diffusion=lambda beta, t, x, u: jnp.exp(beta[1]) * mixing * u,
        running=lambda t, x, u: jnp.sum(u**2),
        terminal=lambda x: jnp.sum(x**2),
        critic=lambda t, x: (3 - t) * jnp.sum(x**2),
    )
    rng, t = np.random.default_rng(0), np.linspace(0, 2, 21)
    u = rng.normal(1, 0.5, (200, 21, 2))
    moves = u * (ramp(t + 0.05)[:, None] * 0.1 + 1e-3 * 0.1**0.5 * rng.standard_normal(u.shape))
    x = 1 + np.cumsum(moves @ mixing.T, axis=1) - moves @ mixing.T
    rows = np.column_stack(
        [np.arange(200).repeat(21), np.tile(t, 200), np.dstack([x, u]).reshape(-1, 4)]
    )
    log = pl.from_numpy(rows, ["episode", "t", "x1", "x2", "u1", "u2"])
    fit = fk.learn(model, log, basis=[fk.Spline(5), fk.Constant()])
    for curves, widths in ((fit, [1e-3, 0.2]), (fit.likelihood, [2e-4, 0.02])):
        assert_band_covers(curves, lambda t: [ramp(t), np.log(1e-3)], widths)
    assert fit.change_test().p_value.tolist() == [0, 1]


@pytest.mark.parametrize("offset", [0.0, -3.0])
def test_a_log_of_lopsided_costs(stock, offset, assert_band_covers):
    rng = np.random.default_rng(0)
    rho = rng.normal(0.3, 0.6, 5000)
    cost = (np.exp(rho) - 2 * rho) * rng.gamma(100, 0.01, 5000) + offset
    fit = fk.learn(stock, pl.DataFrame({"rho": rho, "cost": cost}), mode="costs")
    assert_band_covers(fit, lambda t: np.log(2), 0.03)
    with pytest.raises(fk.ProblemError, match=r"gain cannot be identified.*no clear minimum"):
        fk.learn(stock, pl.DataFrame({"rho": rho, "cost": cost + 20 * rho}), mode="costs")


@pytest.mark.parametrize("steepness", [3, 5, 8, 20])
def test_the_search_settles_when_its_steps_overshoot(steepness):
    def propose(coefficients):
        return Proposal(steepness * (0.37 - coefficients), np.array([[1e-6]]))

    one = np.ones(1)
    root = find_root(propose, 0 * one, np.zeros(1, int), one, tolerance=0.1, passes=range(1, 100))
    assert root.is_settled
    assert root.coefficients == pytest.approx(0.37, abs=1e-4)
