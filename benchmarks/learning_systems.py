"""The systems of the learning benchmarks, with their true parameters."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
import polars as pl

import feynkac as fk

STEPS = 50


def wave(t):
    return 0.5 + 0.4 * np.sin(2 * np.pi * t)


def ramp_and_wave(t):
    return np.array([1 - 0.8 * t, wave(t)])


def square(x):
    return jnp.sum(x**2)


def effort(t, x, u):
    return jnp.sum(u**2)


@dataclass(frozen=True)
class Study:
    """`source` makes a seed's data. `listed` is the RMSE to stay within 1.15 times of."""

    model: Any
    source: Callable[[int], Any]
    truth: Callable[[float], Any]
    listed: tuple[float, ...] = ()
    options: dict = field(default_factory=dict)


def _online(model, parameter, x0, copies=250, **options):
    environment = fk.Simulator(model, parameter, x0, **options).vector(copies)
    return lambda seed: environment


def logged(simulator, behaviour, episodes, seed):
    """A log of `behaviour(x, rng)` in the simulator."""
    environment, rng = simulator.vector(episodes), np.random.default_rng([seed, 1])
    seen, records, ended = environment.reset(seed=seed)[0], [], [False]
    while True:
        u = behaviour(seen[:, 1:], rng)
        records.append(np.column_stack([seen, u]))
        if ended[0]:
            break
        seen, _, ended, _, _ = environment.step(u)
    names = ["t", *(f"x{k + 1}" for k in range(seen.shape[1] - 1))]
    names += [f"u{k + 1}" for k in range(u.shape[1])]
    log = pl.from_numpy(np.stack(records, axis=1).reshape(-1, len(names)), names)
    return log.insert_column(0, pl.Series("episode", np.arange(episodes).repeat(len(records))))


def _gain(beta, x):
    return beta[0] + beta[1] * jnp.cos(2 * x)


def nonlinear_model():
    return fk.ParametricModel(
        1.0,
        2,
        1,
        drift=lambda beta, t, x, u: -(x**3) / 3 + _gain(beta, x) * u,
        diffusion=lambda beta, t, x, u: 0.5,
        running=effort,
        terminal=square,
        feedback=lambda rho, t, x: -_gain(rho, x) * x,
        states=1,
    )


def nonlinear_log(model, episodes):
    simulator = fk.Simulator(model, ramp_and_wave, _spread_start)
    return lambda seed: logged(simulator, _noisy_thermostat, episodes, seed)


def _spread_start(rng):
    return rng.uniform(-2, 2)


def _noisy_thermostat(x, rng):
    return -np.tanh(2 * x) + 0.7 * rng.standard_normal(x.shape)


def _plane_start(rng):
    return rng.standard_normal(2)


def _linear_system(gain, lever):
    """A linear case whose known coefficients are not as modelled."""
    return fk.ParametricModel(
        1.0,
        1,
        1,
        drift=lambda beta, t, x, u: x + gain(beta) * u,
        diffusion=lambda beta, t, x, u: jnp.stack([lever(beta) * x + u, 0.3 * x], axis=1),
        running=None,
        terminal=square,
    )


def parameter_studies():
    one, two = fk.LinearCase("diffusion", wave).model, fk.LinearCase("drift", wave).model
    three, nonlinear = fk.LinearCase("both", ramp_and_wave).model, nonlinear_model()
    pendulum = fk.ParametricModel(
        1.0,
        2,
        1,
        drift=lambda beta, t, x, u: jnp.array([x[1], -jnp.sin(x[0]) - 0.2 * x[1]]) + beta * u,
        diffusion=lambda beta, t, x, u: 0.4,
        running=effort,
        terminal=square,
        feedback=lambda rho, t, x: -jnp.sum(rho * x),
        states=2,
    )
    both = ramp_and_wave
    return {
        "diffusion": Study(one, _online(one, wave, 1), wave, (0.0090,)),
        "drift": Study(two, _online(two, wave, 1), wave, (0.106,)),
        "both": Study(three, _online(three, both, 1), both, (0.103, 0.0090)),
        "nonlinear": Study(
            nonlinear, _online(nonlinear, both, _spread_start), both, (0.070, 0.091)
        ),
        "pendulum": Study(pendulum, _online(pendulum, both, _plane_start), both, (0.039, 0.040)),
        "nonlinear, logged": Study(nonlinear, nonlinear_log(nonlinear, 1000), both, (0.068, 0.096)),
    }


def decision_studies():
    one, two = fk.LinearCase("diffusion", wave).model, fk.LinearCase("drift", wave).model
    stronger = _linear_system(lambda beta: 1.5, lambda beta: beta[0])
    levered = _linear_system(lambda beta: beta[0], lambda beta: 0.4)

    def study(model, real, shift, listed):
        source = _online(real, wave, 1)
        return Study(model, source, lambda t: wave(t) + shift, (listed,), {"mode": "decision"})

    return {
        "diffusion, as modelled": study(one, one, 0.0, 0.116),
        "diffusion, really B = 1.5": study(one, stronger, 0.5, 0.139),
        "drift, really C = 0.4": study(two, levered, 0.4, 0.122),
    }


def cost_studies():
    def study(beta, listed):
        model, options = fk.LinearCase("drift", beta).model, {"mode": "costs", "episodes": 20_000}
        return Study(model, _online(model, beta, 1, 5000), lambda t: beta, (listed,), options)

    return {"drift, beta = 0.3": study(0.3, 0.025), "drift, beta = 0.6": study(0.6, 0.050)}


def further_studies():
    """Features that the listed figures do not test."""
    mixing = np.array([[1.0, 0.3], [-0.4, 0.8]])

    def swell(t):
        return 5 * jnp.sin(6 * t + np.arange(2))

    coupled = fk.ParametricModel(
        1.0,
        2,
        2,
        drift=lambda beta, t, x, u: swell(t) - jnp.tanh(x[::-1]) + jnp.exp(beta) * (mixing @ u),
        diffusion=lambda beta, t, x, u: 0.2 * mixing.T * jnp.sqrt(1 + jnp.sum(u**2) / 4),
        running=lambda t, x, u: jnp.sum(u**2 + u**4 / 4),
        terminal=square,
        critic=lambda t, x: (2 - t) * square(x) + x[0] * x[1] / 2,
        states=2,
        scale=0.5,
    )
    uneven = np.append(0, np.cumsum(np.random.default_rng(0).uniform(0.2, 1.8, STEPS)))
    source = _online(coupled, ramp_and_wave, _plane_start, 100, steps=uneven / uneven[-1])
    investor = fk.ParametricModel(
        1.0,
        2,
        1,
        drift=lambda beta, t, x, u: beta[0] * u,
        diffusion=lambda beta, t, x, u: jnp.exp(beta[1]) * u,
        running=None,
        terminal=lambda x: square(x - 2),
        states=1,
        guess=[0, -1],
        scale=0.2,
    )
    market = np.array([0.1, np.log(0.2)])
    nonlinear = nonlinear_model()
    path = fk.Simulator(nonlinear, ramp_and_wave, _spread_start)
    return {
        "coupled": Study(coupled, source, ramp_and_wave, options={"episodes": 400}),
        "investor": Study(
            investor,
            _online(investor, market, 1),
            lambda t: market,
            options={"basis": fk.Constant()},
        ),
        "nonlinear, 40 logged episodes": Study(
            nonlinear, lambda seed: logged(path, _noisy_thermostat, 40, seed), ramp_and_wave
        ),
    }
