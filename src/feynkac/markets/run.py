"""One solve of a market: train, certify, and do more of whatever the tolerance still needs."""

from dataclasses import replace

import numpy as np

from feynkac.core.errors import DivergenceError
from feynkac.core.history import Record, Recorder
from feynkac.core.options import Options
from feynkac.core.precision import on_host, precision
from feynkac.core.randomness import stream
from feynkac.core.threads import Pool
from feynkac.core.training import Training, compile_step, train
from feynkac.fbsde.methods import get_descent_options
from feynkac.markets.assessment import EPSILON, Assessment, Remedy, Shortfall
from feynkac.markets.field import Field
from feynkac.markets.measurement import Measurement, usual_paths
from feynkac.markets.methods import AbstractMarketMethod, Task
from feynkac.markets.network import AgentNetwork
from feynkac.markets.setting import MAX_GAME_SIZE, Setting
from feynkac.markets.stages import Stages

# The work caps, each times `effort`.
TRAINING_CAP = 8
"""Training steps, in multiples of the method's `iterations`."""
GAME_CAP = 16_000
"""Steps times agents times assets of a game that the solver picks itself."""
PATHS_CAP = 3_000_000
"""Paths times steps times agents times assets of one measurement."""

EXACT_GAME_SIZE = 1024
GLANCE_PATHS = 16

DIVERGENCE_RATIO = 2
"""Training has diverged if epsilon is this many times both the initial epsilon and costs."""


