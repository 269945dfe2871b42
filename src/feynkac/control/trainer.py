"""Training actors and critics: feeding each loss its batches."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from feynkac.control.losses import Rows, Shocks, evaluation_loss, iteration_loss, pathwise_loss
from feynkac.control.networks import Actor, Critic, Policy
from feynkac.control.pacing import paced_optimiser
from feynkac.control.paths import GROUP, GROUPS, TIMES, Grid, Paths, Start, walk
from feynkac.control.residuals import Equation
from feynkac.control.scales import Ranges, Scales, Seating
from feynkac.control.survey import Survey, exploring_offsets
from feynkac.control.system import System
from feynkac.core.history import Record, Recorder
from feynkac.core.optimisers import Portable
from feynkac.core.options import Options
from feynkac.core.randomness import draw_seed, stream
from feynkac.core.training import DEFAULT_OPTIMISER, Draws, Loss, Training, train

LONGEST_ROLLOUT = 256
PATHWISE_BATCH = 64
BOLDNESS = 0.3
SEATS_AT_ONCE = 4
_SURVEY, _TRAINING = 20, 21


class Trainer:
    """The state of one solve's training. `survey` and `scales` are set by `adopt`."""

    survey: Survey
    scales: Scales

    def __init__(
        self,
        system: System,
        seating: Seating | None,
        width: int,
        options: Options,
        recorder: Recorder,
    ) -> None:
        self.host, self.system = system, jax.device_put(system)
        self.seating, self.width, self.options, self.recorder = seating, width, options, recorder
        self.rng = stream(options.seed, _SURVEY)
        self.step = 0
        self.initial_step = 0
        """The steps that preceded the current restart."""
        recorder(Record("survey", 0, 0.0))

    def adopt(self, policy: Policy, ranges: Ranges, boldness: float = BOLDNESS) -> Survey:
        """Take the scales of a policy's paths."""
        self.survey = Survey.of(self.system, policy, ranges, self.seating, boldness, self.rng)
        self.scales = self.survey.scales
        return self.survey

    def fresh_critic(self) -> Critic:
        """An untrained critic."""
        return Critic.random(self.rng, self.scales, self.width, self.survey.anchored)

    def equation(self, weights: Any) -> Equation:
        """The equation whose critic has these weights."""
        steps = self.options.steps
        critic = Critic(self.scales, weights, self.survey.anchored)
        return jax.device_put(Equation(self.system, critic, steps and self.host.horizon / steps))

    @property
    def grid(self) -> Grid:
        """The grid of training paths."""
        return self.survey.grid._replace(steps=self.options.steps or 0)

    @property
    def needs_double_precision(self) -> bool:
        """Whether float32 rounding would swallow the motion of states, actions or costs."""
        survey, ranges = self.survey, self.scales.ranges
        widths = survey.point.std(axis=(0, 1))
        faint = (widths > 0) & (widths < 2e-3 * np.abs(survey.point.mean(axis=(0, 1))))
        faint_actions = ranges.scale < 1e-3 * np.abs(ranges.centre)
        resolution = min(self.options.rtol or np.inf, (self.options.steps or 1) ** -1 * 0.02)
        faint_costs = self.scales.spread < 1e-3 * survey.size
        return bool(faint.any() or faint_actions.any() or faint_costs.any() or resolution < 3e-5)

    def iterate(
        self, training: Training, steps: int, rate: float, rivals: Policy | None = None
    ) -> Training:
        """Improve (actor, critic) weights together, against `rivals` if there are others."""
        scales = jax.device_put(self.scales)
        draws = self.rows(training.weights[1], lambda both: rivals or Actor(scales, both[0]))
        optimiser = paced_optimiser(self.scales)
        return self.train(iteration_loss, draws, training, steps, rate, optimiser)

    def evaluate(self, training: Training, policy: Policy, steps: int, rate: float) -> Training:
        """Fit a critic's weights to a fixed policy."""
        policy = jax.device_put(policy)
        draws = self.rows(training.weights, lambda _: policy)
        return self.train(evaluation_loss, draws, training, steps, rate)

    def descend(
        self, training: Training, critic: Critic, length: int, steps: int, rate: float
    ) -> Training:
        """Move an actor's weights down the simulated cost of paths of `length` steps."""
        draws = self.shocks(Actor(self.scales, training.weights), critic, length)
        return self.train(pathwise_loss, draws, training, steps, rate)

    def shocks(self, actor: Actor, critic: Critic | None, length: int) -> Draws:
        """Batches of mirrored noise, for paths of `length` steps that are differentiated."""
        host, (actor, critic) = self.host, jax.device_put((actor, critic))

        def draw(_: Any, step: int) -> Shocks:
            rng = stream(self.options.seed, _TRAINING, step)
            points = self.survey.starts(host.x0, rng).reshape(-1, host.dimension)
            seats = rng.permutation(max(host.players, PATHWISE_BATCH)) % host.players
            normals = rng.standard_normal((PATHWISE_BATCH // 2, length, host.noises), np.float32)
            half = points[: len(normals)], seats[: len(normals)].astype(np.int32)
            mirrored = (
                np.concatenate(x) for x in zip((*half, normals), (*half, -normals), strict=True)
            )
            return Shocks(self.system, actor, critic, *mirrored)

        return lambda _: draw

    def train(
        self,
        loss: Loss,
        draws: Draws,
        training: Training,
        steps: int,
        rate: float,
        optimiser: Portable = DEFAULT_OPTIMISER,
    ) -> Training:
        """Every call draws batches of its own, and counts on from the last."""
        training = replace(training, step=self.step)
        self.step += steps
        return train(
            loss,
            draws,
            training,
            steps=steps,
            learning_rate=rate,
            recorder=self.recorder,
            optimiser=optimiser,
        )

    def seats(self, times: int, rng: np.random.Generator) -> np.ndarray:
        """The players to train at each of several times, in turn. A symmetric game needs one."""
        count = times * min(self.scales.heads, SEATS_AT_ONCE)
        return np.resize(rng.permutation(self.host.players), count).astype(np.int32)

    def rows(self, weights: Any, policy_for: Callable[[Any], Policy]) -> Draws:
        """Batches of points on the paths of `policy_for(weights)`. One walk serves GROUPS steps."""
        equation, horizon = self.equation(weights), self.host.horizon

        def draw(waiting: list[tuple[Paths, int]], weights: Any, step: int) -> Rows:
            rng = stream(self.options.seed, _TRAINING, step)
            if not waiting:
                paths = self._training_paths(policy_for(weights), rng)
                waiting.extend((paths, group) for group in range(GROUPS))
            paths, group = waiting.pop()
            seats = self.seats(TIMES, rng)
            rows = np.arange(len(seats)) * TIMES // len(seats)
            fields = (paths.time, paths.weight, paths.point, paths.action)
            time, weight, point, action = (field[group, rows] for field in fields)
            last = paths.last_point[np.arange(len(seats)) % GROUPS]
            share = weight * (TIMES / len(seats) / horizon)
            return Rows(equation, time, share, seats, point, action, last, draw_seed(rng))

        return lambda _: partial(draw, [])

    def _training_paths(self, policy: Policy, rng: np.random.Generator) -> Paths:
        """Paths that explore. One that left the finite numbers is replaced by a neighbour."""
        points = self.survey.starts(self.host.x0, rng)
        offset = exploring_offsets(self.scales.ranges, BOLDNESS, rng)
        start = Start.of(self.host, rng, points, offset=offset)
        paths = walk(self.system, policy, self.grid, start, draw_seed(rng))
        sound = paths.sound & (
            np.isfinite(paths.payoff).all(axis=(1, 3)) | (not self.survey.anchored)
        )
        if sound.all():
            return paths
        kept = np.where(
            sound, np.arange(GROUP), np.argmax(sound * rng.random(sound.shape), 1)[:, None]
        )
        return paths._replace(
            point=np.take_along_axis(paths.point, kept[:, None, :, None], axis=2),
            action=np.take_along_axis(paths.action, kept[:, None, :, None, None], axis=2),
            last_point=np.take_along_axis(paths.last_point, kept[:, :, None], axis=1),
        )
