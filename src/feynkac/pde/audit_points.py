"""Where to audit: random points of outer paths, with weights that keep time integrals unbiased."""

from typing import NamedTuple

import numpy as np

from feynkac.core.randomness import draw_seed
from feynkac.pde.frames import SLOTS
from feynkac.pde.paths import BATCH, starts
from feynkac.pde.setting import Setting

POINTS = BATCH // SLOTS
LATEST = 1e-6
"""Points with less than this share of the time left are not sought out any further."""


class Chosen(NamedTuple):
    """POINTS independent points."""

    time: np.ndarray
    point: np.ndarray
    weight: np.ndarray
    growth: np.ndarray
    """What the driver's slope in y makes of an earning there."""


def one_on_each_path(
    setting: Setting, time: float, points: np.ndarray, rng: np.random.Generator, steered: bool
) -> Chosen:
    """A uniformly random point on each of the first POINTS paths from `points`."""
    offered, _ = _offered(setting, time, points, rng, steered)
    offered = Chosen(*(x[:POINTS] for x in offered))
    return _drawn(offered, 1.0 * (offered.weight > 0), rng)


def where_paths_fare_badly(
    setting: Setting, time: float, point: np.ndarray, rng: np.random.Generator
) -> Chosen:
    """From each of POINTS groups of paths, a point that large surprises are likely to follow.

    Near a jump or a kink of g, a few late points carry most of the remainder. Each sign of
    those has an equal share of the odds, and so has chance alone.
    """
    count = setting.rounds // 4 if setting.survey.jumps else 1 + setting.rounds // 16
    walks = [_offered(setting, time, point, rng, True) for _ in range(count)]
    offered = Chosen(*map(np.concatenate, zip(*(walk[0] for walk in walks), strict=True)))
    squares = np.nan_to_num(np.concatenate([walk[1] for walk in walks])) ** 2
    horizon = float(setting.problem.horizon)
    left = np.maximum(horizon - offered.time, LATEST * (horizon - time))
    # The surprise before a point counts too, since one alone is often small by luck.
    later = np.insert(np.cumsum(squares[:, ::-1], axis=1)[:, :0:-1], 0, 0, axis=1)
    signs = [1.0 * (offered.weight > 0), offered.weight * later / left]
    if setting.survey.jumps:  # A path that stays on one side of a jump feels nothing of it.
        slopes = setting.probe(offered.time, offered.point).slope * setting.survey.scales.width
        signs += [offered.weight * np.sum(slopes**2, axis=2) / left**0.75]
    odds = np.sum([sign / (sign.mean() or 1) for sign in signs], axis=0)
    offered = offered._replace(weight=offered.weight * POINTS / len(odds))
    grouped = Chosen(*(x.reshape(POINTS, -1, *x.shape[2:]) for x in offered))
    return _drawn(grouped, odds.reshape(POINTS, -1), rng)


def _offered(
    setting: Setting, time: float, points: np.ndarray, rng: np.random.Generator, steered: bool
) -> tuple[Chosen, np.ndarray]:
    """Every recorded point of a batch of paths, and the surprise that follows each."""
    start = starts(time, points, rng.random(BATCH))
    paths = setting.walk(start, draw_seed(rng), jitter=1.0, steering=float(steered))
    t, weight, surprise, growth = (
        np.asarray(x, float) for x in (paths.time, paths.weight, *paths.surprise)
    )
    growth = np.cumprod(np.insert(growth[:, :-1], 0, 1, axis=1), axis=1)
    return Chosen(t, np.asarray(paths.point), weight, growth), surprise


def _drawn(offered: Chosen, odds: np.ndarray, rng: np.random.Generator) -> Chosen:
    """One point from each row, with a chance in proportion to its `odds`."""
    chosen = np.arange(POINTS), np.argmax(odds / rng.exponential(size=odds.shape), axis=1)
    t, u, weight, growth = (x[chosen].astype(float) for x in offered)
    return Chosen(t, u, weight * odds.sum(axis=1) / np.maximum(odds[chosen], 1e-300), growth)
