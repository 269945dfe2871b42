"""Trained equilibria against independent ones. Markets share shapes, and so compilations."""

import logging
from dataclasses import replace

import jax
import numpy as np
import pytest
from market_grid import solve_game

import feynkac as fk
from feynkac import catalogue
from feynkac.markets.estimation import game_welfare
from feynkac.markets.measurement import Measurement
from feynkac.markets.setting import Setting

TWO = catalogue.get("market-two").problem
THREE = catalogue.get("market-three").problem
DIVIDEND = catalogue.get("market-dividend").problem
AMPLIFYING = fk.Market([1, 2], [0.5, -1.25], 0.5, 1, DIVIDEND.cost, dividend=DIVIDEND.dividend)
BRIEF = fk.CertificateDescent(iterations=100)
# Half a percent in marginal costs is one percent in rates, at the exponent 1.5.
RATE_TOLERANCE = 0.01


def relative_error(found, true):
    return np.sqrt(np.sum((found - true) ** 2) / np.sum(true**2))


def grid_rates(grid, paths):
    steps = range(paths.rates.shape[1])
    return np.stack([grid.rate(k, paths.positions[:, k, 0], paths.w[:, k]) for k in steps], axis=1)


def assert_covers(estimate, truth, slack=0.0):
    # Half as much again as the 95% bar is three standard errors.
    assert abs(estimate.value - truth) <= 1.5 * estimate.error + slack


@pytest.fixture(scope="module")
def two(run_example):
    """The manual's example is the market TWO."""
    return run_example("markets")["solution"]


@pytest.fixture(scope="module")
def three():
    return fk.solve(THREE, steps=32)


@pytest.fixture(scope="module")
def amplified():
    return fk.solve(AMPLIFYING)


def test_three_agents_against_dynamic_programming(three):
    start = (0, THREE.initial_positions, 0)
    assert three.converged
    assert three.certificate.epsilon.shape == (3,)
    assert three.certificate.epsilon.sum() <= 1e-4 * three.welfare_loss.value
    assert_covers(three.welfare_loss, 3.905405)
    assert three.marginal_cost(*start) == pytest.approx([-0.76418, 0.70677, 0.29062], rel=5e-3)
    assert three.excess_return(*start) == pytest.approx(0.4046, abs=0.005)
    assert three.certificate.step_bias == pytest.approx(4.07579 - 3.905405, rel=0.02)
    steps, epsilon = three.epsilon_history
    assert steps[0] == 0
    assert epsilon[-1] < epsilon[0] / 100


def test_simulated_paths_clear_and_bear_the_welfare_loss(three):
    paths = three.simulate(800)
    assert abs(paths.positions.sum(axis=2)).max() < 1e-12
    held, w = paths.positions[:, 1:], paths.w[:, :-1, None]
    tracking = THREE.risk_aversion * (held + THREE.endowment_volatility * w) ** 2 / 2
    costs = np.sum(tracking + abs(paths.rates) ** 1.5 / 1.5, axis=(1, 2)) / 16
    volume = abs(paths.rates).sum(axis=2).mean(axis=1) / 2
    for samples, estimate in [
        (costs, three.welfare_loss),
        (volume, three.trading_volume),
        (paths.returns.mean(axis=1), three.liquidity_premium),
    ]:
        assert_covers(estimate, samples.mean(), 3 * samples.std() / np.sqrt(800))


@pytest.mark.slow
def test_continuous_time_along_paths(two, two_agent_grid):
    assert two.converged
    assert two.welfare_loss.error <= 1e-3 * two.welfare_loss.value
    assert_covers(two.welfare_loss, 2.326140)
    paths = two.simulate(200)
    steps = paths.rates.shape[1]
    truths = []
    for split in (4, 8):
        grid = two_agent_grid(TWO, split * steps, reach=6, nodes=(241, 5))
        grid.marginals = grid.marginals[::split]
        truths.append(grid_rates(grid, paths))
    assert relative_error(paths.rates[..., 0], 2 * truths[1] - truths[0]) < RATE_TOLERANCE


