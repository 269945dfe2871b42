"""The error budget of one stopping rule: its averages, and the estimate that they make."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feynkac.core.averaging import Average
from feynkac.core.budgets import noise_shares, topped_up
from feynkac.core.estimates import Estimate
from feynkac.core.randomness import draw_seed, stream
from feynkac.pde.audit import Column as AuditColumn
from feynkac.pde.audit import audit_samples
from feynkac.pde.audit_points import POINTS
from feynkac.pde.bounds.drivers import AFFINE, degree
from feynkac.pde.budget import NETWORK, ROUNDING, SAMPLING, TIME_STEP, Biases, Budget
from feynkac.pde.exercise.importance import (
    SMALL_WIDENED_FRACTION,
    WIDENED_FRACTION,
    compute_widened_probability,
)
from feynkac.pde.exercise.setting import StoppingSetting
from feynkac.pde.exercise.shortfall import Column, Nesting, shortfall_samples
from feynkac.pde.exercise.walking import ROWS, Walker, paths_in_trace
from feynkac.pde.paths import BATCH
from feynkac.pde.rare import Rarity
from feynkac.pde.stretches import BLOCKS
from feynkac.pde.targets import Target

RULE = "stopping rule"
SOURCES = (SAMPLING, TIME_STEP, RULE, NETWORK)
OUTER_POINTS = 40 * ROWS
"""On the outer paths of one batch for the gap."""
SLOWEST_RATE = 1.35
"""By which halving the step may divide its bias. A kinked or jumping obstacle gives sqrt(2)."""
MISSED_PATH_COUNT = 4
"""Over the path count, a chance that the sample may have missed. A certificate scales it to 5.3."""


class Shortfall(NamedTuple):
    """What the rule's imperfection adds to the value and to its error bar, when not sampled."""

    shift: Any = 0.0
    allowance: Any = 0.0


