"""The solution of a semilinear PDE."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from feynkac.core.certificates import Certificate
from feynkac.core.errors import DivergenceError
from feynkac.core.estimates import Estimate
from feynkac.core.history import History, Recorder
from feynkac.core.options import Options
from feynkac.core.precision import precision
from feynkac.core.results import AbstractResult
from feynkac.core.surfaces import check_before, checked_point
from feynkac.core.tolerance import Tolerance
from feynkac.pde import surfaces
from feynkac.pde.approximations import AbstractApproximation
from feynkac.pde.bounds.claims import obstruction
from feynkac.pde.budget import Budget
from feynkac.pde.candidate import Learned, Network
from feynkac.pde.methods import AbstractNamedMethod
from feynkac.pde.origin import Origin
from feynkac.pde.planning import finalise_estimate, finish, pilot
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.regression import Regression
from feynkac.pde.run import SAMPLING_CAP, Run
from feynkac.pde.schemes import scheme_for
from feynkac.pde.surfaces import SurfaceError
from feynkac.pde.survey import Survey, blank_network
from feynkac.pde.targets import Gradient

SURFACE_BATCHES = 8
_GRADIENT, _SURFACE = 10, 11


@dataclass(frozen=True, repr=False, eq=False)
class PDESolution(AbstractResult):
    """The value at x0 with its error bar, and the surface that was learned on the way.

    Attributes:
        estimate: v(0, x0) and its 95% error bar, whose parts are "sampling", "time step",
            "network" and "rounding".
        converged: Whether the error bar reached the tolerance.
        history: What the solver reported as it worked.
    """

    problem: SemilinearPDE
    method: Regression | AbstractNamedMethod
    options: Options
    estimate: Estimate
    converged: bool
    history: History
    _budget: Budget = field(kw_only=True)
    _own: AbstractApproximation | None = field(kw_only=True, default=None)
    """A named method's surface. The budget's network may have added to it, or replaced it."""

    @cached_property
    def certificate(self) -> Certificate | None:
        """Proven bounds, which are computed on first use. A false `structure` is refused then."""
        from feynkac.pde.certification import certificate_of

        return certificate_of(self)

    @property
    def no_certificate_reason(self) -> str | None:
        """Why `certificate` is None, if it is."""
        return obstruction(self.problem)

    @property
    def scheme(self) -> str:
        """What the answer belongs to: continuous time, or a named scheme."""
        return scheme_for(self.options.steps).name

    @property
    def network_value(self) -> float:
        """The surface at (0, x0), with no correction and no error bar."""
        return float(self.value(0.0, self.problem.process.x0))

    @property
    def approximation(self) -> AbstractApproximation:
        """The learned surface in the form that audits and certificates read."""
        return self._own or Learned(self.problem, self._network)

    @cached_property
    def surface_error(self) -> SurfaceError:
        """The measured relative RMS error of `value` and `z` along the process's own paths."""
        setting, seed = self._budget.setting, self.options.seed
        blank = blank_network(self.problem.dimension, corrector_of(self.method).width)
        judged = replace(blank, base=self._own) if self._own else None
        try:
            with precision(self._dtype):
                audit = surfaces.audit_of(
                    setting, SURFACE_BATCHES, False, seed, _SURFACE, judged=judged
                )
        except DivergenceError:  # These paths can go where a strongly steered surface is wild.
            return SurfaceError(math.inf, math.inf)
        return SurfaceError.of(audit, self._budget)

    @cached_property
    def initial_gradient(self) -> Estimate:
        """`gradient_at(0, x0)`, which is computed on first use and then saved and reported."""
        return self.gradient_at(0.0, self.problem.process.x0)

    def value(self, t: Any, x: Any) -> Any:
        """The learned v(t, x), for x of shape (d,) or (n, d). It works under `jit` and `grad`."""
        return self._surface("value", t, x)

    def gradient(self, t: Any, x: Any) -> Any:
        """The learned Dv(t, x), of the shape of x."""
        return self._surface("gradient", t, x)

    def z(self, t: Any, x: Any) -> Any:
        """The learned sigma' Dv(t, x), of shape (m,) or (n, m)."""
        return self._surface("z", t, x)

    def at(
        self, t: float, x: Any, *, rtol: float | None = None, atol: float | None = None
    ) -> Estimate:
        """v(t, x) with its error bar, at any point. Far from the paths, it learns afresh there.

        The tolerances default to those of the solve.
        """
        t, x = self._point(t, x)
        if t >= self.problem.horizon:
            payoff = float(self.value(t, x))
            return Estimate.from_parts(
                payoff, {"rounding": 4 * np.finfo(self._dtype).eps * abs(payoff)}
            )
        return self._value_at(t, x, rtol, atol)

    def gradient_at(self, t: float, x: Any, *, rtol: float | None = None) -> Estimate:
        """Dv(t, x) with an error bar for each entry, at any point before the horizon.

        `rtol` applies to the gradient's norm, each entry weighted by its coordinate's spread. It
        defaults to ten times that of the solve.
        """
        t, x = self._point(t, x)
        check_before(t, self.problem.horizon)
        return self._gradient_at(t, x, self.options.gradient_rtol(rtol))

    def _value_at(
        self, t: float, x: np.ndarray, rtol: float | None, atol: float | None
    ) -> Estimate:
        budget, tolerance = self._solved_at(t, x, rtol, atol)
        return finalise_estimate(budget, tolerance)[0].entry(0)

    def _gradient_at(self, t: float, x: np.ndarray, rtol: float) -> Estimate:
        budget = self._budget
        if t > 0 or np.any(x != self.problem.process.x0):
            budget, _ = self._solved_at(t, x, rtol / 3, None)
        setting = budget.setting
        tolerance = self._gradient_tolerance(budget.setting.survey, rtol)
        cap = SAMPLING_CAP * self.options.effort / 4
        with precision(setting.dtype):
            empty = Budget.empty(
                setting, Gradient(setting, budget.newton_tail), self.options.seed, _GRADIENT
            )
            budget, _ = finish(pilot(empty, tolerance, cap), tolerance, cap, Recorder(), 0)
        return finalise_estimate(budget, tolerance)[0]

    def _gradient_tolerance(self, there: Survey, rtol: float) -> Tolerance:
        """Its floor follows the value's spread, at the point or at x0, so that a zero ends."""
        at_x0 = self._budget.setting.survey
        return Tolerance(rtol, rtol * max(there.scales.spread / 10, at_x0.scales.spread / 100))

    @property
    def _dtype(self) -> str:
        return self._budget.setting.dtype

    @property
    def _network(self) -> Network:
        return self._budget.setting.network

    def _surface(self, quantity: str, t: Any, x: Any) -> Any:
        surface, scheme = self._own or self._network, scheme_for(self.options.steps)
        return surfaces.evaluate(quantity, self.problem, surface, scheme, t, x)

    def _point(self, t: Any, x: Any) -> tuple[float, np.ndarray]:
        t, x = checked_point(t, x, self.problem.dimension, self.problem.horizon)
        self.problem.process.check_states("x", x)
        return scheme_for(self.options.steps).checked_time(self.problem, t), x

    def _options_at(self, rtol: float | None, atol: float | None) -> Options:
        options = replace(self.options, rtol=self.options.rtol if rtol is None else rtol)
        if atol is None:
            atol = Tolerance.of(options, self._budget.setting.survey.size).atol
        return replace(options, atol=atol)

    def _solved_at(
        self, t: float, x: np.ndarray, rtol: float | None, atol: float | None
    ) -> tuple[Budget, Tolerance]:
        origin, options = Origin.of(self.problem, t, x), self._options_at(rtol, atol)
        run = Run.of(self.problem, corrector_of(self.method), origin, options, Recorder())
        return run.solve(self._network, False), run.tolerance

    def __repr__(self) -> str:
        status = "converged" if self.converged else "not converged"
        return f"PDESolution({self.estimate}, {status}, {self.scheme})"


def corrector_of(method: Regression | AbstractNamedMethod) -> Regression:
    """The method whose network finishes the job where a candidate is not enough."""
    return method if isinstance(method, Regression) else Regression()
