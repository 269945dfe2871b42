"""How strongly and how fast the driver and the drift act, judged from plain paths."""

from typing import Any

import numpy as np

from feynkac.core.precision import precision
from feynkac.pde.geometry import Cloud
from feynkac.pde.origin import Origin
from feynkac.pde.paths import BATCH, Reading, coefficients_at
from feynkac.pde.problem import SemilinearPDE
from feynkac.pde.stretches import BLOCKS


def steering_effect(
    read: Any,
    times: np.ndarray,
    u: np.ndarray,
    earned: np.ndarray,
    readings: list[Reading],
    end: Reading,
    cloud: Cloud,
) -> tuple[float, float]:
    """How much the driver's dependence on the slope shrinks the solution, and how fast it steers.

    Plain paths overstate a steered solution. Their slopes are halved until the driver's nonlinear
    part no longer outweighs what they earn.
    """
    few = np.arange(BATCH // BLOCKS)
    plain = Reading(*(np.stack(field, axis=1)[few] for field in zip(*readings, strict=True)))
    h = np.diff(times)
    later = np.cumsum((h[:, None] * plain.source_slope)[:, ::-1], axis=1)[:, ::-1]
    slopes = end.payoff_slope[few, None] + later
    allowed = np.sqrt(np.mean((earned[0] - earned[-1].mean()) ** 2) + earned[-1].var())
    for shrinkage in 0.5 ** np.arange(12):
        steered = read(times[:-1], u[few, :-1], earned[1:].mean(axis=1), shrinkage * slopes)
        nonlinear = steered.source - plain.source - shrinkage * np.sum(plain.push * slopes, axis=2)
        if np.abs(nonlinear).mean(axis=0) @ h <= allowed:
            break
    return float(shrinkage), _rate(steered.push - plain.push, u[few, :-1], cloud)


def fastest_rate(readings: list[Reading], u: np.ndarray, cloud: Cloud) -> float:
    """How fast the drift pulls paths together or apart, or the driver changes the value."""
    trend = np.stack([reading.trend + reading.push for reading in readings], axis=1)
    in_y = max(np.sqrt(np.mean(reading.rate**2)) for reading in readings)
    return max(_rate(trend, u[:, :-1], cloud), in_y)


def measure_diffusion_rate(problem: SemilinearPDE, origin: Origin) -> float:
    """Return the squared Lipschitz constant of the diffusion at the origin: s^2 for s x."""
    if problem.constant_loading:
        return 0.0
    rows = origin.loading[0].reshape(problem.dimension, -1)
    step = 1e-4 * np.sqrt(problem.horizon - origin.time) * np.linalg.norm(rows, axis=1)
    with precision("float64"):
        moved = coefficients_at(problem, np.array([origin.time]), (origin.point + step)[None])[1]
    change = np.nan_to_num(np.linalg.norm(moved[0].reshape(rows.shape) - rows, axis=1))
    return float(np.max(change / np.where(step > 0, step, np.inf)) ** 2)


def _rate(drift: np.ndarray, u: np.ndarray, cloud: Cloud) -> float:
    """The largest ratio, over coordinates, of the drift's spread to the paths' own."""
    pull, apart = (
        np.sum(((x - x.mean(axis=0)) / cloud.width) ** 2, axis=(0, 1)) for x in (drift, u)
    )
    return float(np.sqrt(pull / np.maximum(apart, apart.mean() + 1e-30)).max())
