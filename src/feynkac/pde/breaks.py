"""Times at which a problem's functions jump, bend or pulse.

Nested grids can all miss such a time by the same amount, and then their differences hide the error.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.lib.stride_tricks import sliding_window_view

from feynkac.core.batching import in_batches
from feynkac.core.degrees import reads_time
from feynkac.core.functions import UserFunction
from feynkac.core.precision import precision
from feynkac.core.processes import Diffusion
from feynkac.core.switch_times import SwitchTimes, find_switch_times
from feynkac.pde.problem import SemilinearPDE

CELLS, HALVINGS = 4096, 16
INSTANT = 1e-6
"""The step across a jump, as a share of the time left. Single precision can part its ends."""
POINTS, HOPS = 64, 32
FAINTEST = 1e-6
"""The least second difference that counts, as a share of the function's size."""
# A feature that few points share moves with the state, so paths meet it at all times.
SPIKE_WITNESSES, PULSE_WITNESSES = 3, 8
MOST_SPIKES, MOST_PULSES = 128, 8


def find_problem_switch_times(problem: SemilinearPDE, start: float) -> SwitchTimes:
    """Return the switch times after `start` of the drift, diffusion, driver and obstacle."""
    functions = _get_time_functions(problem).values()
    return find_switch_times(functions, problem.parameters, start, problem.horizon)


def breaks(problem: SemilinearPDE, start: float, point: np.ndarray | None = None) -> np.ndarray:
    """Sorted times after `start`: both sides of each jump, each kink, and some across each pulse.

    The functions are read about paths from the coordinates `point`, by default those of x0. The
    jaxprs give the exact times that depend on t alone; sampling finds the remaining ones.
    """
    if not _get_time_functions(problem):
        return np.zeros(0)
    point = problem.process.coordinates(problem.process.x0) if point is None else point
    times = np.linspace(start, float(problem.horizon), CELLS + 1)[1:-1]
    with precision("float64"), np.errstate(all="ignore"):
        scan = _Scan(problem, start, point, times)
        bends = np.pad(np.abs(np.diff(scan.values, 2, axis=0)), [(1, 1), (0, 0), (0, 0)])
        around = sliding_window_view(np.pad(bends, [(4, 4), (0, 0), (0, 0)], "reflect"), 9, axis=0)
        smooth = np.median(around, axis=-1)
        spikes = np.where(bends > 10 * smooth + FAINTEST, bends, 0)
        traced = find_problem_switch_times(problem, start)
        # Within two cells of a traced time, a sampled spike is that same feature.
        cells = np.searchsorted(times, traced.nodes)[:, None] + np.arange(-2, 2)
        spikes[np.clip(cells, 0, len(times) - 1)] = 0
        sampled = [*scan.spikes(spikes), *_pulses(times, smooth)]
        return np.unique(np.concatenate([*sampled, traced.pulse_nodes, scan.bracket_jumps(traced)]))


