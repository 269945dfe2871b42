"""The default scheme, whose limit is continuous time."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core import loadings
from feynkac.core.switch_times import RESOLUTION
from feynkac.pde.candidate import finite_or_zero
from feynkac.pde.frames import Frame
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.stretches import BLOCKS, Affine, Grid, Held, Move, Start, Stretch, Surroundings


class ContinuousTime(eqx.Module):
    """The equation itself.

    The slopes are held over each stretch, b as a drift, and the integral of c is sampled at one
    uniformly random time, which makes it unbiased. What holding them leaves is of first order in
    the step and in the candidate's error together. A `Diffusion`'s drift is sampled at that
    time too (the randomised midpoint rule); holding its diffusion adds a first-order bias.
    """

    moves = 2
    refinable = True

    @property
    def name(self) -> str:
        """What the answer belongs to."""
        return "continuous time"

    def first_point(self, start: Start) -> Array:
        """Where the first stretch begins."""
        return start.point + start.nudge

    def first_grid(self, stiffness: float, coarsest: int) -> int:
        """Stretches per block, such that the fastest rate changes little over one."""
        return max(coarsest, int(np.clip(np.ceil(stiffness / (0.4 * BLOCKS)), 1, 256)))

    def _position(self, grid: Grid, start: Start, index: Array) -> tuple[Array, Array | float]:
        shift = grid.jitter * grid.per_block
        stretches = BLOCKS * grid.per_block - shift
        return jnp.clip((index - shift * start.phase) / stretches, 0, 1), stretches

    def _map_position(self, around: Surroundings, index: Array) -> tuple[Array, Array]:
        """Return when stretch `index` begins, and the time per stretch there."""
        grid, start = around.grid, around.start.time
        s, stretches = self._position(grid, around.start, index)
        if grid.nodes is None:
            length = around.problem.horizon - start
            time = start + length * (1 - (1 - s) ** grid.grading)
            return time, length * grid.grading * (1 - s) ** (grid.grading - 1) / stretches
        count = BLOCKS * grid.per_block
        plateau = grid.jitter * count / stretches
        time, slope = grid.nodes.map_position(s, count, start, grid.grading, plateau)
        return time, slope / stretches

    def time(self, around: Surroundings, index: Array) -> Array:
        """When stretch `index` begins."""
        return self._map_position(around, index)[0]

    def weight(self, around: Surroundings, index: Array) -> Array:
        """The time that a recorded point of a jittered grid stands for."""
        return jnp.where(index > 0, self._map_position(around, index)[1] * around.grid.per_block, 0)

    def advance(
        self, around: Surroundings, index: Array, u: Array, held: Held, normals: Array, dice: Array
    ) -> tuple[Stretch, Held]:
        """Make move `index`. A stretch has two: up to its random time, and on from there.

        Both run through the same code, which is then compiled only once. The first reads the two
        uniform `dice`.
        """
        problem, stretch, is_first = around.problem, index // 2, index % 2 == 0
        begin, end, until = self.time(around, stretch + jnp.array([0, 1, around.grid.hold]))
        length, cut = jnp.maximum(end - begin, 0), jnp.where(is_first, dice[1], held.cut)
        gone, h = length * jnp.where(is_first, 0, cut), length * jnp.where(is_first, cut, 1 - cut)
        # Rounding must not carry a reading to the horizon, where coefficients may be singular.
        latest = problem.horizon * (1 - 2 * jnp.finfo(begin.dtype).eps)
        # At a node, the coefficients must be those of the segment that begins there.
        offset = 0.0 if around.grid.nodes is None else 10 * RESOLUTION * problem.horizon
        t = jnp.minimum(begin + jnp.maximum(gone, offset), latest)
        normals, ratio, held = around.shift_normals(held, t, h, normals)

        guess = around.guess(t, u)
        source, slopes = jax.value_and_grad(problem.source, (1, 2, 3))(t, u, *guess[:2])
        trend_here, pull_back = jax.vjp(partial(problem.trend, t), u)
        source_slope, rate, push, response = map(finite_or_zero, (*slopes, *pull_back(guess.slope)))

        def fresh() -> Held:
            # Coefficients read at a random time stay accurate where they jump in time.
            reading = begin + dice[0] * (until - begin)
            tamed = around.network.scales.tamed(t, u, around.grid.steering * push, until - begin)
            coefficients = Held.coefficients(problem, jnp.minimum(reading, latest), u)
            return Held(rate, tamed, *coefficients, begin, reading, until, cut, held.proposal_state)

        renewed = is_first & (stretch % around.grid.hold == 0)
        held = jax.lax.cond(renewed, fresh, lambda: held._replace(cut=cut))
        trend = trend_here if held.trend is None else held.trend
        loading = problem.loading(t, u) if held.loading is None else held.loading
        moved, lag = problem.process.step(u, trend, held.push, loading, h, normals), h / 2
        if not problem.process.exact:
            # The whole period's drift is sampled once, in the stretch that holds the reading.
            period = held.until - held.since
            from_now, later = (period * (held.reading >= s) for s in (begin, end))
            lag = held.until - begin - gone - jnp.where(is_first, from_now, later)
            moved += jnp.where(is_first, 0, (from_now - later) * (trend_here - trend))

        # The part of the slope that this discrete path does not respond to.
        sampled = source_slope + (rate - held.rate) * guess.slope
        unfelt = lag * response + jnp.where(is_first, 0, h) * sampled
        predicted = around.martingale(guess, loading, h, normals[0])
        felt = predicted - jnp.sqrt(h) * (unfelt @ loadings.times(loading, normals[0]))
        rest = source - held.rate * guess.value - held.push @ guess.slope
        income = jnp.where(length > 0, jnp.where(is_first, 0, length * rest) - felt, 0)
        value = Affine(income, jnp.exp(held.rate * h))
        plain_income = jnp.where((length > 0) & ~is_first, length * rest, 0)
        value = around.apply_likelihood_ratio(value, plain_income, guess.value, ratio)
        lesson = Affine(value.income - guess.value, value.growth)
        move = Move(h, normals[0], guess.value, predicted)
        return Stretch(moved, value, lesson, guess.value, move), held

    def checked_time(self, problem: SemilinearPDE, t: float) -> float:
        """Every time has a value."""
        return t

    def check_problem(self, problem: SemilinearPDE, frame: Frame) -> None:
        """Refuse a problem that the scheme does not define."""
