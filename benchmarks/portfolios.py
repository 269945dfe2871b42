"""Portfolio benchmarks: `python benchmarks/portfolios.py [STUDY[=SEEDS] ...]`."""

import contextlib
import warnings
from functools import partial

import harness
import numpy as np
import polars as pl
from harness import header, row, verdict

import feynkac as fk
from feynkac.learning.portfolio import Rule

TRADING_DAYS, RATE = 252, 0.02
MARKETS = [(-0.3, 0.2), (-0.1, 0.2), (0.1, 0.2), (0.3, 0.2), (0.3, 0.4)]

VOLATILITY, MEAN_RETURN, PRICE_COUNT = 0.15, 0.1, 5220


def compound_returns(noise, per_year=TRADING_DAYS):
    """Return prices whose returns have `MEAN_RETURN` and `VOLATILITY`, for unit-variance noise."""
    returns = MEAN_RETURN / per_year + VOLATILITY / np.sqrt(per_year) * noise
    return 100 * np.cumprod(1 + np.maximum(returns, -0.9))


def draw_noise(seed, degrees=None, count=PRICE_COUNT):
    """Draw normal or Student variables with unit variance."""
    generator = np.random.default_rng(seed)
    if degrees is None:
        return generator.standard_normal(count)
    return generator.standard_t(degrees, count) * np.sqrt(1 - 2 / degrees)


def simulate_calendar(seed, weekmask="1111100"):
    dates = np.busday_offset("2000-01-03", np.arange(PRICE_COUNT), weekmask=weekmask)
    closes = compound_returns(draw_noise(seed), 365.25 / 7 * weekmask.count("1"))
    return fk.Prices.read(pl.DataFrame({"Date": dates, "Close": closes}))


def simulate_student(seed, degrees):
    return fk.Prices(compound_returns(draw_noise(seed, degrees)))


def simulate_garch(seed, alpha=0.08, beta=0.9, degrees=None, count=PRICE_COUNT):
    variance, noise = 1.0, []
    for innovation in draw_noise(seed, degrees, count).tolist():
        noise.append(variance**0.5 * innovation)
        variance = 1 - alpha - beta + alpha * noise[-1] ** 2 + beta * variance
    return fk.Prices(compound_returns(np.array(noise)))


HISTORIES = {
    "261 days": simulate_calendar,
    "GARCH": simulate_garch,
    "Student 3": partial(simulate_student, degrees=3),
}
FURTHER_HISTORIES = {
    "365 days": partial(simulate_calendar, weekmask="1111111"),
    "Student 5": partial(simulate_student, degrees=5),
    "GARCH, Student 6": partial(simulate_garch, degrees=6),
    "GARCH, persistence 0.99": partial(simulate_garch, alpha=0.09),
    "GARCH, 5 years": partial(simulate_garch, count=5 * TRADING_DAYS),
}


def measure_coverage(histories, seed_count=200):
    """Print how often the 95% bars cover the true values. Refusals are counted separately."""
    header("Returns", "Volatility", "Median bar", "Excess return", "Refused", "Met")
    for name, simulate in histories.items():
        results = []
        for seed in range(seed_count):
            with warnings.catch_warnings(action="ignore"), contextlib.suppress(fk.ProblemError):
                # The bars do not depend on the training, so it is as short as is allowed.
                portfolio = fk.learn_portfolio(simulate(seed), rate=RATE, episodes=100)
                volatility, excess_return = portfolio.volatility, portfolio.excess_return
                results.append(
                    [
                        abs(volatility.value - VOLATILITY) <= volatility.error,
                        abs(excess_return.value - MEAN_RETURN + RATE) <= excess_return.error,
                        volatility.error,
                    ]
                )
        coverage, median_bar = np.mean(results, axis=0)[:2], np.median(results, axis=0)[2]
        cells = (f"{coverage[0]:.3f}", f"{median_bar:.4f}", f"{coverage[1]:.3f}")
        is_met = ((coverage >= 0.92) & (coverage <= 0.98)).all()
        row(name, *cells, seed_count - len(results), verdict(is_met))


def compute_exact_outcome(rule, excess_return, volatility):
    """Return the mean and the Sharpe ratio of the terminal wealth under the true parameters."""
    mean_factor = 1 - rule.slope * excess_return / TRADING_DAYS
    square_factor = mean_factor**2 + (rule.slope * volatility) ** 2 / TRADING_DAYS
    first_moment, second_moment = mean_factor**TRADING_DAYS, square_factor**TRADING_DAYS
    deviation = np.sqrt(second_moment - first_moment**2)
    sharpe = np.sign(rule.level - 1) * (1 - first_moment) / deviation
    return rule.level + (1 - rule.level) * first_moment, sharpe


def measure_sharpe_ratios(seed_count=30):
    """Print median outcomes of rules learned from twenty years of simulated daily prices."""
    header("mu, sigma", "Best Sharpe", "q-learning", "Plug-in", "Mean wealth", "Met")
    for mu, sigma in MARKETS:
        outcomes = []
        for seed in range(seed_count):
            noise = np.random.default_rng([seed, 2]).standard_normal(20 * TRADING_DAYS)
            returns = mu / TRADING_DAYS + sigma / np.sqrt(TRADING_DAYS) * noise
            prices = np.cumprod(np.append(1, 1 + returns))
            with warnings.catch_warnings(action="ignore"):
                portfolio = fk.learn_portfolio(prices, rate=RATE, seed=seed)
            rules = (portfolio.learned, portfolio.plug_in)
            outcomes.append([compute_exact_outcome(rule, mu - RATE, sigma) for rule in rules])
        (wealth, learned), (_, plug_in) = np.median(outcomes, axis=0)
        best = compute_exact_outcome(Rule((mu - RATE) / sigma**2, 2.0), mu - RATE, sigma)[1]
        cells = (f"{value:.3f}" for value in (best, learned, plug_in, wealth))
        row(f"{mu}, {sigma}", *cells, verdict(learned >= 0.9 * best and 1.33 <= wealth <= 1.45))


if __name__ == "__main__":
    harness.main(
        coverage=partial(measure_coverage, HISTORIES),
        further=partial(measure_coverage, FURTHER_HISTORIES),
        sharpe=measure_sharpe_ratios,
    )
