"""Earnings so rare that a sample which misses them would look complete."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

WIDENING = 3.6
# Along one direction, these levels of the widened paths stand for 2.2 to 5.8 true deviations.
LEVELS = np.arange(0.6, 1.7, 0.2)
# From one level to the next, a lognormal payoff with sigma sqrt(T) = 2 grows less than this.
BREAK = 6.0


class Rarity(NamedTuple):
    """A sudden large earning that widened paths reach."""

    size: float = 0.0
    chance: float = 0.0
    """A low guess at how often plain paths reach it."""
    alone: bool = False
    """Whether nearly all plain paths earn the same, so that only this gives a scale."""
    ceiling: float = math.inf
    """An upper estimate of the earning's contribution to the mean."""

    def allowance(self, paths: int) -> float:
        """What `paths` may all have missed."""
        return min(self.size * self.missed(paths), self.ceiling)

    def missed(self, paths: int) -> float:
        """The rule of three: the chance that `paths` leave open. It fades once they must hit."""
        return 3 / paths * math.exp(-paths * self.chance / 5)


def rarity(read: Any, times: np.ndarray, u: np.ndarray, y: np.ndarray) -> Rarity:
    """Compare the plain paths `u` with widened ones. The driver is read at the values `y`."""
    return _sudden(*_departures(read, times, u, y))


def tilted_rarity(
    tilt: float, read: Any, times: np.ndarray, u: np.ndarray, y: np.ndarray
) -> Rarity:
    """The same for a mean of exp(tilt R), which an earning in the tilt's direction can dominate."""
    plain, wide = (np.sign(tilt) * x for x in _departures(read, times, u, y))
    rungs = np.quantile(wide, [NormalDist().cdf(level) for level in (0.2, 0.4, *LEVELS)])
    rises = abs(tilt) * np.diff(rungs)
    if not (breaks := np.flatnonzero(rises[1:] > 3 * rises[:-1] + math.log(BREAK))).size:
        sudden = _sudden(plain, wide)
        return sudden._replace(size=float(np.clip(wide.max(), 0, sudden.size)))
    size = float(np.median(wide[wide >= rungs[breaks[-1] + 2]]))
    return Rarity(size, NormalDist().cdf(-WIDENING * LEVELS[breaks[-1]]))


def amplified(found: Rarity, read: Any, times: np.ndarray, u: np.ndarray, y: np.ndarray) -> Rarity:
    """`found`, under a driver that steers towards it: with f = c z^2 / 2, S counts as exp(c S)."""
    if not found.size:
        return found
    few, width = u[:16, :-1], u[:, -1].std(axis=0)
    slope = np.divide(found.size / math.sqrt(len(width)), width, 0 * width, where=width > 0)
    up, flat, down = (
        read(times[:-1], few, y[:-1], np.broadcast_to(sign * slope, few.shape)).source
        for sign in (1, 0, -1)
    )
    tilt = float(np.nan_to_num(np.mean(up + down - 2 * flat, axis=0) @ np.diff(times)))
    tilt /= found.size**2
    sought = tilted_rarity(tilt, read, times, u, y) if tilt else Rarity()
    if (exponent := min(abs(tilt) * sought.size, 50.0)) <= 1:
        return found
    size = max(found.size, math.expm1(exponent) / abs(tilt))
    return found._replace(size=size, chance=found.chance * math.exp(1 - exponent))


def _departures(
    read: Any, times: np.ndarray, u: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What plain and widened paths earn, less the usual earning."""
    u = u[: max(256, 30_000 // u.shape[2])]

    def earnings(points: np.ndarray) -> np.ndarray:
        reading = read(times, points, y)
        earned = reading.payoff[:, -1] + reading.source[:, :-1] @ np.diff(times)
        return earned[np.isfinite(earned)]

    plain, wide = earnings(u), earnings(u + (WIDENING - 1) * (u - u.mean(axis=0)))
    return plain - np.median(plain), wide - np.median(plain)


def _sudden(plain: np.ndarray, wide: np.ndarray) -> Rarity:
    unusual = np.abs(wide)
    if not unusual.any():
        return Rarity()
    if np.mean(plain == 0) > 0.99:
        # A count of a few hits may be luck, so it is lowered by two of its standard errors.
        hits = max(math.sqrt(np.count_nonzero(plain)) - 1, 0) ** 2
        return Rarity(float(np.median(unusual[unusual > 0])), hits / len(plain), True)
    rungs = np.quantile(unusual, [NormalDist().cdf(level) for level in LEVELS])
    breaks = np.flatnonzero(rungs[1:] > BREAK * rungs[:-1]) + 1
    if not breaks.size:
        return Rarity()
    size = float(np.median(unusual[unusual >= rungs[breaks[0]]]))
    return Rarity(size, NormalDist().cdf(-WIDENING * LEVELS[breaks[0]]))
