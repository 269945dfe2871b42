"""Looking along rays of constant actions for a basin that only a change of volatility reaches.

The search in `basins` removes the noise, and so cannot find those.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from feynkac.control.paths import GROUP, Paths
from feynkac.control.system import System
from feynkac.control.theorems import is_linear_quadratic

RAYS = 8
REACHES = np.linspace(0, 24, GROUP)
"""How far each rung moves the final state, in widths of its noise."""

Walk = Callable[[np.ndarray, int], Paths]
"""Paths under constant actions, one for each path of a group, with so many sharing their noise."""


class Leap(NamedTuple):
    """A constant action beyond a ridge, and a cost that it very likely does not exceed."""

    action: np.ndarray
    cost: float


def leap_from(
    centre: np.ndarray, system: System, walk: Walk, rng: np.random.Generator
) -> Leap | None:
    """A clearly cheaper action than `centre`, which no downhill path along its ray leads to."""
    if not system.controlled_noise or system.actions.has_one_scale or is_linear_quadratic(system):
        return None
    m, stay = system.actions.size, walk(centre, 1)
    rays = np.eye(m)[: RAYS // 4]
    if m > 1:
        rays = np.vstack([rays, np.ones(m), rng.standard_normal(m)])
    with np.errstate(all="ignore"):
        width = stay.last_point.std(axis=(0, 1), dtype=float)
        found = [_beyond_ridge(centre, ray, system, walk, width) for ray in (*rays, *-rays)]
        gain, action = max(found, key=lambda pair: pair[0])
        if not gain > 0:
            return None
        here, there = (paths.total.astype(float) for paths in (stay, walk(action, 1)))
        noise = 3 * np.hypot(here.std(), there.std()) / np.sqrt(here.size)
    cost = float(there.mean() + noise)
    return Leap(action, cost) if cost < here.mean() else None


def _beyond_ridge(
    centre: np.ndarray, ray: np.ndarray, system: System, walk: Walk, width: np.ndarray
) -> tuple[float, np.ndarray]:
    """How much the best rung beyond the first rise saves on all before it, and its action."""

    def rungs(sizes: np.ndarray) -> np.ndarray:
        return np.clip(centre + sizes[:, None, None] * ray, system.actions.low, system.actions.high)

    sizes = np.append(0, np.geomspace(1e-12, 1e14, GROUP - 1))
    ends = walk(rungs(sizes), GROUP).last_point.astype(float)
    moved = np.abs(ends - ends[:, :1]).mean(axis=0) / np.where(width > 0, width, np.inf)
    moved = np.nan_to_num(moved, posinf=0).max(axis=1)
    if not np.any(moved > 0.1):
        return 0.0, centre
    first = np.argmax(moved > 0.1)
    actions = rungs(REACHES * sizes[first] / moved[first])
    costs = walk(actions, GROUP).total.mean(axis=(0, 2), dtype=float)
    costs = np.where(np.isfinite(costs), costs, np.inf)
    ridge = int(np.argmax(np.append(np.diff(costs) > 0, True)))
    best = ridge + int(np.argmin(costs[ridge:]))
    return costs[ridge] - costs[best], actions[best]
