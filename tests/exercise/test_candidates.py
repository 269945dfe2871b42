"""The bounds of a stopping problem hold for any rule, and for rare regions of exercise."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import ndtr

import feynkac as fk
from feynkac.core.options import Options
from feynkac.pde.certification import certify_pde
from feynkac.pde.exercise.importance import WidenedNoise


def compute_terminal(x, *, scale):
    return scale * (1 + x[0])


def compute_obstacle(t, x, *, scale, edges, bonus):
    is_inside = (edges[0] < x[0] / jnp.sqrt(t)) & (x[0] / jnp.sqrt(t) < edges[1])
    return compute_terminal(x, scale=scale) + jnp.where(is_inside & (t > 0.4), bonus, -scale)


def compute_candidate(t, x, *, coefficients):
    return coefficients @ jnp.stack([1, x[0], jnp.maximum(x[0], 0), jnp.sin(5 * x[0] + t)])


PROBLEM = fk.SemilinearPDE(
    fk.BrownianMotion([0.0]),
    1.0,
    compute_terminal,
    obstacle=compute_obstacle,
    exercise_times=[0.25, 0.5],
    parameters={"scale": 1.0, "edges": [0.0, 1.0], "bonus": 0.0, "coefficients": np.zeros(4)},
)


def assert_bounds_hold(coefficients, edges, bonus, scale=1.0, seed=0):
    """Stopping pays `bonus` more than holding between the `edges` at t = 0.5, and else less."""
    numbers = {"coefficients": coefficients, "edges": edges, "bonus": bonus, "scale": scale}
    options = Options(rtol=0.02, effort=0.002, seed=seed)
    certificate = certify_pde(PROBLEM.with_parameters(**numbers), compute_candidate, options)
    expected = scale + bonus * (ndtr(-edges[0]) - ndtr(-edges[1]))
    assert certificate.low <= expected <= certificate.high, (certificate, expected)
    return certificate, expected


@pytest.mark.parametrize("level", [-5.0, 1000.0], ids=["stops at once", "never stops"])
def test_bad_rules_give_wide_bounds_that_hold_the_value(level):
    certificate, expected = assert_bounds_hold([level, 1, 0, 0.1], [0, 99], 1.0)
    assert certificate.low < 0.99 * expected and certificate.high < 1.5 * expected


@pytest.mark.parametrize(
    "coefficients",
    [
        [0, 0, 0, 0],
        [0, 0, 1, 0],
        [1e8, 0, 0, 0],
        [-1e30, 0, 0, 0],
        [0, 1e8, 0, 0],
        *np.random.default_rng(0).normal(0, [[0.3], [1], [10]], (3, 4)),
    ],
)
def test_any_candidate_gives_true_bounds(coefficients):
    assert_bounds_hold(coefficients, [0, 99], 1.0)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("edges", [[3.1, 99], [0.5, 0.501]], ids=["far", "narrow"])
def test_a_region_that_the_rule_never_uses(edges, seed):
    certificate, _ = assert_bounds_hold([100, 1, 0, 0], edges, 2.0, seed=seed)
    assert certificate.width < 0.1


def test_a_rare_exercise_that_the_rule_passes_by():
    assert_bounds_hold([2e4, 0, 0, 0], [4.2, 99], 1e4, scale=0.0)


def test_widened_noise_gives_unbiased_tail_probabilities():
    times, count = np.array([0, 0.1, 0.1, 0.4, 1]), 100_000
    is_date = np.array([False, False, True, True])
    noise = WidenedNoise.draw(np.eye(2), times, is_date, count, 0.2, np.random.default_rng(0))
    motion = np.cumsum(np.sqrt(np.diff(times))[:, None] * noise.normals[..., 0], axis=0)
    samples = noise.weight_about_mean((motion > 5 * np.sqrt(times[1:, None])).T * 1.0)
    errors = samples.std(axis=0) / np.sqrt(count)
    assert np.all(np.abs(samples.mean(axis=0) - ndtr(-5)) < 4 * errors)
    assert np.all(errors < 0.2 * ndtr(-5))
