"""One compiled step of many paths. The host strings steps together, and drops paths that stop."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from feynkac.core.compiling import program
from feynkac.pde.backward_euler import BackwardEuler
from feynkac.pde.continuous import ContinuousTime
from feynkac.pde.exercise.network import Continuation
from feynkac.pde.stretches import Affine, Grid, Held, Move, Start, Stretch, Surroundings


class Step(NamedTuple):
    """What paths meet at a node, and earn up to the next if they do not stop."""

    stops: Any
    """Whether the rule would stop, if this were a date."""
    reward: Any
    expected: Any
    """The candidate's continuation value."""
    value: Any
    lesson: Any
    move: Any
    """These three are as in `Stretch`."""
    base: Any
    """The value and slope of any candidate that the network adds to."""


class Draws(NamedTuple):
    """A step's random numbers."""

    normals: Any
    """Those of the whole step, of shape (normals_per_noise, m) for each path."""
    bridge: Any = None
    dice: Any = None
    """With a driver, the step is cut at a random time, where a Brownian bridge gives the path."""
    nudge: Any = None
    probing: Any = None
    """For the audit of a backward Euler scheme. See `Start`."""


class _OneStretch(ContinuousTime):
    length: Any

    def time(self, around: Surroundings, index: Array) -> Array:
        return around.start.time + index * self.length


class Moment(eqx.Module):
    """When a step is taken, and under which scheme."""

    times: Any
    """(3,): its start, its length, and 1 if the driver steers paths or else 0."""
    explicit: BackwardEuler | None


@program
def advance(network: Continuation, moment: Moment, u: Array, draws: Draws) -> tuple[Array, Step]:
    """The next points, and the step. Arrays have one row for each path."""
    network = replace(network, spacing=moment.times[1])
    return jax.vmap(partial(_advance, network, network.directions(), moment))(u, draws)


def _advance(
    network: Continuation, directions: Array, moment: Moment, u: Array, draws: Draws
) -> tuple[Array, Step]:
    problem, (t, h, steering), zero = network.problem, moment.times, jnp.zeros(())
    start = Start(t, u, zero, draws.nudge, draws.probing)
    around = Surroundings(problem, network, directions, Grid(1, steering=steering), start)
    held, index = Held.blank(problem, u), jnp.zeros((), int)
    if moment.explicit is not None:
        stretch, _ = moment.explicit.advance(around, index, u, held, draws.normals, zero)
    elif draws.dice is None:
        stretch = _plain(around, t, h, u, draws.normals)
    else:
        before, after = jnp.sqrt(draws.dice[1]), jnp.sqrt(1 - draws.dice[1])
        early = before * draws.normals + after * draws.bridge
        late = after * draws.normals - before * draws.bridge
        first, held = _OneStretch(h).advance(around, index, u, held, early, draws.dice)
        second, _ = _OneStretch(h).advance(around, index + 1, first.point, held, late, draws.dice)
        stretch = first.then(second)
    reward, base = problem.reward(t, u), network.base and network.base(t, u)
    stops = network.stops(reward, stretch.expected)
    step = Step(stops, reward, stretch.expected, stretch.value, stretch.lesson, stretch.move, base)
    return stretch.point, step


def _plain(around: Surroundings, t: Array, h: Array, u: Array, normals: Array) -> Stretch:
    """With no driver, the discount is exact and one move is enough."""
    problem, guess = around.problem, around.guess(t, u)
    loading, growth = problem.loading(t, u), jnp.exp(-problem.discount * h)
    predicted = around.martingale(guess, loading, h, normals[0])
    return Stretch(
        point=problem.process.step(u, problem.trend(t, u), jnp.zeros(()), loading, h, normals),
        value=Affine(-predicted, growth),
        lesson=Affine(-predicted - guess.value, growth),
        expected=guess.value,
        move=Move(h, normals[0], guess.value, predicted),
    )
