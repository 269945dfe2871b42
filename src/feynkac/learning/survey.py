"""What a model's functions do with each unknown, seen by trying values at sample points."""

from itertools import combinations
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.randomness import stream
from feynkac.learning.algebra import covariance, product
from feynkac.learning.feedback import Hamiltonian
from feynkac.learning.model import ParametricModel
from feynkac.learning.transitions import Step, at_rows

POINTS = 256
_LARGEST_FULL_SEARCH = 5
"""Beyond this many unknowns, only some patterns of signs are tried."""


class Survey(NamedTuple):
    """Arrays have an entry for each unknown."""

    in_drift: np.ndarray
    in_diffusion: np.ndarray
    has_curved_drift: bool
    """Whether the drift is nonlinear in the control."""
    mirrors: list[np.ndarray]
    """Sets of unknowns whose signs can all be flipped without changing the SDE's law."""
    moves: np.ndarray
    """Whether each unknown moves each control of the feedback: (controls, unknowns)."""
    has_feedback: bool
    """Whether the feedback is finite anywhere."""
    is_convex: bool
    """Whether the Hamiltonian curves upwards anywhere along the feedback."""
    misfit: float
    """How far the feedback typically is from the Hamiltonian's minimum, in units of the scale."""


def survey(model: ParametricModel, rows: np.ndarray) -> Survey:
    """Try random values of beta at some of these transitions."""
    assert model.states is not None
    rng, unknowns, states = stream(0), model.unknowns, model.states
    rows = rows[np.linspace(0, len(rows) - 1, POINTS).astype(int)]
    beta = model.guess + model.scale * rng.standard_normal((POINTS, unknowns))
    response = at_rows(_response, model, beta, rows)
    jacobian, (slope, curvature, size) = response[:, :-3], response[:, -3:].T
    flips = _flips(unknowns)
    nudges = model.scale * rng.uniform(0.1, 0.5, (POINTS, unknowns))
    trials = [beta + nudges * (np.arange(unknowns) == j) for j in range(unknowns)]
    trials += [np.where(flip, -beta, beta) for flip in flips]
    laws = at_rows(_law, model, np.vstack([beta, *trials]), np.tile(rows, (len(trials) + 1, 1)))
    laws = laws.reshape(-1, POINTS, laws.shape[1])
    with np.errstate(invalid="ignore"):
        changes = np.abs(laws[1:, :, 1:] - laws[0, :, 1:])
        # Rounding is forgiven only where a sign is flipped: a small effect is an effect still.
        differs = ~(changes[unknowns:] <= 1e-12 * np.abs(laws[0, :, 1:])) & np.isfinite(
            laws[0, :, 1:]
        )
        in_drift = (changes[:unknowns, :, :states] > 0).any(axis=(1, 2))
        in_diffusion = (changes[:unknowns, :, states:] > 0).any(axis=(1, 2))
        curves = curvature > 0
    appears = in_drift | in_diffusion
    return Survey(
        in_drift,
        in_diffusion,
        bool((laws[0, :, 0] > 0).any()),
        [f for f, seen in zip(flips, differs, strict=True) if appears[f].all() and not seen.any()],
        (np.abs(jacobian) > 0).any(axis=0).reshape(model.controls, unknowns),
        bool(np.isfinite(size).any()),
        bool(curves.any()),
        float(np.median(slope[curves] / curvature[curves])) if curves.any() else 0.0,
    )


def surroundings(model: ParametricModel, starts: np.ndarray) -> np.ndarray:
    """Made-up transitions around some starting states, for a survey before there are any data."""
    rng, states = stream(1), starts.shape[1]
    x = starts[rng.integers(len(starts), size=POINTS)]
    x = x + np.where(x == 0, 1, x / 2) * rng.standard_normal(x.shape)
    t, u = rng.uniform(0, model.horizon, POINTS), rng.standard_normal((POINTS, model.controls))
    return np.column_stack([t, np.ones(POINTS), x, np.zeros((POINTS, states)), u])


def _flips(unknowns: int) -> np.ndarray:
    every = range(unknowns)
    if unknowns <= _LARGEST_FULL_SEARCH:
        sets = [chosen for size in every for chosen in combinations(every, size + 1)]
    else:
        sets = [tuple(every[first : last + 1]) for first in every for last in every[first:]]
    return np.array([np.isin(every, chosen) for chosen in sorted(sets, key=len)])


def _arbitrary(size: int) -> Array:
    return jnp.asarray(np.exp(np.cos(range(size))))


def _law(model: ParametricModel, beta: Array, row: Array) -> Array:
    """The drift's curvature in u, the drift, and the covariance applied to an arbitrary vector."""
    assert model.states is not None
    t, _, x, _, u = Step.of(row, model.states)
    bend = jax.hessian(lambda s: model.trend(beta, t, x, u + s * _arbitrary(len(u))))
    spread = covariance(model.loading(beta, t, x, u))
    if spread.ndim == 2:
        spread = product(spread, _arbitrary(len(x)))
    return jnp.hstack([jnp.abs(bend(0.0)).max(), model.trend(beta, t, x, u), spread])


def _response(model: ParametricModel, beta: Array, row: Array) -> Array:
    """du*/drho; the Hamiltonian's slope and curvature along it; and the size of u*."""
    assert model.states is not None
    t, _, x, _, _ = Step.of(row, model.states)
    hamiltonian = Hamiltonian(model, t, x)
    best, convexity, response = hamiltonian.response(beta)
    scaled = response * model.scale
    slope = jnp.abs(product(scaled.T, jax.grad(hamiltonian, 1)(beta, best))).max()
    curvature = jnp.sum(scaled * product(convexity, scaled))
    return jnp.hstack([response.ravel(), slope, curvature, jnp.abs(best).max()])
