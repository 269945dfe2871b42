"""The path simulator and the pointwise probe: the only compiled programs besides training."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.batching import in_batches
from feynkac.core.compiling import program
from feynkac.core.devices import batch_size
from feynkac.core.randomness import Seed, key_from, stored_normals
from feynkac.pde.candidate import Network, Payoff, finite_or_zero, payoff_input
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.schemes import Scheme
from feynkac.pde.stretches import BLOCKS, Affine, Grid, Held, Move, Start, Stretch, Surroundings

BATCH = batch_size(256)
"""Paths or points in every call, so that each program is compiled once."""


class Paths(NamedTuple):
    """A batch of paths. Fields have shape (BATCH, BLOCKS, ...), but for the last two."""

    time: Any
    point: Any
    weight: Any
    surprise: Affine
    """What the block adds to the candidate's prediction, and the factor on later surprises."""
    lesson: Affine
    """The same for the candidate's error at the block's start."""
    move: Move
    payoff_input: Any
    """Only on a jittered grid, which is the one that training reads."""
    last_point: Any
    value: Any
    """One unbiased sample of the linearised problem's value at the start."""


def starts(time: Any, point: Any, phase: Any = 0.0, nudge: np.ndarray | None = None) -> Start:
    """A batch of starts from anything that broadcasts to one. A nudge makes them probes."""
    point = np.broadcast_to(point, (BATCH, np.shape(point)[-1]))
    fields: tuple[Any, ...] = (
        np.broadcast_to(np.asarray(time, float), BATCH),
        point,
        np.broadcast_to(phase, BATCH),
        np.zeros(point.shape) if nudge is None else nudge,
        np.full(BATCH, nudge is not None),
    )
    return Start(*fields)


@program
def walk(
    problem: SemilinearPDE, network: Network, scheme: Scheme, grid: Grid, start: Start, seed: Seed
) -> Paths:
    """Simulate a batch. One seed gives the same noise from any start and for any `grid.hold`."""
    around = partial(Surroundings, problem, network, network.directions(), grid)
    moves = scheme.moves * grid.per_block
    shape = (problem.process.normals_per_noise, problem.noises)

    def cross_block(state: tuple[Array, Held], number: Array) -> tuple[Any, Stretch]:
        """A block is its moves joined into one."""

        def make_move(offset: Array, carry: tuple[Stretch, Held]) -> tuple[Stretch, Held]:
            def one(start: Start, block: Stretch, held: Held, draws: Array) -> tuple[Stretch, Held]:
                normals, dice = draws[2:].reshape(shape), (1 + jax.lax.erf(draws[:2] / 2**0.5)) / 2
                move, held = scheme.advance(around(start), index, block.point, held, normals, dice)
                return jax.tree.map(partial(jnp.where, offset == 0), move, block.then(move)), held

            index, count = number * moves + offset, BATCH * (2 + math.prod(shape))
            draws = stored_normals(key_from(seed, index), count, moves > 0)
            return jax.vmap(one)(start, *carry, draws.reshape(BATCH, -1))

        (u, held), zero = state, jnp.zeros(BATCH)
        nothing, move = Affine(zero, zero), Move(zero, jnp.zeros((BATCH, shape[1])), zero, zero)
        blank = Stretch(u, nothing, nothing, zero, move)
        block, held = jax.lax.fori_loop(0, moves, make_move, (blank, held))
        return (block.point, held), block._replace(point=u)

    def gathered(start: Start, blocks: Stretch, last: Array) -> Paths:
        return _gathered(around(start), scheme, blocks, last)

    u = scheme.first_point(start)
    held = jax.vmap(partial(Held.blank, problem))(u)
    if grid.proposal is not None:  # No move has an index this large.
        held = held._replace(proposal_state=grid.proposal.draw_states(key_from(seed, 2**30), BATCH))
    (last, _), blocks = jax.lax.scan(cross_block, (u, held), jnp.arange(BLOCKS))
    return jax.vmap(gathered, (0, 1, 0))(start, blocks, last)


def _gathered(around: Surroundings, scheme: Scheme, blocks: Stretch, last: Array) -> Paths:
    """One path, from its blocks and its last point."""
    firsts = around.grid.per_block * jnp.arange(BLOCKS)
    inputs = jax.lax.cond(
        around.grid.jitter > 0,
        jax.vmap(partial(payoff_input, around.problem)),
        lambda u: Payoff(jnp.zeros(BLOCKS), jnp.zeros_like(u)),
        blocks.point,
    )
    ahead, growth = (
        jnp.append(blocks.expected[1:], around.problem.payoff(last)),
        blocks.value.growth,
    )
    surprise = blocks.value.income + growth * ahead - blocks.expected
    return Paths(
        time=scheme.time(around, firsts),
        point=blocks.point,
        weight=scheme.weight(around, firsts),
        surprise=Affine(surprise, growth),
        lesson=Affine(blocks.lesson.income + blocks.lesson.growth * ahead, blocks.lesson.growth),
        move=blocks.move,
        payoff_input=inputs,
        last_point=last,
        value=blocks.expected[0] + surprise[0] + jnp.sum(jnp.cumprod(growth[:-1]) * surprise[1:]),
    )


class Reading(NamedTuple):
    """The problem and the candidate at a batch of points."""

    value: Any
    slope: Any
    payoff: Any
    payoff_slope: Any
    trend: Any
    source: Any
    source_slope: Any
    rate: Any
    push: Any
    """The last three are the derivatives of the source in u, in y and in the value's slope."""


def probe(
    problem: SemilinearPDE,
    network: Network,
    time: Any,
    point: np.ndarray,
    value_error: Any = 0.0,
    slope_error: Any = 0.0,
) -> Reading:
    """Read any array of points, in float64. The source sees the candidate plus the errors."""
    *shape, dimension = point.shape
    columns: list[np.ndarray] = [
        np.broadcast_to(x, shape).astype(float).reshape(-1) for x in (time, value_error)
    ]
    columns += [
        np.broadcast_to(x, point.shape).reshape(-1, dimension) for x in (point, slope_error)
    ]
    reading = in_batches(partial(_probe, problem, network), BATCH, *columns)
    return Reading(*(x.reshape(*shape, *x.shape[1:]) for x in reading))


@program
def _probe(problem: SemilinearPDE, network: Network, *columns: Array) -> Reading:
    directions = network.directions()

    def one(t: Array, value_error: Array, u: Array, slope_error: Array) -> Reading:
        value, slope, _ = network.guess(directions, t, u, payoff_input(problem, u))
        payoff, payoff_slope = jax.value_and_grad(problem.payoff)(u)
        source, slopes = jax.value_and_grad(problem.source, (1, 2, 3))(
            t, u, value + value_error, slope + slope_error
        )
        payoff_slope, *slopes = map(finite_or_zero, (payoff_slope, *slopes))
        return Reading(value, slope, payoff, payoff_slope, problem.trend(t, u), source, *slopes)

    return jax.vmap(one)(*columns)


def coefficients_at(
    problem: SemilinearPDE, time: np.ndarray, point: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The drift and the diffusion at n points; only at the first if the diffusion is constant."""
    rows = slice(1 if problem.constant_loading else None)
    trend, loading = _coefficients_at(problem, time[rows], point[rows])
    return np.asarray(trend, float), np.asarray(loading, float)


@jax.jit
def _coefficients_at(problem: SemilinearPDE, time: Array, point: Array) -> tuple[Array, Array]:
    return jax.vmap(lambda t, u: (problem.trend(t, u), problem.loading(t, u)))(time, point)
