"""Playing a candidate in float64.

One compiled program, which clears the market at a fixed number of points, serves every number of
steps and paths. The rest is NumPy.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from feynkac.core.compiling import program
from feynkac.core.precision import precision
from feynkac.core.threads import side_by_side
from feynkac.markets.game import Candidate, Points, Trade, step_length, trade_at
from feynkac.markets.scaling import Model
from feynkac.markets.timetable import TIME_ROUNDING, Stage, Timetable

FEW_CHUNKS = 3
"""So few are not worth the start of a thread."""


def unshared[Holder](holder: Holder) -> Holder:
    """A copy with arrays of its own. JAX reuses its cast of an array, even in another precision."""
    return jax.tree.map(np.array, holder)


class HostTrader:
    """A `Trader` for NumPy arrays of any length."""

    def __init__(self, model: Model, candidate: Candidate) -> None:
        # Enough points to hide the cost of a call, and few enough to stay in the cache.
        self.size = int(np.clip(2 ** np.round(np.log2(1024 / model.start.size)), 16, 256))
        with precision("float64"):
            self._fixed = jax.device_put(unshared((model, candidate)))

    def __call__(self, stages: Stage, x: np.ndarray, w: np.ndarray) -> Trade:
        leading = x.shape[:2]
        x, w = x.reshape(-1, *x.shape[2:]), w.reshape(-1, w.shape[-1])

        def chunk(first: int) -> Trade:
            i = np.minimum(first + np.arange(self.size), len(x) - 1)
            return _trades(*self._fixed, stages.take(i // leading[1]), x[i], w[i])

        firsts = range(0, len(x), self.size)
        with precision("float64"):
            parts = list((side_by_side if len(firsts) > FEW_CHUNKS else map)(chunk, firsts))
        joined = (np.concatenate(column)[: len(x)] for column in zip(*parts, strict=True))
        return Trade(*(column.reshape(leading + column.shape[1:]) for column in joined))


@program
def _trades(model: Model, candidate: Candidate, stages: Stage, x: Array, w: Array) -> Trade:
    return jax.vmap(lambda *point: trade_at(model, candidate, *point))(stages, x, w)


class Paths(NamedTuple):
    """States, whose axes start (P, K + 1), and each step's rate and standard normal shock."""

    x: np.ndarray
    w: np.ndarray
    rate: np.ndarray
    shock: np.ndarray


@dataclass(frozen=True, eq=False)
class Game:
    """A candidate in a market's K-step game."""

    model: Model
    candidate: Candidate
    timetable: Timetable

    @cached_property
    def trader(self) -> HostTrader:
        """The candidate's trades."""
        return HostTrader(self.model, self.candidate)

    @property
    def steps(self) -> int:
        """K."""
        assert self.timetable.steps
        return self.timetable.steps

    @property
    def h(self) -> float:
        """The length of a step."""
        return self.timetable.horizon / self.steps

    def shocks(self, rng: np.random.Generator, paths: int) -> np.ndarray:
        """Standard normal shocks for some paths."""
        return rng.standard_normal((paths, self.steps, self.model.noise.shape[-1]))

    def tilted(
        self, shocks: np.ndarray, lead: np.ndarray, share: float | np.ndarray = 1.0
    ) -> np.ndarray:
        """`shocks` with a `share` of the drift under which the price's errors add up.

        A change in volatility changes the return, so the price at time zero depends on states that
        the usual paths seldom reach: W drifts by minus the return's derivative in the volatility.
        That drift depends on W, which starts at `lead`, of shape (P, 1).
        """
        if not self.model.pricing:
            return shocks
        impact, supply, endowment = self.model.pricing
        root, w, tilted = np.sqrt(self.h), lead[:, 0].copy(), shocks.copy()
        for k, sigma in enumerate(self.timetable.stages.sigma[:0:-1]):
            tilted[:, k, 0] -= share * impact * (2 * supply * sigma + endowment * w) * root
            w += root * tilted[:, k, 0]
        return tilted

    def simulate(
        self, shocks: np.ndarray, timetable: Timetable | None = None, lead: np.ndarray | None = None
    ) -> Paths:
        """Play from the start under `shocks`, of shape (P, K, B).

        Under a continuous `timetable` the steps follow Heun's rule, which is of second order. A
        `lead`, of shape (P, B), is a Brownian move made before the start.
        """
        timetable = timetable or self.timetable
        model, (count, steps, _) = self.model, shocks.shape
        h = timetable.horizon / steps
        moves = np.sqrt(h) * shocks
        first = 0 * moves[:, 0] if lead is None else lead
        w = np.cumsum(np.concatenate([first[:, None], moves], axis=1), axis=1)
        x = np.empty((count, steps + 1, *model.start.shape))
        rate = np.empty_like(x[:, 1:])

        def rate_at(k: int) -> np.ndarray:
            stage = timetable.at(np.array([(steps - k) * h]))
            return self.trader(stage, x[None, :, k], w[None, :, k]).rate[0]

        x[:, 0] = model.start + model.displacement(w[:, 0])
        for k in range(steps):
            rate[:, k] = rate_at(k)
            x[:, k + 1] = x[:, k] + h * rate[:, k] + model.displacement(moves[:, k])
            if not timetable.steps:
                x[:, k + 1] += h * (rate_at(k + 1) - rate[:, k]) / 2
        return Paths(x, w, rate, shocks)

    def points(
        self,
        paths: Paths,
        path: np.ndarray,
        time: np.ndarray,
        timetable: Timetable,
        rng: np.random.Generator,
    ) -> Points:
        """Steps under `timetable`, from where each `path` is at its `time`."""
        if timetable.steps:
            time = time - time % (timetable.horizon / timetable.steps)
        k = np.minimum((time / self.h + TIME_ROUNDING).astype(int), self.steps - 1)
        x, w = paths.x[path, k], paths.w[path, k]
        if not timetable.steps:
            wait = np.maximum(time - k * self.h, 0)
            move = np.sqrt(wait)[:, None] * rng.standard_normal(w.shape)
            x = x + wait[:, None, None] * paths.rate[path, k] + self.model.displacement(move)
            w = w + move
        h = step_length(self.model, timetable)
        return Points(*timetable.pair(timetable.horizon - time, h), np.float64(h), x, w)
