"""The moments of a transition from simulated paths, where the moment closure is too inaccurate.

That is so when the drift or the variance is far from quadratic over the range of one step's noise.
Paths are antithetic, and their normals have exactly the identity as covariance, so that only the
nonlinear terms have Monte Carlo error. Rows draw from a pool of such designs, which averages it.
"""

from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.fft import idct

from feynkac.core.randomness import stream
from feynkac.learning.algebra import covariance, transposed_product
from feynkac.learning.model import ParametricModel
from feynkac.learning.transitions import Step, at_rows

_MIN_PAIR_COUNT, _MAX_POOL_SIZE, _MAX_POOL_ENTRIES = 32, 127, 1_000_000
_MIN_SUBSTEP_COUNT, _MAX_SUBSTEP_COUNT = 8, 256
_MAX_SCALED_REMAINDER = 0.75
"""The mean Taylor remainder times the root of the row count. It overstates the closure's bias in
standard errors by a factor of 2 for a discontinuous drift, and more for a smooth one."""


def choose_substep_count(
    model: ParametricModel, beta: np.ndarray, rows: np.ndarray, covariances: np.ndarray, count: int
) -> int:
    """The ensemble's substeps, or 0 if the closure is accurate enough for `count` such `rows`."""
    remainders, rates = np.minimum(
        at_rows(_measure_nonlinearity, model, beta, rows, covariances), 1e3
    ).T
    if remainders.mean() * np.sqrt(count) <= _MAX_SCALED_REMAINDER:
        return 0
    # The relative error of a variance is (rate / n)^2 / 6. Keep it to 0.3 standard errors.
    needed = np.sqrt(np.mean(rates**2) / 6 / (0.3 * np.sqrt(2 / count)))
    needed = np.clip(max(needed, rates.max()), _MIN_SUBSTEP_COUNT, _MAX_SUBSTEP_COUNT)
    return int(2 ** np.ceil(np.log2(needed)))


def simulate_moments(
    model: ParametricModel, betas: np.ndarray, rows: np.ndarray, substep_count: int
) -> np.ndarray:
    """The mean increment on its covariance, for `betas` of shape (rows, variants, unknowns)."""
    assert model.states is not None
    t, _, x, _, u = Step.of(rows[0], model.states)
    noise_count = jax.eval_shape(lambda: model.loading(betas[0, 0], t, x, u)).shape[-1]
    pool = _create_normal_pool(substep_count, noise_count)
    # A hash of the start, so that a row keeps its design in every pass and in any order of rows.
    t, _, x, _, u = Step.of(rows, model.states)
    indices = np.column_stack([t, x, u]).view(np.uint64).sum(axis=1) % len(pool)
    solutions = [
        at_rows(_simulate_row, model, beta, rows, indices.astype(np.int32), fixed=(pool,))
        for beta in betas.swapaxes(0, 1)
    ]
    return np.stack(solutions, axis=1)


@lru_cache(maxsize=4)
def _create_normal_pool(substep_count: int, noise_count: int) -> np.ndarray:
    """Shape (designs, substeps, noises, paths). The lowest frequencies are exactly orthonormal."""
    pair_count, column_count = max(_MIN_PAIR_COUNT, 4 * noise_count), substep_count * noise_count
    size = int(np.clip(_MAX_POOL_ENTRIES // (pair_count * column_count), 1, _MAX_POOL_SIZE))
    shape = (size, -(-column_count // pair_count), pair_count, pair_count)
    blocks = np.linalg.qr(stream(5).standard_normal(shape)).Q.swapaxes(2, 3) * np.sqrt(pair_count)
    modes = blocks.reshape(size, -1, pair_count)[:, :column_count]
    normals = idct(modes.reshape(size, substep_count, noise_count, -1), axis=1, norm="ortho")
    return np.concatenate([normals, -normals], axis=-1)


def _simulate_row(
    model: ParametricModel, pool: Array, beta: Array, row: Array, index: Array
) -> Array:
    """Strang splitting: the classical Runge-Kutta method for the drift, between noise steps."""
    assert model.states is not None
    t, dt, start, _, u = Step.of(row, model.states)
    h = dt / pool.shape[1]

    def advance_path(time: Array, length: Array, x: Array, normals: Array) -> Array:
        def compute_slope(fraction: float, slope: Array | float) -> Array:
            return model.trend(beta, time + fraction * length, x + fraction * length * slope, u)

        k1 = compute_slope(1e-9, 0.0)
        k2 = compute_slope(0.5, k1)
        k3 = compute_slope(0.5, k2)
        end = x + length * (k1 + 2 * (k2 + k3) + compute_slope(1 - 1e-9, k3)) / 6
        diffusion = model.loading(beta, time + (1 - 1e-9) * length, end, u)
        end = end + transposed_product(diffusion.T, normals) * jnp.sqrt(h)
        # A path that leaves the model's domain, as of sqrt(x), stays where it was.
        return jnp.where(jnp.isfinite(end), end, x)

    def take_substep(step: Array, paths: Array) -> Array:
        time, end = (t + jnp.clip((step + shift) * h, 0, dt) for shift in (-0.5, 0.5))
        normals = jnp.where(step < pool.shape[1], pool[index, step], 0)
        return jax.vmap(advance_path, (None, None, 1, 1), 1)(time, end - time, paths, normals)

    paths = jnp.broadcast_to(start[:, None], (len(start), pool.shape[-1]))
    increments = jax.lax.fori_loop(0, pool.shape[1] + 1, take_substep, paths) - start[:, None]
    mean = increments.mean(axis=1)
    deviations = increments - mean[:, None]
    return jnp.vstack([mean, deviations @ deviations.T / pool.shape[-1]])


def _measure_nonlinearity(
    model: ParametricModel, beta: Array, row: Array, step_covariance: Array
) -> Array:
    """The relative size of the terms that the closure omits, and the drift's rate times dt."""
    assert model.states is not None
    t, dt, x, _, u = Step.of(row, model.states)
    deviations = jnp.sqrt(jnp.diag(step_covariance))

    def compute_relative_moments(state: Array) -> Array:
        noise = covariance(model.loading(beta, t + dt / 2, state, u))
        noise = noise if noise.ndim == 1 else jnp.diag(noise)
        drift = model.trend(beta, t + dt / 2, state, u)
        return dt * jnp.stack([drift / deviations, noise / deviations**2])

    def probe_direction(shift: Array) -> Array:
        (centre, first), (_, second) = jax.jvp(
            lambda state: jax.jvp(compute_relative_moments, (state,), (shift,)), (x,), (shift,)
        )
        changes = jnp.stack([compute_relative_moments(x + s * shift) - centre for s in (-1, 1)])
        remainders = jnp.abs(changes - jnp.stack([-first, first]) - second / 2).mean(axis=0)
        # The drift's curvature creates skewness, which acts back through that curvature.
        remainder = (
            remainders.sum(axis=0)
            + jnp.abs(second[0]) * (second[0] ** 2 + first[1] ** 2) ** 0.5 / 4
        )
        sizes = jnp.stack([remainder, jnp.abs(changes[:, 0]).mean(axis=0) / jnp.sqrt(2)])
        return jnp.where(jnp.isfinite(sizes), sizes, 0).max(axis=1)

    return jax.vmap(probe_direction)(jnp.sqrt(2) * step_covariance / deviations[:, None]).max(
        axis=0
    )
