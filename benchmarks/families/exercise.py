"""Seeded stopping problems whose value lies in a short time or a rare region."""

import jax.numpy as jnp
import numpy as np
from scipy import optimize, special

import feynkac as fk
from families import Case


def _compute_vanilla(x, *, strike, sign):
    return jnp.maximum(sign * (x[0] - strike), 0)


def _compute_vanilla_obstacle(t, x, *, strike, sign):
    return _compute_vanilla(x, strike=strike, sign=sign)


def create_vanilla(spot, strike, sign, drift, volatility, discount, horizon):
    """Return an American call if `sign` is 1, or a put if it is -1."""
    return fk.SemilinearPDE(
        fk.GeometricBrownianMotion([spot], drift, volatility),
        horizon,
        _compute_vanilla,
        obstacle=_compute_vanilla_obstacle,
        discount=discount,
        parameters={"strike": strike, "sign": sign},
    )


def compute_perpetual_value(spot, strike, sign, drift, volatility, discount):
    """Return the value of that option with no horizon (McKean, 1965)."""
    centre = 0.5 - drift / volatility**2
    power = centre + sign * np.sqrt(centre**2 + 2 * discount / volatility**2)
    boundary = strike * power / (power - 1)
    if sign * (spot - boundary) >= 0:
        return sign * (spot - strike)
    return sign * (boundary - strike) * (spot / boundary) ** power


def _create_perpetual_case(*arguments, horizon):
    value = compute_perpetual_value(*arguments)
    return Case(create_vanilla(*arguments, horizon), value, lambda steps: value)


def low_volatility(rng):
    """Drift carries the option out of the money within (volatility / drift)^2 << horizon."""
    sign, strike = rng.choice([-1.0, 1.0]), 10 ** rng.uniform(-1, 3)
    speed, horizon = rng.uniform(0.02, 0.1), rng.uniform(1, 10)
    volatility = speed * np.sqrt(horizon / 10 ** rng.uniform(2, 4))
    spot = strike * (1 - sign * rng.uniform(-0.3, 0.5) * volatility**2 / speed)
    arguments = spot, strike, sign, -sign * speed, volatility, rng.uniform(0, 0.05)
    return _create_perpetual_case(*arguments, horizon=horizon)


def long_horizon(rng):
    """A put whose horizon is 12 to 50 times the inverse of its interest rate."""
    rate, volatility = rng.uniform(0.04, 0.12), rng.uniform(0.1, 0.35)
    arguments = 100 * rng.uniform(0.95, 1.2), 100.0, -1.0, rate, volatility, rate
    return _create_perpetual_case(*arguments, horizon=rng.uniform(12, 50) / rate)


def zero_volatility(rng):
    """A put on a falling price, which is best exercised at an interior time."""
    rate, speed, spot = rng.uniform(0.02, 0.08), rng.uniform(0.05, 0.3), rng.uniform(40, 60)
    time = np.log(spot * (rate + speed) / (50 * rate)) / speed
    value = np.exp(-rate * time) * (50 - spot * np.exp(-speed * time))
    problem = create_vanilla(spot, 50.0, -1.0, -speed, 0.0, rate, time * rng.uniform(1.2, 8))
    return Case(problem, value, lambda steps: value)


def _compute_mean(x):
    return 2 + jnp.mean(x)


def _compute_pulse_obstacle(t, x, *, centre, width, height, slope):
    return _compute_mean(x) + height * jnp.exp(-(((t - centre) / width) ** 2)) + slope * (t - 1)


def exercise_pulse(rng):
    """A martingale plus a bonus that peaks for 1e-4 to 0.2 of the horizon."""
    centre, width = rng.uniform(0.1, 0.9), 10 ** rng.uniform(-4, -0.7)
    height, slope = rng.uniform(0.4, 1), rng.uniform(0, 0.3)
    peak = optimize.minimize_scalar(
        lambda s: -height * np.exp(-(s**2)) - slope * (centre + width * s - 1), bounds=(-1, 0.5)
    )
    problem = fk.SemilinearPDE(
        fk.BrownianMotion(np.zeros(rng.choice([1, 4])), 0, rng.uniform(0.1, 1)),
        1.0,
        _compute_mean,
        obstacle=_compute_pulse_obstacle,
        parameters={"centre": centre, "width": width, "height": height, "slope": slope},
    )
    return Case(problem, 2 - peak.fun, lambda steps: 2 - peak.fun)


def _compute_rare_obstacle(t, x, *, axis, level, bonus):
    return _compute_mean(x) + jnp.where(axis @ x > level * jnp.sqrt(t), bonus, -1)


def create_rare_exercise(axis, date, level, bonus):
    """Return a problem in which stopping pays `bonus` more, `level` deviations along `axis`."""
    return fk.SemilinearPDE(
        fk.BrownianMotion(np.zeros(len(axis))),
        1.0,
        _compute_mean,
        obstacle=_compute_rare_obstacle,
        exercise_times=[date],
        parameters={"axis": axis / np.linalg.norm(axis), "level": level, "bonus": bonus},
    )


def rare_exercise(rng):
    """One date, on which stopping pays in a half-space 2.5 to 5 deviations away."""
    level, gain = rng.uniform(2.5, 5), 10 ** rng.uniform(-2.7, -1)
    axis, bonus = rng.standard_normal(rng.choice([1, 8])), gain / special.ndtr(-level)
    problem = create_rare_exercise(axis, rng.uniform(0.05, 0.9), level, bonus)
    return Case(problem, 2 + gain, lambda steps: 2 + gain)


FAMILIES = (low_volatility, long_horizon, zero_volatility, exercise_pulse, rare_exercise)
