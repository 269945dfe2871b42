"""Stages of training, each followed by an assessment, until the tolerance is met."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from feynkac.control.allowances import widen_if_unconverged
from feynkac.control.assessment import TRUSTED, Assessment
from feynkac.control.trainer import Trainer
from feynkac.core.errors import DivergenceError
from feynkac.core.history import Record

FIRST_STAGE = 300
# Both grow with `effort`. Sampling is counted in batches read.
TRAINING_CAP, SAMPLING_CAP = 10_000, 8_000
ATTEMPTS = 3
# An error bar this many times the size of the costs means that there is no answer to give.
RUNAWAY = 30
# The value is flat at the optimum, so a policy can meet the tolerance and still be several per
# cent off. Until this many steps, training goes on while the shortfall exceeds this share of it.
POLISH_STEPS, POLISHED = 800, 0.04
TRIAL_STEPS = 3 * FIRST_STAGE
"""After this many steps, a restart ends unless it improves on the incumbent."""


def attempted[State](
    trainer: Trainer,
    stage: Callable[[float], tuple[State, Any, Any]],
    pace: float,
    before: Assessment | None,
) -> tuple[State, Assessment]:
    """Run `stage(pace)`, which gives its state, a policy and its critic's weights.

    A stage that does harm is tried again with smaller steps.
    """
    outcomes = []
    for attempt in range(ATTEMPTS):
        try:
            state, policy, weights = stage(pace * 3.0**-attempt)
            after = Assessment.of(trainer, policy, weights)
        except DivergenceError:
            continue
        if np.any(
            after.estimate.error > RUNAWAY * (after.size + trainer.scales.spread[after.seats])
        ):
            continue
        outcomes.append((state, after))
        if after.badness <= (30 * max(before.badness, 1) if before else np.inf):
            break
    if not outcomes:
        raise DivergenceError(
            "training diverged, even at smaller steps. Check `sense` and that the optimal value is "
            "finite. Bounding the actions with Box(low, high) usually helps, as does a shorter "
            "horizon if the system is unstable, or stating an action as a share of a state that "
            "must stay positive"
        )
    state, after = min(outcomes, key=lambda outcome: outcome[1].badness)
    record(trainer, "audit", after)
    return state, after


def record(trainer: Trainer, stage: str, assessment: Assessment) -> None:
    """Report the first player's estimate, and the largest gain."""
    estimate = assessment.estimate
    value, error = trainer.host.sign * estimate.value[0], estimate.error[0]
    epsilon = float(assessment.gain.max())
    trainer.recorder(Record(stage, trainer.step, value=value, error=error, epsilon=epsilon))


def settled(trainer: Trainer, assessment: Assessment, steps: int, last: bool) -> Assessment | None:
    """The finished assessment, or None if `steps` more steps of training are the better buy."""
    step_count = trainer.step - trainer.initial_step
    unpolished = step_count < POLISH_STEPS and assessment.shortfall > POLISHED
    if not last and (unpolished or not assessment.is_promising):
        return None
    cap = SAMPLING_CAP * trainer.options.effort
    finished = assessment.finished(cap if last else min(cap, 0.8 * steps))
    if last:
        finished = widen_if_unconverged(finished)
    record(trainer, "correct", finished)
    return finished if last or finished.converged else None


def to_tolerance[State](
    trainer: Trainer,
    stage: Callable[[State, int, float], tuple[State, Any, Any]],
    state: State,
    fixed_steps: int | None,
    warm: Assessment | None,
    incumbent_cost: float,
) -> Assessment:
    """Run `stage(state, steps, slowing)` with doubling lengths, after any `warm` pilot.

    At the work limit, return the stage with the narrowest error bar. Stop early if the policy's
    cost stays above `incumbent_cost`.
    """
    left = step_limit = fixed_steps or max(int(TRAINING_CAP * trainer.options.effort), 1)
    steps, assessment, best, slowing = fixed_steps or FIRST_STAGE, warm, warm, 1.0
    while True:
        steps = min(steps, left)
        if assessment and best:
            if step_limit - left >= TRIAL_STEPS and best.cost[0] > incumbent_cost:
                return widen_if_unconverged(best.extended(TRUSTED))
            if done := settled(trainer, assessment if steps else best, steps, steps == 0):
                return done
        state, assessment = attempted(trainer, partial(stage, state, steps), slowing, assessment)
        best = best if best and best.badness < assessment.badness else assessment
        left, steps, slowing = left - steps, 2 * steps, 0.7 * slowing
