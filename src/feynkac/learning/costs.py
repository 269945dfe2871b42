"""Costs-only mode: the trial value that minimises the mean cost of whole episodes.

The mean cost is fitted as the exponential of a polynomial in rho, or as a polynomial if some cost
is not positive. The logarithm of the cost only sets the weights: its own optimum lies elsewhere.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import Polynomial

from feynkac.core.errors import ProblemError
from feynkac.core.randomness import stream
from feynkac.learning.feedback import Hamiltonian
from feynkac.learning.leverage import effective_rows, hidden_variances
from feynkac.learning.model import ParametricModel
from feynkac.learning.transitions import at_rows

SPREAD = 0.4
"""Of the trial values, in units of the scale."""
LEAST_EPISODES = 200
_LEAST_SUPPORT = 5
_DEGREE_IN_DOUBT = 5
_WINDOWS = (np.inf, 1.5, 1.0, 0.7, 0.5, 0.35)
"""Widths around the minimum, in standard deviations of the trial values."""
_EVIDENCE_FOR_A_TERM, _EVIDENCE_FOR_A_SHIFT, _EVIDENCE_FOR_A_MINIMUM = 3.0, 1.7, 2.0
"""In standard errors."""
_FOR_THE_MODEL = 4 / 3
"""So much more evidence is needed against a parabola that the model predicts."""


class _Curve(NamedTuple):
    polynomial: Polynomial
    covariance: np.ndarray
    gram: np.ndarray
    levered: np.ndarray

    def error(self, point: float, order: int) -> float:
        """The standard error of a derivative."""
        row = self._derivative(point, order)
        return float(np.sqrt(max(row @ self.covariance @ row, 0)))

    def support(self, point: float) -> float:
        """The number of episodes that the slope rests on, in effect."""
        influence = self._derivative(point, 1) @ np.linalg.pinv(self.gram)
        return float(effective_rows(influence, self.gram, self.levered))

    def _derivative(self, point: float, order: int) -> np.ndarray:
        return np.array([Polynomial.basis(k).deriv(order)(point) for k in range(len(self.gram))])

    def needs_its_degree(self, doubt: float = 1.0) -> bool:
        evidence = doubt * _EVIDENCE_FOR_A_TERM
        return self.polynomial.coef[-1] ** 2 > evidence**2 * self.covariance[-1, -1]

    def least(self, low: float, high: float) -> float:
        """The minimiser from `low` to `high`."""
        roots = self.polynomial.deriv().roots().astype(complex).tolist()
        flat = [root.real for root in roots if not root.imag and low < root.real < high]
        return min([low, high, *flat], key=self.polynomial)


def next_centre(rows: np.ndarray, centre: float, reach: float) -> float:
    """Move towards the least cost, by at most `reach`."""
    if len(rows) < LEAST_EPISODES // 4:
        return centre
    s, cost = (rows[:, 0] - centre) / reach, rows[:, 1]
    _, slope, bend = _fitted(s, cost, _weights(s, cost), 2).polynomial.coef.astype(float)
    return centre + reach * (np.clip(-slope / (2 * bend), -1, 1) if bend > 0 else -np.sign(slope))


def is_log_quadratic(model: ParametricModel) -> bool:
    """Whether the model's mean cost is the exponential of a parabola in rho.

    It is if there is no running cost, and the terminal cost grows at a relative rate that is
    quadratic in rho and the same in every state. That is tested at sample points.
    """
    if model.states is None:
        return False
    x = stream(3).standard_normal((8, model.states)) * np.logspace(-1, 1, 8)[:, None]
    t, trial, which = np.meshgrid([0.2, 0.9], np.arange(-1.3, 2), range(len(x)), indexing="ij")
    rows = np.column_stack([model.horizon * t.ravel(), x[which.ravel()]])
    rho = model.guess + model.scale * trial.reshape(-1, 1)
    values = at_rows(_growth, model, rho, rows).T.reshape(3, *t.shape)
    if not np.isfinite(values).all() or values[0].any():
        return False
    rounding = 1e-8 * np.abs(values).max(axis=(1, 2, 3), keepdims=True)
    is_uniform = (np.abs(np.diff(values, axis=3)) <= rounding).all()
    return bool(is_uniform and (np.abs(np.diff(values, 3, axis=2)) <= rounding).all())


def _growth(model: ParametricModel, rho: Array, row: Array) -> Array:
    """The running cost, the terminal cost over the critic, and the critic's rate of growth."""
    t, x = row[0], row[1:]
    hamiltonian, critic_value = Hamiltonian(model, t, x), model.critic_value(t, x)
    u = hamiltonian.feedback(rho)
    rate = hamiltonian.parts(jnp.asarray(model.guess + 0.37 * model.scale), u).sum() / critic_value
    return jnp.stack([model.cost_rate(t, x, u), model.final_cost(x) / critic_value, rate])


