"""A market made ready to be played: scaled, with its control variate and its step counts."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from feynkac.core.errors import ProblemError
from feynkac.markets.game import Candidate
from feynkac.markets.guide import ControlVariate, Proxy
from feynkac.markets.market import Market
from feynkac.markets.scaling import Model, Scaled, scale
from feynkac.markets.simulation import Game
from feynkac.markets.timetable import Timetable

MAX_GAME_SIZE = 1_000_000
"""Steps times agents times assets. The paths kept for training then take about 1 GB."""

LEAST_STEPS = 32
REVERSION_PER_STEP = 0.12
"""The share of a typical deviation that one step trades away, on the grid that is tried first."""


@dataclass(frozen=True, eq=False)
class Setting:
    """`steps` is that of the problem asked: None for continuous time."""

    market: Market
    scaled: Scaled
    proxy: Proxy
    steps: int | None
    _timetables: dict[int | None, Timetable] = field(default_factory=dict)

    @classmethod
    def of(
        cls, market: Market, steps: int | None, kind: ControlVariate, weight: float = 1.0
    ) -> Setting:
        """Scale `market` and calibrate its control variate."""
        check_size(market, steps)
        scaled = scale(market)
        return cls(market, scaled, Proxy.of(scaled.model, kind, weight), steps)

    @property
    def model(self) -> Model:
        """The scaled market."""
        return self.scaled.model

    def timetable(self, steps: int | None) -> Timetable:
        """The control variate's coefficients for some number of steps, or for continuous time."""
        if steps not in self._timetables:
            self._timetables[steps] = self.proxy.timetable(steps)
        return self._timetables[steps]

    @cached_property
    def frictionless(self) -> Timetable:
        """Coefficients whose `sigma`, `slope` and `level` are those of a market without costs."""
        return self.proxy.linear.uncoupled().timetable(self.steps)

    def game(self, candidate: Candidate, steps: int) -> Game:
        """`candidate` in the game with this many steps."""
        return Game(self.model, candidate, self.timetable(steps))

    def natural_steps(self, largest_size: float) -> int:
        """An even number of steps that resolves the trading, in a game of limited size."""
        speed = np.sqrt(np.mean(self.proxy.linear.speeds**2))
        wanted = self.model.horizon * speed / REVERSION_PER_STEP
        affordable = min(largest_size, MAX_GAME_SIZE) / self.model.start.size
        return 2 * int(max(LEAST_STEPS, min(wanted + 1, affordable)) / 2)


def check_size(market: Market, steps: int | None) -> None:
    """Refuse a game too large to hold."""
    most = MAX_GAME_SIZE // (market.agents * market.assets)
    if steps and steps > most:
        raise ProblemError(
            f"steps must be at most {most:,} for {market.agents:,} agents and {market.assets} "
            f"asset(s); got {steps:,}. Leave it out to solve in continuous time"
        )
