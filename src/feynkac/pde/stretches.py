"""How one stretch of a path adds to the corrected value.

Write f = c + a y + b.Dv, with the slopes a and b taken at the candidate. A stretch gives a
`growth` and an `income` such that E[income + growth * V_next] is the linearised problem's value.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from feynkac.core.compiling import stored
from feynkac.pde.candidate import Guess, Network, Payoff, payoff_input
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.proposal import Proposal, ProposalState
from feynkac.pde.time_nodes import TimeNodes

BLOCKS = 8
"""A path is recorded at this many points, with any number of stretches between them."""


class Grid(NamedTuple):
    """The times of a batch of paths. All of it is traced, so a finer grid compiles nothing."""

    per_block: Array | int
    hold: Array | int = 1
    """Stretches for which the slopes, and Euler's coefficients, stay as they are."""
    grading: Array | float = 1.0
    """Time left is this power of the share of steps left: above 1, steps shrink towards the end."""
    jitter: Array | float = 0.0
    """1 to shift each path's grid by its `phase`, so that recorded times fill the horizon."""
    steering: Array | float = 1.0
    """0 for the process's own paths, of which only the times and points mean anything."""
    nodes: TimeNodes | None = None
    """Times that the grid must contain. `per_block` must be at least half their segment count."""
    proposal: Proposal | None = None
    """The importance sampling distribution of the noise."""


class Start(NamedTuple):
    """Where a path begins."""

    time: Array
    point: Array
    phase: Array
    nudge: Array
    """A small displacement, by which the audit measures slopes."""
    probing: Array
    """Whether to estimate what the driver reads at the start, in place of the value there."""


class Held(NamedTuple):
    """What is fixed for a period of `Grid.hold` stretches."""

    rate: Array
    push: Array
    trend: Array | None
    loading: Array | None
    since: Array
    reading: Array
    until: Array
    cut: Array
    """The share of the present stretch that its first move takes."""
    proposal_state: ProposalState | None = None

    @classmethod
    def blank(cls, problem: SemilinearPDE, u: Array) -> Held:
        """What a path starts with. Only its shapes matter."""
        zero = jnp.zeros(())
        return cls(
            zero, jnp.zeros_like(u), *cls.coefficients(problem, zero, u), zero, zero, zero, zero
        )

    @staticmethod
    def coefficients(
        problem: SemilinearPDE, t: Array, u: Array
    ) -> tuple[Array | None, Array | None]:
        """The drift and the diffusion, or None for one that needs no holding."""
        return (
            None if problem.process.exact else problem.trend(t, u),
            None if problem.constant_loading else problem.loading(t, u),
        )


class Move(NamedTuple):
    """The first move of a stretch, with what the candidate predicted for it."""

    span: Array
    normal: Array
    """dW / sqrt(span)."""
    value: Array
    martingale: Array


class Affine(NamedTuple):
    """income + growth * V_next."""

    income: Array
    growth: Array

    def then(self, later: Affine) -> Affine:
        """The same, where V_next is itself `later`."""
        return Affine(self.income + self.growth * later.income, self.growth * later.growth)


class Stretch(NamedTuple):
    """The outcome of one move or several."""

    point: Array
    value: Affine
    lesson: Affine
    """An unbiased sample of the error in the candidate at the stretch's start."""
    expected: Array
    """The candidate's prediction of `value`."""
    move: Move

    def then(self, later: Stretch) -> Stretch:
        """This and the next, as one."""
        value, lesson = (part.then(later.value) for part in (self.value, self.lesson))
        return self._replace(point=later.point, value=value, lesson=lesson)


class Surroundings(NamedTuple):
    """What stays the same along a path."""

    problem: SemilinearPDE
    network: Network
    directions: Array
    grid: Grid
    start: Start

    def guess(self, t: Array, u: Array) -> Guess:
        """The candidate at a point."""
        like = Payoff(jnp.zeros(()), u)
        payoff = stored(lambda: payoff_input(self.problem, u), like, self.grid.per_block > 0)
        return self.network.guess(self.directions, t, u, payoff)

    def shift_normals(
        self, held: Held, t: Array, h: Array, normals: Array
    ) -> tuple[Array, Array | float, Held]:
        """Return a move's normals under the grid's proposal, and their likelihood ratio."""
        if self.grid.proposal is None or held.proposal_state is None:
            return normals, 1.0, held
        normals, ratio, state = self.grid.proposal.shift_normals(held.proposal_state, t, h, normals)
        return normals, ratio, held._replace(proposal_state=state)

    def apply_likelihood_ratio(
        self, value: Affine, plain_income: Array, predicted: Array, ratio: Array | float
    ) -> Affine:
        """Weight a move's `value`, whose income without a control variate is `plain_income`.

        `predicted` is the candidate's value, which is the control variate for the ratio itself.
        """
        if self.grid.proposal is None:
            return value
        controlled = ratio * value.income - (ratio - 1) * predicted
        income = jnp.where(self.grid.proposal.control_weight > 0, controlled, plain_income)
        return Affine(income, ratio * value.growth)

    def martingale(self, guess: Guess, loading: Array, h: Array, normal: Array) -> Array:
        """The candidate's predicted surprise over a move."""
        return self.network.martingale(self.directions, guess, loading, h, normal)
