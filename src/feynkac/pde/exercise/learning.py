"""Learn: regress the continuation value on what its own rule goes on to earn."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.functions import Parameters
from feynkac.core.processes import AbstractProcess
from feynkac.core.randomness import draw_seed, stream
from feynkac.pde.candidate import Weights
from feynkac.pde.exercise.network import Continuation, Inputs, inputs_at
from feynkac.pde.exercise.walking import ROWS, Trace, Walker, paths_in_trace, starting_points
from feynkac.pde.learning import LARGEST_MISS
from feynkac.pde.origin import Origin

POINTS = 1024
"""In a batch: half anywhere along the paths, and half where the rule is in doubt."""
DOUBTFUL_SAY = 10.0
USUAL_REUSE, MOST_REUSE = 8, 24
"""Steps for which one set of paths serves: more on fine grids, whose paths are dear."""
MARTINGALE_MEMORY = 0.6
BETWEEN_DATES = 4


class Lessons(NamedTuple):
    """Points of paths, with what the network should give there."""

    time: Any
    point: Any
    spacing: Any
    span: Any
    normal: Any
    base: Any
    value: Any
    martingale: Any
    steps: Any
    """Of the point's path, which makes the martingale's loss the variance of a whole path."""


class Batch(NamedTuple):
    """It leaves out the problem's functions, so that problems share one compiled step."""

    network: Continuation
    """Only its scales."""
    process: AbstractProcess
    parameters: Parameters
    lessons: Lessons
    inputs: Inputs


def continuation_loss(weights: Weights, batch: Batch) -> Array:
    """Least squares for the value and the martingale, with targets held: policy iteration."""
    network = replace(batch.network, weights=weights)
    directions = network.directions()

    def misses(lesson: Lessons, inputs: Inputs) -> Array:
        t, u = lesson.time, lesson.point
        guess = network.reading(directions, t, u, inputs)
        if lesson.base is not None:
            value, slope = lesson.base
            guess = guess._replace(value=guess.value + value, slope=guess.slope + slope)
        loading = batch.process.loading(batch.parameters, t, u)
        martingale = network.martingale(directions, guess, loading, lesson.span, lesson.normal)
        return jnp.stack([guess.value - lesson.value, martingale - lesson.martingale])

    miss = jax.vmap(misses)(batch.lessons, batch.inputs) / network.scales.spread
    # Beyond the largest miss, a point pulls no harder.
    pull = jax.lax.stop_gradient(jnp.clip(miss, -LARGEST_MISS, LARGEST_MISS))
    squares = pull * (2 * miss - pull)
    say = np.repeat([1.0, DOUBTFUL_SAY], POINTS // 2)
    return jnp.mean(say * squares[:, 0] + batch.lessons.steps * squares[:, 1])


class Teacher:
    """Draws batches. One set of paths serves several steps, since each path has many points."""

    def __init__(self, walker: Walker, origin: Origin, *seed: int) -> None:
        self._walker, self._origin, self._seed = walker, origin, seed
        left_out: dict[str, Any] = dict.fromkeys(("weights", "base", "problem"))
        self._frame = replace(walker.rule, **left_out)
        self._lessons: Any = None
        self._doubt = np.zeros(0)
        self._uses_left = 0

    def __call__(self, weights: Weights, step: int) -> Batch:
        rng = stream(*self._seed, step)
        if self._uses_left == 0:
            self._renew(weights, rng)
        self._uses_left -= 1
        anywhere = rng.integers(0, len(self._doubt), POINTS // 2)
        doubtful = np.searchsorted(self._doubt, rng.random(POINTS // 2) * self._doubt[-1])
        rows = np.concatenate([anywhere, doubtful])
        lessons, problem = jax.tree.map(lambda x: x[rows], self._lessons), self._walker.rule.problem
        inputs = _inputs(problem, lessons.spacing, lessons.time, lessons.point)
        parameters = {} if problem.process.exact else problem.parameters
        return Batch(self._frame, problem.process, parameters, lessons, inputs)

    def _renew(self, weights: Weights, rng: np.random.Generator) -> None:
        walker = replace(self._walker, network=replace(self._walker.rule, weights=weights))
        problem, walkers = walker.problem, [walker]
        if problem.is_american and not walker.explicit:
            walkers += [replace(walker, times=walker.times[::factor]) for factor in (2, 4)]
        elif not walker.explicit:
            steps = rng.choice(walker.steps, min(BETWEEN_DATES, walker.steps), replace=False)
            between = np.diff(walker.times)[steps] * rng.uniform(0.05, 0.95, len(steps))
            times = np.sort(np.append(walker.times, walker.times[steps] + between))
            walkers = [replace(walker, times=times)]
        u = starting_points(problem, self._origin, paths_in_trace(walker, ROWS), rng)
        parts = [_lessons(w, w.trace(u, draw_seed(rng))) for w in walkers]
        self._lessons, doubt = jax.tree.map(lambda *x: np.concatenate(x), *parts)
        self._doubt = np.cumsum(doubt)
        most = min(max(walker.steps // 5, USUAL_REUSE), MOST_REUSE)
        self._uses_left = min(math.ceil(len(doubt) / POINTS / 2), most)


_inputs = jax.jit(jax.vmap(inputs_at, (None, 0, 0, 0)))


def _lessons(walker: Walker, trace: Trace) -> tuple[Lessons, np.ndarray]:
    """One row for each point, and how much in doubt the rule is there."""
    steps, shape = trace.steps, trace.steps.reward.shape
    value_miss, martingale_miss = (
        steps.lesson.income + steps.lesson.growth * trace.returns(trace.by_rule, memory)[1]
        for memory in (1.0, MARTINGALE_MEMORY)
    )
    lessons = Lessons(
        time=np.broadcast_to(trace.times[:-1, None], shape),
        point=trace.points[:-1],
        spacing=np.broadcast_to(np.diff(trace.times)[:, None], shape),
        span=steps.move.span,
        normal=steps.move.normal,
        base=steps.base,
        value=steps.move.value + value_miss,
        martingale=steps.move.martingale + martingale_miss,
        steps=np.full(shape, float(walker.steps)),
    )
    margin = np.abs(steps.expected - steps.reward)
    at_stake = walker.dates[:, None] & (steps.reward > float(walker.network.floor))
    at_stake[0] = False
    near = np.quantile(margin[at_stake], 0.2) if at_stake.any() else 0.0
    closeness = np.nan_to_num(1 / (1 + (margin / (near + 1e-30)) ** 2))
    doubt = at_stake * closeness * np.where(trace.alive, 1.0, 0.3) + 1e-4
    # A path that has left the finite numbers teaches nothing, unless all have: that is divergence.
    sound = np.isfinite(value_miss + martingale_miss)
    return jax.tree.map(lambda x: x[sound | ~sound.any()], (lessons, doubt))
