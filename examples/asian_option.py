"""A call on the geometric average of one price over time. The closed form gives 5.5468.

The payoff depends on the whole path, so the average joins the state: x[0] is the log price, and
x[1] its average as it accrues.
"""

import math

import jax.numpy as jnp

import feynkac as fk

SPOT, MATURITY, RATE, VOLATILITY = 100.0, 1.0, 0.05, 0.2

price_and_average = fk.Diffusion(
    x0=[math.log(SPOT), 0.0],
    drift=lambda t, x: jnp.array([RATE - VOLATILITY**2 / 2, x[0] / MATURITY]),
    diffusion=lambda t, x: jnp.array([[VOLATILITY], [0.0]]),
)
asian_call = fk.SemilinearPDE(
    price_and_average,
    horizon=MATURITY,
    terminal=lambda x, *, strike: jnp.maximum(jnp.exp(x[1]) - strike, 0),
    discount=RATE,
    parameters={"strike": 100.0},
)

if __name__ == "__main__":
    print(fk.solve(asian_call).estimate)
