"""Control problems with independent answers, of other shapes and scales than the catalogue's.

Each function returns a problem and its optimal value.
"""

import math

import jax.numpy as jnp
import numpy as np
from scipy.integrate import quad, solve_ivp
from scipy.stats import norm

import feynkac as fk
from feynkac.catalogue.regulators import Regulator


def dense_regulator(states=100, controls=50, horizon=1.0, growth=0.0, seed=0):
    """Every matrix is dense and random."""
    rng = np.random.default_rng(seed)

    def matrix(rows, columns):
        return rng.standard_normal((rows, columns)) / math.sqrt(rows)

    def positive(size):
        root = matrix(size, size)
        return root @ root.T + 0.2 * np.eye(size)

    regulator = Regulator(
        x0=rng.standard_normal(states),
        A=0.5 * matrix(states, states) + growth * np.eye(states),
        B=matrix(states, controls),
        sigma=0.4 * matrix(states, states),
        Q=positive(states),
        R=positive(controls),
        G=positive(states),
    )
    curvature, constant = regulator.riccati(horizon)
    return regulator.problem(horizon), regulator.x0 @ curvature @ regulator.x0 + constant


def growing_regulator():
    """Left alone, the state would grow about twentyfold."""
    return dense_regulator(states=3, controls=2, horizon=3.0, growth=0.7, seed=1)


def liquidation(shares=1e6, impact=2e-6, risk=4e-6, penalty=1e-4):
    """Selling an inventory that carries no noise, with large positions and small prices."""
    problem = fk.ControlProblem(
        [shares],
        1.0,
        drift=lambda t, x, a: -a,
        diffusion=lambda t, x, a: 0.0,
        running=lambda t, x, a: impact * a[0] ** 2 + risk * x[0] ** 2,
        terminal=lambda x: penalty * x[0] ** 2,
        actions=fk.Reals(1),
        sense="min",
    )
    riccati = solve_ivp(lambda _, p: risk - p**2 / impact, (0, 1), [penalty], rtol=1e-11, atol=0)
    return problem, riccati.y[0, -1] * shares**2


def consumption(wealth=250.0, horizon=3.0):
    """Merton's problem with logarithmic utility, in which consuming nothing is infinitely bad."""
    problem = fk.ControlProblem(
        [wealth],
        horizon,
        drift=lambda t, x, a: x * (0.02 + 0.05 * a[0] - a[1]),
        diffusion=lambda t, x, a: 0.25 * a[0] * x,
        running=lambda t, x, a: jnp.log(a[1] * x[0]),
        terminal=lambda x: jnp.log(x[0]),
        actions=fk.Box([-np.inf, 0], np.inf),
        sense="max",
    )
    growth = 0.02 + (0.05 / 0.25) ** 2 / 2
    level = quad(lambda left: (1 + left) * growth - 1 - math.log(1 + left), 0, horizon)[0]
    return problem, (1 + horizon) * math.log(wealth) + level


def digital_target(scale=1e-5):
    """Paying to be above a level at the horizon. The reward jumps; Cole-Hopf gives the value."""
    problem = fk.ControlProblem(
        [0.0, 0.0],
        0.5,
        drift=lambda t, x, a: scale * a,
        diffusion=lambda t, x, a: scale,
        running=lambda t, x, a: -(a @ a) / 2,
        terminal=lambda x: jnp.where(0.6 * x[0] + 0.8 * x[1] > 0.4 * scale, 1.5, 0.0),
        actions=fk.Reals(2),
        sense="max",
    )
    return problem, math.log1p(math.expm1(1.5) * norm.sf(0.4 / math.sqrt(0.5)))


def bounded_push():
    """Free but bounded effort, so the best action jumps. The state is then a reflected motion."""
    problem = fk.ControlProblem(
        [0.0],
        1.0,
        drift=lambda t, x, a: a,
        diffusion=lambda t, x, a: 1.0,
        running=lambda t, x, a: 0.0,
        terminal=lambda x: x[0] ** 2,
        actions=fk.Box(-1, 1),
        sense="min",
    )

    def beyond(y):
        return norm.sf(y + 1) + math.exp(-2 * y) * norm.sf(y - 1)

    return problem, quad(lambda y: 2 * y * beyond(y), 0, 12)[0]


def two_targets(dimension=6):
    """Steering to either of two wells, which is not convex. Cole-Hopf gives the value."""
    index = np.arange(1, dimension + 1)
    wells = 1.5 * np.array([np.sin(index), np.cos(2 * index)])
    problem = fk.ControlProblem(
        np.zeros(dimension),
        1.0,
        drift=lambda t, x, a: a,
        diffusion=lambda t, x, a: 1.0,
        running=lambda t, x, a: a @ a / 2,
        terminal=lambda x: -jnp.log(jnp.sum(jnp.exp(-jnp.sum((x - wells) ** 2, axis=1) / 2))),
        actions=fk.Reals(dimension),
        sense="min",
    )
    chance = np.sum(np.exp(-np.sum(wells**2, axis=1) / 4)) / 2 ** (dimension / 2)
    return problem, -math.log(chance)
