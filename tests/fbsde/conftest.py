"""An independent solution of the implicit Euler scheme in one dimension."""

import numpy as np
import pytest
from scipy.interpolate import CubicSpline


def euler_on_a_grid(drift, diffusion, driver, terminal, horizon, steps, grid):
    """Splines of Y and Z at each step's start, for NumPy functions of (t, x, y, z)."""
    h, later, fields = horizon / steps, CubicSpline(grid, terminal(grid)), []
    shocks, weights = np.polynomial.hermite_e.hermegauss(15)
    moves, weights = np.sqrt(h) * shocks[:, None], weights / weights.sum()
    for k in reversed(range(steps)):
        y, z = later(grid), np.zeros_like(grid)
        for _ in range(100):
            point = (k * h, grid, y, z)
            reached = grid + h * drift(*point) + diffusion(*point) * moves
            values = later(np.clip(reached, grid[0], grid[-1]))
            y, z = weights @ values + h * driver(*point), weights @ (values * moves) / h
        later = CubicSpline(grid, y)
        fields.insert(0, (later, CubicSpline(grid, z)))
    return fields


@pytest.fixture(scope="session")
def euler_grid():
    return euler_on_a_grid
