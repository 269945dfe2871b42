"""An independent solver for one-dimensional problems, by Gaussian convolution on a fine grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Lattice:
    """u = drift t + volatility W from u = 0. Functions take NumPy arrays of u."""

    drift: float
    volatility: float
    horizon: float
    terminal: object
    driver: object = None
    obstacle: object = None
    dates: object = None
    discount: float = 0.0

    @cached_property
    def grid(self):
        reach = 7 * self.volatility * np.sqrt(self.horizon) + abs(self.drift) * self.horizon
        return np.linspace(-reach, reach, 3001)

    def euler(self, steps, until=0.0):
        """Y on the grid at time `until`, by the explicit backward Euler scheme, reflected."""
        u, h = self.grid, self.horizon / steps
        spacing, spread = u[1] - u[0], self.volatility * np.sqrt(h)
        half = int((7 * spread + abs(self.drift) * h) / spacing) + 1
        normal = (spacing * np.arange(-half, half + 1) - self.drift * h) / spread
        weights = np.exp(-(normal**2) / 2) / np.exp(-(normal**2) / 2).sum()
        y = self._reflected(self.horizon, self.terminal(u))
        for k in reversed(range(round(until / h), steps)):
            padded = np.concatenate([np.full(half, y[0]), y, np.full(half, y[-1])])
            p = np.correlate(padded, weights)
            source = 0
            if self.driver:
                z = np.correlate(padded, weights * normal) / np.sqrt(h)
                source = self.driver(k * h, u, p, z)
            y = self._reflected(k * h, p + h * (source - self.discount * p))
        return y

    def value(self, steps=None, t=0.0, u=0.0):
        """Of the scheme; or, with no `steps`, extrapolated to continuous time."""
        if steps is None:
            return 2 * self.value(1200, t, u) - self.value(600, t, u)
        return np.interp(u, self.grid, self.euler(steps, t))

    def _reflected(self, t, y):
        is_date = self.dates is None or any(abs(date - t) < 1e-9 for date in self.dates)
        return np.maximum(y, self.obstacle(t, self.grid)) if self.obstacle and is_date else y
