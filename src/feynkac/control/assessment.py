"""A policy's value and its distance from optimal, with error bars, and the sampling they need."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from feynkac.control.audit import Auditor, Column
from feynkac.control.bounds import Candidate
from feynkac.control.level import Level
from feynkac.control.networks import Policy
from feynkac.control.paths import GROUPS, TIMES, Paths, Start, walk
from feynkac.control.residuals import Equation, read
from feynkac.control.survey import FINEST_GRID
from feynkac.control.system import System
from feynkac.control.trainer import Trainer
from feynkac.core.averaging import Average, average
from feynkac.core.budgets import noise_shares, topped_up
from feynkac.core.estimates import Estimate
from feynkac.core.options import Options
from feynkac.core.precision import on_host
from feynkac.core.randomness import Seed, draw_seed, stream
from feynkac.core.tolerance import Tolerance

SAMPLING, TIME_STEP, POLICY, ROUNDING = "sampling", "time step", "policy", "rounding"
OTHER_BASINS, TIME_PULSES, RARE_EVENTS = "other basins", "time pulses", "rare events"
PILOT = {SAMPLING: 2, TIME_STEP: 1, POLICY: 2}
TRUSTED = {SAMPLING: 8, TIME_STEP: 3, POLICY: 6}
NEGLIGIBLE_FRACTION = 1e-3
_ASSESSMENT = 22


@dataclass(frozen=True)
class Assessment:
    """Samples of each source of error. Arrays have one entry for each of `seats`."""

    system: System
    auditor: Auditor
    level: Level
    seats: np.ndarray
    """The players whose costs differ."""
    size: np.ndarray
    options: Options
    step: int
    unsettled: Any = 0.0
    """A further allowance for the policy, from how the last stage of training moved the value."""
    averages: dict[str, Average] = field(default_factory=dict)
    batches: dict[str, int] = field(default_factory=dict)
    allowances: dict[str, np.ndarray] | None = None
    """Further parts of the error bar by name, which are added once training has ended."""
    basin_gain: Any = 0.0
    """What each player would save by entering other basins."""
    states_optimality: bool = False
    """False in files of release 0.2, whose `repr` stays as it was written."""

    @classmethod
    def of(cls, trainer: Trainer, policy: Policy, weights: Any) -> Assessment:
        """A pilot, for a policy and its critic's weights."""
        system, options, grid = trainer.host, trainer.options, trainer.grid
        equation, policy = trainer.equation(weights), jax.device_put(policy)
        rng = stream(options.seed, _ASSESSMENT, trainer.step)
        memory = min(2 / grid.per_block, 1) * system.horizon
        seats = alike = np.arange(system.players)
        if trainer.seating is not None:
            private = trainer.seating.private(system.x0)
            _, seats, alike = np.unique(private, True, True, axis=0)
        auditor = Auditor.of(equation, policy, grid, memory, alike.ravel(), rng)
        if options.steps:
            auditor = auditor._replace(
                grid=grid._replace(per_block=math.ceil(options.steps / TIMES))
            )
        level = Level.of(equation, policy, grid, rng)
        # The survey's rough policy can cost far more than this one, which would loosen `atol`.
        totals = walk(trainer.system, policy, grid, Start.of(system, rng), draw_seed(rng)).total
        own_size = np.abs(totals).mean(axis=(0, 1), dtype=float)
        size = np.fmin(trainer.survey.size, 2 * own_size)[seats]
        return cls(system, auditor, level, seats, size, options, trainer.step).extended(PILOT)

    @property
    def alike(self) -> np.ndarray:
        """For each player, the index of the seat with her cost."""
        return self.auditor.alike

    @property
    def equation(self) -> Equation:
        """The system and the critic."""
        return self.auditor.equation

    @property
    def candidate(self) -> Candidate:
        """The policy and the critic on the host, to be used in any precision."""
        policy, critic = on_host((self.auditor.policy, self.equation.critic))
        return Candidate(self.system, policy, critic, self.seats)

    @property
    def resolving_steps(self) -> int:
        """Euler steps that follow the dynamics closely."""
        return max(128, 16 * self.auditor.grid.per_block)

    def extended(self, batches: dict[str, int]) -> Assessment:
        """With at least this many batches of each source."""
        wanted = {s: n for s, n in batches.items() if not (s == TIME_STEP and self.options.steps)}
        if POLICY in wanted and len(self.seats) > GROUPS:
            # Whole rounds of batches, in each of which every player is audited.
            count, each = wanted[POLICY], math.ceil(self.system.players / GROUPS)
            wanted[POLICY] = each * max(math.ceil(count / each), min(count, TRUSTED[POLICY]) // 2)
        averages, counts = topped_up(self.averages, self.batches, wanted, self._samples)
        return replace(self, averages=averages, batches=counts)

    def _samples(self, source: str, batch: int) -> np.ndarray:
        """One sample for each group of paths, since a group shares its times."""
        auditor, grid = self.auditor, self.auditor.grid
        path = (
            _ASSESSMENT,
            self.step,
            list(PILOT).index(source),
            grid.per_block,
            auditor.rounds,
            batch,
        )
        rng = stream(self.options.seed, *path)
        if source == POLICY:
            return auditor.samples(batch, rng)
        start, noise, probes = Start.of(self.equation.system, rng), draw_seed(rng), draw_seed(rng)

        def costs(hold: int) -> np.ndarray:
            paths = walk(
                self.equation.system, auditor.policy, grid._replace(hold=hold), start, noise
            )
            return np.column_stack([self._costs(paths, s, start.twin, probes) for s in self.seats])

        return costs(1) if source == SAMPLING else costs(1) - costs(2)

    def saving(self, other: Policy, seat: int) -> Average:
        """How much less another policy costs one player, on shared noise."""

        def samples(batch: int) -> np.ndarray:
            rng, system = stream(self.options.seed, _ASSESSMENT, batch), self.equation.system
            start, noise, probes = Start.of(system, rng), draw_seed(rng), draw_seed(rng)
            walks = (
                walk(system, p, self.auditor.grid, start, noise)
                for p in (self.auditor.policy, other)
            )
            return np.subtract(*(self._costs(paths, seat, start.twin, probes) for paths in walks))

        return average(samples, range(TRUSTED[SAMPLING]))

    def _costs(self, paths: Paths, seat: int, twin: np.ndarray, seed: Seed) -> np.ndarray:
        reading, head = read(self.equation, paths, seat, twin, seed), seat % len(self.level.table)
        table, payoff = self.level.table[head], float(self.equation.critic.scales.payoff[seat])
        error = reading.error(paths, self.level.rate(head, paths.time)).mean(axis=1)
        return reading.opening + payoff + table[0] - table[-1] + error

    def audited(self, column: Column) -> tuple[np.ndarray, np.ndarray]:
        """An audited mean and its 95% half-width."""
        audit = self.averages[POLICY]
        return audit.mean[column], audit.error[column]

    @property
    def cost(self) -> np.ndarray:
        """What the policy itself costs."""
        means = [self.averages[s].mean for s in (SAMPLING, TIME_STEP) if s in self.averages]
        return np.sum(means, axis=0)

    @property
    def gain(self) -> np.ndarray:
        """What each player would save by one step of exact policy iteration."""
        return np.maximum(self.audited(Column.GAIN)[0], 0)

    @property
    def regret(self) -> Estimate:
        """That saving as an estimate of all that a best response would save."""
        parts = {SAMPLING: self.audited(Column.GAIN)[1], POLICY: self.gain}
        if self.allowances and OTHER_BASINS in self.allowances:
            parts[OTHER_BASINS] = self.allowances[OTHER_BASINS]
        return Estimate.from_parts(self.gain + self.basin_gain, parts)

    def add_allowance(self, name: str, errors: np.ndarray) -> Assessment:
        """Return a copy with `errors` added to the part `name`, unless they are negligible."""
        if np.all(errors < NEGLIGIBLE_FRACTION * self.estimate.error):
            return self
        allowances = self.allowances or {}
        return replace(self, allowances=allowances | {name: allowances.get(name, 0) + errors})

    def moved_since(self, before: Assessment) -> np.ndarray:
        """How far the costs are from an earlier policy's, beyond their noise."""
        noise = sum(x.averages[SAMPLING].standard_error ** 2 for x in (self, before))
        return np.sqrt(np.maximum((self.cost - before.cost) ** 2 - 2 * noise, 0))

    def _noise(self) -> dict[str, np.ndarray]:
        noise = {s: self.averages[s].error for s in (SAMPLING, TIME_STEP) if s in self.averages}
        audited = self.audited(Column.GAIN)[1] + self.audited(Column.SPILLOVER)[1]
        return noise_shares(noise) | {POLICY: audited}

    def _biases(self) -> dict[str, np.ndarray]:
        """Each is as large as the last correction made, for the terms that follow it."""
        step = np.zeros(len(self.seats))
        if steps := self.averages.get(TIME_STEP):
            # Where the action jumps, the bias falls only as the root of the step.
            step = 1.5 * np.sqrt(np.maximum(steps.mean**2 - 2 * steps.standard_error**2, 0))
        spillover = np.abs(self.audited(Column.SPILLOVER)[0])
        scales = self.equation.critic.scales
        epsilon = np.finfo(scales.spread.dtype).eps * (8 + (self.options.steps or 0) / 8)
        return {
            TIME_STEP: step,
            POLICY: self.gain + np.maximum(2 * spillover, self.unsettled),
            ROUNDING: epsilon * (self.size + np.asarray(scales.spread)[self.seats]),
        }

    @property
    def estimate(self) -> Estimate:
        """The optimal cost, or each player's cost in equilibrium."""
        noise, biases = self._noise(), self._biases()
        names = (SAMPLING, TIME_STEP, POLICY, ROUNDING)
        parts = {name: noise.get(name, 0) + biases.get(name, 0) for name in names}
        for name, errors in (self.allowances or {}).items():
            parts[name] = parts.get(name, 0) + errors
        return Estimate.from_parts(self.cost - self.gain - self.basin_gain, parts)

    @property
    def aim(self) -> np.ndarray:
        """The error bar to aim at."""
        return Tolerance.of(self.options, self.size).aim(self.cost)

    @property
    def shortfall_bias(self) -> np.ndarray:
        """The policy's part of the error bar that more samples would leave."""
        return self._biases()[POLICY]

    @property
    def shortfall(self) -> float:
        """The largest `shortfall_bias` over the tolerance."""
        return float(np.max(self.shortfall_bias / self.aim))

    @property
    def is_promising(self) -> bool:
        """Whether more samples, with no more training, may well meet the tolerance."""
        doubt = np.max(self._noise()[POLICY] / self.aim)
        return self._is_shallow or bool(self.shortfall < 0.5 + doubt / 3)

    @property
    def _is_shallow(self) -> bool:
        """Where the best action jumps, inner noise alone shows as a gain of 1.4 times its own."""
        inner_noise = self.audited(Column.INNER_NOISE)[0]
        return bool(np.any(inner_noise > np.maximum(0.4 * self.gain, 0.5 * self.aim)))

    @property
    def badness(self) -> float:
        """The error bar over the tolerance, for the worst player."""
        return float(np.max(self.estimate.error / self.aim))

    @property
    def converged(self) -> bool:
        """Whether error <= atol + rtol |value| for every player."""
        estimate = self.estimate
        return Tolerance.of(self.options, self.size).allows(estimate.error, estimate.value)

    def _work_of(self, source: str) -> int:
        audit = (TIMES * self.auditor.rounds + 2) * min(self.equation.system.players, 2)
        reads = {SAMPLING: len(self.seats), TIME_STEP: 2 * len(self.seats), POLICY: audit}[source]
        return reads * math.ceil(self.auditor.grid.per_block / 8)

    def finished(self, cap: float) -> Assessment:
        """Sample until the tolerance is met, or cannot be, or `cap` batches have been read."""
        done = self.extended(TRUSTED)
        while np.any(done.estimate.error > done.aim) and (plan := done._next_samples()):
            start, wanted = plan
            more = {source: n - start.batches.get(source, 0) for source, n in wanted.items()}
            cap -= sum(start._work_of(source) * max(n, 0) for source, n in more.items())
            if cap < 0:
                break
            done = start.extended(wanted)
        return done

    def _next_samples(self) -> tuple[Assessment, dict[str, int]] | None:
        """What to sample next, on a finer grid or with more inner paths if a bias calls for it."""
        noise = {source: np.max(part / self.aim) for source, part in self._noise().items()}
        auditor, total = self.auditor, sum(noise.values())
        coarse = np.max(self._biases()[TIME_STEP] / self.aim) > 0.3 * max(total, 1)
        if coarse and auditor.grid.per_block < FINEST_GRID:
            finer = auditor._replace(
                grid=auditor.grid._replace(per_block=2 * auditor.grid.per_block)
            )
            return self._without(finer, SAMPLING, TIME_STEP), TRUSTED
        if self._is_shallow:
            return self._without(auditor._replace(rounds=3 * auditor.rounds), POLICY), TRUSTED
        if self.shortfall > max(0.7 + noise[POLICY] / 2, 1.5 * total) or not total:
            return None
        source = max(noise, key=lambda s: noise[s] / (self._work_of(s) * self.batches[s]))
        return self, {source: math.ceil(1.5 * self.batches[source])}

    def _without(self, auditor: Auditor, *sources: str) -> Assessment:
        averages = {s: kept for s, kept in self.averages.items() if s not in sources}
        batches = {source: self.batches[source] for source in averages}
        return replace(self, auditor=auditor, averages=averages, batches=batches)
