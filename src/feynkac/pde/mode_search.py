"""A search over shifts of the Brownian path for the modes of a tilted path distribution.

A shift has shape (BLOCKS, m): the mean of each block's standardised Brownian increment. Its norm
is a distance in standard deviations. The modes maximise log_tilt(earnings) - |shift|^2 / 2.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.batching import in_batches
from feynkac.core.compiling import program
from feynkac.core.precision import on_host, precision
from feynkac.pde.approximations import finite_or_zero
from feynkac.pde.origin import Origin
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.stretches import BLOCKS

MAX_DISTANCE = 40.0
"""Beyond this many standard deviations, a probability underflows float64."""
MAX_MODE_COUNT = 32
MAX_BLOCK_STEPS = 64
MAX_ARRAY_ENTRIES = 4_000_000
ASCENT_ITERATIONS = 6

LogTilt = Callable[[np.ndarray], np.ndarray]


class ShiftedPaths(NamedTuple):
    """n paths. The driver is linearised at a reference value and at given slopes."""

    earnings: Any
    """(n,): the discounted payoff plus the integral of the driver's affine part."""
    gradient: Any
    """(n, BLOCKS, m): the derivative of `earnings` in the shift."""
    martingale: Any
    """(n,): the discounted integral of the slopes against the noise."""
    points: Any
    """(n, BLOCKS + 1, d)."""
    remaining: Any
    """(n, BLOCKS + 1): the earnings from each of those points on, discounted to its time."""


