"""The error budget of one candidate: three averages, and the estimate that they make."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from feynkac.core.averaging import Average
from feynkac.core.budgets import noise_shares, topped_up
from feynkac.core.estimates import Estimate
from feynkac.core.randomness import draw_seed
from feynkac.pde.audit import Column, audit_at, audit_samples
from feynkac.pde.audit_points import where_paths_fare_badly
from feynkac.pde.paths import starts
from feynkac.pde.setting import Setting
from feynkac.pde.stretches import BLOCKS
from feynkac.pde.targets import Sampler, Target

SAMPLING, TIME_STEP, NETWORK, ROUNDING = "sampling", "time step", "network", "rounding"
MAX_CONTRACTION = 0.85


def corrections(
    setting: Setting, time: float, points: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The linearised problem's value on the grid."""
    return np.asarray(setting.walk(starts(time, points), draw_seed(rng)).value, float)[:, None]


def extrapolations(
    setting: Setting, time: float, points: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """What a step of zero would add, from coarser grids on shared noise.

    The columns are the addition and the terms of first and second order. With exact steps the
    bias is a product of two small errors, and the noisier second term serves only as a check.
    """
    start, seed = starts(time, points), draw_seed(rng)
    fine, medium, coarse = (
        np.asarray(setting.walk(start, seed, hold=hold).value, float) for hold in (1, 2, 4)
    )
    first = fine - medium
    second = (2 * first - (medium - coarse)) / 3
    addition = first if setting.problem.process.exact else first + second
    return np.stack([addition, first, second], axis=1)


def remainders(
    setting: Setting, time: float, points: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The audit. Paths from one point can be pooled, and the most telling points picked."""
    if points.ndim > 1:
        return audit_samples(setting, time, points, rng)
    return audit_at(setting, where_paths_fare_badly(setting, time, points, rng), rng)


SAMPLERS: dict[str, Sampler] = {
    SAMPLING: corrections,
    TIME_STEP: extrapolations,
    NETWORK: remainders,
}


class Biases(NamedTuple):
    """Sizes of what more samples would not remove."""

    step: np.ndarray
    inner_noise: np.ndarray
    higher_order: np.ndarray
    rounding: np.ndarray


@dataclass(frozen=True)
class Budget:
    """Samples of each source of error. The first column of each adds to the value."""

    setting: Setting
    target: Target
    path: tuple[int, ...]
    """Names the random streams."""
    averages: dict[str, Average]
    batches: dict[str, int]

    @classmethod
    def empty(cls, setting: Setting, target: Target, *path: int) -> Budget:
        """A budget with no samples yet."""
        return cls(setting, target, path, {}, {})

    def cost(self, source: str) -> int:
        """The work of one batch, in walks on the coarsest grid."""
        walks = {SAMPLING: 1, TIME_STEP: 3, NETWORK: 2 * self.setting.rounds + 2}[source]
        return walks * self.target.runs * int(self.setting.grid.per_block)

    @property
    def work(self) -> int:
        """The work of all its batches."""
        return sum(self.cost(source) * count for source, count in self.batches.items())

    def extended(self, batches: dict[str, int]) -> Budget:
        """The budget with at least this many batches of each source."""
        refinable = self.setting.scheme.refinable
        wanted = {source: n for source, n in batches.items() if refinable or source != TIME_STEP}
        averages, counts = topped_up(self.averages, self.batches, wanted, self._samples)
        return replace(self, averages=averages, batches=counts)

    def _samples(self, source: str, batch: int) -> np.ndarray:
        setting = self.setting
        path = (*self.path, list(SAMPLERS).index(source), int(setting.grid.per_block))
        return self.target.samples(setting, SAMPLERS[source], *path, setting.rounds, batch)

    def finer(self) -> Budget:
        """On a grid twice as fine. The audit stays: it does not depend on the grid."""
        grid = self.setting.grid._replace(per_block=2 * self.setting.grid.per_block)
        return self._without({SAMPLING, TIME_STEP}, replace(self.setting, grid=grid))

    def deeper(self) -> Budget:
        """With four times the inner paths at each audited point."""
        return self._without({NETWORK}, replace(self.setting, rounds=4 * self.setting.rounds))

    def without_control_variate(self) -> Budget:
        """With no samples, and a proposal that does not use the candidate as a control variate."""
        grid = self.setting.grid
        grid = grid._replace(proposal=grid.proposal and grid.proposal._replace(control_weight=0.0))
        return Budget.empty(replace(self.setting, grid=grid), self.target, *self.path)

    def _without(self, sources: set[str], setting: Setting) -> Budget:
        kept = [source for source in self.averages if source not in sources]
        averages = {source: self.averages[source] for source in kept}
        return Budget(setting, self.target, self.path, averages, {s: self.batches[s] for s in kept})

    def norm(self, entries: np.ndarray) -> float:
        """One size for a value's or a gradient's entries."""
        return float(np.linalg.norm(entries * self.target.unit))

    @property
    def value(self) -> np.ndarray:
        """The corrected, extrapolated and audited value."""
        return np.sum([average.mean[0] for average in self.averages.values()], axis=0)

    @property
    def error(self) -> float:
        """One size for the error bar."""
        return self.norm(self.estimate.error)

    @property
    def noise(self) -> dict[str, np.ndarray]:
        """Each source's own 95% half-width."""
        noise = {source: average.error[0] for source, average in self.averages.items()}
        unseen = self.setting.survey.unseen.allowance(self.averages[SAMPLING].count)
        return noise | {SAMPLING: noise[SAMPLING] + unseen / self.target.unit}

    def biases(self, doubt: float = 1.4) -> Biases:
        """Each follows from the last correction made, less `doubt` times that one's own noise."""
        audit = self.averages[NETWORK]
        # On a kink or with rare payoffs, the extrapolation errs by these multiples of its checks.
        inner_noise = np.maximum(
            2.5 * _evident(audit, Column.BY_QUARTERS, doubt),
            3 * _evident(audit, Column.BY_TANGENTS, doubt),
        )
        higher_order = self.newton_tail * _at_most(audit)[Column.REMAINDER]
        higher_order += self.setting.branch_bias * self.target.branch_sensitivity / self.target.unit
        return Biases(self._step_bias(doubt), inner_noise, higher_order, self._rounding())

    @property
    def newton_tail(self) -> float:
        """The audit is one Newton step; this is what all later ones may add, relative to it."""
        if self.target.newton_tail is not None:
            return self.target.newton_tail
        factor = min(self.estimate_newton_contraction(), MAX_CONTRACTION)
        return factor / (1 - factor)

    def estimate_newton_contraction(self) -> float:
        """Return the ratio of successive Newton steps. From 1 on, they need not converge.

        For a quadratic driver and errors that are chi-square, the steps shrink by a factor of
        about three times the remainder over the candidate's error.
        """
        sizes, survey = _at_most(self.averages[NETWORK])[:, 0], self.setting.survey
        length = float(survey.scales.horizon)
        error = np.sqrt(
            sizes[Column.SLOPE_ERROR_SQUARED] + sizes[Column.VALUE_ERROR_SQUARED] / length
        )
        # Errors that are further apart than the paths' memory do not compound.
        compounding = min(1.0, np.sqrt(2 * survey.memory / length))
        return float(3.5 * compounding * sizes[Column.REMAINDER] / error) if error else 0.0

    def _step_bias(self, doubt: float) -> np.ndarray:
        if TIME_STEP not in self.averages:
            return np.zeros_like(self.value)
        steps = self.averages[TIME_STEP]
        if self.setting.problem.process.exact:
            return np.maximum(_evident(steps, 1, doubt) / 2, 2 * _evident(steps, 2, doubt + 0.6))
        first, second = steps.mean[1:]
        # Halving the step divides a first-order bias by 2. A slower rate leaves a longer tail.
        rate = 2 - 3 * np.divide(second, first, out=np.zeros_like(first), where=first != 0)
        tail = np.where(rate < 2, 3 / (np.maximum(rate, 1.4) - 1) - 1, 1)
        return tail * _evident(steps, 2, doubt)

    def _rounding(self) -> np.ndarray:
        survey, setting = self.setting.survey, self.setting
        epsilon = np.finfo(setting.network.scales.spread.dtype).eps
        magnitude = survey.size + survey.scales.spread + np.abs(survey.scales.level).sum()
        rounding = epsilon * magnitude * (2 + BLOCKS * int(setting.grid.per_block) / 8)
        target = self.target
        differences = target.difference_error * np.abs(self.value) + target.difference_bias
        return rounding / target.unit + differences

    @property
    def estimate(self) -> Estimate:
        """Noises add in squares, and biases add to them. Entries have shape (1,) or (d,)."""
        share, biases = noise_shares(self.noise), self.biases()
        parts = {
            SAMPLING: share[SAMPLING],
            TIME_STEP: share.get(TIME_STEP, 0) + biases.step,
            NETWORK: share[NETWORK] + biases.inner_noise + biases.higher_order,
            ROUNDING: biases.rounding,
        }
        return Estimate.from_parts(self.value, parts)


def _at_most(average: Average) -> np.ndarray:
    """Sizes of the means, raised because a small sample of squares usually falls short."""
    return np.abs(average.mean) + 1.5 * average.standard_error


def _evident(average: Average, column: int, doubt: float) -> np.ndarray:
    """The size of a mean, without what its own noise may have added."""
    noise = doubt * average.standard_error[column]
    return np.sqrt(np.maximum(average.mean[column] ** 2 - noise**2, 0))
