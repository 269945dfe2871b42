"""The solution of a coupled FBSDE."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.core.errors import ConvergenceWarning, ProblemError, warn
from feynkac.core.estimates import Estimate
from feynkac.core.history import History, Recorder
from feynkac.core.options import Options
from feynkac.core.precision import on_host
from feynkac.core.randomness import stream
from feynkac.core.results import AbstractResult
from feynkac.core.surfaces import at_points, check_before, checked_point
from feynkac.core.tolerance import MORE_EFFORT, warn_of_cap
from feynkac.fbsde.audit import NETWORK, Audit, coarser, get_reported_estimate
from feynkac.fbsde.field import Field
from feynkac.fbsde.frozen import Point
from feynkac.fbsde.methods import AbstractRolloutMethod
from feynkac.fbsde.movement import Movement
from feynkac.fbsde.problem import CoupledFBSDE
from feynkac.fbsde.run import Run
from feynkac.pde.surfaces import SurfaceError

SURFACE_TIMES = 32
TIME_ROUNDING = 1e-4
"""A time this close to the start of a step, in steps, is that start."""


@dataclass(frozen=True, repr=False, eq=False)
class FBSDESolution(AbstractResult):
    """Y_0 with its error bar, and the fields that were learned on the way.

    If Y is a vector, values have a last axis for its components, which comes before that of a
    gradient or of z.

    Attributes:
        estimate: Y_0 and its 95% error bar, whose parts are "sampling", "time step" and "network",
            and "branch" if the characteristics have a branch that the paths do not visit.
        converged: Whether the error bar reached the tolerance, for every component.
        history: What the solver reported as it worked. Its values are the first component's.
    """

    problem: CoupledFBSDE
    method: AbstractRolloutMethod
    options: Options
    estimate: Estimate
    converged: bool
    history: History
    audit: Audit

    certificate = None
    no_certificate_reason = "no proven bound is known for a coupled FBSDE; the bar is an estimate"

    @property
    def scheme(self) -> str:
        """What the answer belongs to: continuous time, or a named scheme."""
        steps = self.options.steps
        return f"implicit Euler with {steps} steps" if steps else "continuous time"

    @property
    def uniqueness(self) -> str:
        """What the search for other solutions found. No search proves uniqueness."""
        check = self.audit.branches
        if check is None:
            return "not proven; no search for other branches was made"
        if check.count == 0:
            return "not proven; the search for branches was inconclusive"
        if check.count == 1:
            return "not proven; the search found one branch"
        if np.isinf(check.value_error).any():
            outcome = "this result may follow the wrong one"
        elif check.is_ranked:
            outcome = "this result follows the one of least action"
        else:
            outcome = "the paths visit all of them"
        return f"not proven; the search found {check.count} branches, and {outcome}"

    @property
    def network_value(self) -> Any:
        """The surface at (0, x0), with no correction and no error bar."""
        figure = self.audit.figure
        return figure.copy() if self.problem.value_shape else float(figure[0])

    @cached_property
    def surface_error(self) -> SurfaceError:
        """The measured relative RMS error of `value` and `z` along paths from x0."""
        audit, rng = self.audit, stream(self.options.seed, 2)
        movement = Movement.of(coarser(audit.frozen), audit.point, rng, SURFACE_TIMES)
        return SurfaceError(movement.value_error, movement.z_error)

    @cached_property
    def initial_gradient(self) -> Estimate:
        """`gradient_at(0, x0)`, which is computed on first use and then saved and reported."""
        return self.gradient_at(0.0, self.problem.x0)

    def value(self, t: Any, x: Any) -> Any:
        """The learned Y = u(t, x), at one point or a batch. It works under `jit` and `grad`."""
        return self._surface("value", t, x)

    def gradient(self, t: Any, x: Any) -> Any:
        """The learned Du(t, x)."""
        return self._surface("gradient", t, x)

    def z(self, t: Any, x: Any) -> Any:
        """The learned Z."""
        return self._surface("z", t, x)

    def at(
        self, t: float, x: Any, *, rtol: float | None = None, atol: float | None = None
    ) -> Estimate:
        """u(t, x) with its error bar, at any point. Where the fields are poor, it learns afresh.

        The tolerances default to those of the solve.
        """
        point = self._point(t, x)
        if point.time >= self.problem.horizon:
            payoff = self.value(*point)
            return Estimate.from_parts(payoff, {"rounding": 1e-15 * np.abs(payoff)})
        given: dict[str, Any] = {"rtol": rtol, "atol": atol}
        options = replace(self.options, **{k: v for k, v in given.items() if v is not None})
        return reported(self._audit_at(point, options))

    def gradient_at(self, t: float, x: Any, *, rtol: float | None = None) -> Estimate:
        """Du(t, x) with an error bar for each entry, at any point before the horizon.

        `rtol` applies to the gradient's norm, each entry weighted by its coordinate's spread. It
        defaults to ten times that of the solve.
        """
        point = self._point(t, x)
        check_before(point.time, self.problem.horizon)
        rtol = self.options.gradient_rtol(rtol)
        audit = self._audit_at(point, replace(self.options, rtol=rtol / 10, atol=None))
        shown = replace(self, audit=audit).gradient(*point)
        figure = shown.reshape(self.problem.components, -1)
        audit = audit.restarted(figure=figure, options=replace(audit.options, rtol=rtol))
        return reported(audit.finished())

    def _audit_at(self, point: Point, options: Options) -> Audit:
        run = Run(self.problem, self.method, point, options, Recorder())
        return run.recheck(self.audit) or run.solve()

    def _point(self, t: Any, x: Any) -> Point:
        horizon, steps = self.problem.horizon, self.options.steps
        time, x = checked_point(t, x, self.problem.dimension, horizon)
        if steps and abs((index := time * steps / horizon) - round(index)) > TIME_ROUNDING:
            raise ProblemError(f"t must be a multiple of the step, {horizon / steps:g}; got {t:g}")
        return Point(horizon * (round(index) / steps) if steps else time, x)

    def _surface(self, quantity: str, t: Any, x: Any) -> Any:
        problem, field = self.problem, on_host(self.audit.frozen.field)
        function = partial(_evaluate, quantity, field, self.options.steps)
        d, horizon = problem.dimension, problem.horizon
        return at_points(
            function, t, x, name=quantity, dimension=d, horizon=horizon, dtype="float64"
        )

    def __repr__(self) -> str:
        status = "converged" if self.converged else "not converged"
        caveat = "" if self.audit.branches is None else ", uniqueness not proven"
        return f"FBSDESolution({self.estimate}, {status}, {self.scheme}{caveat})"


def reported(audit: Audit) -> Estimate:
    """The audit's estimate in the user's shapes, with a warning if it misses the tolerance."""
    estimate, movement = get_reported_estimate(audit), audit.movement
    if not audit.is_converged and (audit.met or audit.is_limited_by_branches):
        warn(_describe_branch_error(audit), ConvergenceWarning)
    elif not audit.met:
        largest = max(audit.estimate.parts, key=audit.share)
        advice = MORE_EFFORT
        if largest == NETWORK and movement.value_error > 0.05:
            advice = (
                f"The learned fields move by {movement.value_error:.0%} when audited, whatever the "
                "training loss. Raise `effort`; if that does not help, the FBSDE may have no "
                "solution of the form Y = u(t, X) over this horizon"
            )
        errors = audit.norm(estimate.error)
        worst = np.argmax(errors / audit.aim)
        warn_of_cap(errors[worst], audit.aim[worst], largest, advice)
    shape = audit.frozen.field.problem.value_shape + audit.figure.shape[1:]
    parts = {name: part.reshape(shape) for name, part in estimate.parts.items()}
    return Estimate.from_parts(estimate.value.reshape(shape), parts)


def _describe_branch_error(audit: Audit) -> str:
    check = audit.branches
    assert check is not None
    if check.count == 1:
        return (
            "the error bar is infinite: the paths of X do not reach the characteristic that the "
            "dependence on z implies. Move the z term of the driver into the drift, or use a "
            "SemilinearPDE"
        )
    prefix = f"the FBSDE has {check.count} branches without noise, and "
    if not check.is_ranked:
        return prefix + (
            "the error bar is infinite: they cannot be ranked, because the characteristics are not "
            "Hamiltonian with a convex or concave Hamiltonian, or the diffusion depends on y or z"
        )
    if np.isinf(check.value_error).any():
        return prefix + (
            "the error bar is infinite: the paths of X do not reach the branch of least action. "
            "Use control_variate='auto', and move any z term of the driver into the drift"
        )
    return prefix + (
        f"the starting point is close to the shock between them, which adds "
        f"{audit.branch_error.max():.2g} to the error bar. Raising `effort` does not reduce that"
    )


@partial(jax.jit, static_argnums=0)
def _evaluate(quantity: str, field: Field, steps: int | None, t: Array, x: Array) -> Array:
    problem = field.problem

    def one(t: Array, x: Array) -> Array:
        over = t >= problem.horizon
        if steps is not None:
            t = jnp.floor(t * steps / problem.horizon + TIME_ROUNDING) * problem.horizon / steps
        t = jnp.minimum(t, problem.horizon)

        def value(x: Array) -> Array:
            return jnp.where(over, problem.payoff(x), field.value(t, x))

        if quantity == "z":
            result = field.z(t, x, value(x))
        else:
            result = (value if quantity == "value" else jax.jacrev(value))(x)
        return result.reshape(problem.value_shape + result.shape[1:])

    return jax.vmap(one)(t, x)
