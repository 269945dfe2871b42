"""Problems outside the catalogue, each with an answer from an independent method.

Every function returns `(problem, value)`.
"""

import jax.numpy as jnp
import numpy as np
from scipy import integrate, linalg, stats

import feynkac as fk


def _rotation(dimension, seed):
    return np.linalg.qr(np.random.default_rng(seed).standard_normal((dimension, dimension)))[0]


def _call(forward, strike, variance):
    upper = np.log(forward / strike) / np.sqrt(variance) + np.sqrt(variance) / 2
    return forward * stats.norm.cdf(upper) - strike * stats.norm.cdf(upper - np.sqrt(variance))


def linear_quadratic(dimension=12, noises=12, horizon=1.0, seed=0, noise=0.4):
    """An HJB equation with dense random matrices, against its Riccati equation."""
    rng, d = np.random.default_rng(seed), dimension
    drift = rng.standard_normal((d, d)) * 0.6 / np.sqrt(d) - 0.3 * np.eye(d)
    sigma = rng.standard_normal((d, noises)) * noise / np.sqrt(noises)
    controls = rng.standard_normal((d, d // 2)) / np.sqrt(d)
    gain, cost, x0 = controls @ controls.T, np.diag(rng.uniform(0.2, 1.5, d)), rng.normal(size=d)

    def riccati(_, state):
        p = state[:-1].reshape(d, d)
        return np.append(drift.T @ p + p @ drift + cost - p @ gain @ p, np.sum(sigma * (p @ sigma)))

    end = integrate.solve_ivp(riccati, (0, horizon), np.append(cost, 0), rtol=1e-10, atol=1e-12).y[
        :, -1
    ]
    problem = fk.SemilinearPDE(
        fk.Diffusion(x0, lambda t, x: drift @ x, lambda t, x: sigma),
        horizon,
        terminal=lambda x: x @ cost @ x,
        gradient_driver=lambda t, x, y, grad: x @ cost @ x - grad @ gain @ grad / 4,
    )
    return problem, x0 @ end[:-1].reshape(d, d) @ x0 + end[-1]


def hidden_hjb(dimension=30, unit=1e6, strength=1.5):
    """A kinked cost of two hidden factors, in coordinates of sizes 1e-3 to 1e3, by Cole-Hopf."""
    sizes = np.logspace(-3, 3, dimension)
    factors = _rotation(dimension, 1)[:2] / sizes

    def cost(a, b, xp):
        return xp.abs(a - 0.4) + xp.maximum(a + b, 0) * 0.7 + xp.sin(b)

    grid = np.linspace(-8, 8, 3201)
    weights = np.outer(*[stats.norm.pdf(grid) * (grid[1] - grid[0])] * 2)
    mean = np.sum(weights * np.exp(-strength * cost(grid[:, None], grid[None], np)))
    problem = fk.SemilinearPDE(
        fk.BrownianMotion(5 * sizes, volatility=sizes),
        1.0,
        terminal=lambda x: unit * cost(*(factors @ (x - 5 * sizes)), jnp),
        driver=lambda t, x, y, z: -strength / unit * (z @ z) / 2,
    )
    return problem, -unit * np.log(mean) / strength


def long_bond(dimension=6, horizon=10.0):
    """A bond of size 1e-6 under correlated Vasicek factors with different speeds."""
    speeds, volatility = np.linspace(0.2, 3.0, dimension), np.linspace(0.01, 0.04, dimension)
    correlation = 0.6 ** np.abs(np.subtract.outer(*[np.arange(dimension)] * 2))
    x0, mean = np.linspace(0.0, 0.02, dimension), 0.01

    def loading(s):
        return (1 - np.exp(-speeds * s)) / speeds

    variance = integrate.quad(
        lambda s: (volatility * loading(s)) @ correlation @ (volatility * loading(s)), 0, horizon
    )[0]
    rate = dimension * mean * horizon + (x0 - mean) @ loading(horizon)
    problem = fk.SemilinearPDE(
        fk.OrnsteinUhlenbeck(x0, speeds, mean, volatility, correlation),
        horizon,
        terminal=lambda x: 1e-6,
        driver=lambda t, x, y, z: -jnp.sum(x) * y,
    )
    return problem, 1e-6 * np.exp(variance / 2 - rate)


def stepped_volatility():
    """A call with default risk under a volatility that jumps in time, by Black-Scholes."""
    problem = fk.SemilinearPDE(
        fk.Diffusion(
            [50.0], lambda t, x: 0.03 * x, lambda t, x: jnp.where(t < 0.73, 0.15, 0.45) * x
        ),
        2.0,
        terminal=lambda x: jnp.maximum(x[0] - 55, 0),
        driver=lambda t, x, y, z: -0.1 * jnp.maximum(y, 0),
        discount=0.03,
    )
    variance = 0.15**2 * 0.73 + 0.45**2 * 1.27
    return problem, np.exp(-0.26) * _call(50 * np.exp(0.06), 55, variance)


def square_root_rates(dimension=5, horizon=3.0):
    """A bond under independent Cox-Ingersoll-Ross factors."""
    speed, mean = np.linspace(0.4, 1.5, dimension), np.linspace(0.02, 0.08, dimension)
    volatility, x0 = np.linspace(0.1, 0.3, dimension), np.linspace(0.09, 0.01, dimension)
    root = np.sqrt(speed**2 + 2 * volatility**2)
    below = (root + speed) * np.expm1(root * horizon) + 2 * root
    level = (2 * root * np.exp((root + speed) * horizon / 2) / below) ** (
        2 * speed * mean / volatility**2
    )
    problem = fk.SemilinearPDE(
        fk.Diffusion(
            x0,
            lambda t, x: speed * (mean - x),
            lambda t, x: volatility * jnp.sqrt(jnp.maximum(x, 0)),
        ),
        horizon,
        terminal=lambda x: 1.0,
        driver=lambda t, x, y, z: -jnp.sum(x) * y,
    )
    return problem, np.prod(level * np.exp(-2 * np.expm1(root * horizon) / below * x0))


def one_factor_digital(dimension=20):
    """A digital of size 1e9 on perfectly correlated assets, under an ambiguous drift."""
    volatility = np.linspace(0.1, 0.5, dimension)
    problem = fk.SemilinearPDE(
        fk.GeometricBrownianMotion([10.0] * dimension, 0.04, volatility, correlation=1.0),
        4.0,
        terminal=lambda x: jnp.where(jnp.mean(jnp.log(x / 10)) > -0.2, 1e9, 0.0),
        driver=lambda t, x, y, z: 0.2 * jnp.linalg.norm(z),
    )
    drift = np.mean(0.04 - volatility**2 / 2) + 0.2 * volatility.mean()
    return problem, 1e9 * stats.norm.cdf((4 * drift + 0.2) / (2 * volatility.mean()))


def manufactured(dimension=8, horizon=2.0):
    """A dense diffusion that depends on time and state, with a solution chosen in advance."""
    base = linalg.cholesky(0.3 + 0.7 * np.eye(dimension), lower=True) / np.sqrt(dimension)
    first, second = _rotation(dimension, 2)[:2]
    x0 = np.linspace(-1, 1, dimension)

    def sigma(t, x):
        return (1 + 0.4 * jnp.sin(x + t))[:, None] * base

    def solution(t, x):
        return 2 + jnp.exp(-t / 3) * jnp.sin(first @ x) + jnp.log1p((second @ x) ** 2)

    def nonlinear(y, z):
        return jnp.sin(y) - 0.5 * jnp.sqrt(1 + 4 * z @ z)

    def driver(t, x, y, z):
        a, b, decay, s = first @ x, second @ x, jnp.exp(-t / 3), sigma(t, x)
        grad = decay * jnp.cos(a) * first + 2 * b / (1 + b**2) * second
        trace = -decay * jnp.sin(a) * jnp.sum((first @ s) ** 2)
        trace += 2 * (1 - b**2) / (1 + b**2) ** 2 * jnp.sum((second @ s) ** 2)
        linear = -decay * jnp.sin(a) / 3 - 0.5 * x @ grad + trace / 2
        return nonlinear(y, z) - nonlinear(solution(t, x), grad @ s) - linear

    process = fk.Diffusion(x0, lambda t, x: -0.5 * x, sigma)
    problem = fk.SemilinearPDE(process, horizon, lambda x: solution(horizon, x), driver)
    return problem, float(solution(0.0, x0))


def logistic_growth(horizon=10.0):
    """Fisher's travelling front (Ablowitz and Zeppetella, 1979), hidden in 15 dimensions."""
    direction = _rotation(15, 3)[0]

    def front(left, s, xp):
        return (1 + xp.exp(s / np.sqrt(6) - 5 * left / 6)) ** -2

    problem = fk.SemilinearPDE(
        fk.BrownianMotion(1.8 * horizon * direction, volatility=np.sqrt(2)),
        horizon,
        terminal=lambda x: front(0.0, direction @ x, jnp),
        driver=lambda t, x, y, z: y * (1 - y),
    )
    return problem, front(horizon, 1.8 * horizon, np)


def far_call(strike=220.0):
    """A call that pays about once in ten thousand paths."""
    problem = fk.SemilinearPDE(
        fk.GeometricBrownianMotion([100.0], 0.05, 0.2),
        1.0,
        terminal=lambda x: jnp.maximum(x[0] - strike, 0),
        discount=0.05,
    )
    return problem, np.exp(-0.05) * _call(100 * np.exp(0.05), strike, 0.04)


def balanced_swap():
    """A value of exactly zero, by symmetry."""
    problem = fk.SemilinearPDE(
        fk.BrownianMotion([0.0] * 4, correlation=0.4),
        1.0,
        terminal=lambda x: jnp.tanh(x[0] - 2 * x[1]) + x[2] * x[3] ** 2,
        driver=lambda t, x, y, z: -0.3 * y**3 / (1 + y**2),
    )
    return problem, 0.0


def regulator(dimension=10, horizon=10.0):
    """Steering over a long horizon: unsteered paths cost ten times more, and spread far wider."""
    weights, x0 = np.linspace(0.5, 2, dimension), np.linspace(-1, 2, dimension)
    rotation = _rotation(dimension, 4)
    problem = fk.SemilinearPDE(
        fk.BrownianMotion(rotation.T @ x0),
        horizon,
        terminal=lambda x: 0.0,
        driver=lambda t, x, y, z: (jnp.sum((weights * (rotation @ x)) ** 2) - z @ z) / 2,
    )
    angle = weights * horizon
    return problem, np.sum(weights * np.tanh(angle) * x0**2 + np.log(np.cosh(angle))) / 2
