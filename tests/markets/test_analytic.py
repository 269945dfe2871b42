from dataclasses import replace

import numpy as np
import pytest

import feynkac as fk
from feynkac import catalogue

EQUITIES = fk.Market(
    [1.2465e-13, 2.493e-13],
    [2.19e10, -2.19e10],
    2.46e11,
    20,
    fk.PowerCost(1.08e-10),
    volatility=1.88,
)


def quadratic(name, **settings):
    return catalogue.get(name, exponent=2, **settings).problem


def with_dividend(market, drift, volatility):
    return replace(market, volatility=None, dividend=fk.Dividend(drift, volatility))


@pytest.mark.parametrize(
    ("market", "steps", "loss", "marginal", "mu"),
    [
        (quadratic("market-two"), None, 2.065424, [-0.603311], -0.25),
        (quadratic("market-two"), 32, 1.961873, [-0.580968], -0.231845),
        (quadratic("market-two", horizon=16), None, 19.208957, [-0.612372], -0.25),
        (quadratic("market-two", horizon=16), 128, 17.742016, [-0.567289], -0.214544),
        (quadratic("market-three"), None, 3.713480, [-0.809790, 0.575108, 0.234682], -0.25),
        (quadratic("market-three"), 32, 3.535748, [-0.789338, 0.561782, 0.227556], -0.237037),
        (quadratic("market-ten"), None, 8.233788, [-0.358722, 0.367182, -0.459924], -0.0375),
        (quadratic("market-ten"), 32, 7.842882, [-0.350560, 0.358988, -0.446831], -0.035166),
    ],
)
def test_quadratic_figures_by_formula_and_by_solve(market, steps, loss, marginal, mu):
    exact, solution = fk.quadratic_equilibrium(market, steps), fk.solve(market, steps=steps)
    assert [exact.welfare_loss, solution.welfare_loss.value] == pytest.approx([loss] * 2, abs=1e-6)
    assert solution.converged
    assert solution.certificate.share < 1e-9
    start = (0, market.initial_positions, 0)
    for found in (exact, solution):
        assert found.marginal_cost(*start)[: len(marginal)] == pytest.approx(marginal, abs=1e-6)
        assert found.excess_return(*start) == pytest.approx(mu, abs=1e-5)


def test_endogenous_quadratic_figures():
    two = fk.solve(quadratic("market-dividend"))
    assert two.welfare_loss is None
    assert two.initial_price.value == pytest.approx(1.180680, abs=1e-6)
    assert two.initial_volatility.value == pytest.approx(1.129394, abs=1e-6)
    assert two.liquidity_premium.value == pytest.approx(2 - 2 / 3 - 1.180680, abs=1e-6)

    market = quadratic("market-dividend-ten")
    ten = fk.quadratic_equilibrium(market)
    mu = ten.excess_return(0, market.initial_positions, 0)
    published = (0.36121, 1.24535, 0.21577)  # Kratsios, Shi, Sun and Zhang
    assert (ten.initial_price, ten.initial_volatility, mu) == pytest.approx(published, rel=2e-4)

    market = with_dividend(EQUITIES, 0.072, 1.88)
    equities, free = fk.quadratic_equilibrium(market), fk.frictionless_equilibrium(market)
    assert equities.initial_volatility == pytest.approx(1.91019, abs=1e-5)
    assert free.initial_price - equities.initial_price == pytest.approx(0.029787, abs=1e-6)


def test_lopsided_endogenous_game_against_the_grid(two_agent_grid):
    market = fk.Market(
        [1, 4], [2, -0.5], 1, 1, fk.PowerCost(0.2), [2, -1], None, fk.Dividend(2, 1.5)
    )
    solution, grid = fk.solve(market, steps=12), two_agent_grid(market, 12, reach=8, nodes=(9, 9))
    assert solution.initial_price.value == pytest.approx(grid.initial_price, abs=1e-8)
    assert solution.initial_volatility.value == pytest.approx(grid.initial_volatility, abs=1e-8)
    assert fk.quadratic_equilibrium(market, 12).initial_price == pytest.approx(grid.initial_price)
    paths = solution.simulate(5)
    assert paths.rates[:, 3, 0] == pytest.approx(
        grid.rate(3, paths.positions[:, 3, 0], paths.w[:, 3])
    )
    assert paths.prices[:, -1] == pytest.approx(2 + 1.5 * paths.w[:, -1])


@pytest.mark.parametrize("seed", range(4))
def test_correlated_assets_in_any_units_against_the_planner(seed, quadratic_planner):
    rng = np.random.default_rng(seed)
    shares, money = 10.0 ** rng.uniform(-3, 8, 2), 10.0 ** rng.uniform(-3, 12)
    positions = rng.standard_normal((3, 2)) * shares
    market = fk.Market(
        risk_aversion=rng.uniform(0.2, 5, 3) / money,
        endowment_volatility=rng.standard_normal((3, 3, 3)) * money,
        supply=positions.sum(axis=0),
        horizon=rng.uniform(0.5, 4),
        cost=[fk.PowerCost(scale) for scale in rng.uniform(0.2, 3, 2) * money / shares**2],
        initial_positions=positions,
        volatility=rng.standard_normal((2, 3)) * money / shares[:, None],
    )
    solution, planner = fk.solve(market, steps=6), quadratic_planner(market, 6)
    assert solution.welfare_loss.value == pytest.approx(planner.welfare_loss, rel=1e-6)
    paths = solution.simulate(4)
    np.testing.assert_allclose(paths.rates / shares, planner.rates(paths) / shares, atol=1e-4)
    # Under quadratic costs the return is the agents' mean marginal risk after trading.
    held = paths.positions[:, 2] + market.horizon / 6 * paths.rates[:, 2]
    endowed = np.einsum("nbc,pc->pnb", market.endowment_volatility, paths.w[:, 2])
    risks = market.risk_aversion[:, None] * (
        (held @ market.volatility + endowed) @ market.volatility.T
    )
    np.testing.assert_allclose(paths.returns[:, 2], risks.mean(axis=1), rtol=1e-7)


