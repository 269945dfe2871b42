"""Spending work where it shrinks a stopping problem's error bar most."""

import math
from dataclasses import dataclass, replace

from feynkac.core.tolerance import Tolerance
from feynkac.pde.budget import NETWORK, SAMPLING, TIME_STEP
from feynkac.pde.exercise.budget import RULE, SOURCES, StoppingBudget
from feynkac.pde.exercise.shortfall import Column
from feynkac.pde.planning import DEEPEST_AUDIT, MARGIN, SURE, aim_of, cheapest_counts
from feynkac.pde.rare import Rarity

PILOT = {SAMPLING: 2, TIME_STEP: 2, RULE: 1, NETWORK: 2}
FEWEST = PILOT | {SAMPLING: 4, RULE: 2, NETWORK: 3}
DEEPEST_NESTING = 4096


@dataclass
class Planner:
    """Holds what is left of the cap on sampling."""

    tolerance: Tolerance
    work_left: float
    _sized: tuple[int, ...] = (-1,)
    """How the streams begin of the last budget whose sizes were planned from a pilot."""

    def aim(self, budget: StoppingBudget) -> float:
        """The error bar to aim at."""
        return aim_of(budget, self.tolerance)

    def met(self, budget: StoppingBudget) -> bool:
        """Whether the error bar is within the aim."""
        return budget.norm(budget.estimate.error) <= self.aim(budget)

    def piloted(self, budget: StoppingBudget) -> StoppingBudget:
        """With a first sample of each source."""
        return self._extended(budget, PILOT)

    def rule_is_poor(self, budget: StoppingBudget) -> bool:
        """Whether biases that only training removes take too much of the tolerance."""
        rule = budget.shortfall.allowance * (1 - self._inner_share(budget))
        return rule + budget.norm(budget.biases().higher_order) > 0.35 * self.aim(budget)

    def grid_is_coarse(self, budget: StoppingBudget) -> bool:
        """Whether the step's bias surely does, and a grid twice as fine can be afforded."""
        affordable = 4 * self._work(budget, PILOT) < self.work_left / 2
        allowed = max(0.45 * self.aim(budget), budget.shortfall.allowance)
        return affordable and budget.norm(budget.biases(SURE).step) > allowed

    def work_to_finish(self, budget: StoppingBudget) -> float:
        """The further work that the tolerance needs with this rule, and that training may save."""
        survey = replace(budget.setting.survey, unseen=Rarity())
        budget = replace(budget, setting=replace(budget.setting, survey=survey))
        return self._work(budget, self._wanted(budget)) - budget.work

    def improved(self, budget: StoppingBudget) -> StoppingBudget | None:
        """With more inner paths or more samples; None if there is nothing more to do.

        The pilot that led to this point may have been lucky, so the final samples leave it out.
        """
        is_final = budget.path[: len(self._sized)] == self._sized
        if is_final and self.met(budget):
            return None
        if not self.met(budget) and (deeper := self._deeper(budget)) is not None:
            return self.piloted(deeper)
        wanted = self._wanted(budget)
        if is_final and wanted == budget.batches and self._bias(budget, SURE) < self.aim(budget):
            wanted = {source: math.ceil(1.5 * count) for source, count in wanted.items()}
        # Growing in stages lets later sizes come from better variances.
        wanted = {s: min(n, 8 * budget.batches[s]) for s, n in wanted.items()}
        done = budget.batches if is_final else dict.fromkeys(wanted, 0)
        work = self._work(budget, wanted) - self._work(budget, done)
        share = min(max(self.work_left, 0) / (work or 1), 1)
        wanted = {s: done[s] + int(share * (n - done[s])) for s, n in wanted.items()}
        if is_final:
            return None if wanted == done else self._extended(budget, wanted)
        fresh = budget.without(*SOURCES)
        self._sized = fresh.path
        return self._extended(fresh, {s: max(n, FEWEST[s]) for s, n in wanted.items()})

    def _extended(self, budget: StoppingBudget, batches: dict[str, int]) -> StoppingBudget:
        extended = budget.extended(batches)
        self.work_left -= extended.work - budget.work
        return extended

    def _deeper(self, budget: StoppingBudget) -> StoppingBudget | None:
        aim, nesting, setting = self.aim(budget), budget.nesting, budget.setting
        share = self._inner_share(budget)
        if (
            nesting is not None
            and share > 0.3
            and share * budget.shortfall.allowance > 0.2 * aim
            and nesting.most < DEEPEST_NESTING
            and 16 * budget.cost(RULE) < self.work_left
        ):
            return budget.without(RULE, nesting=nesting.deeper())
        if (
            budget.norm(budget.biases(SURE).inner_noise) > 0.3 * aim
            and setting.rounds < DEEPEST_AUDIT
            and 32 * budget.cost(NETWORK) < self.work_left
        ):
            return budget.without(NETWORK, setting=replace(setting, rounds=4 * setting.rounds))
        return None

    def _wanted(self, budget: StoppingBudget) -> dict[str, int]:
        aim, bias = self.aim(budget), self._bias(budget, 2.0)
        # Noise far below a bias that stays is not worth paying for.
        noise = max(MARGIN * (aim - bias), 0.3 * bias, 0.3 * aim)
        return cheapest_counts(budget, noise)

    @staticmethod
    def _bias(budget: StoppingBudget, doubt: float) -> float:
        return sum(map(budget.norm, (*budget.biases(doubt), budget.shortfall.allowance)))

    @staticmethod
    def _inner_share(budget: StoppingBudget) -> float:
        """Of the gap, that is the inner paths' noise."""
        if not budget.gap:
            return 0.0
        return min(float(budget.averages[RULE].mean[Column.INNER_NOISE, 0]) / budget.gap, 1.0)

    @staticmethod
    def _work(budget: StoppingBudget, batches: dict[str, int]) -> float:
        return sum(budget.cost(source) * batches[source] for source in budget.batches)