def test_the_certified_game_of_a_continuous_solution_can_be_read(two):
    game = two.discretised()
    assert game.steps == two.certificate.steps == 32
    assert game.marginal_cost(0, TWO.initial_positions, 0)[0] == pytest.approx(-0.629135, rel=5e-3)


@pytest.mark.slow
def test_a_long_horizon_in_awkward_units(two_agent_grid):
    cost, start = fk.PowerCost(5.22e-6, 1.5), [2.4e11, 0.06e11]
    aversion, endowments = [1.2465e-13, 2.493e-13], [2.33e10, -2.33e10]
    market = fk.Market(aversion, endowments, 2.46e11, 250, cost, start, volatility=1.88)
    solution = fk.solve(market, steps=64)
    paths = solution.simulate(100)
    truth = grid_rates(two_agent_grid(market, 64, reach=2.5e11, nodes=(241, 5)), paths)
    assert solution.converged
    assert relative_error(paths.rates[..., 0], truth) < RATE_TOLERANCE


def test_the_network_alone_learns_the_quadratic_equilibrium(quadratic_planner):
    market = replace(TWO, cost=fk.PowerCost(1))
    planner = quadratic_planner(market, 16)
    for kind in ("frictionless", "small-cost"):
        solution = fk.solve(
            market, fk.CertificateDescent(control_variate=kind, iterations=400), steps=16
        )
        paths = solution.simulate(100)
        assert solution.epsilon_history[1][0] > 0.01
        assert relative_error(paths.rates, planner.rates(paths)) < RATE_TOLERANCE
        # A 95% bar is exceeded 1.5-fold in 0.5% of runs, so the solve's own gets twice its width.
        # Four times the paths halve the bar, which makes the second check the stricter one.
        loss, fine = solution.welfare_loss, solution.assessment.fine
        assert abs(loss.value - planner.welfare_loss) <= 2 * loss.error
        resampled = Measurement.of(fine.game, np.random.default_rng(0), 4 * fine.costs.count)
        unit = solution.assessment.setting.scaled.units.value
        assert_covers(game_welfare(resampled), planner.welfare_loss / unit)


def test_endogenous_volatility_along_paths(amplified, two_agent_grid):
    solution = fk.solve(DIVIDEND, warm_start=amplified)
    assert solution.converged
    assert_covers(solution.initial_price, 1.20632, 3e-5)
    assert_covers(solution.initial_volatility, 1.11701, 3e-5)
    paths = solution.simulate(200)
    steps, truths = paths.rates.shape[1], []
    for split in (2, 4):
        grid = two_agent_grid(DIVIDEND, split * steps, reach=3, nodes=(121, 21))
        grid.marginals = grid.marginals[::split]
        truths.append(grid_rates(grid, paths))
    assert relative_error(paths.rates[..., 0], 2 * truths[1] - truths[0]) < RATE_TOLERANCE
    miss = np.mean((paths.prices[:, -1] - 2 - paths.w[:, -1]) ** 2)
    assert max(miss, solution.certificate.dividend_mismatch) < 1e-3


def test_the_bars_cover_when_the_endowments_amplify_errors(amplified):
    # From market_grid.solve_market(AMPLIFYING, 20, (181, 49)), to 1e-5 and 1e-4.
    assert amplified.converged
    assert_covers(amplified.initial_price, 1.315484, 1e-5)
    assert_covers(amplified.initial_volatility, 1.83331, 1e-4)


def test_both_ends_of_a_short_step_have_their_own_volatility():
    timetable = Setting.of(AMPLIFYING, None, "stationary").timetable(None)
    remaining = timetable.horizon * np.array([0.01, 0.5, 0.99])
    now, later = timetable.pair(remaining, 1e-5)
    expected = (timetable.at(remaining + 0.01).sigma - timetable.at(remaining - 0.01).sigma) / 0.02
    assert (now.sigma - later.sigma) / 1e-5 == pytest.approx(expected, rel=0.01)


