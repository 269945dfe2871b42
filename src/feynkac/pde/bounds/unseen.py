"""How far rare earnings, which every sampled path missed, could move the bounds."""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from feynkac.pde.rare import Rarity, rarity, tilted_rarity

RULE_OF_FIVE = 5 / 3
"""Takes the rule of three from 95% confidence to 99%."""


class Unseen(NamedTuple):
    """Rare earnings, and what makes them weigh more than their chance."""

    plain: Rarity
    tilted: tuple[Rarity, ...]
    """For the lower and the upper bound, where an exponential mean could miss one outwards."""
    tilts: np.ndarray
    pull: float
    """Standard deviations by which weights, in place of steering, move the paths' law."""

    @classmethod
    def of(cls, paths: tuple[Any, ...], tilts: np.ndarray, pull: float) -> Unseen:
        """`paths` are the arguments of `rarity`."""
        tilted = tuple(
            tilted_rarity(tilt, *paths) if side * tilt > 0 else Rarity()
            for side, tilt in zip((-1, 1), tilts, strict=True)
        )
        return cls(rarity(*paths), tilted, tilts, pull)

    def allowance(self, count: int) -> float:
        """For a plain mean. Weights favour an event most if it lies just where they pull."""
        chance = float(np.clip(RULE_OF_FIVE * self.plain.missed(count), 1e-300, 0.5))
        return self.plain.size * NormalDist().cdf(NormalDist().inv_cdf(chance) + self.pull)

    def stretched(self, limits: np.ndarray, centre: float, count: int) -> np.ndarray:
        """The limits of exponential means, in which an earning S weighs exp(tilt S)."""
        limits = limits.copy()
        for side, (rare, tilt) in enumerate(zip(self.tilted, self.tilts, strict=True)):
            if (exponent := abs(tilt) * rare.size) and (chance := rare.missed(count)):
                extra = exponent + np.log(-np.expm1(-exponent) * RULE_OF_FIVE * chance)
                limits[side] = np.logaddexp(tilt * limits[side], tilt * centre + extra) / tilt
        return limits
