"""The part of a value that depends on time alone, which the critic leaves out."""

from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander

from feynkac.control.networks import Policy, warped_time
from feynkac.control.paths import GROUPS, Grid, Start, walk
from feynkac.control.residuals import Equation, read
from feynkac.core.randomness import draw_seed

DEGREE = 14
FINE_TABLE = 2048


class Level(NamedTuple):
    """A piecewise linear function of time for each head. Any table gives unbiased estimates."""

    horizon: float
    stepped: bool
    table: Any
    """(heads, knots), on an even grid: add it to the critic to get the cost to go."""

    @classmethod
    def of(cls, equation: Equation, policy: Policy, grid: Grid, rng: np.random.Generator) -> Level:
        """Fit the mean residual along the policy's paths, and integrate it."""
        system, scales = equation.system, equation.critic.scales
        horizon, heads = float(system.horizon), scales.heads
        times, means, endings = [], [], []
        for _ in range(3):
            start = Start.of(system, rng)
            paths = walk(system, policy, grid, start, draw_seed(rng))
            seats = (np.arange(heads)[:, None] + heads * np.arange(GROUPS)) % system.players
            readings = [read(equation, paths, seat, start.twin, draw_seed(rng)) for seat in seats]
            times.append(paths.time.ravel())
            means.append([reading.residual.mean(axis=2).ravel() for reading in readings])
            endings.append([reading.mismatch.mean() for reading in readings])

        def basis(t: np.ndarray) -> np.ndarray:
            return legvander(2 * warped_time(np.maximum(1 - t / horizon, 0)) - 1, DEGREE)

        # A non-finite path is reported when it is met in the estimate itself.
        rates = np.nan_to_num(np.concatenate(means, axis=1).T, posinf=0, neginf=0)
        fit = np.linalg.lstsq(basis(np.concatenate(times, dtype=float)), rates, rcond=1e-4)[0]
        count = grid.steps or FINE_TABLE
        h = horizon / count
        pieces = h * basis(h * (np.arange(count) + (0 if grid.steps else 0.5))) @ fit
        ending = np.asarray(scales.payoff, float)[:heads] + np.nan_to_num(np.mean(endings, axis=0))
        return cls(
            horizon, grid.steps > 0, np.cumsum(np.vstack([ending, pieces[::-1]]), axis=0)[::-1].T
        )

    def rate(self, head: int, time: np.ndarray) -> np.ndarray:
        """How fast the table falls, which is the mean residual."""
        pieces = -np.diff(self.table[head])
        h = self.horizon / len(pieces)
        # A named scheme's times are knots, which rounding must not move to the piece before.
        index = (time.astype(float) / h + self.stepped / 2).astype(int)
        return pieces[np.minimum(index, len(pieces) - 1)] / h
