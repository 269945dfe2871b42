"""Mean-variance rules learned on some years of the S&P 500, and tested on the years after.

The prices come with the package `arch`: pip install arch
"""

from arch.data import sp500

import feynkac as fk

closes = sp500.load()["Adj Close"]

for years, seen, unseen in (
    ("1999-2008", closes[:"2008"], closes["2009":]),
    ("2009-2013", closes["2009":"2013"], closes["2014":]),
):
    portfolio = fk.learn_portfolio(seen, target=1.1)
    print(f"\nLearned on {years}, and tested on the years after, to 2018\n{portfolio}")
    print(f"{'wealth after a year':20}{'mean':>8}{'deviation':>11}{'Sharpe':>8}")
    for rule, outcome in portfolio.backtest(unseen).items():
        print(f"{rule:20}{outcome.mean:8.3f}{outcome.deviation:11.3f}{outcome.sharpe:8.2f}")
