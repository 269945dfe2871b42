"""Estimated parameters as functions of time, with their confidence bands."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from scipy.special import chdtrc, ndtri

from feynkac.core import validation
from feynkac.core.errors import ProblemError
from feynkac.core.estimates import Estimate
from feynkac.core.randomness import stream
from feynkac.learning.bases import Layout

_DRAWS = 2_000
_POINTS_PER_PIECE = 12


class ChangeTest(NamedTuple):
    """Wald's test that a parameter is constant. Each field has an entry for each unknown."""

    statistic: np.ndarray
    degrees_of_freedom: np.ndarray
    p_value: np.ndarray
    """Small if the parameter changes over time."""


@dataclass(frozen=True, repr=False, eq=False)
class Curves:
    """Spline coefficients and their covariance.

    A time `t` is one number or an array. Results have one more axis, last, for the unknowns.
    """

    names: tuple[str, ...]
    horizon: float
    layout: Layout
    coefficients: np.ndarray
    covariance: np.ndarray
    has_valid_bands: bool = True
    """False if the data contradict the model or the basis. Then every band is infinite."""

    def parameter(self, t: Any) -> Any:
        """The estimate of beta(t). This also works under `jit` and `grad`."""
        if isinstance(t, jax.core.Tracer):
            with jax.default_matmul_precision("highest"):
                return self.layout.evaluate(self.coefficients.copy(), t / self.horizon, jnp)
        return self.layout.evaluate(self.coefficients, self._fraction(t))

    def band(
        self, t: Any, *, level: float = 0.95, simultaneous: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The low and high ends of a confidence band for beta(t).

        It covers sampling error, and is infinite if the data contradict the model or the basis. A
        simultaneous band holds an unknown's whole curve with probability `level`.
        """
        if not 0.5 <= validation.scalar("level", level) <= 0.999:
            raise ProblemError(f"level must be from 0.5 to 0.999; got {level:g}")
        quantile = ndtri((1 + level) / 2)
        if simultaneous:
            quantile = np.maximum(quantile, self._largest_deviations(level))
        centre, width = self.parameter(t), quantile * self._errors(self._fraction(t))
        width = np.where(self.has_valid_bands, width, np.inf)
        return centre - width, centre + width

    def change_test(self) -> ChangeTest:
        """Whether each parameter changes over time. One fitted as a constant has p-value 1."""
        freedom = np.array([basis.size - 1 for basis in self.layout.bases])
        if not freedom.any():
            raise ProblemError("a constant fit cannot show change; learn with a Spline basis")
        statistic = np.zeros(len(freedom))
        for j in np.flatnonzero(freedom):
            # B-splines sum to one, so a constant has equal coefficients.
            contrast = np.diff(np.eye(self.layout.size)[self.layout.owners == j], axis=0)
            changes, spread = contrast @ self.coefficients, contrast @ self.covariance @ contrast.T
            rounding = (1e-9 * np.abs(contrast) @ np.abs(self.coefficients)) ** 2 + 1e-300
            statistic[j] = changes @ np.linalg.solve(spread + np.diag(rounding), changes)
        return ChangeTest(statistic, freedom, chdtrc(np.maximum(freedom, 1), statistic))

    def scale_errors(self, factors: np.ndarray) -> Curves:
        """The curves with each coefficient's standard error multiplied by its factor."""
        return replace(self, covariance=self.covariance * np.outer(factors, factors))

    def _fraction(self, t: Any) -> np.ndarray:
        times = validation.finite_array("t", t)
        if (outside := validation.outside_horizon(times, self.horizon)).any():
            raise ProblemError(
                f"t must be from 0 to the horizon, {self.horizon:g}; got {times[outside][0]:g}"
            )
        return times / self.horizon

    def _errors(self, fraction: np.ndarray) -> np.ndarray:
        design = self.layout.design(fraction)
        return np.sqrt(np.maximum(np.sum(design @ self.covariance * design, axis=-1), 0))

    def _largest_deviations(self, level: float) -> np.ndarray:
        """For each unknown, a quantile of its largest standardised error over time."""
        quantiles = []
        for j, basis in enumerate(self.layout.bases):
            own = self.layout.owners == j
            values, vectors = np.linalg.eigh(self.covariance[np.ix_(own, own)])
            grid = np.linspace(0, 1, _POINTS_PER_PIECE * basis.pieces + 1)
            shapes = basis.evaluate(vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T, grid)
            shapes /= np.linalg.norm(shapes, axis=1, keepdims=True) + 1e-300
            draws = stream(2).standard_normal((basis.size, max(_DRAWS, round(20 / (1 - level)))))
            quantiles.append(np.quantile(np.abs(shapes @ draws).max(axis=0), level))
        return np.array(quantiles)

    def _lines(self) -> list[str]:
        times = np.linspace(0, self.horizon, 3)
        centre, lines = self.parameter(times), []
        width = self.band(times)[1] - centre
        for j, (name, basis) in enumerate(zip(self.names[:6], self.layout.bases, strict=False)):
            shown = [str(Estimate(*pair)) for pair in zip(centre[:, j], width[:, j], strict=True)]
            dated = ", ".join(f"{text} at t = {t:g}" for text, t in zip(shown, times, strict=True))
            lines.append(f"{name}: {dated if basis.size > 1 else shown[0]}")
        return lines + ["..."] * (len(self.names) > 6)

    def __repr__(self) -> str:
        return "Curves(\n  " + "\n  ".join(self._lines()) + "\n)"
