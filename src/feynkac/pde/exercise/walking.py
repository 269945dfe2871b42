"""Paths under a stopping rule, on one grid of times."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.batching import in_batches
from feynkac.core.randomness import Seed
from feynkac.pde.backward_euler import BackwardEuler
from feynkac.pde.exercise.importance import WidenedNoise
from feynkac.pde.exercise.network import Continuation
from feynkac.pde.exercise.stepping import Draws, Moment, Step, advance
from feynkac.pde.origin import Origin
from feynkac.pde.paths import BATCH
from feynkac.pde.problem import SemilinearPDE

ROWS = 512
"""Paths in each compiled call."""
LARGEST_TRACE = 16_000_000
"""Numbers that the points of a trace may hold."""


class Trace(NamedTuple):
    """Paths that go on to the horizon whatever the rule says. Time is the first axis."""

    times: np.ndarray
    points: np.ndarray
    steps: Step
    """One row fewer than `points`. Its `stops` is true only on dates after the first node."""
    payoff: np.ndarray

    def returns(self, stops: Any, memory: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """Samples of the continuation value at each node, and of the value at the next node.

        With a `memory` below one, later surprises fade in favour of the candidate.
        """
        steps, later = self.steps, self.payoff
        own, ahead = np.empty(steps.reward.shape), np.empty(steps.reward.shape)
        for node in reversed(range(len(own))):
            ahead[node] = later
            own[node] = steps.value.income[node] + steps.value.growth[node] * later
            kept = memory * own[node] + (1 - memory) * steps.expected[node]
            later = np.where(stops(node, kept), steps.reward[node], kept)
        return own, ahead

    def by_rule(self, node: int, continuation: np.ndarray) -> np.ndarray:
        """The rule's choice, for `returns`."""
        return self.steps.stops[node]

    @property
    def alive(self) -> np.ndarray:
        """Whether the rule has not stopped before each node."""
        return np.cumsum(self.steps.stops, axis=0) - self.steps.stops == 0


