"""One solve from one point: survey, then train and audit in turns until the tolerance is met."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from feynkac.core.errors import DivergenceError
from feynkac.core.history import Record, Recorder
from feynkac.core.options import Options
from feynkac.core.precision import on_host, precision
from feynkac.core.randomness import stream
from feynkac.core.switch_times import find_switch_times
from feynkac.core.training import Training, train
from feynkac.fbsde.audit import NETWORK, Audit, coarser, get_reported_estimate
from feynkac.fbsde.branches.selection import BranchSet, find_branches
from feynkac.fbsde.field import Field, Network
from feynkac.fbsde.frozen import Frozen, Point
from feynkac.fbsde.learning import Batches, rollout_loss
from feynkac.fbsde.methods import AbstractRolloutMethod, get_descent_options
from feynkac.fbsde.movement import LEAST_MAGNITUDE
from feynkac.fbsde.problem import CoupledFBSDE
from feynkac.fbsde.solvability import check_z_equation
from feynkac.fbsde.survey import Survey, blank_field

TRAINING_CAP = 8
"""Training steps, in multiples of the method's `iterations`, before `effort`."""
TRAINING_GRIDS = (16, 32, 64, 128)
"""A named scheme with more steps than these is trained in continuous time, and audited as asked."""
CHEAP_SAMPLE = 512
"""Batches times steps that cost less than another round of training."""
VALUE_AIM, Z_AIM = 3.0, 20.0
"""The surfaces' errors, in multiples of `rtol`, that are worth a second round of training."""
NEARLY_EXACT = 3e-3
MISJUDGED = 4.0
"""The factor by which the first survey's spreads may be off before the network is made anew."""
SINGLE_PRECISION_RANGE = 100.0


def select_best_stage(stages: list[Audit]) -> Audit:
    """Return the stage with the least error that sampling cannot reduce."""
    magnitude = np.median([stage.movement.magnitude for stage in stages], axis=0)

    def measure_error(stage: Audit) -> tuple[bool, float]:
        error = np.max(stage.estimate.parts[NETWORK] / magnitude)
        return bool(np.isinf(get_reported_estimate(stage).error).any()), float(error)

    return min(stages, key=measure_error)


