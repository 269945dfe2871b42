"""Seeded problems with known answers, at scales from 1e-6 to 1e9 and horizons from 0.01 to 10."""

from operator import attrgetter

import jax.numpy as jnp
import numpy as np
from lattice import Lattice
from scipy import linalg, special

import feynkac as fk
from families import Case
from feynkac.catalogue.regulators import Regulator


def _sizes(rng):
    """The value's scale, and the horizon."""
    return 10 ** rng.uniform(-6, 9), 10 ** rng.uniform(-2, 1)


def _hiding(rng, horizon, factors):
    """A correlated motion in uneven units, and rows that make standard normals of X_T - x0."""
    d = rng.choice([4, 24])
    units = 10 ** (rng.uniform(-3, 4) + rng.uniform(-1, 1, d))
    correlation = np.corrcoef(rng.standard_normal((d, 2 * d)))
    process = fk.BrownianMotion(units * rng.normal(0, 3, d), 0, units / horizon**0.5, correlation)
    axes = np.linalg.qr(rng.standard_normal((d, factors)))[0].T
    return process, axes @ np.linalg.inv(process.sigma) / horizon**0.5


def _made_value(share, u, k):
    return k[0] + jnp.exp(-k[1] * share) * jnp.sin(k[2] * u[0]) + jnp.log1p(u[1] ** 2)


def _made_terminal(x, *, rows, x0, shift, scale, k):
    return scale * _made_value(1.0, rows @ (x - x0) + shift, k)


def _made_driver(t, x, y, z, *, rows, x0, shift, scale, k, horizon):
    def nonlinear(y, squares):
        return k[3] * jnp.sin(y) + k[4] * jnp.sqrt(1 + squares)

    (a, b), decay = rows @ (x - x0) + shift, jnp.exp(-k[1] * t / horizon)
    wave, slopes = decay * jnp.sin(k[2] * a), (decay * k[2] * jnp.cos(k[2] * a), 2 * b / (1 + b**2))
    linear = -(k[1] + k[2] ** 2 / 2) * wave + (1 - b**2) / (1 + b**2) ** 2
    true = nonlinear(_made_value(t / horizon, (a, b), k), slopes[0] ** 2 + slopes[1] ** 2)
    hedge = z / scale
    return scale / horizon * (nonlinear(y / scale, horizon * hedge @ hedge) - true - linear)


def manufactured(rng):
    """A smooth solution that was chosen in advance, under a driver nonlinear in y and z."""
    scale, horizon = _sizes(rng)
    process, rows = _hiding(rng, horizon, 2)
    k, shift = rng.uniform([1.5, -1, 0.5, -1.5, -1], [4, 1, 2, 1.5, 1]), rng.normal(size=2)
    numbers = {"rows": rows, "x0": process.x0, "shift": shift, "scale": scale, "k": k}
    numbers["horizon"] = horizon
    problem = fk.SemilinearPDE(process, horizon, _made_terminal, _made_driver, parameters=numbers)
    truth = k[0] + np.sin(k[2] * shift[0]) + np.log1p(shift[1] ** 2)
    return Case(problem, scale * truth)


def _smooth(u, k, xp):
    return 1 + xp.tanh(k[1] * (u - k[0])) + k[2] * xp.cos(u) ** 2


def _kinked(u, k, xp):
    return k[1] * xp.maximum(u - k[0], 0) + k[2] * xp.abs(u + 0.5) + 0.2


def _jumping(u, k, xp):
    return k[1] * (u > k[0]) + k[2] + 0.2


def _terminal_of(shape):
    return lambda x, *, rows, x0, scale, k: scale * shape((rows @ (x - x0))[0], k, jnp)


_TERMINALS = {shape: _terminal_of(shape) for shape in (_smooth, _kinked, _jumping)}


def _steering(t, x, y, z, *, scale, strength):
    return strength * (z / scale) @ z / 2


def _defaulting(t, x, y, z, *, scale, strength, horizon):
    return strength / horizon * jnp.maximum(y - 0.8 * scale, 0)


