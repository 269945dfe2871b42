"""Problems of any size, with uneven coordinates, for breadth.py. No default was tuned on them.

`uneven_files/` states the same problems as files.
"""

import jax.numpy as jnp
import numpy as np
import polars as pl

import feynkac as fk

LOGGED_STEPS = 40


def _start(size):
    return np.sin(1 + np.arange(size))


def _noise(size):
    return 0.4 + 0.4 * np.cos(2 * np.arange(size)) ** 2


def _weights(size):
    return 1.0 + np.arange(size) % 3


def _assets(size, rate):
    i = np.arange(size)
    return fk.GeometricBrownianMotion(
        80 + 40 * np.sin(i) ** 2,
        drift=rate,
        volatility=0.15 + 0.25 * np.cos(2 * i) ** 2,
        correlation=0.25 + 0.75 * 0.5 ** np.abs(i[:, None] - i),
    )


def _basket(x):
    return jnp.average(x, weights=_weights(len(x)))


def _bowl(x):
    return jnp.log(1 + jnp.mean(_weights(len(x)) * x**2))


def pde(size):
    """A call on a basket, less part of a put, with a counterparty who may default."""

    def payoff(x, *, strike):
        basket = _basket(x)
        return jnp.maximum(basket - strike, 0) - 0.4 * jnp.maximum(0.85 * strike - basket, 0)

    return fk.SemilinearPDE(
        _assets(size, 0.02),
        horizon=1.5,
        terminal=payoff,
        driver=lambda t, x, y, z: -0.06 * jnp.maximum(y, 0),
        discount=0.02,
        parameters={"strike": 95.0},
        structure=fk.Structure(driver="concave"),
    )


def exercise(size, dates=12):
    """A Bermudan put on a basket, with unevenly spaced dates."""

    def put(x, *, strike):
        return jnp.maximum(strike - _basket(x), 0)

    return fk.SemilinearPDE(
        _assets(size, 0.05),
        horizon=1.5,
        terminal=put,
        obstacle=lambda t, x, *, strike: put(x, strike=strike),
        exercise_times=1.5 * (np.arange(1, dates + 1) / dates) ** 1.3,
        discount=0.05,
        parameters={"strike": 102.0},
    )


def nonlinear(size):
    """The worst case over the size of the noise, with a quadratic term in the gradient."""

    def hamiltonian(t, x, y, grad, hess, *, aversion):
        trace = hess.trace(_noise(size))
        return jnp.maximum(0.6 * trace, 1.1 * trace) / 2 - aversion * grad @ grad

    return fk.NonlinearPDE(
        fk.BrownianMotion(_start(size), volatility=_noise(size)),
        horizon=0.8,
        terminal=lambda x: 1 + _bowl(x),
        hamiltonian=hamiltonian,
        parameters={"aversion": 0.2},
    )


def control(size):
    """A ring of stocks that feed their neighbours, each with a bounded action."""
    weights = _weights(size)

    def running(t, x, a, *, price):
        return jnp.mean(weights * x**2 + price * a**2) + jnp.mean(x) ** 2

    return fk.ControlProblem(
        x0=_start(size),
        horizon=1.2,
        drift=lambda t, x, a: 0.4 * jnp.roll(x, -1) - (0.3 * weights - 0.1) * x + a,
        diffusion=lambda t, x, a: _noise(size),
        running=running,
        terminal=lambda x: jnp.mean((x - 0.3) ** 2),
        actions=fk.Box([-0.8] * size, [1.2] * size),
        sense="min",
        parameters={"price": 0.7},
    )


def fbsde(size):
    """Y enters both the drift and the diffusion."""
    directions = np.cos(np.arange(size))
    return fk.CoupledFBSDE(
        x0=_start(size),
        horizon=0.9,
        drift=lambda t, x, y, z, *, feedback: feedback * jnp.tanh(y) * directions - 0.3 * x,
        diffusion=lambda t, x, y, z: _noise(size) * (1 + 0.2 * jnp.sin(y)),
        driver=lambda t, x, y, z: jnp.mean(jnp.cos(x)) - 0.2 * y,
        terminal=_bowl,
        parameters={"feedback": 0.4},
    )


def game(size, symmetric=False, apart=1):
    """Players who keep near the crowd at a cost that is not quadratic."""
    dearness = 1 if symmetric else 1 + 0.5 * np.cos(2 * np.arange(size))

    def running(t, x, a, *, price):
        return dearness * price * a[:, 0] ** 2 + jnp.sqrt(1 + (x - 0.7 * jnp.mean(x)) ** 2)

    return fk.Game(
        x0=apart * _start(size),
        horizon=1.2,
        players=size,
        actions=fk.Reals(1),
        drift=lambda t, x, a: a[:, 0] - 0.3 * x,
        diffusion=lambda t, x: 0.6,
        running=running,
        terminal=lambda x: (x - 0.3) ** 2 / 2,
        symmetric=symmetric,
        parameters={"price": 0.7},
    )


def market(size):
    """No two agents are alike, and the cost is not quadratic."""
    exposures = np.cos(2 * np.arange(size))
    return fk.Market(
        risk_aversion=0.6 + 1.8 * _start(size) ** 2,
        endowment_volatility=exposures - exposures.mean(),
        supply=size / 2,
        horizon=1.7,
        cost=fk.PowerCost(0.6, 1.65),
        volatility=0.8,
    )


def _swing(beta, t, x, u, *, damping):
    force = (beta[0] + beta[1] * jnp.tanh(x[0])) * u[0]
    return jnp.stack([x[1] - damping * x[0], force - jnp.sin(x[0])])


def model():
    """A swing whose motor has an unknown gain, which depends on the angle."""
    return fk.ParametricModel(
        horizon=1.0,
        states=2,
        unknowns=2,
        controls=1,
        drift=_swing,
        diffusion=lambda beta, t, x, u: jnp.array([0.2, 0.5]),
        running=lambda t, x, u: u[0] ** 2,
        terminal=lambda x: x[0] ** 2 + 2 * x[1] ** 2,
        parameters={"damping": 0.4},
    )


def log(rows):
    """Episodes of the swing under random controls, each on its own uneven grid."""
    rng, episodes = np.random.default_rng(0), rows // LOGGED_STEPS
    steps = rng.uniform(0.3, 1, (LOGGED_STEPS, episodes))
    steps /= steps.sum(0)
    times, controls = steps.cumsum(0) - steps, rng.normal(0, 1.5, steps.shape)
    states = [rng.normal(0, 1, (2, episodes))]
    for t, h, u in zip(times[:-1], steps, controls, strict=False):
        drift = np.asarray(_swing((1.2 - 0.7 * t, 0.4), t, states[-1], [u], damping=0.4))
        shocks = np.sqrt(h) * rng.normal(0, [[0.2], [0.5]], (2, episodes))
        states.append(states[-1] + h * drift + shocks)
    x1, x2 = np.swapaxes(states, 0, 1)
    numbers = np.broadcast_to(np.arange(episodes), steps.shape)
    columns = {"episode": numbers, "t": times, "x1": x1, "x2": x2, "u1": controls}
    return pl.DataFrame({name: column.T.ravel() for name, column in columns.items()})
