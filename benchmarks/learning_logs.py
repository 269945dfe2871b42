"""Logs that are simulated without the library, and the models that are fitted to them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import polars as pl

import feynkac as fk


def create_model(drift, diffusion, names, guess=0.0, horizon=1.0):
    return fk.ParametricModel(
        horizon,
        len(names),
        1,
        drift,
        diffusion,
        running=lambda t, x, u: jnp.sum(u**2),
        terminal=lambda x: jnp.sum(x**2),
        names=names,
        guess=guess,
    )


GAIN_MODEL = create_model(lambda beta, t, x, u: beta * u - 2 * x, lambda beta, t, x, u: 0.3, ["b"])
LINEAR_MODEL = create_model(
    lambda beta, t, x, u: beta[1] * u - beta[0] * x,
    lambda beta, t, x, u: beta[2],
    ["k", "b", "s"],
    guess=1.0,
)
RATIO_MODEL = create_model(
    lambda beta, t, x, u: beta[0] * (beta[1] - x) + u,
    lambda beta, t, x, u: 0.3,
    ["reversion", "mean"],
    guess=[1.0, 0.0],
)
OFFSET_MODEL = create_model(
    lambda beta, t, x, u: beta[1] - beta[0] * x + u,
    lambda beta, t, x, u: 0.3,
    ["reversion", "offset"],
    guess=[1.0, 0.0],
)
MONTHLY_MODEL = create_model(
    lambda beta, t, x, u: beta[0] * (beta[1] - x),
    lambda beta, t, x, u: beta[2],
    ["reversion", "mean", "volatility"],
    guess=[1.0, 0.5, 1.0],
    horizon=50.0,
)
DOUBLE_WELL_MODEL = create_model(
    lambda beta, t, x, u: beta[0] * (x - x**3) + u,
    lambda beta, t, x, u: beta[1],
    ["rate", "volatility"],
    guess=0.5,
    horizon=12.0,
)


def create_times(episode_count, step_count, horizon=1.0):
    return np.tile(np.linspace(0, horizon, step_count + 1), (episode_count, 1))


def create_mixed_times(episode_count):
    """Steps of 0.01 up to t = 0.5, and of 0.1 from there."""
    return np.tile(np.append(np.arange(50) / 100, np.linspace(0.5, 1, 6)), (episode_count, 1))


def create_log(times, states, controls):
    """Each argument has the shape (episodes, rows)."""
    columns = {"episode": np.indices(times.shape)[0], "t": times, "x1": states, "u1": controls}
    return pl.DataFrame({name: values.ravel() for name, values in columns.items()})


def draw_normal_noise(rng, shape):
    return rng.standard_normal(shape)


def draw_student_noise(rng, shape):
    """Three degrees of freedom: the variance is 1, and the kurtosis is infinite."""
    return rng.standard_t(3, shape) / np.sqrt(3)


def draw_garch_noise(rng, shape):
    """Stationary GARCH(1, 1) along the last axis, with alpha = 0.1, beta = 0.85 and variance 1."""
    warmup_count = 200
    noise, variance = rng.standard_normal((warmup_count + shape[1], shape[0])), 1.0
    for values in noise:
        values *= np.sqrt(variance)
        variance = 0.05 + 0.1 * values**2 + 0.85 * variance
    return noise[warmup_count:].T


def simulate_linear_log(
    times, seed, reversion=2.0, gain=1.0, volatility=0.3, mean=0.0, draw_noise=draw_normal_noise
):
    """Exact samples of dX = (reversion (mean - X) + gain u) dt + volatility dW, from X = 1."""
    rng, decays = np.random.default_rng(seed), np.exp(-reversion * np.diff(times))
    controls, states = rng.standard_normal(times.shape), np.ones(times.shape)
    inputs = (1 - decays) * (mean + gain * controls[:, :-1] / reversion)
    inputs += (
        volatility * np.sqrt((1 - decays**2) / (2 * reversion)) * draw_noise(rng, decays.shape)
    )
    for index in range(decays.shape[1]):
        states[:, index + 1] = decays[:, index] * states[:, index] + inputs[:, index]
    return create_log(times, states, controls)


def simulate_double_well_log(times, seed, substep_count=50):
    """dX = (X - X^3 + u) dt + dW by Heun's scheme, which has weak order 2 for additive noise."""
    rng = np.random.default_rng(seed)
    controls, states = rng.standard_normal(times.shape), [rng.standard_normal(len(times))]
    for u, h in zip(controls.T, np.diff(times).T / substep_count, strict=False):
        x = states[-1]
        for shock in np.sqrt(h) * rng.standard_normal((substep_count, len(x))):
            predicted = x + h * (x - x**3 + u) + shock
            x = (x + predicted + h * (predicted - predicted**3 + u) + shock) / 2
        states.append(x)
    return create_log(times, np.transpose(states), controls)


class CoverageCase(NamedTuple):
    model: fk.ParametricModel
    create_log: Callable[[int], pl.DataFrame]
    expected: list[float]
    mode: str = "likelihood"
    basis: fk.Spline = fk.Constant()


def _bind_log(times, **options):
    return partial(simulate_linear_log, times, **options)


_COARSE, _FINE = create_times(1000, 10), create_times(10, 400)
COVERAGE_CASES = {
    **{
        f"weak: reversion {k:g}": CoverageCase(RATIO_MODEL, _bind_log(_FINE, reversion=k), [k, 0])
        for k in (0.1, 1.0, 2.0, 4.0)
    },
    "weak: reversion 0.1, linear form": CoverageCase(
        OFFSET_MODEL, _bind_log(_FINE, reversion=0.1), [0.1, 0]
    ),
    "monthly: 50 years": CoverageCase(
        MONTHLY_MODEL,
        _bind_log(create_times(1, 600, 50.0), reversion=6.0, gain=0.0, volatility=0.5, mean=1.0),
        [6, 1, 0.5],
    ),
    "coarse: 10 steps, gain": CoverageCase(
        GAIN_MODEL, _bind_log(_COARSE), [1], "parameter", fk.Spline(8)
    ),
    "coarse: 10 steps, all unknown": CoverageCase(LINEAR_MODEL, _bind_log(_COARSE), [2, 1, 0.3]),
    "mixed: steps of 0.01 and 0.1": CoverageCase(
        GAIN_MODEL, _bind_log(create_mixed_times(1000)), [1], "parameter", fk.Spline(8)
    ),
    "noise: Student, 3 degrees": CoverageCase(
        LINEAR_MODEL, _bind_log(_FINE, draw_noise=draw_student_noise), [2, 1, 0.3]
    ),
    "noise: GARCH(0.1, 0.85)": CoverageCase(
        LINEAR_MODEL, _bind_log(_FINE, draw_noise=draw_garch_noise), [2, 1, 0.3]
    ),
    "decision: 10 steps": CoverageCase(
        GAIN_MODEL, _bind_log(create_times(200, 10)), [1], "decision"
    ),
    "nonlinear: double well, steps of 0.6": CoverageCase(
        DOUBLE_WELL_MODEL, partial(simulate_double_well_log, create_times(100, 20, 12.0)), [1, 1]
    ),
}