@dataclass(frozen=True)
class StoppingBudget:
    """Samples of each source of error in the value of continuing from the survey's origin.

    Averages have shape (columns, entries). The first column of each is for the value. Sampling
    also gives the time until paths stop, and the time step its terms of first and second order.
    """

    setting: StoppingSetting
    target: Target
    path: tuple[int, ...]
    nesting: Nesting | None = None
    """Without it, the rule's shortfall is not sampled but `given`."""
    given: Shortfall = field(default_factory=Shortfall)
    immediate: float = -math.inf
    """What stopping at the origin pays, if that is allowed."""
    averages: dict[str, Average] = field(default_factory=dict)
    batches: dict[str, int] = field(default_factory=dict)
    unresolved_bias: float = 0.0
    """A step bias that the three grids do not show. See `Hindsight`."""

    @property
    def walker(self) -> Walker:
        """On the finest grid."""
        return self.setting.walker

    @cached_property
    def sources(self) -> list[str]:
        """Those that this problem has."""
        walker, problem = self.walker, self.walker.problem
        present = {
            SAMPLING: True,
            TIME_STEP: has_step_bias(walker),
            RULE: self.nesting is not None,
            NETWORK: degree(problem, "yz") > AFFINE,
        }
        return [source for source in SOURCES if present[source]]

    def cost(self, source: str) -> float:
        """The work of one batch, in steps of single paths."""
        walker, runs = self.walker, self.target.runs
        if source == RULE:
            outer = self.averages[RULE]
            return float(outer.mean[Column.WORK, 0]) * outer.count / self.batches[RULE]
        paths = self._paths if runs == 1 else 2 * ROWS
        inner = 10 * runs * self.setting.rounds * POINTS
        walks = {SAMPLING: paths, TIME_STEP: 2 * paths, NETWORK: inner}
        return walks[source] * walker.steps * (2 if walker.problem.has_driver else 1)

    @property
    def work(self) -> float:
        """Of all its batches."""
        return sum(self.cost(source) * count for source, count in self.batches.items())

    def extended(self, batches: dict[str, int]) -> StoppingBudget:
        """With at least this many batches of each source."""
        wanted = {source: batches.get(source, 0) for source in self.sources}
        averages, counts = topped_up(self.averages, self.batches, wanted, self._samples)
        return replace(self, averages=averages, batches=counts)

    def without(self, *sources: str, **changes: Any) -> StoppingBudget:
        """With some fields changed, and the samples of these sources to be drawn afresh."""
        averages = {s: x for s, x in self.averages.items() if s not in sources}
        batches = {source: self.batches[source] for source in averages}
        return replace(self, path=(*self.path, 0), averages=averages, batches=batches, **changes)

    @property
    def _paths(self) -> int:
        return 4 * ROWS if self.walker.problem.dimension <= 256 else ROWS

    def _samples(self, source: str, batch: int) -> np.ndarray:
        path, walker = (*self.path, SOURCES.index(source), batch), self.walker
        if source == RULE:
            assert self.nesting is not None
            outer = paths_in_trace(walker, int(np.clip(OUTER_POINTS // walker.steps, 64, ROWS)))
            points = np.tile(self.setting.survey.origin.point, (outer, 1))
            return shortfall_samples(walker, self.nesting, points, stream(*path))[..., None]
        if source == NETWORK:
            return self.target.samples(self.setting, audit_samples, *path)

        def sampler(_: Any, time: float, points: np.ndarray, rng: np.random.Generator) -> Any:
            if self.target.runs == 1:
                is_rare = self.setting.survey.unseen.size > 0
                fraction = WIDENED_FRACTION if is_rare else SMALL_WIDENED_FRACTION
                widened = walker.draw_widened_noise(self._paths, fraction, rng)
                starts = np.broadcast_to(points, (self._paths, points.shape[-1]))
                return widened.weight_about_mean(walked(time, starts, rng, widened=widened))
            # A compiled call holds more paths than a gradient has starts, so each start repeats.
            repeats = ROWS // BATCH
            samples = walked(time, np.tile(points, (repeats, 1)), rng)
            return samples.reshape(repeats, BATCH, -1).mean(axis=0)

        def walked(time: float, points: np.ndarray, rng: np.random.Generator, **noise: Any) -> Any:
            seed = draw_seed(rng)
            if source == SAMPLING:
                values, taken = walker.walk(points, seed, coupled=self.target.runs > 1, **noise)
                return np.stack([values, walker.times[taken - 1] - time], axis=1)
            fine, medium, coarse = (
                walker.coarser(factor).walk(points, seed, coupled=True, **noise)[0]
                for factor in (1, 2, 4)
            )
            first, second = fine - medium, (2 * fine - 3 * medium + coarse) / 3
            return np.stack([first + second, first, second], axis=1)

        return self.target.samples(self.setting, sampler, *path)

    def norm(self, entries: Any) -> float:
        """One size for a value's or a gradient's entries."""
        return float(np.linalg.norm(entries * self.target.unit))

    @property
    def gap(self) -> float:
        """The most that the rule falls short on this grid, up to sampling."""
        return float(self.averages[RULE].mean[Column.GAP, 0]) if RULE in self.averages else 0.0

    @property
    def shortfall(self) -> Shortfall:
        """It lies between zero and the gap. American grids differ in it, and are extrapolated."""
        if RULE not in self.averages:
            return self.given
        extrapolated = self.walker.problem.is_american and TIME_STEP in self.sources
        return Shortfall(self.gap / 2, self.gap if extrapolated else self.gap / 2)

    @property
    def value(self) -> np.ndarray:
        """The rule's value, extrapolated and audited, plus half of what it may fall short."""
        means = [x.mean[0] for source, x in self.averages.items() if source != RULE]
        value = np.sum(means, axis=0) + self.shortfall.shift + self._slow_tail()
        problem = self.walker.problem
        if self.target.runs == 1 and problem.process.exact and not problem.has_driver:
            # The rule's own value is a lower bound, whatever coarser grids suggest.
            return np.maximum(value, self.averages[SAMPLING].mean[0])
        return value

    @property
    def noise(self) -> dict[str, np.ndarray]:
        """Each source's own 95% half-width."""
        noise = {source: x.error[0] for source, x in self.averages.items()}
        # A rare earning that the rule passes by shows only on the outer paths for the gap.
        for source in {SAMPLING, RULE} & noise.keys():
            unseen = self._rarity.allowance(self.averages[source].count)
            noise[source] = noise[source] + unseen / self.target.unit
        if RULE in noise:
            # A gap of zeros has no variance. Results saved by release 0.2 lack this column.
            outer = self.averages[RULE]
            overvaluation = outer.mean[Column.OVERVALUATION :].sum(axis=0)
            noise[RULE] = noise[RULE] + MISSED_PATH_COUNT * overvaluation / outer.count
        return noise

    @property
    def _rarity(self) -> Rarity:
        """The survey's rare earning, with the chance that one of these samples reaches it."""
        survey, walker = self.setting.survey, self.walker
        basis, rarity = walker.tail_basis, survey.unseen
        # Widening moves the state only along the basis, and only if the state has a long memory.
        is_widened = basis is not None and len(basis) == walker.problem.noises
        if is_widened and self.target.runs == 1 and 2 * survey.memory > np.ptp(walker.times):
            chance = compute_widened_probability(rarity.chance, int(walker.dates.sum()))
            return rarity._replace(chance=chance)
        return rarity

    @property
    def audit(self) -> Budget:
        """The audit's samples as a budget of their own, which sizes the biases of the driver."""
        zero = Average.of(np.zeros((2, len(AuditColumn), len(self.target.unit))))
        averages = {NETWORK: self.averages.get(NETWORK, zero), SAMPLING: self.averages[SAMPLING]}
        grid = self.setting.grid._replace(per_block=math.ceil(self.walker.steps / BLOCKS))
        return Budget(replace(self.setting, grid=grid), self.target, self.path, averages, {})

    def biases(self, doubt: float = 1.0) -> Biases:
        """Sizes of what more samples would not remove, less `doubt` times their own noise."""
        biases = self.audit.biases(doubt + 0.4)
        if TIME_STEP not in self.averages:
            return biases
        steps = self.averages[TIME_STEP]
        second = np.sqrt(np.maximum(steps.mean[2] ** 2 - (doubt * steps.standard_error[2]) ** 2, 0))
        slow_tail = np.abs(self._slow_tail(doubt - 1))
        return biases._replace(step=second + slow_tail + self.unresolved_bias)

    def _slow_tail(self, doubt: float = 0.0) -> Any:
        """What is left after extrapolating, if the grids converge slower than at first order."""
        if TIME_STEP not in self.averages:
            return 0.0
        steps = self.averages[TIME_STEP]
        first, second = steps.mean[1:]
        second = np.sign(second) * np.maximum(abs(second) - doubt * steps.standard_error[2], 0)
        rate = 2 - 3 * np.divide(second, first, out=np.zeros_like(first), where=first != 0)
        rate = np.clip(rate, SLOWEST_RATE, 2)
        return first * (1 / (rate - 1) - 1 - (2 - rate) / 3)

    @property
    def estimate(self) -> Estimate:
        """Of the better of stopping at once and holding on."""
        holding = self.holding
        if np.all(holding.value >= self.immediate):
            return holding
        doubt = np.maximum(holding.value + holding.error - self.immediate, 0) / holding.error
        parts = {name: doubt * part for name, part in holding.parts.items()}
        rounding = {ROUNDING: holding.parts[ROUNDING]}
        return Estimate.from_parts(np.array([self.immediate]), parts | rounding)

    @property
    def holding(self) -> Estimate:
        """Noises add in squares, and biases add to them. Entries have shape (1,) or (d,)."""
        shares, biases = noise_shares(self.noise), self.biases()
        parts = {source: shares.get(source, np.zeros_like(shares[SAMPLING])) for source in SOURCES}
        parts[TIME_STEP] += biases.step
        parts[RULE] += self.shortfall.allowance
        parts[NETWORK] += biases.inner_noise + biases.higher_order
        return Estimate.from_parts(self.value, parts | {ROUNDING: biases.rounding})


def has_step_bias(walker: Walker) -> bool:
    """Whether a grid stands in for continuous time, so that coarser ones are needed too."""
    problem = walker.problem
    inexact = problem.is_american or problem.has_driver or not problem.process.exact
    return inexact and not walker.explicit
