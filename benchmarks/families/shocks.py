"""Coupled FBSDEs with a shock: viscous Burgers equations, solved by the Cole-Hopf transform.

In normalised units each factor s solves u_t - u u_s + volatility^2 u_ss / 2 = 0 up to time 1.
"""

import jax.numpy as jnp
import numpy as np

import feynkac as fk
from families import Case

GRID = np.linspace(-12, 12, 240_001)


def compute_front(s, shape, xp):
    return shape[0] - shape[1] * xp.tanh(shape[2] * s)


def compute_jump(s, shape, xp):
    return shape[0] - shape[1] * xp.sign(s)


def compute_pulse(s, shape, xp):
    return shape[0] + 2 * shape[1] * xp.exp(-((shape[2] * s / 4) ** 2))


def compute_staircase(s, shape, xp):
    return shape[0] - shape[1] * (xp.tanh(shape[2] * (s - 0.5)) + xp.tanh(shape[2] * (s + 0.5))) / 2


PROFILES = (compute_front, compute_jump, compute_pulse, compute_staircase)


def compute_potential(values):
    """Integrate `values` over GRID by the trapezoidal rule."""
    return (np.cumsum(values) - values / 2) * (GRID[1] - GRID[0])


def solve_cole_hopf(values, start, volatility):
    """Return u(0, start) for the terminal `values` on GRID."""
    action = compute_potential(values) + (GRID - start) ** 2 / 2
    return np.average(start - GRID, weights=np.exp((action.min() - action) / volatility**2))


def locate_shock(values):
    """Return the position at time 0 of the largest shock without noise."""
    starts = np.linspace(-5, 5, 501)
    actions = compute_potential(values)[::50] + (GRID[::50] - starts[:, None]) ** 2 / 2
    return starts[np.diff(actions.argmin(axis=1)).argmax()] + 0.01


def _compute_drift(t, x, y, z, *, velocity):
    return -velocity @ jnp.atleast_1d(y)


def _compute_diffusion(t, x, y, z, *, sigma):
    return sigma


def _compute_driver(t, x, y, z):
    return 0.0


def _make_terminal(profile):
    def compute_terminal(x, *, rows, centre, shapes, scale):
        return jnp.squeeze(scale * profile(rows @ (x - centre), shapes.T, jnp))

    return compute_terminal


_TERMINALS = {profile: _make_terminal(profile) for profile in PROFILES}


def shock(rng):
    """One or two independent shocks, in up to six correlated states of uneven units."""
    dimension, factor_count = [(1, 1), (1, 1), (6, 1), (3, 2)][rng.integers(4)]
    profile, horizon = PROFILES[rng.integers(len(PROFILES))], 10 ** rng.uniform(-2, 1)
    scale, volatility = 10 ** rng.uniform(-6, 9), 10 ** rng.uniform(-1.5, -0.3)
    shapes = rng.uniform([-1.5, 1, 3], [1.5, 2.5, 8], (factor_count, 3))
    values = [profile(GRID, shape, np) for shape in shapes]
    distances = rng.choice([-1, 1], factor_count) * 10 ** rng.uniform(-1.3, 0.2, factor_count)
    starts = [locate_shock(value) for value in values] + distances
    truth = [solve_cole_hopf(*pair, volatility) for pair in zip(values, starts, strict=True)]

    units = 10 ** (rng.uniform(-3, 4) + rng.uniform(-1, 1, (dimension, 1)))
    mixing = units * (np.eye(dimension) + 0.3 * rng.standard_normal((dimension, dimension)))
    centre = mixing @ rng.normal(0, 3, dimension)
    # Y also moves the states that g does not read.
    velocity = rng.standard_normal((dimension, factor_count))
    velocity[:factor_count] = np.eye(factor_count)
    parameters = {
        "rows": np.linalg.inv(mixing)[:factor_count],
        "velocity": mixing @ velocity / (scale * horizon),
        "sigma": mixing * volatility / horizon**0.5,
        "centre": centre,
        "shapes": shapes,
        "scale": scale,
    }
    x0 = centre + mixing[:, :factor_count] @ starts
    functions = (_compute_drift, _compute_diffusion, _compute_driver, _TERMINALS[profile])
    problem = fk.CoupledFBSDE(x0, horizon, *functions, parameters=parameters)
    return Case(problem, scale * np.squeeze(truth))


FAMILIES = (shock,)