def sample_coefficients(
    problem: SemilinearPDE, start: float, point: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Return the time-dependent functions at `times`, in an array as `_Scan` describes."""
    with precision("float64"), np.errstate(all="ignore"):
        return _Scan(problem, start, point, times).values


class _Scan:
    """Arrays have shape (times, points, functions). Each column is scaled to a size of one."""

    def __init__(
        self, problem: SemilinearPDE, start: float, point: np.ndarray, times: np.ndarray
    ) -> None:
        rng, noises = np.random.default_rng(0), (problem.process.normals_per_noise, problem.noises)
        normals = rng.standard_normal((POINTS, HOPS, *noises))
        normals *= rng.uniform(0.7, 3, (POINTS, 1, 1, 1))
        hops = (problem.horizon - start) / HOPS * rng.uniform(0.1, 1, POINTS)
        # The driver is read at values and slopes of every size, so that each of its terms shows.
        y, slope = (
            rng.standard_normal((POINTS, size)) * 10 ** rng.uniform(-6, 6, (POINTS, 1))
            for size in (1, problem.dimension)
        )
        u = _wander(problem, start, point, hops, normals)
        self._read = partial(_read, *jax.device_put((problem, u, y[:, 0], slope)))
        values = in_batches(self._read, 8, times)
        sizes = np.nan_to_num(np.abs(values), posinf=0).max(axis=0)
        self._sizes = np.where(sizes > 0, sizes, 1)
        self.times, self.values = times, self._scaled(values)
        self._interval = (start, float(problem.horizon))

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return np.nan_to_num(values / self._sizes, nan=-3, neginf=-3, posinf=3)

    def bracket_jumps(self, traced: SwitchTimes) -> np.ndarray:
        """Return both sides of each switch at which a function jumps, and each other switch."""
        if not (switches := traced.switches).size:
            return switches
        # All jumps get the same offset, so that a pulse between two of them keeps its length.
        spacing = np.diff(np.union1d(switches, self._interval)).min()
        offset = min(INSTANT * np.ptp(self._interval) / 2, max(spacing / 200, 1e-12))
        times = switches[:, None] + offset * np.array([-3, -1, 1, 3])
        values = self._scaled(in_batches(self._read, 8, times.ravel()))
        before, across, after = np.abs(np.diff(values.reshape(*times.shape, -1), axis=1)).swapaxes(
            0, 1
        )
        is_jump = np.any(across > 2 * (before + after) + FAINTEST, axis=1)
        return np.concatenate([times[is_jump, 1], times[is_jump, 2], switches[~is_jump]])

    def spikes(self, spikes: np.ndarray) -> list[np.ndarray]:
        """Times for the largest spikes in second differences. Two together enclose a break."""
        heights = np.sort(spikes, axis=1)[:, -SPIKE_WITNESSES].max(axis=1)
        marked = heights > np.sort(heights)[-MOST_SPIKES - 1]
        paired = marked[:-1] & marked[1:]
        alone = marked & ~np.append(paired, False) & ~np.insert(paired, 0, False)
        # Between two such cells lies a time that differs from all around it.
        isolated = np.append(paired, False) & np.insert(paired, 0, False)
        found = [self.times[alone | isolated]]
        for cell in np.flatnonzero(paired).tolist():
            found.append(self._bisected(int(cell), np.argmax(spikes[cell : cell + 2].min(axis=0))))
        return found

    def _bisected(self, cell: int, column: np.intp) -> np.ndarray:
        """The two sides of a jump in this cell, or one time if it holds only a kink."""
        before, low, high, after = self.values[cell - 1 : cell + 3].reshape(4, -1)[:, column]
        trend, (early, late) = (low - before + after - high) / 2, self.times[cell : cell + 2]
        whole = abs(high - low - trend)
        for _ in range(HALVINGS):
            middle, trend = (early + late) / 2, trend / 2
            value = self._scaled(in_batches(self._read, 8, np.array([middle]))).flat[column]
            if abs(value - low - trend) > abs(high - value - trend):
                late, high = middle, value
            else:
                early, low = middle, value
        sides = np.array([-0.5, 0.5] if abs(high - low) > (whole + FAINTEST) / 2 else [0.0])
        return late + sides * INSTANT * np.ptp(self.times)


def _pulses(times: np.ndarray, smooth: np.ndarray) -> list[np.ndarray]:
    """Times across each spell in which a function bends far more than it does nearby."""
    sharp = [x > 30 * np.median(x, axis=0) + FAINTEST for x in np.array_split(smooth, 8)]
    shared = np.concatenate(sharp).sum(axis=1).max(axis=1) >= PULSE_WITNESSES
    spells = np.flatnonzero(np.diff(shared, prepend=False, append=False)).reshape(-1, 2)
    longest = spells[np.argsort(spells[:, 0] - spells[:, 1])[:MOST_PULSES]]
    return [times[np.linspace(first, end - 1, 7).astype(int)] for first, end in longest]


def _get_time_functions(problem: SemilinearPDE) -> dict[str, UserFunction]:
    """The functions that read t, by method name. A Bermudan obstacle is read only on its dates."""
    process = problem.process
    functions = {
        "reward": problem.obstacle if problem.is_american else None,
        "source": problem.driver or problem.gradient_driver,
    }
    if isinstance(process, Diffusion):
        functions |= {"trend": process.drift, "loading": process.diffusion}
    return {name: f for name, f in functions.items() if f and reads_time(f)}


@jax.jit
def _wander(problem: SemilinearPDE, start: Array, u: Array, hops: Array, normals: Array) -> Array:
    def path(h: Array, normals: Array) -> Array:
        def hop(index: Array, u: Array) -> Array:
            t = start + index * h
            trend, loading = problem.trend(t, u), problem.loading(t, u)
            return problem.process.step(u, trend, jnp.zeros(()), loading, h, normals[index])

        return jax.lax.fori_loop(0, HOPS, hop, u)

    return jax.vmap(path)(hops, normals)


@jax.jit
def _read(problem: SemilinearPDE, u: Array, y: Array, slope: Array, times: Array) -> Array:
    def one(t: Array, u: Array, y: Array, slope: Array) -> Array:
        parts = [
            getattr(problem, name)(t, u, *((y, slope) if name == "source" else ())).ravel()
            for name in _get_time_functions(problem)
        ]
        # Unlike weights keep the changes of two entries from cancelling.
        return jnp.stack([x @ (2 + jnp.sin(jnp.arange(x.size))) for x in parts])

    return jax.vmap(jax.vmap(one, (None, 0, 0, 0)), (0, None, None, None))(times, u, y, slope)
