"""Reading the obstacle at any array of points."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from feynkac.core.batching import in_batches
from feynkac.pde.approximations import finite_or_zero
from feynkac.pde.exercise.walking import ROWS
from feynkac.pde.problem import SemilinearPDE


def rewards_at(
    problem: SemilinearPDE, dates: np.ndarray, t: Any, u: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The obstacle and its slope on the date nearest to each time."""
    dates = dates if dates.size else np.array([problem.horizon])
    nearest = dates[np.abs(np.asarray(t)[..., None] - dates).argmin(axis=-1)]
    columns = np.broadcast_to(nearest, u.shape[:-1]).ravel(), u.reshape(-1, u.shape[-1])
    reward, slope = in_batches(partial(_read_rewards, problem), ROWS, *columns)
    return np.where(reward < np.inf, reward, -np.inf).reshape(u.shape[:-1]), slope.reshape(u.shape)


@jax.jit
def _read_rewards(problem: SemilinearPDE, t: Array, u: Array) -> tuple[Array, Array]:
    reward, slope = jax.vmap(jax.value_and_grad(problem.reward, 1))(t, u)
    return reward, finite_or_zero(slope)
