"""Grid nodes that give each narrow pulse in the coefficients its own time steps.

The continuous-time scheme reads coefficients at random times, which resolves wide features without
nodes. A narrow pulse is then either missed by every path or held for a whole step.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.pde.breaks import find_problem_switch_times, sample_coefficients
from feynkac.pde.problem import SemilinearPDE

GROUP_SIZE = 4
"""Nodes fall on multiples of this many steps, so that the coarser coupled grids contain them."""
MAX_PULSE_SEGMENTS = 256
# Segment lengths, as fractions of the horizon. Few paths read a time in the second kind.
NARROW_SEGMENT, UNSAMPLED_SEGMENT = 1 / 64, 1 / 2048


class TimeNodes(NamedTuple):
    """A partition of the time interval into segments, each with a whole number of steps."""

    times: Any
    """(n + 1,): the ends of the segments, from the start to the horizon."""
    fractions: Any
    """(n + 1,): the cumulative fraction of the steps beyond each segment's first GROUP_SIZE."""

    @property
    def segment_count(self) -> int:
        """The number of segments, n."""
        return len(self.times) - 1

    def map_position(
        self, position: Array, step_count: Any, start: Array, grading: Any, plateau: Any
    ) -> tuple[Array, Array]:
        """Return the time at a `position` in [0, 1] along the grid, and its derivative.

        Time stands still for the last `plateau` steps before each node. With a plateau of one
        step, a grid with any offset contains every node. `grading` applies to the last segment.
        """
        count = self.segment_count
        spare_groups = step_count // GROUP_SIZE - count
        first_steps = GROUP_SIZE * (np.arange(count + 1) + jnp.round(self.fractions * spare_groups))
        index = jnp.sum(first_steps[1:-1] <= (position * step_count)[..., None], axis=-1)
        is_last = index == count - 1
        steps = first_steps[index + 1] - first_steps[index] - jnp.where(is_last, 0, plateau)
        remaining = 1 - jnp.clip((position * step_count - first_steps[index]) / steps, 0, 1)
        lower, upper = (jnp.maximum(self.times[k], start) for k in (index, index + 1))
        power = jnp.where(is_last, grading, 1.0)
        slope = (upper - lower) * power * remaining ** (power - 1) * step_count / steps
        return upper - (upper - lower) * remaining**power, jnp.where(remaining > 0, slope, 0)

    def get_segment_length(self, t: Any) -> np.ndarray:
        """Return the length of the segment that contains each time."""
        return np.diff(self.times)[np.searchsorted(self.times[1:-1], t, side="right")]


def find_time_nodes(problem: SemilinearPDE, start: float, point: np.ndarray) -> TimeNodes | None:
    """Return nodes about each pulse that random times would undersample, or None without one."""
    horizon = float(problem.horizon)
    ends = np.concatenate([[start], find_problem_switch_times(problem, start).nodes, [horizon]])
    lengths = np.diff(ends) / (horizon - start)
    if lengths.min() > NARROW_SEGMENT:
        return None
    times = ends[:-1, None] + np.diff(ends)[:, None] * np.array([0.03, 0.5, 0.97])
    uniform = start + (horizon - start) * np.random.default_rng(0).random(32)
    values = sample_coefficients(problem, start, point, np.concatenate([times.ravel(), uniform]))
    values = values.reshape(len(values), -1)
    inside, typical = values[: times.size].reshape(*times.shape, -1), values[times.size :]
    deviation = np.abs(inside - np.median(typical, axis=0)).max(axis=1)
    magnitude = np.quantile(np.abs(typical), 0.9, axis=0)
    height = np.max(deviation / np.maximum(magnitude, 1e-12), axis=1)
    threshold = np.select(
        [lengths < UNSAMPLED_SEGMENT, lengths < NARROW_SEGMENT], [1e-3, 3], np.inf
    )
    pulses = np.flatnonzero(height > threshold)
    pulses = pulses[np.argsort(-(height * lengths)[pulses])[:MAX_PULSE_SEGMENTS]]
    if not pulses.size:
        return None
    nodes = np.unique(np.concatenate([ends[[0, -1]], ends[pulses], ends[pulses + 1]]))
    by_length = (nodes - start) / (horizon - start)
    return TimeNodes(nodes, (by_length + np.linspace(0, 1, len(nodes))) / 2)


def tabulate_blocks(block_times: np.ndarray, nodes: TimeNodes | None) -> np.ndarray:
    """Return a row for each block: its start, the nodes in it, and its end repeated as padding."""
    lower, upper = block_times[:-1, None], block_times[1:, None]
    if nodes is None:
        return np.hstack([lower, upper])
    first = np.searchsorted(nodes.times, block_times[:-1], side="right")
    width = np.max(np.searchsorted(nodes.times, block_times[1:]) - first)
    indices = np.minimum(first[:, None] + np.arange(width), nodes.segment_count)
    return np.hstack([lower, np.minimum(nodes.times[indices], upper), upper])


def average_over_blocks(read: Callable[..., Any], table: np.ndarray) -> Callable[..., Any]:
    """Wrap `read(t, ...)` so that it returns its time average over the block that contains t."""
    midpoints = (table[:, 1:] + table[:, :-1]) / 2
    weights = np.diff(table) / np.ptp(table, axis=1, keepdims=True)

    def read_average(t: Any, point: np.ndarray, *errors: Any) -> Any:
        shifted = np.broadcast_to(t, point.shape[:-1]) + 1e-6 * np.ptp(table[0])
        block = np.searchsorted(table[1:, 0], shifted)
        columns = np.flatnonzero(weights[np.unique(block)].any(axis=0))
        readings = [read(midpoints[block, column], point, *errors) for column in columns]

        def combine(*fields: np.ndarray) -> np.ndarray:
            pairs = zip(fields, columns, strict=True)
            return sum((field.T * weights[block, column].T).T for field, column in pairs)

        return jax.tree.map(combine, *readings)

    return read_average
