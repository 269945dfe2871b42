"""Two agents far from the horizon, under a power cost (Gonon, Muhle-Karbe and Shi).

In units where cost, risk and noise are one, the marginal cost at a deviation y >= 0 is -f(y), with

    f^p / p - f' / 2 = y^2 / 2 - e,    f(0) = 0,

where p is the dual exponent and e is the loss per agent and unit of time.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.linalg import solve_banded

from feynkac.core.errors import DivergenceError

REACH = 8.0
NODES = 8001
SHAPE_DEGREE = 5


@dataclass(frozen=True, eq=False)
class Profile:
    """f on a grid, the loss e, and the long-run means of |rate| and of y^2."""

    dual_exponent: float
    grid: np.ndarray
    marginal: np.ndarray
    loss: float
    volume: float
    variance: float

    def __call__(self, y: Any) -> np.ndarray:
        """f(y), odd in y."""
        size, p = np.abs(y), self.dual_exponent
        far = self.marginal[-1] * (np.maximum(size, REACH) / REACH) ** (2 / p)
        return np.sign(y) * np.where(size < REACH, np.interp(size, self.grid, self.marginal), far)

    @property
    def slope(self) -> float:
        """The long-run mean of f', by the equation and by the costs' adding up to e."""
        trading = self.loss - self.variance / 2
        return 2 * trading * self.dual_exponent / (self.dual_exponent - 1)

    @property
    def shape(self) -> np.ndarray:
        """A polynomial P with f(y) / y close to z^(1/2 - 1/p) exp P(z), where z = 1 / (1 + y^2).

        Training takes second differences of f, so it needs this smooth form and not a table.
        """
        y, marginal = self.grid[1::20], self.marginal[1::20]
        z = 1 / (1 + y**2)
        rest = np.log(marginal / y) - (0.5 - 1 / self.dual_exponent) * np.log(z)
        return np.polyfit(z, rest, SHAPE_DEGREE, w=np.sqrt(z))


@lru_cache(maxsize=128)
def profile(exponent: float) -> Profile:
    """Solve for f and e together, by Newton's method on the trapezoidal rule."""
    p = exponent / (exponent - 1)
    y, spacing = np.linspace(0, REACH, NODES, retstep=True)
    loss = 0.5
    marginal = (p * y**2 / 2) ** (1 / p)
    for _ in range(200):
        source = np.abs(marginal) ** p / p - y**2 / 2 + loss
        slope = np.sign(marginal) * np.abs(marginal) ** (p - 1)
        far_slope = 2 * marginal[-1] / (p * REACH)
        residual = np.append(source[1:] + source[:-1] - np.diff(marginal) / spacing, 0.0)
        residual[-1] = 2 * source[-1] - far_slope
        bands = np.stack([slope - 1 / spacing, slope + 1 / spacing])
        bands[1, -1] = 2 * slope[-1]
        own, per_loss = solve_banded((0, 1), bands, np.stack([-residual, np.full(NODES, -2)], 1)).T
        change = -(marginal[0] + own[0]) / per_loss[0]
        step = own + change * per_loss
        largest = np.abs(step).max()
        # A step of 1 / p already multiplies f^p by e.
        damping = min(1.0, 2 / (p * largest + 1e-300))
        marginal, loss = marginal + damping * step, loss + damping * change
        if largest < 1e-11:
            return _with_moments(p, y, np.abs(marginal), loss)
    raise DivergenceError(f"found no stationary solution for the cost exponent {exponent:g}")


def _with_moments(p: float, y: np.ndarray, marginal: np.ndarray, loss: float) -> Profile:
    rate = marginal ** (p - 1)
    density = np.exp(-np.append(0, np.cumsum((rate[1:] + rate[:-1]) * np.diff(y))))
    mass, volume, variance = np.trapezoid(density * np.stack([np.ones_like(y), rate, y**2]), y)
    return Profile(p, y, marginal, float(loss), float(volume / mass), float(variance / mass))
