"""What is being estimated: the value at a point, or its gradient. Both use the same samplers."""

from collections.abc import Callable

import numpy as np

from feynkac.core.randomness import stream
from feynkac.pde import frames
from feynkac.pde.frames import SLOTS
from feynkac.pde.paths import BATCH, Reading
from feynkac.pde.setting import Setting

Sampler = Callable[[Setting, float, np.ndarray, np.random.Generator], np.ndarray]
"""Samples of shape (n, columns), from a time and the first n of a batch of starting points."""


class Value:
    """The value at the survey's origin."""

    runs = 1
    """Calls of the sampler for each batch."""
    branch_sensitivity = 1.0
    """The target's error, in its `unit`, per unit of the value's bias from a missed branch."""

    def __init__(self, setting: Setting) -> None:
        self._origin = setting.survey.origin
        self.unit = np.ones(1)
        """What makes the entries comparable, so that one norm can be held to a tolerance."""
        self.difference_error = self.difference_bias = 0.0
        """What taking a difference costs: a share of the result, and an amount."""
        self.newton_tail: float | None = None

    def samples(self, setting: Setting, sampler: Sampler, *path: int) -> np.ndarray:
        """Shape (n, columns, 1)."""
        return sampler(setting, self._origin.time, self._origin.point, stream(*path))[..., None]


class Gradient:
    """The gradient in x at the survey's origin, by central differences on shared noise."""

    runs = 2
    # A branch's weight changes by exp(D) per standard deviation, if it lies D of them away.
    branch_sensitivity = 20.0

    def __init__(self, setting: Setting, newton_tail: float) -> None:
        self.newton_tail: float | None = newton_tail
        """Taken from the value's audit, which measures the errors that it depends on."""
        self._origin = origin = setting.survey.origin
        time, point = np.array([origin.time]), origin.point[None]
        self._frame = setting.frame(time, point, complete=True)[1]
        here = setting.probe(time, point)
        self._likely = setting.likely_slopes(self._frame, here)
        self._stretch = setting.problem.process.stretch(origin.point)
        self.unit = setting.survey.scales.width * self._stretch

        # Across a jump in g, the noise of a difference grows as the difference shrinks. Across
        # one in the driver, its bias is of first order.
        share, memory = 0.05 if setting.survey.jumps else 0.02, setting.survey.memory
        if setting.grid.nodes is not None:
            memory = min(memory, float(setting.grid.nodes.get_segment_length(origin.time)))
        jump = self._jump_in_driver(setting, here, share * np.sqrt(memory))
        if jump * memory > 0.1 * setting.survey.scales.spread:
            share = 0.004
        self._size = share * np.sqrt(memory)
        nudge = self._size * self._frame.size[0]
        rounded = np.finfo(setting.dtype).eps * np.maximum(np.abs(origin.point), 1e-30) / nudge
        self.difference_error = share**2 + rounded.max() / 2
        self.difference_bias = jump * self._size / 2 / self._frame.size[0] / self._stretch

    def _jump_in_driver(self, setting: Setting, here: Reading, size: float) -> float:
        """How far the source departs from its tangent in u across a difference."""
        along, _ = frames.directions(stream(0), self._likely)
        nudge = size * self._frame.displacement(along)[0]
        time, points = self._origin.time, self._origin.point + np.stack([nudge, -nudge])
        there = setting.probe(time, points)
        there = setting.probe(time, points, here.value - there.value, here.slope - there.slope)
        tangent = np.sum(there.source_slope.sum(axis=0) * nudge, axis=1)
        return float(np.nan_to_num(np.abs(there.source[0] - there.source[1] - tangent)).max())

    def samples(self, setting: Setting, sampler: Sampler, *path: int) -> np.ndarray:
        """Shape (n / SLOTS, columns, d)."""
        count, dimension = BATCH // SLOTS, len(self.unit)
        likely = np.broadcast_to(self._likely, (count, *self._likely.shape[1:]))
        along, weights = frames.directions(stream(*path, 0), likely)
        nudge = self._size * self._frame.displacement(along).reshape(BATCH, dimension)
        ahead, behind = (
            sampler(setting, self._origin.time, self._origin.point + x, stream(*path))
            for x in (nudge, -nudge)
        )
        differences = (ahead - behind).reshape(-1, SLOTS, ahead.shape[1]) / (2 * self._size)
        components = differences.mT @ (weights * along[: len(differences)])
        return self._frame.slope(components) / self._stretch


Target = Value | Gradient
