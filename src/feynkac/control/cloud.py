"""The shape of a cloud of states, and the directions in it that costs follow."""

from typing import Any

import jax
import numpy as np
from jax import Array

from feynkac.control.scales import Seating, warped
from feynkac.control.system import System
from feynkac.core.compiling import program

# Whitening stretches no direction by more than the inverse root of this.
THINNEST = 0.01
SLOPES, SLOPE_STEPS = 512, 12
# Directions that no slope follows keep this share of the networks' input.
UNSTRESSED = 0.06
TRUSTED_RANK = 10


def clipped(samples: np.ndarray) -> np.ndarray:
    """Without the outer hundredths."""
    return np.clip(samples, *np.quantile(samples, [0.01, 0.99], axis=0))


def width_of(samples: np.ndarray) -> np.ndarray:
    """Each column's robust spread, or one if it is constant."""
    varies = np.ptp(samples, axis=0) > 0
    return np.where(varies, clipped(samples).std(axis=0) + 1e-3 * samples.std(axis=0), 1.0)


def input_scales(
    system: System,
    time: np.ndarray,
    point: np.ndarray,
    action: np.ndarray,
    seating: Seating | None,
    rng: np.random.Generator,
) -> tuple[Any, Any, Any, Any, Any, Any]:
    """The fields of `Scales` from `centre` to `trust`, for samples with axes (paths, times)."""
    if seating is None:
        view, knee = point, _knees(point)
    else:
        seats = rng.permutation(seating.players)[:8]
        view = np.concatenate([seating.view(point, seat) for seat in seats])
        knee = np.zeros(view.shape[2])
    flat, size = view.reshape(-1, view.shape[2]), view.shape[2]
    centre, width = flat.mean(axis=0), width_of(flat)
    standard = (flat - centre) / width
    # Few paths in many dimensions show correlations that are not there.
    floor = THINNEST + size / len(view) / 4
    variances, axes = np.linalg.eigh(standard.T @ standard / len(flat))
    whitening = (axes / np.sqrt(np.maximum(variances, floor))) @ axes.T / width[:, None]

    bent = warped(flat, knee)
    width, shares, axes = width_of(bent), np.full(size, 1 / size), np.eye(size)
    if seating is None and size > 2:
        chosen = tuple(rng.integers(count, size=SLOPES) for count in time.shape)
        x, seats = point[chosen], rng.integers(system.players, size=SLOPES)
        normals = rng.standard_normal((SLOPES, SLOPE_STEPS, system.noises))
        slopes = np.asarray(_slopes(system, time[chosen], x, action[chosen], seats, normals), float)
        shares, axes = _main_axes(slopes * np.where(knee > 0, np.hypot(x, knee), 1) * width)
    emphasis = axes * np.sqrt(shares + UNSTRESSED / size) / width[:, None]
    emphasis *= np.sqrt(size / (np.sum(np.var(bent @ emphasis, axis=0)) or size))
    trust = np.float64(min(1, TRUSTED_RANK * np.sum(shares**2)))
    return centre, whitening, knee, bent.mean(axis=0), emphasis, trust


@program
def _slopes(system: System, *samples: Array) -> Array:
    """The slope of the cost to go along one rough path from each point, with its action held."""

    def cost(t: Array, x: Array, action: Array, seat: Array, normals: Array) -> Array:
        h = (system.horizon - t) / SLOPE_STEPS

        def step(x: Array, given: tuple[Array, Array]) -> tuple[Array, Array]:
            t, normal = given
            return x + system.change(t, x, action, h, normal), h * system.cost(t, x, action)[seat]

        last, costs = jax.lax.scan(step, x, (t + h * np.arange(SLOPE_STEPS), normals))
        return costs.sum() + system.final_cost(last)[seat]

    return jax.vmap(jax.grad(cost, 1))(*samples)


def _main_axes(slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each axis's share of the slopes' directions. Slopes of zero, as at a jump, favour none."""
    slopes = np.nan_to_num(slopes, posinf=0, neginf=0)
    units = slopes / (np.linalg.norm(slopes, axis=1, keepdims=True) + 1e-300)
    shares, axes = np.linalg.eigh(units.T @ units + np.eye(units.shape[1]) / units.shape[1])
    return shares / shares.sum(), axes


def _knees(point: np.ndarray) -> np.ndarray:
    """Coordinates that stay positive, and whose logarithm is less skewed than they are."""

    def skew(samples: np.ndarray) -> np.ndarray:
        deviation = samples - samples.mean(axis=0)
        return np.mean(deviation**3, axis=0) / (np.mean(deviation**2, axis=0) ** 1.5 + 1e-300)

    positive = (point > 0).all(axis=(0, 1))
    late = np.where(positive, point[:, -1], 1.0)
    prices = positive & (skew(late) > 0.1) & (np.abs(skew(np.log(late))) < skew(late))
    return np.where(prices, np.quantile(point, 0.02, axis=(0, 1)) / 30, 0.0)
