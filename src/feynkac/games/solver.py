"""Deep fictitious play: at each stage every player answers the others' last policies."""

from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import jax
import numpy as np

from feynkac.control.allowances import add_final_allowances
from feynkac.control.assessment import POLICY, Assessment
from feynkac.control.basins.restarts import InitialState, train_with_restarts
from feynkac.control.networks import Actor
from feynkac.control.opening import opening
from feynkac.control.ranges import Prospector
from feynkac.control.stages import TRAINING_CAP, attempted, record, settled
from feynkac.control.trainer import Trainer
from feynkac.core.fictitious_play import FictitiousPlay
from feynkac.core.history import Recorder
from feynkac.core.options import Options
from feynkac.core.precision import in_enough_precision
from feynkac.core.results import checked_warm_start
from feynkac.core.training import Training
from feynkac.games import bsde
from feynkac.games.problem import Game
from feynkac.games.solution import GameSolution, Stage

FIRST_STAGE, GROWTH = 150, 1.3
LEARNING_RATE, SLOWING = 0.015, 0.8
# Play ends early once this many stages in a row have failed to halve the best error bar.
MAX_STALLED_STAGES = 5
SLOWEST_CONTRACTION = 0.9
MAX_UNCONTRACTED_ERROR = 3.0
"""In tolerances. A larger change of the costs has no error bar unless the stages contract."""

State = tuple[Training, Training | None]
"""The actor with its critic, and the further critic that assesses a BSDE solver's policies."""


def solve_game(game: Game, method: Any, options: Options, warm_start: Any) -> GameSolution:
    """See `feynkac.solve`."""
    method = method or FictitiousPlay()
    checked_warm_start(warm_start, GameSolution, "a game's solution")
    recorder = Recorder(options.progress)

    def run(options: Options) -> tuple[Assessment, list[Stage]]:
        trainer = Trainer(game, game.seating, method.width, options, recorder)
        ranges = Prospector(game, game.seating, method.width, trainer.rng).ranges()[0]
        warm, iterating = warm_start._assessment if warm_start else None, method.solver != "bsde"
        initial = InitialState(*opening(trainer, ranges, warm, iterating))
        assessment, stages = train_with_restarts(trainer, initial, partial(_play, trainer, method))
        return add_final_allowances(assessment), stages

    assessment, stages = in_enough_precision(run, options)
    solution = GameSolution(
        game, method, options, recorder.history, tuple(stages), _assessment=assessment
    )
    solution._warn_unless_converged()
    return solution


def _play(
    trainer: Trainer, method: FictitiousPlay, initial: InitialState
) -> tuple[Assessment, list[Stage]]:
    """Return the first stage that converges, or else the one with the narrowest error bars."""
    actor, critic, before, _ = initial
    judge = Training(critic.weights) if method.solver == "bsde" else None
    state: State = Training((actor.weights, critic.weights)), judge
    cap = trainer.step + TRAINING_CAP * trainer.options.effort
    damping, stages, bars = method.damping or 1.0, [], []
    moves: list[float] = []
    best: tuple[Assessment, bool] | None = None
    for number in count(1):
        steps = method.training_steps or int(FIRST_STAGE * GROWTH ** (number - 1))
        rate = (method.learning_rate or LEARNING_RATE) * max(SLOWING ** (number - 1), 0.2)
        stage = partial(_stage, trainer, method, state, steps, damping)
        (state, loss), after = attempted(trainer, stage, rate, before)
        unsettled = 10 * after.aim
        if before:
            moved = after.moved_since(before)
            moves.append(float(np.max(moved / after.aim)))
            unsettled = moved * _moves_to_come(moves, damping)
        has_error_bar = _is_contracting(moves) or (
            max([after.shortfall, *moves[-1:]]) <= MAX_UNCONTRACTED_ERROR
        )
        after, before = replace(after, unsettled=unsettled), after
        stages.append(Stage(number, trainer.step, loss, after.gain[after.alike]))
        bars.append(after.badness)
        if best is None or bars[-1] <= min(bars):
            best = after, has_error_bar
        if method.damping is None and len(bars) > 2 and bars[-1] > max(bars[-3], 2):
            damping = max(damping / 2, 0.25)
        earlier, recent = bars[:-MAX_STALLED_STAGES], bars[-MAX_STALLED_STAGES:]
        stalled = bool(earlier) and min(recent) > min(earlier) / 2
        last = number == method.stages if method.stages else stalled or trainer.step + steps > cap
        if last:
            after, has_error_bar = best
        if (last or not method.stages) and (done := settled(trainer, after, steps, last)):
            if not (done.converged or has_error_bar):
                done = done.add_allowance(POLICY, np.full(len(done.seats), np.inf))
            record(trainer, "equilibrium", done)
            return done, stages
    raise AssertionError("the stages end by their cap")


def _is_contracting(moves: list[float]) -> bool:
    return len(moves) > 1 and moves[-1] < SLOWEST_CONTRACTION * moves[-2]


def _moves_to_come(moves: list[float], damping: float) -> float:
    """In units of the last: best responses near the equilibrium as a geometric series does."""
    is_seen = len(moves) > 1 and moves[-2] > 0.5
    ratio = min(moves[-1] / moves[-2], SLOWEST_CONTRACTION) if is_seen else 0.0
    return max(ratio / (1 - ratio), 1 / (2 * damping))


def _stage(
    trainer: Trainer, method: FictitiousPlay, state: State, steps: int, damping: float, rate: float
) -> tuple[tuple[State, float], Actor, Any]:
    (before, judge), scales = state, jax.device_put(trainer.scales)
    rivals = jax.device_put(Actor(scales, before.weights[0]))
    if judge is None:
        after = trainer.iterate(before, steps, rate, rivals)
    else:
        after = bsde.respond(trainer, before, rivals, method.chi, steps, rate)
    loss = trainer.recorder.history[-1].loss or 0.0
    old, new = jax.device_get((before.weights[0], after.weights[0]))
    kept = jax.tree.map(lambda a, b: np.asarray(a + damping * (b - a), b.dtype), old, new)
    after, policy = replace(after, weights=(kept, after.weights[1])), Actor(scales, kept)
    if judge is not None:
        judge = trainer.evaluate(judge, policy, steps, rate)
    return ((after, judge), loss), policy, judge.weights if judge else after.weights[1]
