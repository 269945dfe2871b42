"""Three investors in the stock market, and what a rule of thumb would cost them.

Time is in days and positions are in shares. The sizes are those that Gonon, Muhle-Karbe and Shi
calibrate for two investors.
"""

from dataclasses import replace

import numpy as np

import feynkac as fk

quadratic = fk.Market(
    risk_aversion=[1.5e-13, 3e-13, 4e-13],
    endowment_volatility=[2.2e10, -0.7e10, -1.5e10],
    supply=2.46e11,
    horizon=25,
    cost=fk.PowerCost(1.08e-10, exponent=2),
    volatility=1.88,
)
# A cost nearer to what is observed, under which about as many shares are traded.
market = replace(quadratic, cost=fk.calibrate_cost(quadratic, exponent=1.5))

solution = fk.solve(market, steps=25)
print(solution)
print("shares traded a day:", solution.trading_volume)
print("spread of the daily return:", np.std(solution.simulate(500).returns))

free = fk.frictionless_equilibrium(market)


def close_a_twentieth_a_day(t, positions, w):
    return (free.positions(t, w) - positions) / 20


print("as if costs were quadratic:", fk.certify(market, fk.quadratic_equilibrium(quadratic, 25)))
print("rule of thumb:", fk.certify(market, close_a_twentieth_a_day, steps=25))
