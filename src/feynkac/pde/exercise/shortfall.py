"""How much a stopping rule can fall short of the best one (Andersen and Broadie, 2004).

Let Q be the value of continuing under the rule and S the obstacle, both discounted. The rule's own
value process gives a martingale, whose dual bound exceeds the rule's value by

    E max over dates k of [ (S_k - Q_k) if the rule continues at k, plus the sum of Q_j - S_j
                            over earlier dates j at which it stops ].

This gap is of second order in the candidate's error. Any unbiased samples of Q keep the bound, and
their noise only raises it, so inner paths go where the maximum is in doubt.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from feynkac.core.randomness import draw_seed
from feynkac.pde.exercise.importance import WIDENED_FRACTION
from feynkac.pde.exercise.walking import LARGEST_TRACE, Trace, Walker


class Nesting(NamedTuple):
    """How many inner paths a point gets."""

    noise: float
    """The standard deviation of one inner path."""
    most: int = 64
    safety: float = 6.0
    """Standard errors of the inner mean that should lie between a point and the maximum."""

    def deeper(self) -> Nesting:
        """With a quarter of the noise's effect."""
        return self._replace(most=4 * self.most, safety=1.3 * self.safety)

    def pairs(self, slack: np.ndarray) -> np.ndarray:
        """Pairs of inner paths, at points this far from changing the maximum."""
        wanted = (self.safety * self.noise / np.maximum(slack, 1e-100)) ** 2
        return np.round(np.minimum(np.nan_to_num(wanted), self.most) / 2 + 0.3).astype(int)


class Column(IntEnum):
    """What one outer path gives."""

    GAP = 0
    INNER_NOISE = 1
    """What half as many inner paths would add: about the part of the gap that is their noise."""
    WORK = 2
    OVERVALUATION = 3
    """By how much the candidate overvalues continuing: what a region that it misses could cost."""


def shortfall_samples(
    walker: Walker, nesting: Nesting, u: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """One row for each outer path from the points u."""
    widened = walker.draw_widened_noise(len(u), WIDENED_FRACTION, rng)
    trace = walker.trace(u, draw_seed(rng), widened=widened)
    steps, stops = trace.steps, trace.steps.stops
    weight = np.cumprod(np.insert(steps.value.growth[:-1], 0, 1, axis=0), axis=0)
    is_date = (walker.dates & (np.arange(walker.steps) > 0))[:, None]
    counted = is_date & (steps.reward > -np.inf)
    pointless = steps.reward <= float(walker.network.floor)

    # These choices read only the past of each outer path, as they must.
    margin = np.where(counted, steps.expected - steps.reward, 0)
    lost = np.cumsum(np.where(stops, -margin * np.abs(weight), 0), axis=0)
    lost /= np.maximum(np.abs(weight), 1e-100)
    # Noise at the rule's stops adds up along the path, so it must grow as the root of what is lost.
    slack = np.where(stops, np.sqrt(np.abs(margin * (2 * lost + margin))), margin + lost)
    pairs = np.where(counted & ~pointless, np.maximum(nesting.pairs(slack), stops), 0)
    halves, work = _inner_means(walker, trace, pairs, rng)

    # Elsewhere the outer path's own future serves. Unhedged, it cannot fall below the floor.
    own = trace.returns(trace.by_rule)[0]
    unhedged = steps._replace(value=steps.value._replace(income=np.zeros_like(own)))
    own = np.where(pointless, trace._replace(steps=unhedged).returns(trace.by_rule)[0], own)

    def gap(inner: np.ndarray) -> np.ndarray:
        regret = np.where(counted, weight * (steps.reward - np.where(pairs > 0, inner, own)), 0)
        missed = np.cumsum(np.where(stops, -regret, 0), axis=0)
        return np.maximum(np.max(missed + np.where(stops, 0, regret), axis=0), 0)

    whole = gap(halves.mean(axis=0))
    inner_noise = (gap(halves[0]) + gap(halves[1])) / 2 - whole
    # Where the rule continues, the obstacle lies below the candidate, however large that may be.
    largest_reward = np.max(
        steps.reward, where=counted & np.isfinite(steps.reward), initial=-np.inf
    )
    ceiling = np.maximum(largest_reward - own, float(walker.network.scales.spread))
    excess = np.abs(weight) * np.clip(steps.expected - own, 0, ceiling)
    continues = is_date & ~stops
    overvaluation = np.sum(excess, axis=0, where=continues) / np.maximum(continues.sum(axis=0), 1)
    samples = widened.weight_samples(np.stack([whole, inner_noise, overvaluation], axis=1))
    return np.insert(samples, Column.WORK, work / len(u) + walker.steps, axis=1)


def _inner_means(
    walker: Walker, trace: Trace, pairs: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Two independent means of the continuation value at each point, and the steps they took."""
    points = trace.points[:-1].reshape(pairs.size, -1)
    owners = np.repeat(np.arange(pairs.size), pairs.ravel())
    sums, work = np.zeros((2, pairs.size)), 0
    size = max(LARGEST_TRACE // (16 * (points.shape[1] + 8)), 1)
    for first in range(0, len(owners), size):
        some = np.tile(owners[first : first + size], 2)
        values, taken = walker.walk(points[some], draw_seed(rng), some // pairs.shape[1])
        for half, samples in enumerate(values.reshape(2, -1)):
            sums[half] += np.bincount(some[: len(samples)], samples, pairs.size)
        work += int(taken.sum())
    return sums.reshape(2, *pairs.shape) / np.maximum(pairs, 1), work