@pytest.mark.parametrize("dividend", [None, fk.Dividend(2, 1.5)])
def test_the_expansion_errs_by_the_next_power_of_the_cost(dividend):
    def errors(scale):
        cost, volatility = fk.PowerCost(scale), None if dividend else 1.5
        market = fk.Market([1, 2, 4], [1, 0.2, -1], 1, 1, cost, None, volatility, dividend)
        name = "initial_price" if dividend else "welfare_loss"
        exact = getattr(fk.quadratic_equilibrium(market), name)
        return np.array([getattr(fk.small_cost_expansion(market, n), name) - exact for n in (0, 1)])

    assert errors(1e-4) / errors(1e-6) == pytest.approx([10, 100], rel=0.03)


def test_the_expansion_of_two_agents():
    market = fk.Market([1, 2], [1, -1], 1, 1, fk.PowerCost(0.01), dividend=fk.Dividend(2, 1))
    assert fk.small_cost_expansion(market).initial_volatility == pytest.approx(
        1 + np.sqrt(0.01 / 6)
    )
    first = fk.small_cost_expansion(replace(market, dividend=None, volatility=1))
    state = (0.3, market.initial_positions + np.array([0.1, -0.1]), 0)
    assert first.trading_rate(*state)[0] == pytest.approx(-np.sqrt(1.5 / 0.01) * 0.1)
    assert first.excess_return(*state) == pytest.approx(2 / 3 - 0.05, abs=1e-4)


def test_frictionless_positions_are_optimal_and_clear():
    gamma, beta = np.array([1, 2, 4]), np.array([1, 0.7, -1])
    market = fk.Market(gamma, beta, 3, 2, fk.PowerCost(1, 1.5), dividend=fk.Dividend(2, 1.5))
    free = fk.frictionless_equilibrium(market)
    sigma, positions = free.initial_volatility, free.positions(0, 0.4)
    assert positions.sum() == pytest.approx(3)
    assert gamma * sigma * (sigma * positions + beta * 0.4) == pytest.approx(
        free.excess_return(0, 0.4)
    )


@pytest.mark.parametrize(
    ("exponent", "figures"),
    [
        (2, (0.5, 0.564190, 0.5)),
        (1.5, (0.576221, 0.500492, 0.493904)),
        (1.25, (0.627768, 0.464086, 0.482898)),
    ],
)
def test_stationary_figures(exponent, figures):
    market = fk.Market([1, 1], [1, -1], 0, 1, fk.PowerCost(1, exponent), volatility=1)
    steady = fk.stationary_equilibrium(market)
    found = (steady.welfare_loss_rate / 2, steady.trading_volume, steady.position_variance)
    assert found == pytest.approx(figures, abs=1e-6)


def test_stationary_rates_are_those_of_a_long_game(two_agent_grid):
    market = fk.Market([1, 2], [1.5, -1], 0, 5, fk.PowerCost(0.7, 1.5), volatility=1.2)
    gaps = np.array([-1.0, 0.4, 1.5])
    coarse, fine = (two_agent_grid(market, k, 6, (121, 5)).rate(0, gaps, 0) for k in (100, 200))
    steady = fk.stationary_equilibrium(market)
    assert steady.trading_rate(gaps) == pytest.approx(2 * fine - coarse, rel=5e-3)


def test_calibration_keeps_the_volume_and_goes_back():
    power = replace(EQUITIES, cost=fk.calibrate_cost(EQUITIES, 1.5))
    assert fk.stationary_equilibrium(power).trading_volume == pytest.approx(1.838e9, rel=1e-3)
    assert fk.calibrate_cost(power, 2).scale == pytest.approx(1.08e-10, rel=1e-9, abs=0)
    # The power cost that Gonon, Muhle-Karbe and Shi publish has the same volume.
    theirs = replace(
        EQUITIES, endowment_volatility=[2.33e10, -2.33e10], cost=fk.PowerCost(5.22e-6, 1.5)
    )
    assert fk.stationary_equilibrium(theirs).trading_volume == pytest.approx(1.836e9, rel=1e-3)


def test_formulas_refuse_markets_that_they_do_not_cover():
    three = catalogue.get("market-three").problem
    with pytest.raises(fk.ProblemError, match=r"needs the cost exponent 2; got 1\.5"):
        fk.quadratic_equilibrium(three)
    with pytest.raises(fk.ProblemError, match="two agents and one asset"):
        fk.stationary_equilibrium(three)


def test_an_exploding_volatility_raises():
    market = fk.Market([1, 10], [-40, -10], 1, 5, fk.PowerCost(1), dividend=fk.Dividend(2, 1))
    with pytest.raises(fk.DivergenceError, match="volatility explodes"):
        fk.solve(market)