def test_tilted_paths_amplify_their_initial_level(amplified):
    game, lead = amplified.assessment.fine.game, np.array([[0.0], [1.0]])
    w = game.simulate(game.tilted(np.zeros((2, game.steps, 1)), lead), lead=lead).w[:, -1, 0]
    # dW/dt = -(total endowment) / (total risk tolerance) * W + ..., and 0.75 / 1.5 = 0.5.
    assert w[1] - w[0] == pytest.approx(np.exp(0.5), rel=0.01)


def test_long_steps_do_not_bias_the_volatility(amplified):
    method, expected = fk.CertificateDescent(iterations=600), solve_game(AMPLIFYING, 16)
    solution = fk.solve(AMPLIFYING, method, steps=16, rtol=0.01, warm_start=amplified)
    assert_covers(solution.initial_price, expected[0])
    assert_covers(solution.initial_volatility, expected[1])
    # Six Gauss-Hermite nodes would put both of these 6e-4 too high.
    at_start = solution.volatility(0, AMPLIFYING.initial_positions, 0)
    assert [solution.initial_volatility.value, at_start] == pytest.approx(
        [expected[1]] * 2, abs=3e-4
    )


def test_a_field_that_is_far_off_has_infinite_bars(monkeypatch):
    monkeypatch.setattr("feynkac.markets.trajectories.VOLUME_EVALUATIONS", 1)
    method = fk.CertificateDescent(control_variate="frictionless", iterations=1)
    with pytest.warns(fk.ConvergenceWarning, match="initial_price inf"):
        solution = fk.solve(AMPLIFYING, method, effort=1 / 8)
    assert abs(solution.initial_volatility.value - 1.83331) > 0.1
    for name in ("initial_price", "initial_volatility", "liquidity_premium", "trading_volume"):
        assert getattr(solution, name).error == np.inf


@pytest.mark.slow
def test_independent_assets_are_separate_markets(two_agent_grid, quadratic_planner):
    other = fk.Market([1, 2], [-3, 1], 0.5, 2, fk.PowerCost(30), [-0.2, 0.7], volatility=3)
    parts = (TWO, other)
    market = fk.Market(
        [1, 2],
        [np.diag([part.endowment_volatility[n] for part in parts]) for n in range(2)],
        [part.supply for part in parts],
        2,
        [part.cost for part in parts],
        np.stack([part.initial_positions for part in parts], axis=1),
        volatility=[1, 3],
    )
    solution = fk.solve(market, fk.CertificateDescent(iterations=400), steps=32)
    planner, both = quadratic_planner(other, 32), solution.simulate(100)
    first, second = (
        replace(both, w=both.w[..., a], positions=both.positions[..., a], rates=both.rates[..., a])
        for a in range(2)
    )
    assert_covers(solution.welfare_loss, 2.228601 + planner.welfare_loss)
    truth = grid_rates(two_agent_grid(TWO, 32, reach=6, nodes=(241, 5)), first)
    assert relative_error(first.rates[..., 0], truth) < 0.02
    assert relative_error(second.rates, planner.rates(second)) < RATE_TOLERANCE


@pytest.mark.slow
def test_cost_minimisation_is_certified_afterwards(two_agent_grid):
    market = replace(TWO, cost=fk.PowerCost(1, 1.25))
    solution = fk.solve(market, fk.CostMinimisation(iterations=400), steps=8)
    paths = solution.simulate(200)
    truth = grid_rates(two_agent_grid(market, 8, reach=6, nodes=(481, 5)), paths)
    assert solution.epsilon_history[1][0] > 5 * solution.certificate.epsilon.sum()
    assert solution.converged
    assert relative_error(paths.rates[..., 0], truth) < 0.05
    with pytest.raises(fk.ProblemError, match="needs an exogenous volatility"):
        fk.solve(DIVIDEND, fk.CostMinimisation())