def _hidden(rng, shape):
    """One factor behind a rotation: by Cole-Hopf and quadrature, or on a grid."""
    scale, horizon = _sizes(rng)
    process, rows = _hiding(rng, horizon, 1)
    k, strength = rng.uniform([-1, 0.5, 0], [1, 1.5, 0.6]), rng.uniform(-1.5, 1)
    lattice = Lattice(
        0, 1, 1, lambda u: shape(u, k, np), lambda t, u, y, z: strength * np.maximum(y - 0.8, 0)
    )
    # Half-way between two of the grid's points, a jump costs the grid no accuracy.
    k[0] = lattice.grid[np.searchsorted(lattice.grid, k[0]) + np.array([-1, 0])].mean()
    numbers = {"rows": rows, "x0": process.x0, "scale": scale, "k": k, "strength": strength}
    given = {"terminal": _TERMINALS[shape], "parameters": numbers | {"horizon": horizon}}
    if rng.random() < 0.5:
        problem = fk.SemilinearPDE(process, horizon, driver=_defaulting, **given)
        return Case(problem, scale * lattice.value())
    u = k[0] + (np.arange(-120_000, 120_000) + 0.5) * 1e-4
    tilted = special.logsumexp(strength * shape(u, k, np) - u**2 / 2) - special.logsumexp(
        -u * u / 2
    )
    structure, truth = fk.Structure(driver="quadratic"), scale * tilted / strength
    problem = fk.SemilinearPDE(process, horizon, driver=_steering, structure=structure, **given)
    return Case(problem, truth, lambda steps: truth)


def smooth(rng):
    return _hidden(rng, _smooth)


def kinked(rng):
    return _hidden(rng, _kinked)


def jumping(rng):
    return _hidden(rng, _jumping)


def _positive(rng, size):
    root = rng.standard_normal((size, size)) / size**0.5
    return root @ root.T + 0.3 * np.eye(size)


_REGULATOR = Regulator(np.ones(3), *[np.eye(3)] * 6)._replace(B=np.ones((3, 2)), R=np.eye(2))
_REGULATOR_FUNCTIONS = _REGULATOR.problem()._keywords()


def regulator(rng):
    """A random linear-quadratic control problem, against its Riccati equation."""
    (scale, horizon), state, action = _sizes(rng), *10 ** rng.uniform(-3, 3, 2)
    A, B, sigma = (rng.standard_normal((3, columns)) / 3**0.5 for columns in (3, 2, 3))
    Q, R, G = (_positive(rng, size) for size in (3, 2, 3))
    unit = Regulator(rng.standard_normal(3), 0.6 * A - 0.3 * np.eye(3), B, 0.5 * sigma, Q, R, G)
    factors = (state, 1, state / action, state, *(scale / x**2 for x in (state, action, state)))
    numbers = Regulator(*(x * f for x, f in zip(unit, factors, strict=True)))._asdict()
    stated = {"x0": numbers.pop("x0"), "horizon": horizon, "parameters": numbers}
    curvature, constant = unit.riccati(horizon)

    def stepped(steps):
        h, P, level = horizon / steps, G, 0.0
        F = np.eye(3) + h * unit.A
        for _ in range(steps):
            gain = np.linalg.solve(R + h * B.T @ P @ B, B.T @ P @ F)
            level += h * np.trace(unit.sigma.T @ P @ unit.sigma)
            P = h * Q + F.T @ P @ (F - h * B @ gain)
        return scale * (unit.x0 @ P @ unit.x0 + level)

    truth = scale * (unit.x0 @ curvature @ unit.x0 + constant)
    return Case(fk.ControlProblem(**_REGULATOR_FUNCTIONS | stated), truth, stepped)


def market(rng):
    """A random quadratic market, whose loss is a planner's: a regulator of the deviations."""
    (scale, horizon), agents = _sizes(rng), rng.choice([2, 5])
    aversion, cost = scale * rng.uniform(0.5, 3, agents), scale * 10 ** rng.uniform(-1.5, 1)
    endowments, volatility = rng.normal(0, 2, agents), rng.uniform(0.3, 2)
    shares, basis = (1 / aversion) / np.sum(1 / aversion), linalg.null_space(np.ones((1, agents)))
    start, noise = rng.normal(size=agents - 1), basis.T @ (endowments - shares * endowments.sum())
    risk, one = (basis.T * aversion / scale) @ basis * volatility**2 / 2, np.eye(agents - 1)
    planner = Regulator(
        start, 0 * one, one, noise[:, None] / volatility, risk, cost / scale * one / 2, 0 * one
    )
    curvature, constant = planner.riccati(horizon)
    held = shares + basis @ start
    problem = fk.Market(aversion, endowments, 1, horizon, fk.PowerCost(cost), held, volatility)
    truth = scale * (start @ curvature @ start + constant)
    return Case(problem, truth, get_estimate=attrgetter("welfare_loss"))


FAMILIES = (manufactured, smooth, kinked, jumping, regulator, market)
