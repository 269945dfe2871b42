"""How far frozen fields move when their own problem is audited, and what that leaves in doubt.

At points along paths, inner paths measure the error of u and its slopes. Newton's step corrects
the value to first order in these, so what is left is a sum of their products.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feynkac.core.averaging import Average
from feynkac.fbsde.frozen import Frozen, Point, Walk, root_mean_square, with_tails

STARTS = 4
"""Inner paths start at a point, on both sides of it along the noise, and towards another point."""
REACH = 0.1
SAFETY = 2.0
LEAST_MAGNITUDE = 0.1
"""Y counts as no smaller than this share of what the network must add."""
LINEAR_RANGE = 0.2
"""Fields that move by this share of their size are too wrong for a linear correction."""


class Changes(NamedTuple):
    """Sizes of errors, by component of Y. The last three are one number each.

    `slope` and `curvature` are those of u's error. `bend` is the root of the defect's second-order
    response to the errors in y and z, and `pull` is its first-order response. `drift` and `shock`
    are those of the forward coefficients, and `noise` is the diffusion itself, in units of spread.
    """

    value: Any
    z: Any
    slope: Any
    curvature: Any
    bend: Any
    pull: Any
    true_value: Any
    true_z: Any
    drift: Any
    shock: Any
    noise: Any


@dataclass(frozen=True, eq=False)
class Movement:
    """Root-mean-square `changes` along paths, and the `gain` of Y_0 per unit of steady defect."""

    changes: Changes
    gain: np.ndarray
    magnitude: np.ndarray

    @classmethod
    def of(cls, frozen: Frozen, start: Point, rng: np.random.Generator, times: int) -> Movement:
        """Along paths from `start`, at this many times."""
        walk = frozen.wander(rng, start)
        strata = (np.arange(times) + rng.random(times)) * len(walk.moves) / times
        parts = zip(*(_squares(frozen, start, walk, int(k), rng) for k in strata), strict=True)
        averages = (Average.of(np.concatenate(part)) for part in parts)
        # A square that is lost in its own noise is given as that noise, never as zero.
        changes = Changes(*(np.sqrt(np.maximum(a.mean, a.standard_error)) for a in averages))
        magnitude = np.maximum(
            root_mean_square(walk.value), LEAST_MAGNITUDE * frozen.field.scales.size
        )
        steady = magnitude * rng.choice([-1.0, 1.0], walk.miss.shape) + 0 * walk.defect
        forced = walk._replace(defect=steady, slip=0 * walk.slip, payoff=walk.value)
        gain = root_mean_square(frozen.errors(forced, frozen.rules(rng))) / magnitude
        return cls(changes, gain, magnitude)

    @property
    def value_error(self) -> float:
        """The error of u, relative to its size."""
        return _ratio(self.changes.value, self.changes.true_value)

    @property
    def z_error(self) -> float:
        """The error of Z, relative to its size."""
        return _ratio(self.changes.z, self.changes.true_z)

    @property
    def relative_change(self) -> float:
        """The error of u relative to the magnitude of Y, for the worst component."""
        return float(np.max(self.changes.value / self.magnitude))

    def doubt(self, correction: np.ndarray) -> np.ndarray:
        """What Newton's step may leave, for each component of Y."""
        changes, magnitude = self.changes, self.magnitude
        stretch = _ratio(changes.shock, changes.noise)
        rate = changes.slope * changes.drift + changes.bend**2
        rate = (rate + stretch * (2 * changes.curvature + changes.pull)) / magnitude
        # Components of Y act on one another, so none is trusted more than the average.
        second_order = SAFETY * self.gain * np.maximum(rate, rate.mean()) * magnitude
        moved = self.relative_change
        beyond = min((moved / LINEAR_RANGE) ** 3, 10) * (np.abs(correction) + moved * magnitude)
        return second_order + beyond


def _ratio(part: np.ndarray, whole: np.ndarray) -> float:
    error, size = np.linalg.norm(part), np.linalg.norm(whole)
    return float(error / max(size, error)) if error else 0.0


