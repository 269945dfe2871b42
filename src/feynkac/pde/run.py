"""One run of the default method: learn, correct, audit."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from feynkac.core.degrees import degree_in
from feynkac.core.errors import DivergenceError
from feynkac.core.history import Record, Recorder
from feynkac.core.options import Options
from feynkac.core.precision import on_host, precision
from feynkac.core.randomness import draw_seed, stream
from feynkac.core.threads import Pool
from feynkac.core.tolerance import Tolerance
from feynkac.core.training import Training, compile_step, train
from feynkac.pde.approximations import AbstractApproximation
from feynkac.pde.audit import Column
from feynkac.pde.branches import Branches, BranchMixture
from feynkac.pde.budget import NETWORK, SAMPLING, Budget
from feynkac.pde.candidate import Network, Weights
from feynkac.pde.learning import Batch, regression_loss
from feynkac.pde.origin import Origin
from feynkac.pde.paths import BATCH, probe, starts, walk
from feynkac.pde.planning import (
    aim_of,
    finish,
    is_met,
    most_trusted,
    pilot,
    with_quieter_audit,
    work_to_finish,
)
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.rare import Rarity
from feynkac.pde.regression import Regression
from feynkac.pde.schemes import Scheme, scheme_for
from feynkac.pde.setting import Setting
from feynkac.pde.stretches import Grid
from feynkac.pde.surfaces import audit_of, surface_shortfall
from feynkac.pde.survey import Survey, blank_network, in_suitable_precision, survey
from feynkac.pde.targets import Value

FIRST_STAGE = 120
# Work is counted in walks of one batch on the coarsest grid, and both caps grow with `effort`.
TRAINING_CAP = 12_000
SAMPLING_CAP = 24_000
FINEST_TRAINING_GRID = 8
# Training for the surface alone, when the estimate needs no more, ends here.
SURFACE_STEPS = 800
# Unsteered paths can cost far more than the answer, so a steered problem's targets start as
# one-block lookaheads (value iteration) and lengthen over these steps to whole paths.
CAUTIOUS_STEPS = 100
ATTEMPTS = 3
# Corrections this many times the size of the value mean that there is no value to find.
RUNAWAY = 300
# The scale of what is left to learn beside a candidate, as a share of the value's spread.
LEAST_LEFT = 0.15
BRANCH_GRID = 128
# Training paths are not shifted, so they learn nothing beyond this many standard deviations.
TRAINING_RANGE = 3.0
_SURVEY, _WEIGHTS, _TRAINING, _SAMPLING, _REGION, _BRANCHES = range(6)


class Run:
    """One solve from one origin. It alternates training with pilots, then samples to the end."""

    def __init__(
        self,
        problem: SemilinearPDE,
        method: Regression,
        origin: Origin,
        options: Options,
        recorder: Recorder,
        will_train: bool,
    ) -> None:
        scheme = scheme_for(options.steps)
        self.problem, self.scheme = jax.device_put((problem, scheme))
        self.method, self.options, self.recorder = method, options, recorder
        recorder(Record("survey", 0, 0.0))
        self.survey, self.branches = self._surveyed(problem, scheme, origin, will_train)
        self.base: AbstractApproximation | None = None
        """The candidate that training adds to."""
        self.scales = jax.device_put(self.survey.scales)
        self.grid = self.survey.grid
        self.learning_rate = method.learning_rate * (0.6 if self.survey.steered else 1)
        self.tolerance = Tolerance.of(options, self.survey.size, self.survey.may_cancel)
        self.is_warm = self.has_restarted = False
        self.saving = 0.5
        """The share of the sampling that one more stage of training is expected to save."""
        self.training_left = TRAINING_CAP * options.effort
        self.sampling_left = SAMPLING_CAP * options.effort

    @classmethod
    def of(
        cls,
        problem: SemilinearPDE,
        method: Regression,
        origin: Origin,
        options: Options,
        recorder: Recorder,
        will_train: bool = True,
    ) -> Run:
        """A surveyed run. Its `options` ask for float64 where float32 would spoil the answer."""
        start = partial(cls, problem, method, origin, recorder=recorder, will_train=will_train)
        return in_suitable_precision(start, problem, origin, options)

    def _surveyed(
        self, problem: SemilinearPDE, scheme: Scheme, origin: Origin, will_train: bool
    ) -> tuple[Survey, Branches | None]:
        blank = jax.device_put(blank_network(problem.dimension, self.method.width))
        rng = stream(self.options.seed, _SURVEY)
        start = starts(origin.time, origin.point)
        shapes = walk.eval_shape(problem, blank, scheme, Grid(1), start, draw_seed(rng))
        with Pool(1) as pool:  # The other programs compile while the simulator does.
            pool.start(probe, problem, blank, origin.time, origin.point[None])
            if will_train and self.method.optimiser is None:
                batch = Batch.of(problem, blank.scales, shapes, 1)
                pool.start(compile_step, regression_loss, blank.weights, batch)
            return survey(problem, blank, scheme, origin, self.options, rng)

    def solve(
        self, warm: Network | None, with_surface: bool, base: AbstractApproximation | None = None
    ) -> Budget:
        """The final error budget, starting from a `warm` network or a `base` if that helps."""
        with precision(self.options.dtype):
            return self._solve(*self._start(warm, base), with_surface)

    def _solve(self, training: Training, budget: Budget | None, surface: bool) -> Budget:
        steps, finished = FIRST_STAGE // 2 if self.is_warm else FIRST_STAGE, []
        if self.method.training_steps is not None:
            training, budget = self._stage(training, None, self.method.training_steps)
            self.training_left = 0
        best: Budget | None = None
        while True:
            if budget is not None and (restart := self._restart_from_branches(training, budget)):
                (training, budget), steps, best = restart, FIRST_STAGE, None
            steps = min(steps, int(self.training_left / self._step_cost()))
            last = budget is not None and (
                steps < FIRST_STAGE / 2 or self._is_training_futile(budget, training, surface)
            )
            if budget is not None:
                # Pilots are noisy, so only a clearly better earlier stage replaces the last one.
                budget = best if last and best and 2 * _rank(best) < _rank(budget) else budget
                best = budget if best is None or _rank(budget) < _rank(best) else best
            if budget is not None and (last or not self._wants_surface(budget, training, surface)):
                budget = self._quieter(budget)
                # Unless this is the last chance, sampling must be a better buy than training.
                worth = math.inf if last else steps * self._step_cost() / self.saving
                if last or work_to_finish(budget, self.tolerance) < worth:
                    budget = self._finished(budget, training.step, 4 * worth)
                    finished.append(budget)
                    is_reached = budget.error <= aim_of(budget, self.tolerance)
                    if last or (is_reached and is_met(budget, self.tolerance)):
                        return most_trusted(finished, self.tolerance)
            if budget is not None and self.base is None and budget.setting.network.base:
                budget = None  # The candidate was not enough, and training cannot add to it.
            training, budget = self._stage(training, budget, steps)
            steps = 2 * steps

    def _start(
        self, warm: Network | None, base: AbstractApproximation | None
    ) -> tuple[Training, Budget | None]:
        scales = self.survey.scales
        fresh = Weights.random(stream(self.options.seed, _WEIGHTS), scales, self.method.width)
        bare = base and Network(scales.about(0.0, scales.spread), fresh, base)
        for given in filter(None, (warm, bare)):
            network = jax.device_put(on_host(given))
            budget = self._pilot(network, 0)
            if budget is None or (network.base and _is_wild(budget)):
                continue
            if network.is_gradient and _spread(budget) < 0.5 * scales.spread:
                self.scales, self.base, self.is_warm = network.scales, network.base, given is warm
                if given is bare:
                    left = max(2 * _spread(budget), LEAST_LEFT * scales.spread)
                    self.scales = jax.device_put(scales.about(0.0, left))
                return Training(network.weights), budget
            if network.base and (given is bare or bare is None):
                return Training(fresh), budget
        return Training(fresh), None

    def _restart_from_branches(
        self, training: Training, budget: Budget
    ) -> tuple[Training, Budget] | None:
        """Restart once from the mixture of all branches, if the candidate misses any of them."""
        if self.branches is None or self.has_restarted:
            return None
        # A warm start's mixture was fitted for another origin or other parameters.
        is_stale = isinstance(budget.setting.network.base, BranchMixture)
        if not is_stale and budget.setting.branch_bias <= 0.2 * aim_of(budget, self.tolerance):
            return None
        mixture, self.has_restarted = self.branches.mixture, True
        if self.scheme.refinable:
            self.grid = self.branches.refine_grid(self.survey.grid)
        # The branch check replaces the allowance for earnings beyond the plain paths.
        self.survey = replace(self.survey, unseen=Rarity())
        scales = mixture.adapt_scales(self.survey.scales)
        self.base, self.is_warm = jax.device_put(on_host(mixture)), False
        self.scales = jax.device_put(scales.about(0.0, scales.spread))
        weights = Weights.random(stream(self.options.seed, _WEIGHTS), scales, self.method.width)
        restarted = self._pilot(self._network(weights), training.step)
        if restarted is None:
            raise DivergenceError("the paths diverged on a distant branch of the payoff")
        left = np.clip(2 * _spread(restarted), LEAST_LEFT * scales.spread, scales.spread)
        self.scales = jax.device_put(scales.about(0.0, float(left)))
        return Training(weights), restarted

    def _check_branches(self, budget: Budget, step: int) -> Budget:
        """Add an allowance for the branches that the candidate's steered paths miss."""
        if self.branches is None:
            return budget
        setting, origin = budget.setting, self.survey.origin
        rng, start = stream(self.options.seed, _BRANCHES, step), starts(origin.time, origin.point)
        grids = [setting.grid.per_block]
        if self.scheme.refinable:  # A coarse grid can step over the fork between two branches.
            grids.append(max(setting.grid.per_block, BRANCH_GRID))
        for per_block in grids:
            walks = [setting.walk(start, draw_seed(rng), per_block=per_block) for _ in range(4)]
            ends = np.concatenate([paths.last_point for paths in walks], dtype=float)
            ends = ends[np.isfinite(ends).all(axis=1)]
            bias = self.branches.estimate_bias(budget.value[0], ends, self.survey.scales.whitening)
            if bias <= 0.05 * aim_of(budget, self.tolerance):
                break
        is_dominant = bool(bias * abs(self.branches.mixture.curvature) > math.log(3))
        setting = replace(setting, branch_bias=bias, misses_dominant_branch=is_dominant)
        return replace(budget, setting=setting)

    def _is_training_futile(self, budget: Budget, training: Training, surface: bool) -> bool:
        """Whether a linear problem's estimate ignores the candidate, and the surface is done."""
        proposal = budget.setting.grid.proposal
        driver = self.problem.driver or self.problem.gradient_driver
        if proposal is None or proposal.control_weight:
            return False
        if driver is not None and degree_in(driver, "y", "z", "grad") > 1:
            return False
        distances = np.sqrt(np.sum(proposal.drifts[:, 1:] ** 2, axis=2).mean(axis=0))
        if distances.min(initial=np.inf) * np.sqrt(self.survey.scales.horizon) > TRAINING_RANGE:
            return True
        return training.step > FIRST_STAGE and not self._wants_surface(budget, training, surface)

    def _wants_surface(self, budget: Budget, training: Training, surface: bool) -> bool:
        """Whether to train on for the sake of a `surface`, whatever the estimate needs."""
        if not surface or training.step >= SURFACE_STEPS:
            return False
        audit, horizon = budget.averages[NETWORK], float(self.problem.horizon)
        if self.survey.origin.region is not None or self.grid.proposal is not None:
            audit = audit_of(budget.setting, 2, True, self.options.seed, _REGION, training.step)
        return surface_shortfall(audit, horizon, self.options.rtol) > 1

    def _quieter(self, budget: Budget) -> Budget:
        try:
            quieter = with_quieter_audit(budget, self.tolerance, self.sampling_left)
        except DivergenceError:
            return budget
        self.sampling_left -= max(quieter.work - budget.work, 0)
        return quieter

    def _finished(self, budget: Budget, step: int, cap: float) -> Budget:
        cap = min(cap, self.sampling_left)
        budget, spent = finish(budget, self.tolerance, cap, self.recorder, step)
        self.sampling_left -= spent
        return budget

    def _network(self, weights: Weights) -> Network:
        return Network(self.scales, weights, self.base)

    def _training_grid(self) -> int:
        finest = max(FINEST_TRAINING_GRID, int(self.survey.grid.per_block))
        return min(int(self.grid.per_block), finest)

    def _step_cost(self) -> int:
        return self._training_grid() + 1

    def _stage(
        self, training: Training, before: Budget | None, steps: int
    ) -> tuple[Training, Budget]:
        """Train and take a pilot. A stage that does harm is tried again, slower and finer."""
        spread = self.survey.scales.spread
        acceptable = 4 * _spread(before) + 1e-3 * spread if before else 3 * spread
        outcomes = [(training, before)] if before else []
        for attempt in range(ATTEMPTS):
            self.training_left -= steps * self._step_cost()
            trained = self._train(training, steps, attempt)
            budget = self._pilot(self._network(trained.weights), trained.step) if trained else None
            if trained and budget:
                outcomes.append((trained, budget))
                if _spread(budget) <= acceptable:
                    self._learn_from(before, budget)
                    return trained, budget
            if outcomes and self.training_left < steps * self._step_cost():
                break
            self.learning_rate /= 3
            if self.scheme.refinable and attempt == 0:
                self.grid = self.grid._replace(per_block=2 * self.grid.per_block)
        outcomes = [o for o in outcomes if _spread(o[1]) < RUNAWAY * (spread + self.survey.size)]
        if not outcomes:
            raise DivergenceError(
                "training diverged, even at smaller steps. Check that the solution stays finite "
                "over the whole horizon, and that the driver is defined for every y and z"
            )
        return min(outcomes, key=lambda outcome: _spread(outcome[1]))

    def _learn_from(self, before: Budget | None, after: Budget) -> None:
        self.grid = after.setting.grid._replace(proposal=self.grid.proposal)
        if before is not None:
            gain = 1 - _cost_of_noise(after) / (_cost_of_noise(before) or 1)
            self.saving = float(np.clip(0.8 * gain, 0.08, 0.5))

    def _train(self, training: Training, steps: int, attempt: int) -> Training | None:
        origin, unvisited = self.survey.origin, self.survey.unvisited
        grid = self.grid._replace(per_block=self._training_grid(), jitter=1.0, proposal=None)
        host = jax.device_get(self.problem)

        def draw(weights: Any, step: int) -> Batch:
            rng = stream(self.options.seed, _TRAINING, attempt, step)
            points = origin.points(host, rng)
            if len(unvisited):  # Only starts off the paths' subspace can teach the slope across it.
                offsets = rng.standard_normal((BATCH // 2, len(unvisited))) @ unvisited
                points[::2] += 0.3 * offsets / len(unvisited) ** 0.25
            start = starts(origin.time, points, rng.random(BATCH))
            network = self._network(weights)
            paths = walk(self.problem, network, self.scheme, grid, start, draw_seed(rng))
            memory = min(step / CAUTIOUS_STEPS, 1.0) if self.survey.steered else 1.0
            batch = Batch.of(self.problem, self.scales, paths, int(grid.per_block), memory)
            return batch._replace(base=self.base)

        if steps == 0:
            return training
        try:
            # A warm start first gets a short, gentle stage, which undoes little of what it knows.
            is_gentle = self.is_warm and training.step == 0 and steps <= FIRST_STAGE // 2
            descent = self.method.descent(self.learning_rate / (4 if is_gentle else 1))
            return train(
                regression_loss,
                lambda _: draw,
                training,
                steps=steps,
                recorder=self.recorder,
                **descent,
            )
        except DivergenceError:
            return None

    def _pilot(self, network: Network, step: int) -> Budget | None:
        setting = Setting(
            self.problem, jax.device_put(network), self.scheme, self.survey, self.grid
        )
        empty = Budget.empty(setting, Value(setting), self.options.seed, _SAMPLING, step)
        try:
            budget = pilot(empty, self.tolerance, self.sampling_left)
        except DivergenceError:
            return None
        budget = self._check_branches(budget, step)
        estimate = budget.estimate
        self.recorder(Record("audit", step, value=estimate.value[0], error=estimate.error[0]))
        return budget


def _is_wild(budget: Budget) -> bool:
    """Whether a candidate is worse than none. One Newton step from there proves nothing."""
    scales = budget.setting.survey.scales
    squared = budget.averages[NETWORK].mean[Column.VALUE_ERROR_SQUARED, 0] / scales.horizon
    return bool(squared > scales.level_size**2 or _spread(budget) > 2 * scales.spread)


def _rank(budget: Budget) -> float:
    """Return the error that a fixed amount of sampling would leave, to compare stages."""
    noise = sum(
        budget.norm(noise) * math.sqrt(budget.batches[source] * budget.cost(source))
        for source, noise in budget.noise.items()
    )
    return noise / math.sqrt(SAMPLING_CAP / 10) + budget.norm(budget.biases().higher_order)


def _cost_of_noise(budget: Budget) -> float:
    return _spread(budget) ** 2 * budget.cost(SAMPLING)


def _spread(budget: Budget) -> float:
    return budget.norm(np.sqrt(budget.averages[SAMPLING].variance[0]))
