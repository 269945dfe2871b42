"""The solution of a control problem."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.control.bounds import Candidate
from feynkac.control.certification import WITH_TEMPERATURE, certify_control, select_theorem
from feynkac.control.feedback import AbstractFeedbackSolution
from feynkac.control.residuals import Equation
from feynkac.core import validation
from feynkac.core.certificates import Certificate
from feynkac.core.errors import ProblemError
from feynkac.core.estimates import Estimate


@dataclass(frozen=True, repr=False, eq=False)
class ControlSolution(AbstractFeedbackSolution):
    """A feedback policy, the value surface, and the optimal value with its error bar."""

    @property
    def estimate(self) -> Estimate:
        """The optimal value. Its 95% error bar includes the policy's estimated shortfall."""
        cost = self._assessment.estimate.entry(0)
        return Estimate.from_parts(self.problem.sign * cost.value, cost.parts)

    @property
    def shortfall(self) -> Estimate:
        """How much worse than optimal the learned policy is: an estimate, not a bound."""
        return self._assessment.regret.entry(0)

    @cached_property
    def certificate(self) -> Certificate | None:
        """Proven bounds on the optimal value of an Euler scheme, computed on first use."""
        if self.problem.temperature:
            return None
        return certify_control(self.problem, self, self.options)

    @property
    def no_certificate_reason(self) -> str | None:
        """Why `certificate` is None, if it is."""
        return WITH_TEMPERATURE if self.problem.temperature else None

    def policy(self, t: Any, x: Any) -> Any:
        """The action, of shape (m,), in the action set. With a temperature, the Gibbs mean."""
        return self._surface(_mean, t, x) if self.problem.temperature else super().policy(t, x)

    def policy_variance(self, t: Any, x: Any) -> Any:
        """The covariance of the Gibbs density of actions, of shape (m, m)."""
        self._require_temperature()
        return self._surface(_variance, t, x)

    def density(self, a: Any, t: Any, x: Any) -> Any:
        """The Gibbs density at an action of shape (m,), or at k of them, of shape (k, m)."""
        self._require_temperature()
        a, m = validation.finite_array("a", a), self.problem.actions.size
        a = a[..., None] if m == 1 and a.shape[-1:] != (1,) else a
        if a.ndim not in {1, 2} or a.shape[-1] != m:
            raise ProblemError(f"a must have shape ({m},) or (k, {m}); got shape {a.shape}")
        return self._surface(_density, t, x, a)

    def _find_hypotheses(self, steps: int) -> tuple[str, ...]:
        if self.problem.temperature:
            return (WITH_TEMPERATURE,)
        return select_theorem(self.problem, steps).statements

    def _require_temperature(self) -> None:
        if not self.problem.temperature:
            raise ProblemError("the policy is not random: the problem has no temperature")

    def __repr__(self) -> str:
        return self._format_summary(str(self.estimate))


def _gibbs_arguments(candidate: Candidate, t: Array, x: Array) -> tuple[Any, ...]:
    system = candidate.system
    generator = Equation(system, candidate.critic, None).generator(t, x, np.int32(0), None)
    return generator, t, x, candidate.policy.act(system, t, x)


def _mean(candidate: Any, table: Array, t: Array, x: Array) -> Array:
    return candidate.system.gibbs(*_gibbs_arguments(candidate, t, x))[0]


def _variance(candidate: Any, table: Array, t: Array, x: Array) -> Array:
    return candidate.system.gibbs(*_gibbs_arguments(candidate, t, x))[1]


def _density(candidate: Any, table: Array, t: Array, x: Array, choices: Array) -> Array:
    system, arguments = candidate.system, _gibbs_arguments(candidate, t, x)
    least = system.hamiltonian(*arguments, np.int32(0))[1]

    def at(choice: Array) -> Array:
        inside = jnp.all(choice == system.choices.project(choice))
        excess = system.energy(*arguments[:3], choice) - least
        return jnp.where(inside, jnp.exp(-excess / system.temperature), 0)

    return jnp.vectorize(at, signature="(m)->()")(choices)