def _suspects(
    frozen: Frozen, start: Point, k: int, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """States at time k, drawn mostly where the fields look wrong, and the weights that undo this.

    A hundredth of the paths can hold most of the squared error, and a plain sample misses them.
    """
    times = frozen.times(start.time)
    moves, weights = with_tails(frozen.moves(rng, times), times)
    walk = frozen.walk(times, start.x, moves, rng)
    to_come = np.tensordot(walk.lengths[k:], np.abs(walk.defect[k:-1]), 1) + np.abs(walk.miss)
    blame = weights * np.nan_to_num(np.sum((to_come / frozen.field.scales.size) ** 2, axis=1))
    weights, total = weights / weights.sum(), blame.sum()
    chances = (weights + blame / total) / 2 if 0 < total < np.inf else weights
    chosen = rng.choice(frozen.rows, count, p=chances)
    return walk.x[k, chosen], weights[chosen] / chances[chosen]


def _squares(frozen: Frozen, start: Point, walk: Walk, k: int, rng: np.random.Generator) -> Changes:
    """Unbiased samples of the squared changes, at points that paths reach at the walk's time k.

    Rows run over (start, half of the sample, point, antithetic pair). Each quantity is found for
    the halves' mean and for half their difference; the squares of these differ by the true square.
    """
    field, t, root = frozen.field, walk.times[k], np.sqrt(walk.h)
    if frozen.continuous and frozen.switch_times:  # At a switch time, either side may be returned.
        t = t + 1e-2 * walk.lengths[k]
    spread, noises, count = field.scales.spread, field.problem.noises, frozen.rows // (4 * STARTS)
    length = REACH * np.sqrt(field.span)

    def rows(blocks: np.ndarray) -> np.ndarray:
        shape = (STARTS, 2, count, 2, blocks.shape[-1])
        return np.broadcast_to(blocks[..., None, :, None, :], shape).reshape(frozen.rows, -1)

    def by_start(result: np.ndarray) -> np.ndarray:
        first, second = result.reshape(STARTS, 2, count, 2, -1).mean(axis=3).swapaxes(0, 1)
        return np.stack([first + second, first - second], axis=1) / 2

    x, weights = _suspects(frozen, start, k, count, rng)
    weights = weights * walk.lengths[k] / walk.h
    move = rows(root * rng.choice([-1.0, 1.0], (count, noises)))
    rule = next(frozen.rules(rng, STARTS))
    here = frozen.see(t, rows(x), move, rule)
    noise, towards = by_start(here.reading.shock)[0] / root, walk.others(rng, count) - x
    starts = np.stack([x, x + length * noise[0], x - length * noise[0], x + REACH * towards])
    times = walk.times[k:]
    moves = frozen.moves(rng, times, STARTS)
    inner = frozen.walk(times, rows(starts), moves, rng, STARTS)
    error, up, down, aside = by_start(frozen.errors(inner, frozen.rules(rng, STARTS)))
    z = (up - down) / (2 * length) + by_start(here.reading.slip)[0] / root
    distance = np.sqrt(np.mean((towards / spread) ** 2, axis=1, keepdims=True))

    # Z's error is known along one direction, and is taken to be as large along the others.
    dy, dz = (rows(np.concatenate([e, -e])) for e in (error, z / (root * np.sqrt(noises))))
    moved = frozen.see(t, rows(x), move, rule, dy, dz).reading
    drift, shock, defect = (
        by_start(after - before)[:, 0]
        for after, before in zip(moved[:3], here.reading[:3], strict=True)
    )
    carried = frozen.see(t, rows(x + shock), move, rule).value - here.value
    values = by_start(inner.value[0])
    changes = Changes(
        value=error,
        z=z + by_start(carried)[:2, 0] / root,
        slope=(aside - error) / (REACH * np.maximum(distance, 1e-3)),
        curvature=(up + down - 2 * error) / (2 * length**2),
        bend=np.sqrt(np.abs(defect[:2] + defect[2:]) / 2),
        pull=defect[:2],
        true_value=values[0],
        true_z=(values[1] - values[2]) / (2 * length),
        drift=drift[:2] / spread,
        shock=shock[:2] / (root * spread),
        noise=noise / spread,
    )
    squares = [weights[:, None] * (both**2 - apart**2) for both, apart in changes]
    return Changes(*squares[:-3], *(square.sum(axis=1) for square in squares[-3:]))
