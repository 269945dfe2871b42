"""What fresh paths say about a candidate, in scaled units."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feynkac.core.averaging import NORMAL_95, Average
from feynkac.core.certificates import ONE_SIDED_99
from feynkac.markets.accounts import Entry, accounts
from feynkac.markets.pathwise import Play, pathwise_bound, terminal_bound
from feynkac.markets.scaling import Model
from feynkac.markets.simulation import Game, Paths
from feynkac.markets.tail_sampling import apply_weights, shift_to_tails

PATH_ENTRIES = 8_000_000
"""Paths are played, and then bounded, in groups that take about this many numbers."""


@dataclass(frozen=True, eq=False)
class Measurement:
    """Averages over paths of the bound, of the costs borne, and of the miss of the dividend.

    `drift` is the predictable part of that miss. `opening` is the first step of all paths. The
    last two need quadratic costs and an exogenous volatility.
    """

    game: Game
    opening: Entry
    bound: Average
    costs: Average
    squared_miss: Average
    drift: Average
    terminal_loss: Average | None
    terminal_bound: Average | None

    @classmethod
    def of(
        cls, game: Game, rng: np.random.Generator, paths: int, sample_tails: bool = False
    ) -> Measurement:
        """Measure `game` on fresh paths, by importance sampling if `sample_tails` is true."""
        positions, (_, assets) = game.model.start.size, game.model.start.shape
        batch = max(1, PATH_ENTRIES // (game.steps * positions))
        group = max(1, batch // (2 * assets + 12))
        groups, weights = [], []
        for done in range(0, paths, batch):
            shocks = game.shocks(rng, min(batch, paths - done))
            if sample_tails:
                shocks, batch_weights = shift_to_tails(rng, shocks)
                weights.append(batch_weights)
            played = game.simulate(shocks)
            for first in range(0, len(played.x), group):
                some = Paths(*(part[first : first + group] for part in played))
                entries = accounts(game, some, rng)
                groups.append(_compute_samples(game, entries))
        averages: dict[str, Any] = {"terminal_loss": None, "terminal_bound": None}
        for name in groups[0]:
            samples = np.concatenate([samples[name] for samples in groups])
            if sample_tails:
                samples = apply_weights(samples, np.concatenate(weights))
            averages[name] = Average.of(samples)
        return cls(game, Entry(*(part[0, 0].copy() for part in entries)), **averages)

    def __add__(self, other: Measurement) -> Measurement:
        averages = [name for name, held in vars(self).items() if isinstance(held, Average)]
        return replace(self, **{a: getattr(self, a) + getattr(other, a) for a in averages})

    @property
    def epsilon(self) -> np.ndarray:
        """Each agent's bound at 99% confidence."""
        return upper_limit(self.bound)

    @property
    def leading_step_bias(self) -> float:
        """Continuous-time costs minus those of the game, to first order in the step.

        The game differs from a symmetric splitting, which is of second order, in two ways: its
        first trade lasts h instead of h / 2, and it charges nothing for the noise within a step.
        """
        model = self.game.model
        first_trade = model.costs.conjugate(self.opening.marginal).sum()
        return float(self.game.h * (first_trade + model.horizon * model.risk_growth) / 2)


def _compute_samples(game: Game, entries: Entry) -> dict[str, np.ndarray]:
    """Return one sample per path of each average that a `Measurement` of `game` holds."""
    samples = {
        "bound": bound_samples(game, entries),
        "costs": np.sum(entries.cost - entries.luck, axis=1),
        "squared_miss": entries.price_gap.sum(axis=1) ** 2,
        "drift": entries.price_drift.sum(axis=1),
    }
    if game.model.costs.quadratic and not game.model.pricing:
        loss, bound = terminal_bound(game.model, game.h, _play(entries))
        samples |= {"terminal_loss": loss, "terminal_bound": bound}
    return samples


def bound_samples(game: Game, entries: Entry) -> np.ndarray:
    """The pathwise bound for each path and agent."""
    return pathwise_bound(game.model, game.h, _play(entries))


def upper_limit(bound: Average) -> np.ndarray:
    """A mean's upper limit at 99% confidence, widened where few paths carry the variance."""
    return bound.mean + bound.error * (ONE_SIDED_99 / NORMAL_95)


def _play(entries: Entry) -> Play:
    return Play(*(getattr(entries, name) for name in Play._fields))


def usual_paths(model: Model, steps: int) -> int:
    """Enough paths for a normal law to describe their mean. Long paths average themselves."""
    return int(np.clip(50_000 / (steps * model.start.size), 64 if steps <= 256 else 32, 192))