def best_trial(rows: np.ndarray, name: str, degree: int) -> tuple[float, float]:
    """The minimiser and its standard error, from rows of [rho, cost]. `degree` is tried first."""
    (rho, cost), refusal = rows.T, f"{name} cannot be identified from these costs"
    if len(rho) < LEAST_EPISODES:
        raise ProblemError(f"{refusal}: {len(rho)} episodes are fewer than {LEAST_EPISODES}")
    if (distinct := len(np.unique(rho))) <= degree:
        raise ProblemError(
            f"{refusal}: {degree + 1} different trial values are needed; got {distinct}"
        )
    s = (rho - rho.mean()) / rho.std()
    weights, (low, high) = _weights(s, cost), np.quantile(s, [0.01, 0.99])
    curve, *richer = (
        _fitted(s, cost, weights, k) for k in range(degree, min(distinct, degree + 3))
    )
    best, doubt = curve.least(low, high), _FOR_THE_MODEL if degree == 2 else 1.0
    if any(other.needs_its_degree(doubt) for other in richer):
        # Fit more terms than are needed, in a window narrow enough for them.
        for width in _WINDOWS:
            near = weights * np.exp(-(((s - best) / width) ** 2) / 2)
            curve, richer = _fitted(s, cost, near, min(distinct - 1, _DEGREE_IN_DOUBT)), []
            best = curve.least(max(low, best - width), min(high, best + width))
            if distinct <= _DEGREE_IN_DOUBT + 1 or not (
                curve.needs_its_degree()
                or _fitted(s, cost, near, _DEGREE_IN_DOUBT - 1).needs_its_degree()
            ):
                break
    slope, bend = curve.polynomial.deriv()(best), curve.polynomial.deriv(2)(best)
    if not bend > max(_EVIDENCE_FOR_A_MINIMUM * curve.error(best, 2), 1e6 * abs(slope)):
        tried = rho.mean() + rho.std() * np.array([low, high])
        raise ProblemError(
            f"{refusal}: they show no clear minimum among the trial values from {tried[0]:.3g} "
            f"to {tried[1]:.3g}. Use more episodes, or move them with the model's `guess` and "
            "`scale`"
        )
    if (support := curve.support(best)) < _LEAST_SUPPORT:
        raise ProblemError(
            f"{refusal}: in effect the minimum rests on {int(support)} episode(s), and a band "
            f"needs {_LEAST_SUPPORT}. Spread the trial values more evenly on both sides of it"
        )
    variance = curve.error(best, 1) ** 2
    for odd in richer[degree % 2 :][:1]:
        # An odd term too faint to be sure of can still move the minimum, so it widens the band.
        noise = max(odd.error(best, 1) ** 2 - variance, 0)
        shift, evidence = odd.polynomial.deriv()(best), doubt * _EVIDENCE_FOR_A_SHIFT
        variance += max(shift**2 - evidence**2 * noise, 0)
    return rho.mean() + rho.std() * best, rho.std() * np.sqrt(variance) / bend


def _weights(s: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """Inverse variances, relative ones for positive costs. Any weights give a valid estimate."""
    is_positive, design = cost.min() > 0, np.vander(s, 3)
    values = np.log(cost) if is_positive else cost
    squares = (values - design @ np.linalg.lstsq(design, values)[0]) ** 2
    floor = 0.02 * squares.mean() + 1e-300
    variances = np.full(len(s), floor)
    for _ in range(3):
        fitted = design @ np.linalg.lstsq(design / variances[:, None], squares / variances)[0]
        variances = np.maximum(fitted, floor)
    # A lognormal cost's relative variance. Its heavy tail is what spoils unweighted bands.
    variances = np.expm1(np.minimum(variances, 100)) if is_positive else variances
    return variances.min() / variances


def _fitted(s: np.ndarray, cost: np.ndarray, weights: np.ndarray, degree: int) -> _Curve:
    design = np.vander(s, degree + 1, increasing=True)
    weighted = design.T * weights
    gram = weighted @ design
    inverse = np.linalg.pinv(gram)
    if cost.min() > 0:
        terms = inverse @ weighted @ np.log(cost)
        for _ in range(200):
            ratios = cost * np.exp(-np.clip(design @ terms, -700, 700))
            step = np.linalg.lstsq((weighted * ratios) @ design, weighted @ (ratios - 1))[0]
            change = np.sqrt(np.average((design @ step) ** 2, weights=weights))
            terms = terms + step / max(1, change)
            if change < 1e-7:
                break
        residuals = ratios - 1
    else:
        terms = inverse @ weighted @ cost
        residuals = cost - design @ terms
    leverage, squares = np.sum(inverse @ weighted * design.T, axis=0), (weights * residuals) ** 2
    level = squares.sum() / weights.sum() + 1e-300
    squares = squares + level * hidden_variances(leverage, squares / level, weights)
    covariance = inverse @ (design.T * squares @ design) @ inverse
    return _Curve(Polynomial(terms), covariance, gram, weighted * leverage @ design)
