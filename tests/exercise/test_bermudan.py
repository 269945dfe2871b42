"""The manual's example: a put on the geometric mean of two assets, which is one Brownian motion."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from lattice import Lattice

import feynkac as fk
from feynkac.pde.solver import warm_network
from feynkac.report.pde import report
from feynkac.report.summary import Extras

START = np.sqrt(90 * 110)


def put(u):
    return np.maximum(105 - START * np.exp(u), 0)


TRUTH = Lattice(
    drift=0.06 - (0.2**2 + 0.4**2) / 4,
    volatility=np.sqrt(0.2**2 + 0.4**2 + 0.2 * 0.4) / 2,
    horizon=1.0,
    terminal=put,
    obstacle=lambda t, u: put(u),
    dates=[0, 0.25, 0.5, 0.75],
    discount=0.06,
)
VALUE = TRUTH.value()


@pytest.fixture(scope="module")
def solution(run_example):
    return run_example("exercise")["solution"]


def test_the_estimate_and_the_bounds_hold_the_value(solution, assert_covers):
    assert replace(TRUTH, obstacle=None).value(20) < 0.97 * VALUE
    assert solution.converged
    assert_covers(solution.estimate, VALUE, 0.006)
    certificate = solution.certificate
    assert certificate.low <= VALUE <= certificate.high
    assert certificate.width < 0.015 * VALUE and certificate.step_bias == 0
    assert report(solution.problem, solution, Extras()).fields["certificate"] == certificate


def test_the_rule_and_the_surface_along_paths(solution):
    process, rng = solution.problem.process, np.random.default_rng(0)
    for t in (0.5, 0.6):
        shocks = np.sqrt(t) * rng.standard_normal((1000, 2)) @ process.sigma.T
        x = process.x0 * np.exp(t * (0.06 - np.array([0.02, 0.08])) + shocks)
        u = np.log(np.sqrt(x.prod(axis=1)) / START)
        value = TRUTH.value(100, t, u)
        assert np.linalg.norm(solution.value(t, x) - value) < 0.03 * np.linalg.norm(value)
        best = (value < put(u) + 1e-4) & (put(u) > 0) & (t == 0.5)
        assert np.mean(solution.should_exercise(t, x) != best) <= (0.03 if t == 0.5 else 0)
    assert jax.jit(solution.should_exercise)(0.5, jnp.array([60.0, 80.0]))


def test_the_deltas(solution):
    deltas = solution.gradient_at(0.0, [90.0, 110.0], rtol=0.03)
    slope = np.diff(TRUTH.value(100, u=np.array([-0.01, 0.01]))) / 0.02
    assert np.all(np.abs(deltas.value - slope / 2 / [90, 110]) <= 1.8 * deltas.error)
    assert np.all(deltas.error < 0.06 * np.abs(deltas.value))


def test_a_warm_start_serves_a_problem_with_an_obstacle_and_no_other(solution, assert_covers):
    problem = solution.problem
    again = fk.solve(problem, rtol=0.01, warm_start=solution)
    assert again.history[-1].step == 0 < solution.history[-1].step
    assert_covers(again.estimate, VALUE, 0.012)
    european = fk.SemilinearPDE(problem.process, 1.0, lambda x: x[0])
    assert warm_network(european, fk.Regression(), solution) is None


def test_time_zero_counts_when_it_is_listed(solution):
    at_once = solution.at(0.0, [65.0, 65.0], rtol=0.02)
    assert at_once.value == pytest.approx(40, abs=1e-4) and at_once.error < 1e-3
