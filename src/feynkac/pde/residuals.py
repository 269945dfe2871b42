"""The residual of an equation at a smooth network."""

import abc
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from feynkac.core import loadings
from feynkac.core.degrees import degrees
from feynkac.core.jets import second_derivatives
from feynkac.pde.approximations import AbstractApproximation, finite_or_zero
from feynkac.pde.ground import Ground
from feynkac.pde.heads import ValueNetwork
from feynkac.pde.hessians import Curvature


class AbstractOperator(eqx.Module):
    """H in d_t v + H = 0."""

    widens: ClassVar[bool] = False
    """Whether the equation's own paths may go further than those of the sampling process."""

    @property
    @abc.abstractmethod
    def is_affine(self) -> bool:
        """Whether H is affine in the Hessian, so that unbiased traces give an unbiased H."""

    @abc.abstractmethod
    def __call__(
        self, ground: Ground, t: Array, value: Array, slope: Array, curvature: Curvature
    ) -> Array:
        """H at one point, with derivatives in the process's coordinates."""


class Semilinear(AbstractOperator):
    """The generator plus the driver."""

    @property
    def is_affine(self) -> bool:
        return True

    def __call__(
        self, ground: Ground, t: Array, value: Array, slope: Array, curvature: Curvature
    ) -> Array:
        problem, u = ground.problem, curvature.u
        generator = problem.trend(t, u) @ slope + curvature.trace(problem.loading(t, u)) / 2
        return generator + problem.source(t, u, value, slope)


class _Derivatives(NamedTuple):
    """A surface at a point. Its second derivatives wait, as functions, until H asks for them."""

    value: Array
    rate: Array
    slope: Array
    function: Callable[[Array], Array]
    trace: Callable[[Array], Array]

    def towards(self, other: _Derivatives, share: Array) -> _Derivatives:
        def mixed(ours: Any, theirs: Any) -> Any:
            if callable(ours):
                return lambda x: mixed(ours(x), theirs(x))
            return ours + share * (theirs - ours)

        return _Derivatives(*map(mixed, self, other, strict=True))


class Linearisation(NamedTuple):
    """The residuals at a point, and the derivatives of H in its arguments y, grad and hess."""

    residual: Any
    terminal_residual: Any
    rate: Any
    drift: Any
    diffusion: Any


class GalerkinSurface(AbstractApproximation):
    """One smooth network of (t, x)."""

    ground: Ground
    network: ValueNetwork

    def __call__(self, t: Array, u: Array) -> tuple[Array, Array]:
        value, slope = jax.value_and_grad(self.value, 1)(t, u)
        return value, slope

    def value(self, t: Any, u: Array) -> Array:
        """v."""
        return self.ground.beneath(t, u)[0] + self._added(t, u)

    def residual(
        self,
        operator: AbstractOperator,
        about: ValueNetwork | None,
        t: Array,
        u: Array,
        signs: Array | None = None,
    ) -> Array:
        """d_t v + H. With `about`, H is replaced by its tangent at that network."""

        def of(at: _Derivatives) -> Array:
            curvature = Curvature(u, at.function, at.trace, signs)
            return at.rate + operator(self.ground, t, at.value, at.slope, curvature)

        ours = self._derivatives(t, u)
        if about is None:
            return of(ours)
        theirs = GalerkinSurface(self.ground, about)._derivatives(t, u)
        there, change = jax.jvp(lambda share: of(theirs.towards(ours, share)), (0.0,), (1.0,))
        return there + change

    def linearise(
        self, operator: AbstractOperator, t: Array, u: Array, at_terminal: Array, is_dense: bool
    ) -> Linearisation:
        """Linearise H at this surface, or at g. Unless `is_dense`, `diffusion` is a diagonal."""
        payoff, learned = self.ground.problem.payoff, self._derivatives(t, u)
        terminal, terminal_slope = jax.value_and_grad(payoff)(u)
        select = partial(jnp.where, at_terminal)

        def evaluate_operator(value: Array, slope: Array, change: Array) -> Array:
            def compute_value(point: Array) -> Array:
                added = (point - u) @ loadings.times(change, point - u) / 2
                return select(payoff(point), learned.function(point)) + added

            def compute_trace(loading: Array) -> Array:
                trace = select(second_derivatives(payoff, u, loading).sum(), learned.trace(loading))
                if is_dense and loading.ndim == 2:
                    return trace + jnp.vdot(loading, change @ loading)
                return trace + loadings.variances(loading) @ (
                    change.diagonal() if is_dense else change
                )

            curvature = Curvature(u, compute_value, compute_trace, None)
            return operator(self.ground, t, value, slope, curvature)

        hamiltonian, (rate, drift, diffusion) = jax.value_and_grad(evaluate_operator, (0, 1, 2))(
            select(terminal, learned.value),
            select(terminal_slope, learned.slope),
            jnp.zeros(u.shape * (1 + is_dense)),
        )
        residuals = learned.rate + hamiltonian, terminal - learned.value
        return Linearisation(*residuals, rate, drift, (diffusion + diffusion.T) / 2)

    def _derivatives(self, t: Array, u: Array) -> _Derivatives:
        first = jax.value_and_grad(self._added, (0, 1))(t, u)
        if (base := self.ground.base) is not None:
            known = jax.value_and_grad(base.value, (0, 1))(t, u)
            first = jax.tree.map(lambda ours, theirs: ours + finite_or_zero(theirs), first, known)
        value, (rate, slope) = first
        return _Derivatives(value, rate, slope, partial(self._whole, t), partial(self._trace, t, u))

    def _added(self, t: Array, u: Array) -> Array:
        return self.network.added(self.ground, t, u, self._payoff(u))

    def _payoff(self, u: Array) -> Array:
        """g if it is provably smooth, or else a constant: a Laplacian would miss its kinks."""
        problem, centre = self.ground.problem, jnp.asarray(self.ground.scales.payoff[0])
        if not degrees(problem.terminal).smooth:
            return centre
        return jnp.where(self.ground.rough > 0, centre, finite_or_zero(problem.payoff(u)))

    def _whole(self, t: Array, u: Array) -> Array:
        base = self.ground.base
        return self._added(t, u) + (0.0 if base is None else base.value(t, u))

    def _trace(self, t: Array, u: Array, loading: Array) -> Array:
        ground = self.ground
        trace = self.network.trace(ground, t, u, self._payoff, loading)
        if ground.base is None:
            return trace
        known = second_derivatives(partial(ground.base.value, t), u, loading)
        return trace + finite_or_zero(known.sum())