@dataclass(frozen=True)
class Walker:
    """A rule and a grid. No path stops at its first node: what is sampled is continuing."""

    problem: SemilinearPDE
    network: Continuation
    times: np.ndarray
    explicit: int | None
    """The steps of the backward Euler scheme, if that is what is solved."""
    merged: int = 1
    """Steps of the finest grid in each of this one's, with which it shares noise."""
    tail_basis: np.ndarray | None = None
    """The directions of noise that `draw_widened_noise` widens."""

    @property
    def steps(self) -> int:
        """Between its times."""
        return len(self.times) - 1

    @cached_property
    def dates(self) -> np.ndarray:
        """Whether each node but the last is an exercise date. A repeated time counts once."""
        return self.problem.exercisable(self.times[:-1]) & (np.diff(self.times) > 0)

    @cached_property
    def rule(self) -> Continuation:
        """The network for this grid's dates."""
        return jax.device_put(replace(self.network, spacing=np.diff(self.times).max()))

    def coarser(self, factor: int) -> Walker:
        """On every `factor`-th node."""
        return replace(self, times=self.times[::factor], merged=factor)

    def draw_widened_noise(
        self, path_count: int, fraction: float, rng: np.random.Generator
    ) -> WidenedNoise:
        """Draw noise for paths from the first node, on this grid and the coarser ones."""
        basis = np.zeros((0, self.problem.noises)) if self.tail_basis is None else self.tail_basis
        return WidenedNoise.draw(basis, self.times, self.dates, path_count, fraction, rng)

    def trace(
        self, u: np.ndarray, seed: Seed, steering: float = 1.0, widened: WidenedNoise | None = None
    ) -> Trace:
        """Record every node of paths from the points u."""
        noise, points, steps = _Noise(self, seed, None, widened), [u], []
        for node in range(self.steps):
            u, step = self._advance(node, u, noise.draws(node, np.arange(len(u))), steering)
            points.append(u)
            steps.append(step._replace(stops=(step.stops > 0) & self.dates[node] & (node > 0)))
        stacked = jax.tree.map(lambda *rows: np.stack(rows), *steps)
        return Trace(self.times, np.stack(points), stacked, self.payoff(u))

    def walk(
        self,
        u: np.ndarray,
        seed: Seed,
        first: Any = 0,
        coupled: bool = False,
        nudge: np.ndarray | None = None,
        widened: WidenedNoise | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """One sample of the continuation value from each point, and the steps that each took.

        Each path starts at its `first` node. If `coupled`, one seed gives each row the same noise
        from any start and on any coarser grid. A `nudge` makes the paths the audit's probes.
        """
        count, first = len(u), np.broadcast_to(first, len(u))
        u = u + nudge if nudge is not None and not self.explicit else np.array(u, float)
        value, growth, taken = np.zeros(count), np.ones(count), np.zeros(count, int)
        noise, going = _Noise(self, seed, count if coupled else None, widened), np.ones(count, bool)
        for node in range(first.min(), self.steps):
            rows = np.flatnonzero(going & (first <= node))
            draws, fresh = noise.draws(node, rows), first[rows] == node
            if not rows.size:
                continue
            if nudge is not None and self.explicit:
                draws = draws._replace(nudge=nudge[rows], probing=fresh)
            u[rows], step = self._advance(node, u[rows], draws, 1.0)
            stops = (step.stops > 0) & self.dates[node] & ~fresh
            value[rows] += growth[rows] * np.where(stops, step.reward, step.value.income)
            growth[rows] *= step.value.growth
            going[rows] = ~stops
            taken[rows] += 1
        if going.any():
            value[going] += growth[going] * self.payoff(u[going])
        return value, taken

    def payoff(self, u: np.ndarray) -> np.ndarray:
        """What the horizon pays."""
        return in_batches(partial(_payoff, self.rule.problem), ROWS, u)

    def _advance(
        self, node: int, u: np.ndarray, draws: Draws, steering: float
    ) -> tuple[np.ndarray, Step]:
        start, end = self.times[node : node + 2]
        scheme = BackwardEuler(self.explicit) if self.explicit else None
        moment = Moment(np.array([start, end - start, steering]), scheme)
        columns, structure = jax.tree.flatten(draws)

        def call(u: np.ndarray, *columns: np.ndarray) -> tuple[Array, Step]:
            return advance(self.rule, moment, u, jax.tree.unflatten(structure, columns))

        return in_batches(call, ROWS, u, *columns)


def paths_in_trace(walker: Walker, wanted: int) -> int:
    """As many as are wanted, if they fit in memory."""
    problem = walker.problem
    numbers = len(walker.times) * (problem.dimension + problem.noises + 12)
    return int(np.clip(LARGEST_TRACE // numbers, 16, wanted))


def starting_points(
    problem: SemilinearPDE, origin: Origin, count: int, rng: np.random.Generator
) -> np.ndarray:
    """At the origin, and over any region."""
    return np.vstack([origin.points(problem, rng) for _ in range(math.ceil(count / BATCH))])[:count]


@jax.jit
def _payoff(problem: SemilinearPDE, u: Array) -> Array:
    return jax.vmap(problem.payoff)(u)


class _Noise:
    """Each step's draws. With a `count`, rows that have stopped draw too, to keep their places."""

    def __init__(
        self, walker: Walker, seed: Seed, count: int | None, widened: WidenedNoise | None
    ) -> None:
        self._walker, self._count, self._widened = walker, count, widened
        self._steps, self._cuts = np.random.default_rng(np.asarray(seed)).spawn(2)

    def draws(self, node: int, rows: np.ndarray) -> Draws:
        walker, problem, dtype = self._walker, self._walker.problem, jnp.result_type(float)
        count = self._count or len(rows)
        shape = (count, problem.process.normals_per_noise, problem.noises)
        normals = self._steps.standard_normal((walker.merged, *shape), dtype)
        draws = Draws(normals.sum(axis=0) / walker.merged**0.5)
        if walker.explicit:
            still = np.zeros((count, problem.dimension), dtype)
            draws = draws._replace(nudge=still, probing=np.zeros(count, bool))
        elif problem.has_driver:
            bridge = self._cuts.standard_normal(shape, dtype)
            draws = draws._replace(bridge=bridge, dice=self._cuts.random((count, 2), dtype))
        draws = jax.tree.map(lambda x: x[rows], draws) if self._count else draws
        if self._widened is not None:
            steps = slice(node * walker.merged, (node + 1) * walker.merged)
            draws.normals[:, 0] = self._widened.substitute(draws.normals[:, 0], steps, rows)
        return draws
