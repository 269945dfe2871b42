"""Drivers that matter: the answer is wrong unless z is learned and the audit is right."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest

import feynkac as fk

pytestmark = pytest.mark.slow


def log_cost(x):
    return jnp.log((1 + x @ x) / 2)


def control_cost(t, x, y, z, *, lam):
    return -lam * (z @ z) / 2


def heat(dimension):
    return fk.BrownianMotion(np.zeros(dimension), volatility=np.sqrt(2))


def hjb(dimension, lam=1.0):
    return fk.SemilinearPDE(heat(dimension), 1.0, log_cost, control_cost, parameters={"lam": lam})


@pytest.mark.parametrize(
    ("dimension", "lam", "truth"), [(2, 1, 0.39982), (10, 1, 2.15702), (100, 10, 4.49293)]
)
def test_the_nonlinearity_in_z_is_learned(dimension, lam, truth, assert_covers):
    assert_covers(fk.solve(hjb(dimension, lam), rtol=2e-3).estimate, truth, 2.1e-3)


def test_a_strong_nonlinearity_is_solved_or_reported(assert_covers):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fk.ConvergenceWarning)
        solution = fk.solve(hjb(100, 40), rtol=3e-3, effort=0.1)
    assert_covers(solution.estimate, 4.01307, 3.6e-3 if solution.converged else 0.1)


def test_z_and_the_gradient_are_not_confused(assert_covers):
    problem = fk.SemilinearPDE(heat(2), 1.0, log_cost, gradient_driver=lambda t, x, y, p: -p @ p)
    assert_covers(fk.solve(problem, rtol=2e-3).estimate, 0.39982, 2.1e-3)


@pytest.mark.filterwarnings("ignore::feynkac.ConvergenceWarning")
def test_the_audit_rescues_a_network_that_learned_nothing(assert_covers):
    # With z = 0 the correction alone gives E g = 2.2956, which is 6.4% too high.
    solution = fk.solve(hjb(10), fk.Regression(training_steps=0), effort=0.02)
    assert not solution.converged
    assert solution.estimate.value == pytest.approx(2.15702, rel=0.02)
    assert abs(solution.estimate.value - 2.15702) <= solution.estimate.error
    assert solution.surface_error.z > 0.5


def test_a_jump_under_a_kinked_driver(assert_covers):
    problem = fk.SemilinearPDE(
        fk.BrownianMotion(np.zeros(10)),
        1.0,
        terminal=lambda x: jnp.sum(x) / np.sqrt(10) > 0.3,
        driver=lambda t, x, y, z: -jnp.linalg.norm(z) / 2,
    )
    assert_covers(fk.solve(problem, rtol=1e-2).estimate, 0.2118554, 1.02e-2)
