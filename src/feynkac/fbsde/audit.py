"""The corrected value or gradient at one point, its error bar, and the sampling that narrows it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from feynkac.core.averaging import Average, average
from feynkac.core.estimates import Estimate
from feynkac.core.options import Options
from feynkac.core.randomness import stream
from feynkac.core.tolerance import Tolerance
from feynkac.fbsde.branches.selection import BranchCheck
from feynkac.fbsde.frozen import Frozen, Point, with_tails
from feynkac.fbsde.movement import LINEAR_RANGE, Movement

SAMPLING, TIME_STEP, NETWORK, BRANCH = "sampling", "time step", "network", "branch"
PILOT_PAIRS = 512
MOVEMENT_TIMES = 8
SAMPLING_CAP = 4096
"""Batches times steps, before `effort`."""
MOST_STATES = 200_000
"""Steps times coordinates of a path. A batch of them then takes about 1 GB."""
OFFSET = 0.02
"""The share of each coordinate's spread over which a correction is differenced."""
ROUNDING = 1e-7


@dataclass(frozen=True, eq=False)
class Audit:
    """Samples of the correction to the network's `figure`: its value (n,) or gradient (n, d).

    In continuous time each sample is drawn on two grids, and holds their difference too.
    `pace` is that of the survey, and `path` names the random streams. `branches` is None if no
    search for branches was made.
    """

    frozen: Frozen
    point: Point
    figure: np.ndarray
    movement: Movement
    pace: float
    options: Options
    path: tuple[int, ...]
    samples: Average | None = None
    batches: int = 0
    branches: BranchCheck | None = None

    @classmethod
    def pilot(
        cls, frozen: Frozen, point: Point, pace: float, options: Options, *path: int
    ) -> Audit:
        """A first audit of the value."""
        rng = stream(options.seed, *path)
        movement = Movement.of(coarser(frozen), point, rng, MOVEMENT_TIMES)
        value = frozen.glance(point).value[0]
        return cls(frozen, point, value, movement, pace, options, path).restarted()

    def restarted(self, **changes: Any) -> Audit:
        """A first sample, after these changes to the attributes."""
        empty = replace(self, samples=None, batches=0, **changes)
        return empty._with_more(2 * PILOT_PAIRS // self.frozen.rows)

    @cached_property
    def estimate(self) -> Estimate:
        """Of the shape of `figure`."""
        assert self.samples
        frozen, (correction, gap) = self.frozen, self.samples.mean
        if self.figure.ndim == 1:
            network = self.movement.doubt(correction)
        else:
            network = 2 * self.movement.doubt(np.zeros(1))[:, None] / frozen.field.scales.spread
            network = network + np.abs(correction) * self.movement.z_error
        if not frozen.continuous:
            # The scheme is linearised as continuous time is, which errs by a share of order h.
            share = 4 * (1 + self.pace * frozen.field.span) / frozen.steps
            network = network + min(share, 1) * np.abs(correction)
        # The grids may agree by chance, but the bias is of order h times the fields' error.
        error = self.movement.changes.value / self.movement.magnitude
        chance = frozen.continuous * (error * self._usual.T).T / frozen.steps
        parts = {
            SAMPLING: self.samples.error[0] + ROUNDING * self._usual,
            # With half the gap added, this covers a bias of any order from 0.85 up.
            TIME_STEP: 0.75 * np.abs(gap) + chance,
            NETWORK: network,
        }
        return Estimate.from_parts(self.figure + correction, parts)

    @property
    def branch_error(self) -> np.ndarray:
        """The effect of unvisited branches, which neither training nor sampling reduces."""
        if self.branches is None:
            return np.zeros_like(self.figure)
        return self.branches.value_error if self.figure.ndim == 1 else self.branches.gradient_error

    @property
    def is_converged(self) -> bool:
        """Whether the tolerance is met with `branch_error` included."""
        error = self.estimate.error + self.branch_error
        return self._tolerance.allows(self.norm(error), self._size)

    @property
    def is_limited_by_branches(self) -> bool:
        """Whether `branch_error` exceeds both the tolerance and the rest of the error bar."""
        limit = np.maximum(self._tolerance.allowed(self._size), self.norm(self.estimate.error))
        is_valid = self.movement.relative_change < LINEAR_RANGE / 4
        return is_valid and bool(np.any(self.norm(self.branch_error) > limit))

    @property
    def _branch_share(self) -> float:
        """The fraction of the aim to reserve for `branch_error`; none if that would be futile."""
        fraction = float(np.max(self.norm(self.branch_error) / self.aim))
        return fraction if fraction < 0.7 else 0.0

    @property
    def aim(self) -> np.ndarray:
        """The error bar to aim at, for each component of Y."""
        return self._tolerance.aim(self._size)

    def share(self, part: str | None = None) -> float:
        """The error bar, or one part of it, over its aim, for the worst component."""
        error = self.estimate.parts[part] if part else self.estimate.error
        return float(np.max(self.norm(error) / self.aim))

    @property
    def met(self) -> bool:
        """Whether error <= atol + rtol |value| for every component of Y, other branches aside."""
        return self._tolerance.allows(self.norm(self.estimate.error), self._size)

    @property
    def batches_needed(self) -> int:
        """For the sampling error to fit in what the other parts leave of the aim."""
        network = self.share(NETWORK)
        room = 0.9 - network - self.share(TIME_STEP) - self._branch_share
        room = max(room, 0.3, 0.4 * network)
        return math.ceil(self.batches * min(self.share(SAMPLING) / room, 1e6) ** 2)

    def finished(self) -> Audit:
        """With a finer grid and more samples, as far as these help and the cap allows."""
        audit, left = self, SAMPLING_CAP * self.options.effort
        while audit.share() > max(1 - audit._branch_share, 1.5 * audit.share(NETWORK)):
            # Switch times can add many steps to the nominal count.
            steps = max(audit.frozen.steps, len(audit.frozen.times(self.point.time)) - 1)
            affordable = int(left / steps)
            wanted = max(audit.batches_needed - audit.batches, audit.batches // 2, 1)
            fits = 2 * steps * len(self.point.x) <= MOST_STATES and affordable >= 8
            if audit._grid_is_coarse and fits:
                audit = audit.restarted(frozen=replace(audit.frozen, steps=2 * audit.frozen.steps))
                left -= audit.batches * 2 * steps
            elif extra := min(wanted, 7 * audit.batches, max(affordable, 0)):
                audit, left = audit._with_more(extra), left - extra * steps
            else:
                break
        return audit

    @property
    def _grid_is_coarse(self) -> bool:
        assert self.samples
        gap, noise = self.norm(np.abs(self.samples.mean[1])), self.norm(self.samples.error[1])
        allowed = 0.4 * self.aim * max(1, self.share(NETWORK))
        return bool(np.any((gap > 1.5 * noise) & (gap > allowed)))

    @property
    def _usual(self) -> np.ndarray:
        magnitude = self.movement.magnitude
        if self.figure.ndim == 1:
            return magnitude
        return magnitude[:, None] / (10 * self.frozen.field.scales.spread * len(self.point.x))

    @property
    def _tolerance(self) -> Tolerance:
        return Tolerance.of(self.options, self.norm(self._usual))

    @property
    def _size(self) -> np.ndarray:
        return self.norm(np.abs(self.estimate.value))

    def norm(self, sizes: np.ndarray) -> np.ndarray:
        """For each component of Y. A gradient's entries count by their coordinates' spreads."""
        if self.figure.ndim == 1:
            return sizes
        return np.linalg.norm(sizes * self.frozen.field.scales.spread, axis=-1)

    def _with_more(self, extra: int) -> Audit:
        drawn = average(self._draw, range(self.batches, self.batches + extra))
        samples = self.samples + drawn if self.samples else drawn
        return replace(self, samples=samples, batches=self.batches + extra)

    def _draw(self, batch: int) -> np.ndarray:
        frozen, (time, x) = self.frozen, self.point
        rng = stream(self.options.seed, *self.path, self.figure.ndim, frozen.steps, batch)
        if self.figure.ndim == 1:
            return _corrections(frozen, time, x, rng, 1)
        # One random direction for each sample, so that its work does not grow with the dimension.
        signs = rng.choice([-1.0, 1.0], (frozen.rows // 4, len(x)))
        offsets = OFFSET * frozen.field.scales.spread * signs
        starts = x + np.concatenate([offsets, -offsets]).repeat(2, axis=0)
        up, down = np.split(_corrections(frozen, time, starts, rng, 2), 2)
        return (up - down)[..., None] / (2 * offsets[:, None, None])


def get_reported_estimate(audit: Audit) -> Estimate:
    """Return the estimate with its branch error, and with no finite bar if the field is far off."""
    parts = dict(audit.estimate.parts)
    if audit.branch_error.any():
        parts[BRANCH] = audit.branch_error
    if not audit.met and audit.movement.relative_change > LINEAR_RANGE:
        parts[NETWORK] = np.full_like(parts[NETWORK], np.inf)
    return Estimate.from_parts(audit.estimate.value, parts)


def coarser(frozen: Frozen) -> Frozen:
    """With half the steps, if they only stand for continuous time."""
    return replace(frozen, steps=frozen.steps // 2) if frozen.continuous else frozen


def _corrections(
    frozen: Frozen, time: float, start: np.ndarray, rng: np.random.Generator, copies: int
) -> np.ndarray:
    """For each antithetic pair: the correction, and how much finer steps changed it."""

    def on(grid: Frozen, times: np.ndarray, moves: np.ndarray) -> np.ndarray:
        walk = grid.walk(times, start, moves, rng, copies)
        errors = grid.errors(walk, grid.rules(rng, copies))
        return (errors[::2] + errors[1::2]) / 2

    times = frozen.times(time)
    moves, weights = with_tails(frozen.moves(rng, times, copies), times)
    fine = on(frozen, times, moves)
    gap = np.zeros_like(fine)
    if frozen.continuous:
        gap = fine - on(coarser(frozen), times[::2], moves[::2] + moves[1::2])
    return weights[::2, None, None] * np.stack([fine + gap / 2, gap], axis=1)
