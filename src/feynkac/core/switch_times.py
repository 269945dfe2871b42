"""Times at which a traced function of t jumps, has a kink, or has a narrow smooth pulse.

Sampling a function misses any pulse narrower than the sample spacing, but the intermediate values
of its jaxpr reveal it: each side of `(a < t) & (t < b)` changes only once, and the `t - c` in
`exp(-((t - c) / w)**2)` has a simple root. Only values that depend on t and on the parameters are
examined, because paths cross a state-dependent threshold at all times.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.batching import in_batches
from feynkac.core.degrees import reads_time
from feynkac.core.functions import Parameters, UserFunction
from feynkac.core.partial_evaluation import PartialInterpreter
from feynkac.core.precision import precision

CELL_COUNT, BATCH_SIZE, SECTION_COUNT = 4096, 1024, 8
RESOLUTION = 1e-13
"""The accuracy of a switch time, relative to the largest |t|."""
MAX_SWITCH_COUNT, MAX_PULSE_COUNT = 2048, 32
MIN_FLOAT32_SPACING = 1e-3
"""Rounding to float32 changes an interval of this fraction of |t| by up to 1e-4 of its length."""

_PULSE_SCALES = 2.0 ** np.arange(-38, -6)
_PULSE_OFFSETS = np.array([0.5, 1, 1.5, 2, 3, 4, 8, *(24 * 6.0 ** np.arange(13))])


class SwitchTimes(NamedTuple):
    """Sorted float64 times strictly inside an interval."""

    switches: np.ndarray
    """Times at which a comparison or a piecewise primitive changes branch: jumps and kinks."""
    pulse_nodes: np.ndarray
    """Nodes that resolve each smooth pulse or step narrower than about 1/256 of the interval."""

    @property
    def nodes(self) -> np.ndarray:
        """All times that a grid must contain."""
        return np.union1d(self.switches, self.pulse_nodes)

    def requires_float64(self, start: float, end: float) -> bool:
        """Whether float32 rounding would change the distance between two nodes noticeably."""
        nodes = np.concatenate([[start], self.nodes, [end]])
        is_close = np.diff(nodes) < MIN_FLOAT32_SPACING * np.abs(nodes[1:])
        return len(nodes) > 2 and bool(is_close.any())


def find_switch_times(
    functions: Iterable[UserFunction | None], parameters: Parameters, start: float, end: float
) -> SwitchTimes:
    """Find the switch times and pulse nodes of frozen `functions` between `start` and `end`.

    Entries that are None or independent of t are skipped without compiling anything. A function
    with more than MAX_SWITCH_COUNT switches contributes none; time sampling has to resolve it.
    """
    start, end, switches, pulse_nodes = float(start), float(end), [], []
    for function in functions:
        if function is None or not reads_time(function):
            continue
        values = [parameters[name] for name in function.keywords if name in parameters]
        with precision("float64"), np.errstate(all="ignore"):
            evaluate = partial(in_batches, partial(_evaluate, function, values), BATCH_SIZE)
            found = _search_interval(evaluate, start, end)
        switches.extend(found.switches)
        pulse_nodes.extend(found.pulse_nodes)
    return SwitchTimes(_merge_times(switches, start, end), _merge_times(pulse_nodes, start, end))


class _Signature(NamedTuple):
    """A summary of the intermediate values at each of n times."""

    branch_hash: Any
    """(n,): changes at each switch time."""
    sign_hash: Any
    """(n,): changes at each root and each extremum of an intermediate value."""
    signals: Any
    """(n, k): one projection of each floating-point intermediate value."""


def _search_interval(
    evaluate: Callable[[np.ndarray], _Signature], start: float, end: float
) -> SwitchTimes:
    tolerance = RESOLUTION * max(abs(start), abs(end))
    # An irregular grid cannot alias with a periodic function.
    jitter = np.pad(np.random.default_rng(0).uniform(-0.4, 0.4, CELL_COUNT - 1), 1)
    grid = start + (end - start) * (np.arange(CELL_COUNT + 1) + jitter) / CELL_COUNT
    centres = _locate_changes(lambda times: evaluate(times).sign_hash, grid, tolerance)
    centres = np.zeros(0) if centres is None else centres
    # A comparison that changes twice within one cell has an extremum between the two changes.
    grid = np.union1d(grid, centres)
    switches = _locate_changes(lambda times: evaluate(times).branch_hash, grid, tolerance)
    if switches is None:
        return SwitchTimes(np.zeros(0), np.zeros(0))
    centres = np.concatenate([[start, end], _merge_times(centres, start, end)])
    widths = _measure_pulse_widths(evaluate, centres, switches, start, end)
    return SwitchTimes(switches, _place_pulse_nodes(centres, widths, end - start))


def _locate_changes(
    compute_hash: Callable[[np.ndarray], np.ndarray], grid: np.ndarray, tolerance: float
) -> np.ndarray | None:
    """Return the first time after each change of the hash, or None beyond MAX_SWITCH_COUNT."""
    times = grid[None]
    while True:
        hashes = compute_hash(times.ravel()).reshape(times.shape)
        changed = hashes[:, 1:] != hashes[:, :-1]
        lower, upper = times[:, :-1][changed], times[:, 1:][changed]
        if len(upper) > MAX_SWITCH_COUNT:
            return None
        if np.all(upper - lower <= tolerance):
            return upper
        times = np.linspace(lower, upper, SECTION_COUNT + 1, axis=1)


def _measure_pulse_widths(
    evaluate: Callable[[np.ndarray], _Signature],
    centres: np.ndarray,
    switches: np.ndarray,
    start: float,
    end: float,
) -> np.ndarray:
    """Return the scale about each centre at which a signal's nonlinearity saturates, or inf.

    The deviation from a line grows with the scale where a signal is smooth or has a kink, and is
    constant across a jump. Only across a pulse does it grow first and then stop growing.
    """
    scales = (end - start) * _PULSE_SCALES
    times = np.clip(centres[:, None] + np.concatenate([-scales, [0], scales]), start, end)
    signals = evaluate(times.ravel()).signals.reshape(*times.shape, -1)
    left, middle, right = np.split(signals, [len(scales), len(scales) + 1], axis=1)
    even, odd = left + right - 2 * middle, right - left
    deviation = np.abs(even[:, 1:]) + np.abs(odd[:, 1:] - 2 * odd[:, :-1])
    finest, finer = deviation[:, :-5], deviation[:, 1:-4]
    current, coarser, widths = deviation[:, 4:-1], deviation[:, 5:], scales[5:-1]
    # Below this floor, the deviation may be rounding error in the signal or in t.
    floor = 1e-6 * np.abs(signals).max(axis=1, keepdims=True)
    saturated = (current > floor) & (finer < current / 4) & (coarser < 1.5 * current)
    # Other switches nearby also saturate a signal, and they are nodes already.
    lower, upper = (
        np.searchsorted(switches, centres[:, None, None] + sign * widths[:, None] * [2, 1 / 64])
        for sign in (-1, 1)
    )
    is_isolated = np.equal(*np.moveaxis(upper - lower, 2, 0))
    is_smooth = (finer > 3 * finest) & (finest > current / 1e4)
    is_pulse = saturated & (is_smooth | is_isolated[..., None])
    return np.where(is_pulse.any(axis=2), widths, np.inf).min(axis=1)


def _place_pulse_nodes(centres: np.ndarray, widths: np.ndarray, length: float) -> np.ndarray:
    """Return graded nodes about the MAX_PULSE_COUNT narrowest distinct pulses."""
    pulses: list[tuple[float, float]] = []
    for width, centre in sorted(zip(widths.tolist(), centres.tolist(), strict=True)):
        if width == np.inf or len(pulses) == MAX_PULSE_COUNT:
            break
        if all(abs(centre - other) > 2 * width for other, _ in pulses):
            pulses.append((centre, width))
    nodes = []
    for centre, width in pulses:
        offsets = width * _PULSE_OFFSETS[width * _PULSE_OFFSETS < length / 3]
        nodes.extend([centre, *(centre - offsets), *(centre + offsets)])
    return np.array(nodes)


def _merge_times(times: Any, start: float, end: float) -> np.ndarray:
    """Sort `times`, dropping duplicates within rounding and those outside (start, end)."""
    tolerance = 8 * RESOLUTION * max(abs(start), abs(end))
    times = np.sort(np.asarray(times, float))
    times = times[(times > start + tolerance) & (times < end - tolerance)]
    return times[np.diff(times, prepend=-np.inf) > tolerance]


@partial(jax.jit, static_argnums=0)
def _evaluate(function: UserFunction, parameter_values: list[Array], times: Array) -> _Signature:
    def collect_values(t: Array) -> tuple[list[Array], Array]:
        interpreter = PartialInterpreter()
        interpreter.call(function, parameter_values, t)
        return [t, *interpreter.values], _hash_arrays(interpreter.branches)

    def compute_signature(t: Array) -> _Signature:
        try:
            values, slopes, branch_hash = jax.jvp(collect_values, (t,), (1.0,), has_aux=True)
        except NotImplementedError, TypeError, ValueError:  # A primitive has no JVP rule.
            slopes, (values, branch_hash) = [], collect_values(t)
        signals = [value.ravel() @ (2 + np.sin(np.arange(value.size))) for value in values]
        sign_hash = _hash_arrays([jnp.less(value, 0) for value in (*values, *slopes)])
        return _Signature(branch_hash, sign_hash, jnp.stack(signals))

    return jax.vmap(compute_signature)(times)


def _hash_arrays(arrays: Sequence[Array]) -> Array:
    """Hash integer-valued arrays in modular arithmetic, which has no rounding error."""
    rng, total = np.random.default_rng(0), jnp.uint32(0)
    for array in arrays:
        weights = rng.integers(0, 2**32, array.size, dtype=np.uint32) | np.uint32(1)
        entries = array.ravel().astype(jnp.int64).astype(jnp.uint32)
        total += jnp.sum(weights * entries, dtype=jnp.uint32)
    return total
