"""The effect of terminal costs that are paid too rarely for the sampled paths to detect."""

import jax
import numpy as np
from jax import Array

from feynkac.control.assessment import SAMPLING, Assessment
from feynkac.control.importance import compute_inflation, compute_tail_weights
from feynkac.control.paths import GROUP, Start, walk
from feynkac.control.scales import warped
from feynkac.control.system import System
from feynkac.core.compiling import program
from feynkac.core.degrees import degrees
from feynkac.core.randomness import draw_seed, stream

BATCH_COUNT, TAIL_SAMPLE_COUNT = 4, 16_384
MIN_EXPECTED_PATHS = 10
"""An event with fewer expected paths may be missing from the sampling error."""
_TAILS = 33


def estimate_tail_error(assessment: Assessment) -> np.ndarray:
    """Return each seat's allowance for rare outliers of the terminal cost.

    It is estimated by importance sampling from a normal approximation of the final states.
    """
    system, auditor = assessment.equation.system, assessment.auditor
    if degrees(system.terminal).total <= 2:
        return np.zeros(len(assessment.seats))
    rng, scales = stream(assessment.options.seed, _TAILS), auditor.equation.critic.scales
    batches = [
        walk(system, auditor.policy, auditor.grid, Start.of(system, rng), draw_seed(rng))
        for _ in range(BATCH_COUNT)
    ]
    states = np.concatenate([x.last_point[x.sound] for x in batches], dtype=float)
    knee = np.asarray(scales.knee, float) if scales.seating is None else np.zeros(system.dimension)
    coordinates = warped(states, knee)
    _, deviations, axes = np.linalg.svd(coordinates - coordinates.mean(axis=0), False)
    count = min(TAIL_SAMPLE_COUNT, 2**22 // system.dimension)
    normals = rng.standard_normal((count, len(deviations)))
    samples = compute_inflation(len(deviations)) * normals * deviations / np.sqrt(len(states))
    samples = coordinates.mean(axis=0) + samples @ axes
    samples = np.where(knee > 0, knee * np.sinh(np.where(knee > 0, samples, 0)), samples)
    costs = _evaluate_terminal(system, np.vstack([np.resize(states, samples.shape), samples]))
    typical, costs = np.split(np.asarray(costs, float)[:, assessment.seats], 2)
    low, high = np.quantile(typical, [0.005, 0.995], axis=0)
    excess = np.abs(costs - np.clip(costs, low, high))
    # A smooth tail is no outlier: the critic, and the sampled paths, account for it.
    is_outlier = np.isfinite(excess) & (excess > 3 * (high - low))
    weights = compute_tail_weights(normals) / count
    path_count = assessment.averages[SAMPLING].count * GROUP
    is_rare = path_count * (weights @ is_outlier) < MIN_EXPECTED_PATHS
    return 2 * is_rare * (weights @ np.where(is_outlier, excess, 0))


@program
def _evaluate_terminal(system: System, states: Array) -> Array:
    return jax.vmap(system.final_cost)(states)
