"""Simulated paths of a solved market, and the volume traded along them."""

from dataclasses import dataclass

import numpy as np

from feynkac.core.averaging import Average
from feynkac.core.estimates import Estimate
from feynkac.markets.estimation import scale_by_misfit
from feynkac.markets.simulation import Game
from feynkac.markets.timetable import Timetable

VOLUME_EVALUATIONS = 400_000
"""Paths times steps times agents times assets that the volume is averaged over."""


@dataclass(frozen=True, repr=False, eq=False)
class MarketPaths:
    """P paths of K steps, in the user's units.

    `times` has shape (K + 1,). `w`, `positions` and `prices` start with axes (P, K + 1); `rates`,
    `returns` and `volatilities`, which hold at the start of each step, with (P, K). `prices` follow
    dS = mu dt + sigma dW, and are None under exogenous volatility.
    """

    times: np.ndarray
    w: np.ndarray
    positions: np.ndarray
    rates: np.ndarray
    returns: np.ndarray
    volatilities: np.ndarray
    prices: np.ndarray | None

    def __repr__(self) -> str:
        paths, steps, agents = self.rates.shape[:3]
        return f"MarketPaths({paths} paths, {steps} steps, {agents} agents)"


def volume(
    game: Game, timetable: Timetable, steps: int, misfit: float, rng: np.random.Generator
) -> Estimate:
    """Scaled units of each asset that change hands per unit of time, over the whole horizon."""
    positions, noises = game.model.start.size, game.model.noise.shape[-1]
    count = int(np.clip(VOLUME_EVALUATIONS / (steps * positions), 32, 8192))
    shocks = rng.standard_normal((count, steps, noises))

    def traded(shocks: np.ndarray) -> np.ndarray:
        rates = np.abs(game.simulate(shocks, timetable).rate).sum(axis=2) / 2
        total = rates.sum(axis=1) - (0 if timetable.steps else rates[:, 0] / 2)
        return total / shocks.shape[1]

    samples = traded(shocks)
    sampled, bias = Average.of(samples), np.zeros(samples.shape[1])
    if not timetable.steps:
        some = shocks[: max(16, count // 8)]
        coarse = traded((some[:, ::2] + some[:, 1::2]) / np.sqrt(2))
        bias = np.abs(Average.of(samples[: len(some)] - coarse).mean)
    network = scale_by_misfit(misfit, (game.model.costs.dual_exponent - 1) * sampled.mean)
    parts = {"sampling": sampled.error, "network": network, "time step": bias}
    return Estimate.from_parts(sampled.mean, parts)
