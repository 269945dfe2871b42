"""PDEs whose value rests on what plain paths rarely see: a far branch, a tail or a short pulse."""

import jax.numpy as jnp
import numpy as np
from scipy import special

import feynkac as fk
from families import Case


def _compute_branch_payoff(x, *, axis, slopes, offsets, curvature):
    return jnp.max(slopes * (axis @ x) + offsets) / curvature


def _compute_quadratic_driver(t, x, y, z, *, curvature):
    return curvature * z @ z / 2


def _draw_unit_vector(rng):
    axis = rng.standard_normal(rng.choice([1, 8]))
    return axis / np.linalg.norm(axis)


def two_branches(rng):
    """A quadratic driver and a payoff of two lines, the steeper of which starts far below."""
    axis, curvature = _draw_unit_vector(rng), rng.choice([-1, 1]) * 10 ** rng.uniform(-2, 2)
    near, far, advantage = rng.uniform(2, 6), -rng.uniform(6, 11), rng.uniform(-3, 5)
    slopes, offsets = np.array([near, far]), np.array([0, (near**2 - far**2) / 2 + advantage])
    kink = offsets[1] / (near - far)
    log_masses = offsets + slopes**2 / 2 + special.log_ndtr([near - kink, kink - far])
    truth = special.logsumexp(log_masses) / curvature
    problem = fk.SemilinearPDE(
        fk.BrownianMotion(np.zeros(len(axis))),
        1.0,
        _compute_branch_payoff,
        _compute_quadratic_driver,
        structure=fk.Structure(driver="quadratic"),
        parameters={"axis": axis, "slopes": slopes, "offsets": offsets, "curvature": curvature},
    )
    return Case(problem, truth, lambda steps: truth)


def _compute_digital_payoff(x, *, axis, level, notional):
    return notional * (axis @ x > level)


def _compute_hinge_payoff(x, *, axis, level, notional):
    return notional * jnp.maximum(axis @ x - level, 0)


def rare_payoff(rng):
    """A digital or a call that pays on 1 path in 100 to 1 in a million."""
    axis, probability = _draw_unit_vector(rng), 10 ** rng.uniform(-6, -2)
    level, notional = -special.ndtri(probability), 10 ** rng.uniform(-2, 8)
    payoff, mean = _compute_digital_payoff, probability
    if rng.random() < 0.5:
        density = np.exp(-(level**2) / 2) / np.sqrt(2 * np.pi)
        payoff, mean = _compute_hinge_payoff, density - level * probability
    parameters = {"axis": axis, "level": level, "notional": notional}
    process = fk.BrownianMotion(np.zeros(len(axis)))
    problem = fk.SemilinearPDE(process, 1.0, payoff, parameters=parameters)
    return Case(problem, notional * mean, lambda steps: notional * mean)


def _compute_call_payoff(x, *, strike):
    return jnp.maximum(x[0] - strike, 0)


def _price_call(forward, strike, variance):
    upper = (np.log(forward / strike) + variance / 2) / np.sqrt(variance)
    return forward * special.ndtr(upper) - strike * special.ndtr(upper - np.sqrt(variance))


def high_volatility(rng):
    """A Black-Scholes call with a total volatility of 1 to 5."""
    horizon, total, rate = 10 ** rng.uniform(0, 1.3), rng.uniform(1, 5), rng.uniform(0, 0.05)
    strike, growth = 100 * np.exp(rng.uniform(-1, 2)), np.exp(rate * horizon)
    process = fk.GeometricBrownianMotion([100.0], rate, total / np.sqrt(horizon))
    problem = fk.SemilinearPDE(
        process, horizon, _compute_call_payoff, discount=rate, parameters={"strike": strike}
    )
    truth = _price_call(100 * growth, strike, total**2) / growth
    return Case(problem, truth, lambda steps: truth)


def _compute_pulse(t, pulse):
    """A box or a Gaussian of unit area, for `pulse` = (centre, width, is_smooth)."""
    centre, width, is_smooth = pulse
    gaussian = jnp.exp(-(((t - centre) / width) ** 2) / 2) / np.sqrt(2 * np.pi)
    return jnp.where(is_smooth > 0, gaussian, jnp.abs(t - centre) < width / 2) / width


def _compute_pulsed_drift(t, x, *, pulse, areas):
    return areas[0] * _compute_pulse(t, pulse) * x


def _compute_pulsed_diffusion(t, x, *, pulse, areas):
    return jnp.sqrt(0.04 + areas[1] * _compute_pulse(t, pulse)) * x


def _compute_pulsed_driver(t, x, y, z, *, pulse, areas):
    return (areas[2] - areas[3] * y) * _compute_pulse(t, pulse)


def time_pulse(rng):
    """A call with a pulse of 1e-8 to 1e-3 years in its drift, variance, coupon or discount rate."""
    pulse = np.array([rng.uniform(0.05, 0.95), 10 ** rng.uniform(-8, -3), rng.integers(2)])
    areas = np.eye(4)[rng.integers(4)] * rng.uniform([-0.1, 0.005, 0.5, 0.02], [0.1, 0.03, 3, 0.2])
    process = fk.Diffusion([100.0], _compute_pulsed_drift, _compute_pulsed_diffusion)
    parameters = {"pulse": pulse, "areas": areas, "strike": rng.uniform(85, 110)}
    problem = fk.SemilinearPDE(
        process, 1.0, _compute_call_payoff, _compute_pulsed_driver, parameters=parameters
    )
    call = _price_call(100 * np.exp(areas[0]), parameters["strike"], 0.04 + areas[1])
    return Case(problem, call * np.exp(-areas[3]) + areas[2])


FAMILIES = (two_branches, rare_payoff, high_volatility, time_pulse)
