"""The named scheme that `steps` asks for."""

import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core import loadings
from feynkac.core.errors import ProblemError
from feynkac.pde.candidate import Guess, finite_or_zero
from feynkac.pde.frames import Frame
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.stretches import BLOCKS, Affine, Held, Move, Start, Stretch, Surroundings


class BackwardEuler(eqx.Module):
    """Y_k = P_k + h f(t_k, X_k, P_k, Z_k), with P_k = E_k Y_{k+1} and Z_k = E_k[Y_{k+1} dW_k] / h.

    Paths are drawn with b as a drift and weighted back, so the scheme's value does not depend on
    the candidate.
    """

    steps: int
    moves = 1
    refinable = False

    @property
    def name(self) -> str:
        """What the answer belongs to."""
        return f"the explicit backward Euler scheme with {self.steps} steps"

    def first_point(self, start: Start) -> Array:
        """Where the first stretch begins."""
        return start.point

    def first_grid(self, stiffness: float, coarsest: int) -> int:
        """Stretches per block, such that a shifted grid still holds every step."""
        return max(1, math.ceil((self.steps - 1) / (BLOCKS - 1)))

    def _step(self, around: Surroundings, index: Array) -> tuple[Array, Array, Array]:
        """The step's length, its number on the scheme's grid, and the path's first such number."""
        h = jnp.asarray(around.problem.horizon / self.steps)
        first = jnp.round(around.start.time / h)
        shift = jnp.floor(around.grid.jitter * around.start.phase * around.grid.per_block)
        return h, first + index - shift, first

    def time(self, around: Surroundings, index: Array) -> Array:
        """When stretch `index` begins."""
        h, step, first = self._step(around, index)
        return h * jnp.clip(step, first, self.steps)

    def weight(self, around: Surroundings, index: Array) -> Array:
        """The time that a recorded point of a jittered grid stands for."""
        h, step, first = self._step(around, index)
        return jnp.where((first <= step) & (step < self.steps), h * around.grid.per_block, 0)

    def advance(
        self, around: Surroundings, index: Array, u: Array, held: Held, normals: Array, dice: Array
    ) -> tuple[Stretch, Held]:
        """Take one step of the scheme, or none if `index` lies off its grid."""
        problem, start = around.problem, around.start
        h, step, first = self._step(around, index)
        t = self.time(around, index)
        active = (first <= step) & (step < self.steps)
        normals, ratio, held = around.shift_normals(held, t, jnp.where(active, h, 0), normals)
        guess, loading = around.guess(t, u), problem.loading(t, u)
        # P_k and Z_k are moments of Y_{k+1}: a probe leaves out the driver, and nudges the noise.
        probing = start.probing & (step == first)
        source, rate, tilt = jax.tree.map(
            lambda x: jnp.where(probing, 0, x), _linearise_in_z(problem, t, u, guess, loading)
        )
        push = around.grid.steering * loadings.times(loading, tilt) + jnp.where(
            probing, start.nudge / h, 0
        )
        moved = problem.process.step(u, problem.trend(t, u), push, loading, h, normals)

        normal = normals[0] + jnp.sqrt(h) * tilt
        along = jnp.sqrt(h) * jnp.sum(tilt * normal)
        likelihood = jnp.exp(h * jnp.sum(tilt**2) / 2 - along)
        growth = (1 + h * rate + along) * likelihood
        expected = guess.value + h * source
        predicted = around.martingale(guess, loading, h, normal)
        income = expected - growth * (guess.value + predicted)
        z = loadings.transpose_times(loading, guess.slope)
        plain_income = h * (source - rate * guess.value - jnp.sum(tilt * z))
        value = around.apply_likelihood_ratio(Affine(income, growth), plain_income, expected, ratio)
        stretch = Stretch(
            point=jnp.where(active, moved, u),
            value=Affine(jnp.where(active, value.income, 0), jnp.where(active, value.growth, 1)),
            lesson=Affine(
                *(jnp.where(active, likelihood * x, 0) for x in (-guess.value - predicted, 1))
            ),
            expected=jnp.where(step < self.steps, expected, problem.payoff(u)),
            move=Move(
                jnp.where(active, h, 0), normal, guess.value, jnp.where(active, predicted, 0)
            ),
        )
        return stretch, held

    def checked_time(self, problem: SemilinearPDE, t: float) -> float:
        """The time on the scheme's grid that `t` stands for."""
        h = problem.horizon / self.steps
        if not np.isclose(t / h, round(t / h), rtol=0, atol=1e-6):
            raise ProblemError(f"t must be a multiple of {h:g}, the step of {self.name}; got {t:g}")
        return problem.horizon * (round(t / h) / self.steps)

    def check_problem(self, problem: SemilinearPDE, frame: Frame) -> None:
        """Refuse a problem that the scheme does not define."""
        if problem.gradient_driver and not frame.rank == problem.noises == problem.dimension:
            raise ProblemError(
                "with `steps`, the scheme knows z but not the gradient, so a gradient_driver needs "
                f"an invertible diffusion; this one has rank {frame.rank} in dimension "
                f"{problem.dimension}. Leave out `steps`, or state the driver in z"
            )
        longest = problem.process.longest_step
        if problem.horizon / self.steps > longest:
            raise ProblemError(
                f"steps must be at least {math.ceil(problem.horizon / longest)} for correlated "
                f"coordinates that revert at such different speeds; got {self.steps}"
            )


def _linearise_in_z(
    problem: SemilinearPDE, t: Array, u: Array, guess: Guess, loading: Array
) -> tuple[Array, Array, Array]:
    function: Callable[..., Array]
    if problem.gradient_driver is None:
        function, last = problem.source_of_z, loadings.transpose_times(loading, guess.slope)
    else:
        function, last = problem.source, guess.slope
    source, slopes = jax.value_and_grad(function, (2, 3))(t, u, guess.value, last)
    rate, tilt = map(finite_or_zero, slopes)
    if problem.gradient_driver is not None:
        tilt = tilt / loading if loading.ndim == 1 else jnp.linalg.inv(loading) @ tilt
    return source, rate, tilt
