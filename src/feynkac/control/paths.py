"""Euler paths under a policy, recorded at random times that make a quadrature rule."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.control.networks import Policy
from feynkac.control.system import System
from feynkac.core.compiling import program
from feynkac.core.randomness import Seed, key_from, stored_normals

GROUPS, GROUP, TIMES = 8, 32, 12
"""A batch is GROUPS groups of GROUP paths. A group shares its TIMES recorded times."""


class Grid(NamedTuple):
    """All of it is traced, so a finer grid compiles nothing."""

    per_block: Any = 2
    """The most steps between two records."""
    steps: Any = 0
    """If positive, records fall on the grid of this many steps, and no step is shorter."""
    hold: Any = 1
    """Steps for which the coefficients stay as they are."""


class Start(NamedTuple):
    """Where a batch begins. Times and phases belong to groups, the rest to paths."""

    time: Any
    phase: Any
    point: Any
    offset: Any
    """Added to the actions all along the path."""
    twin: Any
    """Paths of a group with the same number here share their noise."""

    @classmethod
    def of(
        cls,
        system: System,
        rng: np.random.Generator,
        point: Any = None,
        *,
        time: Any = 0.0,
        offset: Any = 0.0,
        twins: int = 1,
    ) -> Start:
        """Starts from anything that broadcasts. Each `twins` adjacent paths share their noise."""
        point = np.asarray(system.x0 if point is None else point, float)
        actions = (system.players, system.actions.size)
        return cls(
            np.broadcast_to(np.asarray(time, float), GROUPS),
            rng.random(GROUPS),
            np.broadcast_to(point, (GROUPS, GROUP, system.dimension)),
            np.broadcast_to(np.asarray(offset, float), (GROUPS, GROUP, *actions)),
            np.arange(GROUP, dtype=np.int32) // twins,
        )


class Paths(NamedTuple):
    """Times and weights have shape (GROUPS, TIMES); the next four (GROUPS, TIMES, GROUP, ...)."""

    time: Any
    weight: Any
    point: Any
    action: Any
    """The policy's, with no offset."""
    paid: Any
    """The running cost so far."""
    payoff: Any
    """The terminal cost, were it paid here."""
    last_point: Any
    total: Any

    @property
    def sound(self) -> np.ndarray:
        """Which paths stayed finite, of shape (GROUPS, GROUP)."""
        return np.isfinite(self.total).all(axis=-1) & np.isfinite(self.last_point).all(axis=-1)


def walk(system: System, policy: Policy, grid: Grid, start: Start, seed: Seed) -> Paths:
    """Simulate a batch, as NumPy arrays. One seed gives the same noise for any `grid.hold`."""
    return jax.device_get(_walk(system, policy, grid, start, seed))


def over_rows(function: Any, shared: int = 1) -> Any:
    """Map over rows of points. The first `shared` arguments have one entry for each row."""

    def row(*arguments: Any) -> Any:
        return jax.vmap(lambda *rest: function(*arguments[:shared], *rest))(*arguments[shared:])

    return jax.vmap(row)


def _recorded_times(system: System, grid: Grid, start: Start) -> tuple[Array, Array]:
    """One uniform time in each of TIMES strata, which crowd towards the horizon."""
    share = (np.arange(TIMES) + start.phase[:, None]) / TIMES
    length = system.horizon - start.time[:, None]
    grading = 1.3 if system.smooth_terminal else 2.0
    continuous = length * (1 - (1 - share) ** grading), grading * (1 - share) ** (grading - 1)
    h = system.horizon / jnp.maximum(grid.steps, 1)
    count = jnp.round(length / h)
    stepped = h * jnp.clip(jnp.floor(share * count), 0, jnp.maximum(count - 1, 0))
    elapsed = jnp.where(grid.steps > 0, stepped, continuous[0])
    density = jnp.where(grid.steps > 0, 1.0, continuous[1])
    return start.time[:, None] + elapsed, length * density / TIMES


@program
def _walk(system: System, policy: Policy, grid: Grid, start: Start, seed: Seed) -> Paths:
    times, weights = _recorded_times(system, grid, start)
    edges = jnp.column_stack([start.time, times, jnp.full(GROUPS, system.horizon)]).T
    shape = (GROUPS, GROUP, system.noises)

    def move(t: Array, h: Array, x: Array, offset: Array, normal: Array) -> tuple[Array, ...]:
        action = policy.act(system, t, x, offset)
        moved = system.change(t, x, action, h, normal), h * system.cost(t, x, action)
        # The compiler evaluates the networks once for both actions.
        return *(jnp.where(h > 0, part, 0) for part in moved), policy.act(system, t, x)

    def cross_block(state: Any, block: Any) -> tuple[Any, Any]:
        begin, length = edges[block], edges[block + 1] - edges[block]
        available = jnp.round(length / system.horizon * grid.steps)
        count = jnp.where(grid.steps > 0, jnp.minimum(available, grid.per_block), grid.per_block)
        h = length / jnp.maximum(count, 1)

        def step(index: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            x, paid, read, first = carry
            key = jax.random.fold_in(key_from(seed), block * grid.per_block + index)
            normals = stored_normals(key, int(np.prod(shape)), grid.per_block > 0).reshape(shape)
            held = index % grid.hold
            read = jnp.where(held == 0, x, read)
            t, span = begin + (index - held) * h, jnp.where(index < count, h, 0)
            given = t, span, read, start.offset, normals[:, start.twin]
            change, cost, action = over_rows(move, 2)(*given)
            return x + change, paid + cost, read, jnp.where(index == 0, action, first)

        x, paid, _, first = jax.lax.fori_loop(
            0, grid.per_block, step, (*state, state[0], start.offset)
        )
        return (x, paid), (x, paid, first)

    nothing = jnp.zeros((GROUPS, GROUP, system.players))
    (last, paid), records = jax.lax.scan(cross_block, (start.point, nothing), np.arange(TIMES + 1))
    points, so_far = (jnp.swapaxes(x[:-1], 0, 1) for x in records[:2])
    actions = jnp.swapaxes(records[2][1:], 0, 1)
    payoffs = jnp.swapaxes(jax.vmap(over_rows(system.final_cost, 0))(records[0]), 0, 1)
    return Paths(
        times, weights, points, actions, so_far, payoffs[:, :-1], last, paid + payoffs[:, -1]
    )


class Rollout(NamedTuple):
    """One path on an even grid. `states` has one more row than the others."""

    times: Any
    states: Any
    actions: Any
    costs: Any
    """Each step's running cost."""

    def total(self, system: System) -> Array:
        """What each player pays in all."""
        return jnp.sum(self.costs, axis=0) + system.final_cost(self.states[-1])


def rollout(system: System, policy: Policy, x: Any, normals: Array, offsets: Array) -> Rollout:
    """A path that can be differentiated, with one step for each row of `normals` and `offsets`."""
    h = system.horizon / len(normals)

    def step(x: Array, given: tuple[Array, ...]) -> tuple[Array, Any]:
        t, normal, offset = given
        action = policy.act(system, t, x, offset)
        moved = x + system.change(t, x, action, h, normal)
        return moved, (moved, action, h * system.cost(t, x, action))

    times = h * jnp.arange(len(normals))
    later, actions, costs = jax.lax.scan(step, x, (times, normals, offsets))[1]
    return Rollout(times, jnp.vstack([x, later]), actions, costs)
