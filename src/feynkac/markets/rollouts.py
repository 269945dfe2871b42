"""Ji et al.'s Algorithms 1 and 2 on the equilibrium FBSDE, with the analytic control variates.

The return moves all marginal costs alike, and clearing fixes their common level. So Y is rolled
forward less its mean over the agents, and no return is needed.
"""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.errors import ProblemError
from feynkac.core.training import Draw, Loss
from feynkac.fbsde.methods import AbstractRolloutMethod
from feynkac.fbsde.rollout import State, roll
from feynkac.markets.field import Field
from feynkac.markets.game import cleared_trade
from feynkac.markets.guide import Guide
from feynkac.markets.market import Market
from feynkac.markets.methods import AbstractMarketMethod, Task, require_exogenous
from feynkac.markets.network import AgentNetwork, Hedges
from feynkac.markets.scaling import Model
from feynkac.markets.timetable import Stage, Timetable

POSITIONS_PER_BATCH = 1024
_CONTROL_VARIATES = {"auto": "stationary", None: "frictionless", 0: "frictionless", 1: "small-cost"}


class Course(NamedTuple):
    """A game to roll through: its K + 1 `stages` in order of time, and the K step `lengths`.

    A game with fewer steps is padded with empty ones, so that it compiles nothing new.
    """

    model: Model
    guide: Guide
    stages: Stage
    lengths: Any
    feedback: Any
    second_order: Any

    @property
    def size(self) -> Array:
        """The usual marginal cost of each asset."""
        usual = self.guide.stiffness(self.stages.take(0)) * self.guide.spread
        return jnp.sqrt(jnp.mean(usual**2, axis=0))

    def martingale(self, hedges: Hedges, later: Stage, held: Array, move: Array, h: Array) -> Array:
        """Z dW + Z2 (dW^2 - h) for one step: the control variate's Z, plus the network's."""
        model, guide, jump = self.model, self.guide, self.model.displacement(move)
        _, guided = jax.jvp(lambda x: guide.bids(model, later, x, 0 * move)[0], (held,), (jump,))
        first = hedges.own * jump + guide.spread * jnp.sqrt(guide.speed) * (hedges.first @ move)
        second = guide.spread * guide.speed * (hedges.second @ (move**2 - h))
        return guided + guide.stiffness(later) * (first + self.second_order * second)


class Batch(NamedTuple):
    """Brownian increments of shape (P, K, B)."""

    course: Course
    moves: Any


def rollout_loss(network: AgentNetwork, batch: Batch) -> Array:
    """The mean over the batch's paths."""
    course = batch.course
    model, field = course.model, Field(course.guide, network)

    def arrive(stage: Stage, x: Array, rolled: Array | None) -> State:
        quote = field.quote(model, stage, x, jnp.zeros(batch.moves.shape[2]))
        learned = _centred(quote.bids)
        return State(x, learned[None] if rolled is None else _centred(rolled), learned, quote)

    def advance(state: State, y: Array, given: tuple[Stage, Array, Array]) -> State:
        later, h, move = given
        held = state.x + h * cleared_trade(model, state.memo._replace(bids=y)).rate
        surprise = course.martingale(state.memo.hedges, later, held, move, h)
        rolled = state.rolled + h * model.risk_gradient(held) + surprise
        return arrive(later, held + model.displacement(move), rolled)

    def path(moves: Array) -> Array:
        return roll(
            advance,
            jnp.zeros_like,
            arrive(course.stages.take(0), model.start, None),
            (course.stages.take(np.s_[1:]), course.lengths, moves),
            shares=course.lengths / model.horizon,
            size=course.size,
            feedback=course.feedback,
        ).loss

    return jax.vmap(path)(batch.moves).mean()


@dataclass(frozen=True, kw_only=True, repr=False)
class RolloutTraining(AbstractMarketMethod):
    """`FeedbackBSDE` or `ShootingBSDE`, in the terms of a market."""

    rolls = True

    feedback: bool = True
    second_order: bool = True

    @classmethod
    def of(cls, method: AbstractRolloutMethod) -> RolloutTraining:
        """The same options."""
        options = {field.name: getattr(method, field.name) for field in fields(method)}
        if callable(given := method.control_variate):
            raise ProblemError(
                "control_variate must be an order or a name for a market; got a function"
            )
        options["control_variate"] = _CONTROL_VARIATES.get(given, given)
        return cls(feedback=method.feedback, **options)

    @property
    def loss(self) -> Loss:
        return rollout_loss

    def check(self, market: Market) -> None:
        name = "FeedbackBSDE" if self.feedback else "ShootingBSDE"
        require_exogenous(market, name, "it rolls only the marginal costs forward")

    def batches(self, task: Task) -> Draw:
        courses, paths = self.courses(task), self.paths(task)

        def draw(_: Any, step: int) -> Batch:
            course, lengths = courses[step % len(courses)]
            return Batch(course, np.sqrt(lengths)[:, None] * task.game.shocks(task.rng, paths))

        return draw

    def paths(self, task: Task) -> int:
        """The number in a batch."""
        affordable = POSITIONS_PER_BATCH // (task.game.steps * task.game.model.start.size)
        return self.batch_size or int(np.clip(affordable, 8, 64))

    def courses(self, task: Task) -> list[tuple[Course, np.ndarray]]:
        """The games to train on in turn, each with its step lengths on the host.

        For continuous time there are two. The network sees their steps, and extrapolates.
        """
        courses = []
        for timetable in stepped_timetables(task):
            left = np.maximum((timetable.steps or 0) - np.arange(task.game.steps + 1), 0)
            stages = timetable.stages.take(left)
            lengths, flags = -np.diff(stages.remaining), (self.feedback, float(self.second_order))
            course = Course(task.game.model, task.guide, stages, lengths, *map(np.array, flags))
            courses.append((jax.device_put(course), lengths))
        return courses


def stepped_timetables(task: Task) -> list[Timetable]:
    """Those of the task's timetables that have steps."""
    return [timetable for timetable in task.timetables if timetable.steps]


def _centred(bids: Array) -> Array:
    return bids - bids.mean(axis=-2, keepdims=True)
