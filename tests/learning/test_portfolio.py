import numpy as np
import portfolios
import pytest

import feynkac as fk
from feynkac.learning.return_statistics import estimate_volatility
from feynkac.report.portfolio import portfolio_report


def market(mu, sigma, seed=0):
    """Twenty years whose returns have exactly this mean and volatility."""
    shocks = np.random.default_rng(seed).standard_normal(20 * 252)
    returns = mu / 252 + sigma / 252**0.5 * (shocks - shocks.mean()) / shocks.std()
    return np.cumprod(np.append(1, 1 + returns))


@pytest.mark.parametrize(("mu", "sigma", "x0"), [(0.3, 0.2, 1.0), (0.014, 0.005, 1e9)])
def test_the_learned_rule_is_near_the_closed_form(mu, sigma, x0):
    found = fk.learn_portfolio(market(mu, sigma), target=1.4 * x0, x0=x0)
    price = (mu - 0.02) / sigma
    level = x0 * (1.4 * np.exp(price**2) - 1) / np.expm1(price**2)
    assert (found.plug_in.slope, found.plug_in.level) == pytest.approx((price / sigma, level))
    growth = 1 - found.learned.slope * (mu - 0.02) / 252
    first, second = growth**252, (growth**2 + (found.learned.slope * sigma) ** 2 / 252) ** 252
    assert (1 - first) / np.sqrt(second - first**2) > 0.9 * np.sqrt(np.expm1(price**2))
    assert 1.33 < (found.learned.level * (1 - first) + x0 * first) / x0 < 1.45
    assert found.converged and found.is_sign_known
    peak = found.density(found.learned(x0), 1.0, x0)
    assert peak == pytest.approx(sigma / (x0 * np.sqrt(np.pi * 0.1)), rel=0.1)


def test_a_backtest_trades_every_window():
    with pytest.warns(UserWarning) as raised:
        found = fk.learn_portfolio(market(0.021, 0.2))
    assert "the sign of the excess return cannot be identified" in str(raised[0].message)
    prices = market(0.1, 0.2, seed=1)[:600]
    returns, wealth = prices[1:] / prices[:-1] - 1 - 0.02 / 252, np.ones(348)
    for day in range(252):
        wealth += found.learned(wealth) * returns[day : day + 348]
    outcomes = found.backtest(prices)
    assert outcomes["q-learning"][:2] == pytest.approx((wealth.mean(), wealth.std()))
    held = prices[252:] / prices[:-252] * np.exp(-0.02)
    assert outcomes["buy and hold"].mean == pytest.approx(held.mean(), rel=1e-4)


def test_too_short_a_history_and_too_low_a_target():
    with pytest.raises(fk.ProblemError, match="500 prices are too few"):
        fk.learn_portfolio(market(0.1, 0.2)[:500])
    with pytest.raises(fk.ProblemError, match="target must exceed x0"):
        fk.learn_portfolio(market(0.1, 0.2), target=1.0)


WEEKDAYS = np.busday_offset("2000-01-03", np.arange(portfolios.PRICE_COUNT))


def simulate_weekdays(seed):
    closes = portfolios.compound_returns(portfolios.draw_noise(seed), 365.25 * 5 / 7)
    return fk.Prices(closes, dates=WEEKDAYS)


@pytest.mark.filterwarnings("ignore:.*the price goes from")
@pytest.mark.parametrize(
    "simulate", [simulate_weekdays, portfolios.simulate_garch, portfolios.HISTORIES["Student 3"]]
)
def test_volatility_bars_cover_at_their_level(simulate):
    histories = map(simulate, range(200))
    bars = [estimate_volatility(x.excess_returns(0), x.per_year) for x in histories]
    coverage = np.mean([abs(bar.value - portfolios.VOLATILITY) <= bar.error for bar in bars])
    assert coverage == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / 200))


def test_the_volatility_bar_of_normal_returns_is_near_the_likelihoods():
    returns = np.random.default_rng(0).normal(0, 0.01, (100, 5000))
    errors = [estimate_volatility(row, 1).error for row in returns]
    assert np.median(errors) < 1.35 * 1.96 * 0.01 / np.sqrt(2 * 5000)


@pytest.mark.parametrize(("ratio", "is_split"), [(4, True), (1 / 0.78, False)])
def test_a_suspected_split_is_unconverged_but_a_crash_is_not(ratio, is_split, recwarn):
    prices = fk.Prices(market(0.3, 0.2) / np.where(np.arange(5041) < 2600, 1, ratio))
    portfolio = fk.learn_portfolio(prices)
    assert portfolio.converged != is_split and len(recwarn) == is_split
    assert ("position 2600" in portfolio_report(portfolio, prices, None).text()) == is_split
    assert abs(portfolio.volatility.value - 0.2) <= portfolio.volatility.error
