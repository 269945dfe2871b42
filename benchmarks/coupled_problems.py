"""Coupled FBSDEs outside the catalogue, each with an independent answer."""

import jax.numpy as jnp
import numpy as np
from scipy.stats import norm

import feynkac as fk
from feynkac.catalogue.regulators import regulator_matrices


def waves(size=1e6, length=1e-3):
    """Two components, four states, three noises, everything coupled, and awkward units."""
    rng = np.random.default_rng(1)
    w, base, steer, lean = (rng.normal(0, 0.6, s) for s in [(2, 4), (4, 3), (4, 2), (4, 2)])
    base[-1] = lean[-1] = 0

    def drift(x, y, z):
        return steer @ (y + 0.3 * z.sum(axis=1)) - 0.3 * x

    def truth(t, x):
        y = jnp.sin(w @ x + t) + 1
        sigma, slope = base * (0.5 + 0.3 * y[0]), jnp.cos(w @ x + t)[:, None] * w
        return y, slope @ sigma, slope, sigma

    def diffusion(t, x, y, z):
        return base * (0.5 + 0.3 * y[0]) + 0.3 * lean @ (z - truth(t, x)[1])

    def driver(t, x, y, z):
        u, hedge, slope, sigma = truth(t, x)
        curvature = (1 - u) * jnp.sum((w @ sigma) ** 2, axis=1) / 2
        rate = jnp.cos(w @ x + t) + slope @ drift(x, u, hedge) + curvature
        return 0.5 * jnp.sin(z - hedge).sum(axis=1) + (y - u)[::-1] * 0.7 - rate

    x0 = np.array([0.3, -0.2, 0.5, 1.0])
    problem = fk.CoupledFBSDE(
        length * x0,
        1.0,
        lambda t, x, y, z: length * drift(x / length, y / size, z / size),
        lambda t, x, y, z: length * diffusion(t, x / length, y / size, z / size),
        lambda t, x, y, z: size * driver(t, x / length, y / size, z / size),
        lambda x: size * truth(1.0, x / length)[0],
    )
    return problem, size * (np.sin(w @ x0) + 1)


def steered(dimension=6):
    """A regulator's value as Y, with the optimal control read from Z."""
    r = regulator_matrices(dimension)
    gain, inverse = r.B @ np.linalg.solve(r.R, r.B.T), np.linalg.inv(r.sigma)
    problem = fk.CoupledFBSDE(
        r.x0,
        1.0,
        lambda t, x, y, z: r.A @ x - gain @ (z @ inverse) / 2,
        lambda t, x, y, z: r.sigma,
        lambda t, x, y, z: x @ r.Q @ x + (z @ inverse) @ gain @ (z @ inverse) / 4,
        lambda x: x @ r.G @ x,
    )
    curvature, constant = r.riccati(1.0)
    return problem, r.x0 @ curvature @ r.x0 + constant


def trader(horizon=2.0):
    """The first agent of `market-two`. Her position has no noise. Finite differences give Y_0."""
    problem = fk.CoupledFBSDE(
        [0.5, 0.0],
        horizon,
        lambda t, x, y, z: jnp.array([y * abs(y), 0]),
        lambda t, x, y, z: jnp.array([[0.0], [1.0]]),
        lambda t, x, y, z: -1.5 * (x[0] + x[1]),
        lambda x: 0.0,
    )
    return problem, {2: -0.643449, 16: -0.646808}[horizon]


def call():
    """A payoff with a kink, hedged under a drift that is not the interest rate."""
    problem = fk.CoupledFBSDE(
        [100.0],
        1.0,
        lambda t, x, y, z: 0.08 * x,
        lambda t, x, y, z: 0.2 * x,
        lambda t, x, y, z: -0.03 * y - 0.25 * z[0],
        lambda x: jnp.maximum(x - 100, 0),
    )
    return problem, 100 * norm.cdf(0.25) - 100 * np.exp(-0.03) * norm.cdf(0.05)


def crowded(dimension=30):
    """Burgers' equation in a dense direction: Y carries X along, and steepens its own front."""
    index = np.arange(dimension)
    direction = np.cos(1.3 * index**2) / np.sqrt(dimension / 2)
    loading = 0.6 * (np.eye(dimension) + 0.4 * np.eye(dimension, k=1))
    carry, x0 = -direction / (direction @ direction), 0.1 * np.sin(index) + 0.3 * direction
    problem = fk.CoupledFBSDE(
        x0,
        1.0,
        lambda t, x, y, z: carry * y,
        lambda t, x, y, z: loading,
        lambda t, x, y, z: 0.0,
        lambda x: 0.5 - jnp.tanh(direction @ x),
    )
    # The transform of Cole and Hopf, by quadrature.
    variance, ends = np.sum((direction @ loading) ** 2), np.linspace(-10, 10, 4001)
    action = (ends - direction @ x0) ** 2 / 2 + ends / 2 - np.log(np.cosh(ends))
    weights = np.exp(-action / variance)
    return problem, weights @ (0.5 - np.tanh(ends)) / weights.sum()