class ShiftSimulator:
    """Simulates paths from `origin` in float64, with no network."""

    def __init__(
        self,
        problem: SemilinearPDE,
        origin: Origin,
        table: np.ndarray,
        substep_count: int,
        levels: np.ndarray,
    ) -> None:
        """`table` is from `tabulate_blocks`, and `levels` is the mean value in each block."""
        self.problem, self.origin, self.block_times = (
            problem,
            origin,
            np.union1d(table[:, 0], table[-1, -1]),
        )
        knots = np.arange(table.shape[1])
        parts = max(min(substep_count, MAX_BLOCK_STEPS // knots[-1]), 1)
        positions = np.arange(parts * knots[-1] + 1) / parts
        times = np.array([np.interp(positions, knots, row) for row in table])
        self.shape = (BLOCKS, problem.noises)
        self._noise_shape = (
            BLOCKS,
            len(positions) - 1,
            problem.process.normals_per_noise,
            problem.noises,
        )
        self._fractions = np.diff(times) / np.ptp(times, axis=1, keepdims=True)
        self._run = partial(_simulate, *on_host((problem, origin.point, times, levels[:BLOCKS])))
        self._batch_size = int(np.clip(MAX_ARRAY_ENTRIES / np.prod(self._noise_shape), 8, 256))

    def limit_count(self, count: int) -> int:
        """Return `count`, or an even number of paths that fits in memory."""
        entries = BLOCKS * max(self.problem.noises, self.problem.dimension)
        return 2 * int(np.clip(MAX_ARRAY_ENTRIES / entries, 32, count) // 2)

    def evaluate(self, shifts: np.ndarray) -> ShiftedPaths:
        """Follow each of the `shifts` without noise."""
        return self.sample(shifts, None)[0]

    def sample(
        self, shifts: np.ndarray, rng: np.random.Generator | None, slopes: Any = 0.0
    ) -> tuple[ShiftedPaths, np.ndarray]:
        """Return paths, and their standardised block increments. Adjacent paths are antithetic.

        `slopes` broadcasts to (n, BLOCKS, d). The driver's derivative there is an extra drift.
        """

        def run_batch(shifts: np.ndarray, slopes: np.ndarray) -> tuple[ShiftedPaths, np.ndarray]:
            normals = np.zeros((len(shifts), *self._noise_shape))
            if rng is not None:
                normals[::2] = rng.standard_normal(normals[::2].shape)
                normals[1::2] = -normals[::2][: len(shifts) // 2]
            noise = np.einsum("bs,nbsm->nbm", np.sqrt(self._fractions), normals[:, :, :, 0])
            return self._run(shifts, slopes, normals), shifts + noise

        slopes = np.broadcast_to(slopes, (len(shifts), BLOCKS, self.problem.dimension))
        with precision("float64"):
            return in_batches(run_batch, self._batch_size // 2 * 2, shifts, slopes)

    def draw_shifts(self, rng: np.random.Generator, scales: np.ndarray) -> np.ndarray:
        """Return shifts that are constant in time, with these deviations in each direction."""
        normals = rng.standard_normal((len(scales), 1, self.shape[1]))
        return np.repeat(scales[:, None, None] * normals / np.sqrt(BLOCKS), BLOCKS, axis=1)


def compute_norms(shifts: np.ndarray) -> np.ndarray:
    """Return the norm of each shift."""
    return np.sqrt(np.sum(shifts**2, axis=(-2, -1)))


def find_modes(
    simulator: ShiftSimulator, log_tilt: LogTilt, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return distinct local maxima and their objective values, best first. There may be none.

    Widened random shifts give directions. A line search along each one, out to MAX_DISTANCE, gives
    the starting points of a local ascent.
    """

    def score(shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        paths = simulator.evaluate(shifts)
        tilts = np.nan_to_num(log_tilt(paths.earnings), nan=-np.inf, neginf=-np.inf, posinf=np.inf)
        step = 1e-6 * np.abs(paths.earnings) + 1e-300
        rate = (log_tilt(paths.earnings + step) - tilts) / step
        gradient = np.nan_to_num(rate[:, None, None] * paths.gradient, posinf=0, neginf=0)
        return tilts - compute_norms(shifts) ** 2 / 2, gradient, tilts

    with np.errstate(all="ignore"):
        explored = simulator.draw_shifts(rng, 16 ** rng.random(simulator.limit_count(2048)))
        objective, gradient, tilts = score(explored)
        best = explored[np.argsort(-objective)[:4]]
        directions = np.concatenate(
            [_regress_directions(explored, tilts), _normalise(best), _select_directions(gradient)]
        )
        radii = np.geomspace(0.5, MAX_DISTANCE, 32)
        directions = directions[: max(len(explored) // len(radii), 8)]
        rays = (directions[:, None] * radii[:, None, None]).reshape(-1, *simulator.shape)
        profile = score(rays)[0].reshape(-1, len(radii))
        padded = np.pad(profile, [(0, 0), (1, 1)], constant_values=-np.inf)
        is_peak = (profile > padded[:, :-2]) & (profile >= padded[:, 2:])
        shifts = np.concatenate([0 * best[:1], best, rays[is_peak.ravel()]])
        shifts, objective = _select_distinct(shifts, score(shifts)[0], 0.5)
        for _ in range(ASCENT_ITERATIONS if len(shifts) else 0):
            trials = _propose_steps(shifts, score(shifts)[1])
            values = score(trials.reshape(-1, *simulator.shape))[0].reshape(trials.shape[:2])
            shifts = trials[np.arange(len(trials)), values.argmax(axis=1)]
            shifts, objective = _select_distinct(shifts, values.max(axis=1), 1.0)
    return shifts, objective


def _normalise(shifts: np.ndarray) -> np.ndarray:
    scaled = shifts / np.maximum(np.abs(shifts).max(axis=(1, 2), keepdims=True), 1e-300)
    return scaled / np.maximum(compute_norms(scaled), 1)[:, None, None]


def _regress_directions(shifts: np.ndarray, tilts: np.ndarray) -> np.ndarray:
    """Return the mean and the principal axis of the highest tilts. A jump has no gradient."""
    threshold = np.sort(tilts)[-len(tilts) // 6]
    is_high = (tilts >= threshold) & (tilts > tilts.min())
    if not is_high.any():
        return shifts[:0]
    units = _normalise(shifts[is_high])
    axis = np.broadcast_to(np.linalg.svd(units[:, 0], full_matrices=False)[2][0], units.shape[1:])
    return _normalise(np.stack([units.mean(axis=0), axis, -axis]))


def _select_directions(gradient: np.ndarray) -> np.ndarray:
    """Return up to MAX_MODE_COUNT unit gradients, by farthest-point sampling."""
    units = _normalise(gradient)
    units = units[compute_norms(units) > 0]
    flat, similarity, chosen = units.reshape(len(units), gradient[0].size), -np.ones(len(units)), []
    while len(chosen) < MAX_MODE_COUNT and similarity.min(initial=1) < 0.99:
        chosen.append(np.argmin(similarity))
        similarity = np.maximum(similarity, flat @ flat[chosen[-1]])
    return units[np.array(chosen, int)]


def _propose_steps(shifts: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Return trial shifts: rescaled, rotated onto the tilt's gradient, or moved uphill."""
    rotated = _normalise(gradient) * compute_norms(shifts)[:, None, None]
    uphill = _normalise(gradient - shifts)
    trials = [
        *(factor * shifts for factor in (1, 0.7, 0.92, 0.98, 1.05)),
        *(factor * rotated for factor in (0.8, 1, 1.15)),
        (shifts + rotated) / 2,
        *(shifts + length * uphill for length in (1, 0.3, 0.05)),
    ]
    stacked = np.stack(trials, axis=1)
    return stacked / np.maximum(compute_norms(stacked) / MAX_DISTANCE, 1)[..., None, None]


def _select_distinct(
    shifts: np.ndarray, objective: np.ndarray, distance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Keep the best shifts that are at least `distance` from every better one."""
    kept: list[int] = []
    for index in np.argsort(-objective).tolist():
        if len(kept) == MAX_MODE_COUNT or objective[index] == -np.inf:
            break
        if np.all(compute_norms(shifts[kept] - shifts[index]) >= distance):
            kept.append(index)
    return shifts[kept], objective[kept]


@program
def _simulate(
    problem: SemilinearPDE,
    start: Array,
    times: Array,
    levels: Array,
    shifts: Array,
    slopes: Array,
    normals: Array,
) -> ShiftedPaths:
    substep_count = times.shape[1] - 1
    lengths, block_lengths = jnp.diff(times), times[:, -1:] - times[:, :1]

    def take_step(carry: tuple[Array, ...], inputs: tuple[Array, ...]) -> tuple[Any, Any]:
        (u, growth, income, martingale), (t, h, y, slope, noise) = carry, inputs
        # Derivatives are taken apart from the path's, because they are NaN at some kinks.
        fixed = jax.lax.stop_gradient(u)
        source, derivatives = jax.value_and_grad(problem.source, (1, 2, 3))(t, fixed, y, slope)
        in_state, rate, drift = map(finite_or_zero, derivatives)
        offset = source + in_state @ (u - fixed) - rate * y - drift @ slope
        trend, loading = problem.trend(t, u), problem.loading(t, u)
        moved = problem.process.step(u, trend, drift, loading, h, noise)
        shock = moved - problem.process.step(u, trend, drift, loading, h, 0 * noise)
        half = jnp.exp(rate * h / 2)
        later = growth * half**2
        updated = (
            moved,
            later,
            income + growth * half * h * offset,
            martingale + later * slope @ shock,
        )
        return updated, carry[:3]

    def simulate_path(shift: Array, slope: Array, noise: Array) -> tuple[Array, Any]:
        noise = noise.at[:, :, 0].add(jnp.sqrt(lengths / block_lengths)[..., None] * shift[:, None])
        inputs = (
            (times[:, :-1] + lengths / 2).ravel(),
            lengths.ravel(),
            *(jnp.repeat(x, substep_count, axis=0) for x in (levels, slope)),
            noise.reshape(-1, *noise.shape[2:]),
        )
        last, steps = jax.lax.scan(take_step, (start, *jnp.array([1.0, 0.0, 0.0])), inputs)
        points, growth, income = (
            jnp.concatenate([x[::substep_count], end[None]])
            for x, end in zip(steps, last, strict=False)
        )
        earnings = income[-1] + growth[-1] * problem.payoff(points[-1])
        return earnings, (last[3], points, (earnings - income) / growth)

    differentiate = jax.value_and_grad(simulate_path, has_aux=True)
    (earnings, extras), gradient = jax.vmap(differentiate)(shifts, slopes, normals)
    return ShiftedPaths(earnings, gradient, *extras)