class Run:
    """The state of one solve. `steps` is the number left of a named scheme, or None."""

    def __init__(
        self,
        problem: CoupledFBSDE,
        method: AbstractRolloutMethod,
        point: Point,
        options: Options,
        recorder: Recorder,
    ) -> None:
        self.problem, self.method, self.point = problem, method, point
        self.options, self.recorder = options, recorder
        self.rng = stream(options.seed, 0)
        self.steps = options.steps and round(options.steps * (1 - point.time / problem.horizon))
        self.trains_named = bool(self.steps and self.steps <= TRAINING_GRIDS[-1])
        self.free_z = self.trains_named or not method.second_order
        self.training, self.rounds = Training(None), 0

    def solve(self, warm: Field | None = None) -> Audit:
        """Return the audit of the best stage. `warm` is a field of this problem to go on from."""
        audit = self._run_stages(warm)
        if audit.met and self.problem.diffusion_reads_z:
            # An inaccurate field could fail this test where the solution does not.
            walk = coarser(audit.frozen).wander(stream(self.options.seed, 7), self.point)
            times = walk.times.repeat(walk.x.shape[1])
            check_z_equation(audit.frozen.field, times, walk.x.reshape(len(times), -1))
        return audit

    def recheck(self, known: Audit) -> Audit | None:
        """Audit the fields of another solve at this one's point, if they are good enough there."""
        frozen = replace(known.frozen, switch_times=self._switch_times)
        try:
            with np.errstate(all="ignore"):
                audit = Audit.pilot(frozen, self.point, known.pace, self.options, 3)
                if audit.share(NETWORK) > 0.5 and not audit.met:
                    return None
                audit = self._check_branches(audit).finished()
        except DivergenceError:
            return None
        return audit if audit.is_converged else None

    @cached_property
    def _switch_times(self) -> tuple[float, ...]:
        """A named scheme reads the coefficients only at its own nodes."""
        if self.steps:
            return ()
        problem = self.problem
        functions = (problem.drift, problem.diffusion, problem.driver)
        found = find_switch_times(functions, problem.parameters, self.point.time, problem.horizon)
        return tuple(found.nodes.tolist())

    @cached_property
    def _branches(self) -> BranchSet | None:
        rng = stream(self.options.seed, 5)
        return find_branches(self.problem, self.point, self._switch_times, rng)

    def _run_stages(self, warm: Field | None) -> Audit:
        audit = self._start(warm)
        cap = max(int(TRAINING_CAP * self.method.iterations * self.options.effort), 1)
        stages = [audit] if audit else []
        while (left := cap - self.training.step) > 0:
            if audit and audit.is_limited_by_branches:
                return audit
            if audit and not self._wants_training(audit):
                stages[-1] = audit = self._recorded(audit.finished())
                if audit.met:
                    return audit
            if self.training.step:
                self._look_again()
            self._train(min(left, max(self.training.step, self.method.iterations)))
            if audit := self._pilot():
                stages.append(audit)
        if not stages:
            raise DivergenceError(
                "the learned fields steer paths to non-finite numbers. The FBSDE may have no "
                "solution over this horizon: shorten it, raise `effort`, or use FeedbackBSDE() "
                "with a control_variate of your own"
            )
        return self._recorded(select_best_stage(stages).finished())

    def _check_branches(self, audit: Audit) -> Audit:
        if self._branches is None:
            return audit
        walk = coarser(audit.frozen).wander(stream(self.options.seed, 6), self.point)
        return replace(audit, branches=self._branches.check_paths(walk))

    def blank_field(self) -> Field:
        """An untrained field for this run."""
        return blank_field(self.problem, self.method, *self.point, self.free_z, self.rng)

    def _start(self, warm: Field | None) -> Audit | None:
        """Find the scales, and audit at once a field that may need no training."""
        carried = self._carried_over(warm) if warm else None
        self.survey, self.rounds = carried or self._first_survey(), int(bool(carried))
        self.field = self.survey.field
        self._check_terminal_z(self.field, self.survey.walk.x[-1])
        self.training = Training(self.field.network)
        promising = np.median(self.field.scales.size - NEARLY_EXACT * self.survey.magnitude) <= 0
        return self._pilot() if carried or promising else None

    def _first_survey(self) -> Survey:
        blank = self.blank_field()
        try:
            return Survey.first(blank, self.method, self.steps, self.rng, self._branches)
        except DivergenceError:
            self._check_terminal_z(blank, self.point.x[None])
            raise

    def _check_terminal_z(self, field: Field, states: np.ndarray) -> None:
        check_z_equation(field, np.full(len(states), self.problem.horizon), states)

    def _carried_over(self, warm: Field) -> Survey | None:
        """None if the field is of no use here.

        Its size may be too small for what is left to learn, or so large as to loosen the tolerance.
        It may also follow another branch than the best one.
        """
        try:
            survey = Survey.again(warm, self.point, self.steps, self.rng)
        except DivergenceError:
            return None
        if self._branches and not self._branches.is_best_visited(survey.walk):
            return None
        size = warm.scales.size
        if np.any(survey.field.scales.size > MISJUDGED * size):
            return None
        sets_the_tolerance = size * LEAST_MAGNITUDE > survey.magnitude
        if sets_the_tolerance.any():
            fitting = self._first_survey().field.scales.size
            if np.any(sets_the_tolerance & (size > MISJUDGED * fitting)):
                return None
        return replace(survey, field=warm)

    def _wants_training(self, audit: Audit) -> bool:
        rtol, movement = max(self.options.rtol, Options.rtol), audit.movement
        # Where u is flat, the relative error of Z is near 1 however small the error is.
        is_z_felt = np.any(movement.changes.z * self.field.span**0.5 > rtol * movement.magnitude)
        rough = movement.value_error > VALUE_AIM * rtol
        rough = rough or bool(is_z_felt and movement.z_error > Z_AIM * rtol)
        costly = (audit.batches_needed - audit.batches) * audit.frozen.steps > CHEAP_SAMPLE
        return audit.share(NETWORK) > 0.5 or ((rough or costly) and self.rounds < 2)

    def _look_again(self) -> None:
        """Trained fields steer other paths than the control variate did."""
        try:
            survey = Survey.again(self.field, self.point, self.steps, self.rng)
        except DivergenceError:
            return
        old, new = self.field.scales, survey.field.scales
        self.survey = survey
        if self.rounds == 1 and np.abs(np.log(new.spread / old.spread)).max() > np.log(MISJUDGED):
            size = np.maximum(np.minimum(old.size, 2 * survey.magnitude), new.size)
            network = Network.random(self.rng, self.problem, self.method.width, self.free_z)
            self.field = replace(self.field, scales=new._replace(size=size), network=network)
            self.training = Training(network, None, self.training.step)

    @property
    def _grid(self) -> int:
        """Steps of the training paths: short enough to be stable."""
        if self.steps and self.trains_named:
            return self.steps
        wanted = max(self.survey.pace * self.field.span, 0 if self.method.second_order else 32)
        return next((grid for grid in TRAINING_GRIDS if grid >= wanted), TRAINING_GRIDS[-1])

    def _train(self, length: int) -> None:
        method, field, scales = self.method, self.field, self.field.scales
        # Differences of large numbers would drown in single precision.
        ranges = (np.abs(scales.centre) / scales.spread, self.survey.magnitude / scales.size / 20)
        drowns = max(ratios.max() for ratios in ranges) > SINGLE_PRECISION_RANGE
        with precision("float64" if drowns else self.options.dtype):
            continuous, states = not self.trains_named, self.survey.states
            batches = partial(Batches, field, method, self._grid, continuous, self.point.x, states)
            self.training = train(
                rollout_loss,
                lambda step: batches(stream(self.options.seed, 4, step)),
                self.training,
                steps=length,
                recorder=self.recorder,
                **get_descent_options(method, method.learning_rate / (1 + self.rounds)),
            )
        self.field = on_host(replace(field, network=self.training.weights))
        self.rounds += 1

    def _pilot(self) -> Audit | None:
        """None if the audit diverges, which more training may still mend."""
        pace = self.survey.pace
        steps = self.steps or max(2 * self._grid, 2 * int(min(pace * self.field.span, 512)))
        frozen = Frozen(self.field, steps, not self.steps, self._switch_times)
        try:
            with np.errstate(all="ignore"):
                audit = Audit.pilot(frozen, self.point, pace, self.options, 1, self.rounds)
                return self._recorded(self._check_branches(audit))
        except DivergenceError:
            return None

    def _recorded(self, audit: Audit) -> Audit:
        value, error = float(audit.estimate.value[0]), float(get_reported_estimate(audit).error[0])
        self.recorder(Record("audit", self.training.step, value=value, error=error))
        return audit
