"""The solution of a problem with an obstacle."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, cast

import jax
import numpy as np
from jax import Array

from feynkac.core.certificates import Certificate
from feynkac.core.errors import DivergenceError
from feynkac.core.estimates import Estimate
from feynkac.core.history import Recorder
from feynkac.core.precision import precision
from feynkac.core.surfaces import at_points
from feynkac.pde import surfaces, timetables
from feynkac.pde.approximations import AbstractApproximation
from feynkac.pde.borrowed import Borrowed
from feynkac.pde.budget import TIME_STEP
from feynkac.pde.candidate import Learned
from feynkac.pde.certification import certificate_of
from feynkac.pde.exercise.budget import StoppingBudget
from feynkac.pde.exercise.certificate import nested_certificate
from feynkac.pde.exercise.gradients import gradient_of
from feynkac.pde.exercise.network import Continuation, Stopped
from feynkac.pde.exercise.run import STREAM, StoppingRun
from feynkac.pde.exercise.setting import StoppingSetting
from feynkac.pde.origin import Origin
from feynkac.pde.schemes import scheme_for
from feynkac.pde.solution import SURFACE_BATCHES, PDESolution, corrector_of
from feynkac.pde.surfaces import SurfaceError

SURFACE_NODES = 24
_SURFACE = 10


@dataclass(frozen=True, repr=False, eq=False)
class ExerciseSolution(PDESolution):
    """A `PDESolution` with a stopping rule. Its error bar has one more part, "stopping rule"."""

    _budget: StoppingBudget = field(kw_only=True)  # ty: ignore[incompatible-attribute-override]

    @cached_property
    def certificate(self) -> Certificate | None:
        """Proven bounds. With no driver they come from the estimate's own samples, at no cost."""
        return certificate_of(self) if self.problem.has_driver else nested_certificate(self._budget)

    @property
    def approximation(self) -> AbstractApproximation:
        """The continuation value behind the rule, in the form that audits and certificates read."""
        return Learned(self.problem, self._rule)

    @cached_property
    def surface_error(self) -> SurfaceError:
        """The measured relative RMS error of the continuation value and its z, along paths."""
        budget, judged = self._budget, None
        walker = budget.walker
        if not (walker.explicit or self.problem.is_american):
            parts = timetables.parts_for(walker.times, SURFACE_NODES)
            walker = replace(walker, times=timetables.subdivided(walker.times, parts))
        if self._own is not None:
            judged = Borrowed(self._own)
        path = (self.options.seed, STREAM, _SURFACE)
        try:
            with precision(self._dtype):
                setting = StoppingSetting.of(walker, budget.setting.survey)
                audit = surfaces.audit_of(setting, SURFACE_BATCHES, False, *path, judged=judged)
        except DivergenceError:
            return SurfaceError(math.inf, math.inf)
        steps = {name: x for name, x in budget.averages.items() if name == TIME_STEP}
        return SurfaceError.of(audit, replace(budget.audit, averages=steps))

    def should_exercise(self, t: Any, x: Any) -> Any:
        """The stopping rule, for x of shape (d,) or (n, d). It is false unless t is a date."""
        return self._choice(0, "rule", t, x) > 0

    def continuation(self, t: Any, x: Any) -> Any:
        """The learned value of not exercising at t, which the rule compares with the obstacle."""
        return self._choice(1, "continuation value", t, x)

    def _value_at(
        self, t: float, x: np.ndarray, rtol: float | None, atol: float | None
    ) -> Estimate:
        run, budget = self._run_at(t, x, rtol, atol)
        run.warn_unless_met(budget)
        return budget.estimate.entry(0)

    def _gradient_at(self, t: float, x: np.ndarray, rtol: float) -> Estimate:
        budget = self._budget
        if t > 0 or np.any(x != self.problem.process.x0):
            budget = self._run_at(t, x, rtol / 10, None)[1]
        tolerance = self._gradient_tolerance(budget.setting.survey, rtol)
        with precision(budget.setting.dtype):
            return gradient_of(budget, tolerance, self.options.effort)

    def _run_at(
        self, t: float, x: np.ndarray, rtol: float | None, atol: float | None
    ) -> tuple[StoppingRun, StoppingBudget]:
        origin, options = Origin.of(self.problem, t, x), self._options_at(rtol, atol)
        run = StoppingRun.of(self.problem, corrector_of(self.method), origin, options, Recorder())
        return run, run.solve(self._rule)

    @property
    def _rule(self) -> Continuation:
        return cast(Continuation, self._budget.setting.network)

    def _stopped(self, own: AbstractApproximation | None) -> Stopped:
        step = self.problem.horizon / self.options.steps if self.options.steps else 0.0
        return Stopped(self._rule, np.float64(step), own)

    def _surface(self, quantity: str, t: Any, x: Any) -> Any:
        scheme = scheme_for(self.options.steps)
        return surfaces.evaluate(quantity, self.problem, self._stopped(self._own), scheme, t, x)

    def _choice(self, part: int, name: str, t: Any, x: Any) -> Any:
        problem = self.problem
        surfaces.check_states(problem, x)
        return at_points(
            partial(_choose, part, self._stopped(None)),
            t,
            x,
            name=name,
            dimension=problem.dimension,
            horizon=problem.horizon,
            dtype=self._dtype,
        )

    def __repr__(self) -> str:
        return super().__repr__().replace("PDESolution", "ExerciseSolution")


@partial(jax.jit, static_argnums=0)
def _choose(part: int, surface: Stopped, t: Array, x: Array) -> Array:
    surface = jax.tree.map(lambda leaf: leaf.astype(float), surface)
    return jax.vmap(surface.choice)(t, surface.rule.problem.process.coordinates(x))[part]
