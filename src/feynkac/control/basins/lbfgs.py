"""Projected L-BFGS for a batch of independent starting points, on the host."""

from collections import deque
from collections.abc import Callable

import numpy as np

MEMORY_LENGTH = 6
MIN_STEP_SIZE = 1e-7
RELATIVE_DECREASE = 1e-9
MAX_STALLED_STEPS = 3

Objective = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
"""Maps rows of points to their projections, and the values and projected gradients there."""


def minimise_batch(
    objective: Objective, starts: np.ndarray, initial_step: float, iteration_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the final points and their values. No row's value ever increases.

    Each iteration evaluates `objective` once: a row whose trial point is rejected backtracks
    while the other rows advance. `initial_step` is the Euclidean length of the first step.
    """
    points, values, gradients = objective(starts)
    initial_values, row_count = values, len(points)
    inverse_curvature = initial_step / (np.linalg.norm(gradients, axis=1) + 1e-300)
    step_sizes, stalled_steps = np.ones(row_count), np.zeros(row_count)
    directions = -inverse_curvature[:, None] * gradients
    history = np.zeros((MEMORY_LENGTH, 2, *points.shape))
    for _ in range(iteration_count):
        is_active = (step_sizes > MIN_STEP_SIZE) & (stalled_steps < MAX_STALLED_STEPS)
        is_active &= directions.any(axis=1)
        if not is_active.any():
            break
        trials, trial_values, trial_gradients = objective(points + step_sizes[:, None] * directions)
        is_accepted = is_active & (trial_values < values)
        pair = np.stack([trials - points, trial_gradients - gradients])
        curvature = np.vecdot(*pair)
        is_convex = is_accepted & (curvature > 1e-8 * np.linalg.norm(pair, axis=2).prod(axis=0))
        history[1:, :, is_convex] = history[:-1, :, is_convex]
        history[0][:, is_convex] = pair[:, is_convex]
        history[:, :, is_accepted & ~is_convex] = 0
        inverse_curvature = np.select(
            [is_convex, is_accepted],
            [curvature / np.vecdot(pair[1], pair[1]), 3 * step_sizes * inverse_curvature],
            inverse_curvature,
        )
        is_negligible = values - trial_values < RELATIVE_DECREASE * (initial_values - trial_values)
        stalled_steps = np.where(is_accepted, (stalled_steps + 1) * is_negligible, stalled_steps)
        points = np.where(is_accepted[:, None], trials, points)
        gradients = np.where(is_accepted[:, None], trial_gradients, gradients)
        values = np.where(is_accepted, trial_values, values)
        step_sizes = np.where(is_accepted, 1.0, step_sizes / 4)
        directions = -_apply_inverse_hessian(history, inverse_curvature, gradients)
    return points, values


def _apply_inverse_hessian(
    history: np.ndarray, inverse_curvature: np.ndarray, gradients: np.ndarray
) -> np.ndarray:
    """The two-loop recursion, on the coordinates that no constraint blocks."""
    result, corrections = gradients, deque()
    for step, change in history:
        curvature = np.vecdot(step, change)
        weight = 1 / np.where(curvature > 0, curvature, np.inf)
        coefficient = weight * np.vecdot(step, result)
        result = result - coefficient[:, None] * change
        corrections.appendleft((step, change, weight, coefficient))
    result = inverse_curvature[:, None] * result
    for step, change, weight, coefficient in corrections:
        result = result + (coefficient - weight * np.vecdot(change, result))[:, None] * step
    return np.where((gradients != 0) & np.isfinite(result), result, 0)
