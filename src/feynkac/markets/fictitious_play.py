"""Fictitious play in a market: best responses to a frozen return, which then moves to clear."""

from dataclasses import replace

import numpy as np

from feynkac.core.errors import ProblemError
from feynkac.core.fictitious_play import FictitiousPlay
from feynkac.core.options import Options
from feynkac.core.precision import precision
from feynkac.markets.assessment import Assessment
from feynkac.markets.best_responses import BestResponses, Return, respond
from feynkac.markets.guide import ControlVariate
from feynkac.markets.market import Market
from feynkac.markets.methods import Task
from feynkac.markets.network import AgentNetwork
from feynkac.markets.run import Run
from feynkac.markets.setting import Setting
from feynkac.markets.stages import PlayedStage, Stages

STAGE_CAP = 16
"""Before `effort`."""
DAMPING = 0.8
TRAINING_STEPS = 300
LEARNING_RATE = 0.01
CLEARING_AIM = 2.0
"""In multiples of `rtol`. Epsilon, of second order in the rates' error, would stop too early."""
FORGOTTEN = 1e-4
"""The weight below which an old return is dropped."""


class FictitiousRun(Run):
    """A run whose rounds of training are stages."""

    method: BestResponses

    def __init__(self, market: Market, play: FictitiousPlay, options: Options) -> None:
        if play.solver == "policy":
            raise ProblemError("solver must be 'bsde' for a market; got 'policy'")
        kind: ControlVariate = "stationary" if play.chi else "frictionless"
        method = BestResponses(
            control_variate=kind,
            chi=play.chi,
            width=play.width,
            iterations=play.training_steps or TRAINING_STEPS,
            learning_rate=play.learning_rate or LEARNING_RATE,
        )
        method.check(market)
        super().__init__(Setting.of(market, options.steps, kind, play.chi), method, options)
        self.play, self.damping = play, play.damping or DAMPING

    def start(self, learned: AgentNetwork | None) -> Assessment:
        """Play the stages asked for, or until the best responses clear or stop getting nearer."""
        assessment = super().start(learned)
        while self.stages and self._training_left() and (self.play.stages or self._is_nearing()):
            assessment = self._train(assessment, self.method.iterations)
        return assessment

    def _is_nearing(self) -> bool:
        errors = [stage.clearing_error for stage in self.stages]
        gaining = len(errors) < 3 or errors[-1] < (1 - self.damping / 3) * errors[-3]
        return gaining and errors[-1] > CLEARING_AIM * (self.options.rtol or Options.rtol)

    def _training_left(self) -> int:
        most = self.play.stages or max(int(STAGE_CAP * self.options.effort), 1)
        return (most - len(self.stages)) * self.method.iterations

    def _train(self, last: Assessment, length: int) -> Assessment:
        self.method = method = replace(self.method, frozen=self._damped_return())
        task = self._task(1.0, self.rng)
        self._descend(task, method.iterations)
        assessment = self._assess(None)
        stage = PlayedStage(*self._shortcomings(task), assessment.summed_epsilon)
        self.stages = Stages([*self.stages, stage])
        return assessment

    def _damped_return(self) -> Return:
        """Move towards the return under which the last responses, once cleared, regret least."""
        aged = [((1 - self.damping) * weight, field) for weight, field in self.method.frozen]
        kept = [(weight, field) for weight, field in aged if weight > FORGOTTEN]
        return [*kept, (1 - sum(weight for weight, _ in kept), self._field())]

    def _shortcomings(self, task: Task) -> tuple[float, float]:
        """The terminal loss and the clearing error of the responses just learned."""
        with precision(self.options.dtype):
            batch = self.method.fresh(task, 0, 4 * self.method.paths(task))
            states = respond(self.training.weights, batch).states
        rates, misses = np.asarray(states.memo, float), np.asarray(states.rolled, float)[:, -1, 0]
        loss = np.mean(misses**2, axis=0).sum(axis=0) @ self.setting.scaled.units.price**2
        volume = float(np.linalg.norm(np.abs(rates).sum(axis=2)))
        return float(loss), float(np.linalg.norm(rates.sum(axis=2)) / max(volume, 1e-300))