class Run:
    """The state of one solve."""

    stages = Stages()

    def __init__(self, setting: Setting, method: AbstractMarketMethod, options: Options) -> None:
        self.setting, self.method, self.options = setting, method, options
        self.rng = stream(options.seed)
        self.recorder = Recorder(options.progress)
        self.largest_game = min(GAME_CAP * options.effort, MAX_GAME_SIZE)
        self.exact = setting.proxy.idle if method.rolls else setting.proxy.exact
        size = EXACT_GAME_SIZE if self.exact else self.largest_game
        self.steps = setting.steps or setting.natural_steps(size)
        self.paths = usual_paths(setting.model, self.steps)
        self.training = Training(None)
        self.rounds = 0
        self.assessments: dict[int, Assessment] = {}
        """The latest assessment of each field, by its training step."""

    def start(self, learned: AgentNetwork | None) -> Assessment:
        """The first assessment: of the control variate if it is exact, or after one round."""
        if self.exact:
            return self._assess(None)
        self.training = Training(self._first_network(learned))
        method, weights = self.method, self.training.weights
        with precision(self.options.dtype), Pool(1) as pool:
            # The training step compiles while the control variate is certified.
            example = method.example(self._task(1.0, stream(0)))
            optimiser = get_descent_options(method, method.learning_rate)["optimiser"]
            compiled = pool.start(compile_step, method.loss, weights, example, optimiser)
            glance = self._measure(self._field(), self.steps, GLANCE_PATHS)
            compiled.result()
        first = Assessment(self.setting, self._field(), glance, None, None, 0)
        self._record(first)
        self.rounds = int(learned is not None)
        length = self.method.iterations // (1 if learned is None else 3)
        return self._train(first, max(1, min(length, self._training_left())))

    def improve(self, last: Assessment, shortfalls: list[Shortfall]) -> Assessment | None:
        """Apply the first remedy that the caps allow."""
        positions = self.setting.model.start.size
        if any(shortfall.remedy is Remedy.NONE for shortfall in shortfalls):
            # The run cannot converge, so only the certificate is still worth working on.
            shortfalls = [shortfall for shortfall in shortfalls if shortfall.name == EPSILON]
        for _, _, tolerance, remedy, bias in shortfalls:
            if remedy is Remedy.NONE or last.field.network is None:
                continue
            if remedy is Remedy.PATHS:
                affordable = int(PATHS_CAP * self.options.effort / (self.steps * positions))
                extra = min(3 * self.paths, affordable - self.paths)
                if extra >= self.paths // 2:
                    return self._sample_more(last, extra)
            if remedy is Remedy.STEPS and self._refine():
                return self._assess(last.before)
            hopeless = remedy is Remedy.STEPS and bias > tolerance
            if not hopeless and (left := self._training_left()):
                return self._train(last, min(left, max(self.training.step, self.method.iterations)))
        return None

    def select_best(self) -> Assessment:
        """Return an assessment of the best field so far.

        The initial field is a candidate only if the last one misses the tolerance.

        Raises:
            DivergenceError: No round of training gave a usable field.
        """
        initial, *trained = self.assessments.values()
        if not trained:
            return initial
        last, best = trained[-1], min(reversed(trained), key=Assessment.get_sort_key)
        is_converged = not last.shortfalls(self.options)
        if not is_converged:
            _check_divergence(initial, min(a.summed_epsilon for a in trained))
            best = min(best, initial, key=Assessment.get_sort_key)
        if best is last:
            return last
        # The least of several sampled bounds is biased low, so the winner needs fresh paths.
        fresh = self._evaluate_field(best.field, best.before)
        if is_converged and fresh.shortfalls(self.options):
            return last
        return min(last, fresh, key=Assessment.get_sort_key)

    def _first_network(self, learned: AgentNetwork | None) -> AgentNetwork:
        # From zero bids no agent trades at first order, so nothing would pull them away from zero.
        gain = 0.1 if self.method.control_variate == "frictionless" else 0.0
        _, assets, noises = self.setting.model.noise.shape
        hedged = noises if self.method.rolls else 0
        fresh = AgentNetwork.random(self.rng, self.method.width, assets, gain, hedged)
        return fresh if learned is None else fresh.inheriting(learned)

    def _training_left(self) -> int:
        cap = int(TRAINING_CAP * self.method.iterations * self.options.effort)
        return max(0, cap - self.training.step)

    def _refine(self) -> bool:
        """Double the steps, if the solver picks them and a game of that size is affordable."""
        model = self.setting.model
        steps = 2 * min(self.steps, int(self.largest_game / model.start.size / 2))
        if self.setting.steps or steps < 1.25 * self.steps:
            return False
        self.paths = max(usual_paths(model, steps), self.paths // 2)
        self.steps = steps
        return True

    def _field(self) -> Field:
        return Field(self.setting.proxy.guide, on_host(self.training.weights))

    def _measure(self, field: Field, steps: int, paths: int) -> Measurement:
        return Measurement.of(self.setting.game(field, steps), self.rng, paths)

    def _task(self, costs: float, rng: np.random.Generator) -> Task:
        setting = self.setting
        counts = [setting.steps] if setting.steps else [None, self.steps, self.steps // 2]
        timetables = tuple(map(setting.timetable, counts))
        game = setting.game(self._field(), self.steps)
        return Task(game, setting.proxy.guide, timetables, costs, rng)

    def _train(self, last: Assessment, length: int) -> Assessment:
        task = self._task(float(abs(last.fine.costs.mean) + last.fine.costs.error), self.rng)
        self._descend(task, length)
        return self._assess(last.readings)

    def _descend(self, task: Task, length: int) -> None:
        method, seed = self.method, self.options.seed
        with precision(self.options.dtype):
            self.training = train(
                method.loss,
                lambda step: method.batches(task._replace(rng=stream(seed, 3, step))),
                self.training,
                steps=length,
                recorder=self.recorder,
                **get_descent_options(method, method.learning_rate / (1 + self.rounds)),
            )
        self.rounds += 1

    def _assess(self, before: tuple[float, float] | None) -> Assessment:
        return self._record(self._evaluate_field(self._field(), before))

    def _evaluate_field(self, field: Field, before: tuple[float, float] | None) -> Assessment:
        fine, coarse = self._measure(field, self.steps, self.paths), None
        if not (self.setting.steps or self.exact):
            # Under endogenous volatility the coarse game only shows whether more steps would help.
            paths = GLANCE_PATHS if self.setting.model.pricing else self.paths // 2
            coarse = self._measure(field, self.steps // 2, paths)
        seed = int(self.rng.integers(2**63))
        return Assessment(self.setting, field, fine, coarse, before, seed)

    def _sample_more(self, last: Assessment, extra: int) -> Assessment:
        self.paths += extra
        fine, coarse = (
            known and known + Measurement.of(known.game, self.rng, extra)
            for known in (last.fine, last.coarse)
        )
        assert fine
        return self._record(replace(last, fine=fine, coarse=coarse))

    def _record(self, assessment: Assessment) -> Assessment:
        self.assessments[self.training.step] = assessment
        record = Record("certify", self.training.step, epsilon=assessment.summed_epsilon)
        if self.training.step or self.exact:
            headline = next(iter(assessment.estimates.values()))
            record = replace(record, value=headline.value, error=headline.error)
        self.recorder(record)
        return assessment


def _check_divergence(initial: Assessment, best_epsilon: float) -> None:
    initial_epsilon, initial_costs = initial.summed_epsilon, initial.certificate.costs
    if best_epsilon > DIVERGENCE_RATIO * max(initial_epsilon, initial_costs):
        raise DivergenceError(
            f"training diverged: the summed epsilon rose from {initial_epsilon:.2g} to at least "
            f"{best_epsilon:.2g}, against initial costs of {initial_costs:.2g}. Lower the learning "
            "rate, or use CertificateDescent, which is stable at long horizons"
        )
