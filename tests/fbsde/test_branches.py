"""FBSDEs with several branches, against the Cole-Hopf transform, and equations for Z."""

import jax.numpy as jnp
import numpy as np
import pytest
from families import shocks

import feynkac as fk
from feynkac.fbsde.branches.selection import find_branches
from feynkac.fbsde.frozen import Point
from feynkac.report.fbsde import report
from feynkac.report.summary import Extras

FRONT = np.array([1.0, 2.0, 4.0])
"""g = 1 - 2 tanh(4 x), whose shock reaches x = 1 at time 0."""
BURGERS_FUNCTIONS = (
    lambda t, x, y, z, *, quadratic: -y - quadratic * y**2,
    lambda t, x, y, z, *, volatility: volatility,
    lambda t, x, y, z: 0.0,
    lambda x: shocks.compute_front(x[0], FRONT, jnp),
)


def make_burgers(x0, volatility, quadratic=0.0):
    parameters = {"volatility": volatility, "quadratic": quadratic}
    return fk.CoupledFBSDE(x0, 1.0, *BURGERS_FUNCTIONS, parameters=parameters)


def compute_truth(x0, volatility):
    return shocks.solve_cole_hopf(shocks.compute_front(shocks.GRID, FRONT, np), x0, volatility)


def find_best_value(problem):
    found = find_branches(problem, Point(0.0, problem.x0), (), np.random.default_rng(0))
    assert len(found.branches) > 1
    assert found.ranking.is_valid
    return found.branches[found.ranking.best_index].y[0, : problem.components]


@pytest.fixture(scope="module")
def behind_shock():
    return fk.solve(make_burgers(0.7, 0.1))


def test_the_entropy_solution_is_found_far_from_the_local_branch(behind_shock, assert_covers):
    assert behind_shock.converged
    assert_covers(behind_shock.estimate, compute_truth(0.7, 0.1), 1e-3)
    text = report(behind_shock.problem, behind_shock, Extras()).text()
    assert "uniqueness not proven; the search found 2 branches" in text


def test_a_saved_solution_keeps_its_branches(behind_shock, tmp_path):
    behind_shock.save(tmp_path / "shock.fk")
    loaded = fk.load(tmp_path / "shock.fk", behind_shock.problem)
    assert (loaded.estimate, loaded.uniqueness) == (behind_shock.estimate, behind_shock.uniqueness)


def test_a_field_is_not_reused_across_the_shock(behind_shock, assert_covers):
    warmed = fk.solve(make_burgers(1.5, 0.1), warm_start=behind_shock)
    assert warmed.converged
    for estimate in (warmed.estimate, behind_shock.at(0.0, [1.5])):
        assert_covers(estimate, compute_truth(1.5, 0.1), 1e-3)


def test_a_start_inside_the_shock_layer_has_a_covering_bar():
    with pytest.warns(fk.ConvergenceWarning, match="close to the shock"):
        solution = fk.solve(make_burgers(0.99, 0.1))
    assert not solution.converged
    error = abs(solution.estimate.value - compute_truth(0.99, 0.1))
    assert 0.05 < error <= solution.estimate.parts["branch"] < 0.5


def test_branches_of_a_non_convex_flux_have_an_infinite_bar():
    with pytest.warns(fk.ConvergenceWarning, match="cannot be ranked"):
        solution = fk.solve(make_burgers(0.7, 0.1, quadratic=0.75))
    assert not solution.converged
    assert solution.estimate.error == np.inf


def test_independent_shocks_in_correlated_states_are_ranked():
    case = shocks.shock(np.random.default_rng(2))
    assert case.problem.value_shape == (2,)
    np.testing.assert_allclose(find_best_value(case.problem), case.truth, rtol=1e-3)


def test_a_value_function_takes_the_least_action():
    def compute_cost(x):
        return (x**2 - 1) ** 2 + x / 2

    problem = fk.CoupledFBSDE(
        0.9,
        2.0,
        lambda t, x, y, z: -z / 0.1,
        lambda t, x, y, z: 0.1,
        lambda t, x, y, z: z @ z / 0.02,
        compute_cost,
    )
    expected = np.min(compute_cost(shocks.GRID) + (shocks.GRID - 0.9) ** 2 / 4)
    assert find_best_value(problem) == pytest.approx(expected, rel=1e-3)


Z_COUPLED_FUNCTIONS = (
    lambda t, x, y, z: 0.0,
    lambda t, x, y, z, *, coefficients: jnp.polyval(coefficients, z),
    lambda t, x, y, z: 0.0,
    lambda x: x,
)


@pytest.mark.parametrize(
    ("coefficients", "message"),
    [
        ([1, 0, 1], r"Z does not exist: .* diffusion\(t, x, y, z\)"),
        ([1 / 3, 0, 2 / 3], r"Z is not unique: both z = \[1\] and z = \[2\]"),
        ([0, 1, 0], "Z is not unique"),
    ],
)
def test_an_undetermined_z_is_refused(coefficients, message):
    problem = fk.CoupledFBSDE(
        1.0, 1.0, *Z_COUPLED_FUNCTIONS, parameters={"coefficients": coefficients}
    )
    with pytest.raises(fk.ProblemError, match=message):
        fk.solve(problem, fk.FeedbackBSDE(control_variate=None))