def test_a_smaller_market_is_a_start_for_a_larger_one(two, three):
    solution = fk.solve(THREE, steps=32, warm_start=two)
    assert solution.converged
    assert solution.epsilon_history[0][-1] < three.epsilon_history[0][-1] / 2
    assert_covers(solution.welfare_loss, 3.905405)


def test_a_seed_fixes_the_result_and_new_numbers_compile_nothing(two, caplog):
    market = fk.Market([3, 1], [2, 0], 1, 1.5, fk.PowerCost(0.4, 1.7), volatility=0.8)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        first, again, other = (fk.solve(market, BRIEF, rtol=0.01, seed=seed) for seed in (0, 0, 1))
    assert not [record for record in caplog.records if "Compiling" in record.message]
    assert first.welfare_loss == again.welfare_loss != other.welfare_loss


def test_too_little_effort_is_reported_and_the_bar_still_covers():
    with pytest.warns(fk.ConvergenceWarning, match="summed epsilon.*Raise `effort`"):
        solution = fk.solve(TWO, rtol=1e-5, effort=0.001)
    assert not solution.converged
    assert "NOT converged" in repr(solution)
    assert_covers(solution.welfare_loss, 2.326140)


def test_a_market_with_nothing_to_trade():
    solution = fk.solve(fk.Market([1, 3], [0.3, 0.1], 1, 2, fk.PowerCost(1, 1.5), volatility=1))
    assert solution.converged
    assert solution.welfare_loss.value == solution.trading_volume.value == 0


def test_a_solution_is_certified_again_on_other_paths(three, monkeypatch):
    monkeypatch.setattr("feynkac.markets.strategies.EVALUATIONS", 2000)
    again, elsewhere = fk.certify(THREE, three, seed=5), replace(THREE, cost=fk.PowerCost(2, 1.5))
    assert again.epsilon.sum() != three.certificate.epsilon.sum()
    assert again.share < 1e-4
    assert fk.certify(elsewhere, three, steps=4).share > 0.01


def test_surfaces_take_batches_and_work_under_jit_and_grad(two):
    rng = np.random.default_rng(0)
    t, w = rng.uniform(0, 2, 5), rng.standard_normal(5)
    positions = np.outer(rng.standard_normal(5), [1, -1])
    for surface in (two.trading_rate, two.excess_return):
        batch = surface(t, positions, w)
        assert isinstance(batch, np.ndarray)
        assert surface(t[3], list(positions[3]), w[3]) == pytest.approx(batch[3], rel=1e-7)
        np.testing.assert_allclose(jax.jit(jax.vmap(surface))(t, positions, w), batch, atol=5e-3)
    slope = jax.jit(jax.grad(lambda w: two.marginal_cost(0.5, positions[0], w)[0]))(0.2)
    above, below = two.marginal_cost(0.5, positions[0], [0.2001, 0.1999])[:, 0]
    assert slope == pytest.approx((above - below) / 0.0002, rel=1e-3)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ((3, [1, -1], 0), "t must be from 0 to 2; got 3"),
        ((0, [1, 1], 0), "positions must sum to the supply, 0; they sum to 2"),
        ((0, [1, -1, 0], 0), r"positions must have shape \(2,\)"),
        (([0, 1], [1, -1], [0, 1, 2]), "batch axes must broadcast"),
        ((0, [1, -1], np.nan), "w must be finite"),
    ],
)
def test_bad_states_are_refused(two, state, message):
    with pytest.raises(fk.ProblemError, match=message):
        two.trading_rate(*state)


def test_everything_prints_briefly(three):
    formulas = (fk.frictionless_equilibrium(TWO), fk.stationary_equilibrium(TWO))
    for shown in (
        three,
        three.certificate,
        three.simulate(2),
        three.discretised(),
        BRIEF,
        *formulas,
    ):
        assert len(repr(shown)) < 300
        assert " at 0x" not in repr(shown)
