"""Linear systems whose exploratory control problems have closed-form solutions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.interpolate import CubicSpline
from scipy.special import lambertw

from feynkac.core import validation
from feynkac.core.errors import ProblemError, suggestion
from feynkac.core.precision import precision
from feynkac.learning.model import ParametricModel
lazy from feynkac.learning.simulator import Simulator

_NAMES = {"diffusion": ("beta",), "drift": ("beta",), "both": ("alpha", "beta")}
_QUADRATURE_POINTS = 257


class Gaussian(NamedTuple):
    """A normal density of one variable."""

    mean: Any
    variance: Any


@dataclass(frozen=True)
class _Equation:
    """Equal for one case, so that all its instances share compiled programs."""

    case: str

    def gains(self, beta: Any) -> tuple[Any, Any]:
        """B and C."""
        gain = 1.0 if self.case == "diffusion" else beta[0]
        return gain, 0.0 if self.case == "drift" else beta[-1]

    def drift(self, beta: Array, t: Array, x: Array, u: Array) -> Array:
        return x + self.gains(beta)[0] * u

    def diffusion(self, beta: Array, t: Array, x: Array, u: Array, *, noise: Any) -> Array:
        return jnp.stack([self.gains(beta)[1] * x + u, noise * x], axis=1)

    def feedback(self, rho: Array, t: Array, x: Array) -> Array:
        return -sum(self.gains(rho)) * x

    def terminal(self, x: Array) -> Array:
        return x[0] ** 2


_EQUATIONS = {case: _Equation(case) for case in _NAMES}


@dataclass(frozen=True, repr=False, eq=False)
class LinearCase:
    """dX = (X + B u) dt + (C X + u) dW1 + noise X dW2, with the cost E[X_T^2].

    The best control is u = -(B + C) x, and the value is P(t) x^2. The closed forms take a time t
    and a state x that are numbers, or arrays that broadcast.

    Args:
        case: Where the unknown is: "diffusion" (B = 1, C = beta), "drift" (B = beta, C = 0) or
            "both" (B = alpha, C = beta).
        parameter: The true beta, or (alpha, beta): numbers, or a smooth function of t.
        noise: The known volatility that no control can remove.
        horizon: The final time, T.
        x0: The starting state.
    """

    case: str
    parameter: Any
    noise: float = 0.3
    horizon: float = 1.0
    x0: float = 1.0

    def __post_init__(self) -> None:
        if self.case not in _NAMES:
            raise ProblemError(f"unknown case {self.case!r}. {suggestion(str(self.case), _NAMES)}")
        validation.scalar("noise", self.noise)
        validation.scalar("x0", self.x0)
        self._truth(0.0)

    @cached_property
    def model(self) -> ParametricModel:
        """What a learner knows of the system."""
        equation, names = _EQUATIONS[self.case], _NAMES[self.case]
        return ParametricModel(
            self.horizon,
            len(names),
            1,
            equation.drift,
            equation.diffusion,
            None,
            equation.terminal,
            feedback=equation.feedback,
            states=1,
            names=names,
            parameters={"noise": self.noise},
        )

    def simulator(self, *, steps: Any = 50, substeps: int | None = None) -> Simulator:
        """The system as a Gymnasium environment."""
        return Simulator(self.model, self.parameter, self.x0, steps=steps, substeps=substeps)

    def value(self, t: Any, x: Any, temperature: float = 0.0) -> Any:
        """The least cost from (t, x), less `temperature` times the entropy of u over time."""
        classical = self._curvature(t) * np.square(x)
        if temperature == 0:
            return classical
        heat, left = validation.positive("temperature", temperature), self.horizon - np.asarray(t)
        once, twice = (self._growth.antiderivative(order) for order in (1, 2))
        log_curvatures = left * once(self.horizon) - twice(self.horizon) + twice(t)
        return classical - heat / 2 * (left * np.log(np.pi * heat) - log_curvatures)

    def control_density(self, t: Any, x: Any, temperature: float) -> Gaussian:
        """The Gibbs density of u, when the entropy is that of u."""
        heat = validation.positive("temperature", temperature)
        return Gaussian(-sum(self._gains(t)) * np.asarray(x), heat / (2 * self._curvature(t)))

    def trial_density(self, t: Any, temperature: float, x: Any = None) -> Gaussian:
        """The best density of the trial value rho; in the case "both", of its entries' sum.

        Given x, this is `control_density` stated in rho. Without x, it is the best density that
        does not depend on the state, when the entropy is that of rho.
        """
        mean = sum(self._gains(t)) - (self.case == "diffusion")
        if x is None:
            return Gaussian(mean, self._trial_variance(temperature))
        if np.any(np.equal(x, 0)):
            raise ProblemError("at x = 0 the trial value has no effect, so it has no density")
        return Gaussian(mean, self.control_density(t, x, temperature).variance / np.square(x))

    def trial_cost(self, temperature: float) -> float:
        """The least cost from x0, entropy included, of a density that ignores the state."""
        variance = self._trial_variance(temperature)
        entropy = self.horizon / 2 * np.log(2 * np.pi * np.e * variance)
        cost = self.value(0.0, self.x0) * np.exp(variance * self.horizon)
        return float(cost - temperature * entropy)

    def _trial_variance(self, temperature: float) -> float:
        heat = validation.positive("temperature", temperature)
        if self.x0 == 0:
            raise ProblemError("from x0 = 0 the trial value has no effect, so it has no density")
        return lambertw(heat * self.horizon / (2 * self.value(0.0, self.x0))).real / self.horizon

    def _truth(self, t: float) -> np.ndarray:
        value = self.parameter
        with precision("float64"):
            return self.model.per_unknown("parameter", value(t) if callable(value) else value)

    def _gains(self, t: Any) -> tuple[Any, Any]:
        times, places = np.unique(t, return_inverse=True)
        truth = np.array([self._truth(time) for time in times]).T
        return _EQUATIONS[self.case].gains(truth[:, places.reshape(np.shape(t))])

    @cached_property
    def _growth(self) -> CubicSpline:
        """The rate at which E[X^2] grows under the best control."""
        times = np.linspace(0, self.horizon, _QUADRATURE_POINTS)
        gain, lever = self._gains(times)
        return CubicSpline(times, 2 + self.noise**2 - gain**2 - 2 * gain * lever)

    def _curvature(self, t: Any) -> Any:
        """P(t)."""
        integral = self._growth.antiderivative()
        return np.exp(integral(self.horizon) - integral(t))

    def __repr__(self) -> str:
        return (
            f"LinearCase({self.case!r}, noise={self.noise:g}, horizon={self.horizon:g}, "
            f"x0={self.x0:g})"
        )
